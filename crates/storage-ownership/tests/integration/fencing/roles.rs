//! Which roles fence each other out, with real terms.

use ownership_testkit::TempFolder;
use storage_ownership::{Plan, Role, StorageOwnership};

use super::resource::{Database, Fence, Resource, Stale};
use super::{LEVELS, catalog, claim, claimant, stale_message, steady, write};
use crate::support::ROOT;

async fn only_roles_that_conflict_fence_each_other(fence: Fence) {
    let ((postgres, _), folder) = (catalog().await, TempFolder::new().unwrap());
    let database = Database::Postgres { url: postgres.url() };
    let resource = Resource { fence, database, folder: folder.path().into() };
    let start = async |role| {
        let (owner, term) = claim(&claimant(&postgres.url(), role)).await;
        let mut writer = resource.writer(&term);
        writer.write(&role.to_string()).await.unwrap();
        (owner, writer)
    };

    // Each of the two gets the higher token once, and is replaced beside the other.
    let (owner, mut old_writer) = start(Role::Writer).await;
    let (worker_owner, mut worker) = start(Role::Worker).await;
    old_writer.write("beside a later worker").await.unwrap();
    drop(owner);
    let (writer_owner, mut writer) = start(Role::Writer).await;
    worker.write("beside a later writer").await.unwrap();
    writer.write("beside an earlier worker").await.unwrap();
    assert_eq!(old_writer.write("late").await, Err(Stale));

    drop((writer_owner, worker_owner));
    for role in [Role::Writer, Role::Worker] {
        let (owner, mut standalone) = start(Role::Standalone).await;
        assert_eq!(writer.write("late").await, Err(Stale));
        assert_eq!(worker.write("late").await, Err(Stale));
        assert_eq!(resource.read().await, "standalone");

        drop(owner);
        start(role).await;
        assert_eq!(standalone.write("late").await, Err(Stale));
        assert_eq!(resource.read().await, role.to_string());
    }
}

#[tokio::test]
async fn marks_keep_writer_and_worker_together_and_a_standalone_apart() {
    only_roles_that_conflict_fence_each_other(Fence::Marks).await;
}

#[tokio::test]
async fn the_sql_fence_keeps_writer_and_worker_together_and_a_standalone_apart() {
    only_roles_that_conflict_fence_each_other(Fence::Sql).await;
}

#[tokio::test]
async fn the_directory_fence_keeps_writer_and_worker_together_and_a_standalone_apart() {
    only_roles_that_conflict_fence_each_other(Fence::Directory).await;
}

/// An indexer's one exclusive barrier is its own, so it meets a standalone only where it shares.
fn indexer() -> Plan {
    Plan::from(Role::Reader).exclusive("indexer")
}

async fn the_late_write_is_refused(fence: Fence, old: Plan, new: Plan) {
    let ((postgres, mut client), folder) = (catalog().await, TempFolder::new().unwrap());
    let database = Database::Postgres { url: postgres.url() };
    let resource = Resource { fence, database, folder: folder.path().into() };
    let start = async |plan, value| {
        let (_, term) =
            claim(&steady(StorageOwnership::builder(&postgres.url(), ROOT).plan(plan))).await;
        let mut writer = resource.writer(&term);
        writer.write(value).await.unwrap();
        (term, writer)
    };

    let (term, mut replaced) = start(old, "v1").await;
    start(new, "v2").await;
    assert_eq!(replaced.write("late").await, Err(Stale));
    assert_eq!(resource.read().await, "v2");
    if let Fence::Sql = fence {
        let message = stale_message(write(&mut client, LEVELS[1], &term).await);
        assert!(message.ends_with("the current token is 2"), "{message}");
    }
}

#[tokio::test]
async fn marks_let_a_standalone_replace_an_indexer() {
    the_late_write_is_refused(Fence::Marks, indexer(), Role::Standalone.into()).await;
}

#[tokio::test]
async fn marks_let_an_indexer_replace_a_standalone() {
    the_late_write_is_refused(Fence::Marks, Role::Standalone.into(), indexer()).await;
}

#[tokio::test]
async fn the_sql_fence_lets_a_standalone_replace_an_indexer() {
    the_late_write_is_refused(Fence::Sql, indexer(), Role::Standalone.into()).await;
}

#[tokio::test]
async fn the_sql_fence_lets_an_indexer_replace_a_standalone() {
    the_late_write_is_refused(Fence::Sql, Role::Standalone.into(), indexer()).await;
}

#[tokio::test]
async fn the_directory_fence_lets_a_standalone_replace_an_indexer() {
    the_late_write_is_refused(Fence::Directory, indexer(), Role::Standalone.into()).await;
}

#[tokio::test]
async fn the_directory_fence_lets_an_indexer_replace_a_standalone() {
    the_late_write_is_refused(Fence::Directory, Role::Standalone.into(), indexer()).await;
}
