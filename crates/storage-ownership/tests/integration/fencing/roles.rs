//! Which roles fence each other out, with real terms.

use ownership_testkit::TempFolder;
use storage_ownership::Role;

use super::resource::{Database, Fence, Resource, Stale};
use super::{catalog, claim, claimant};

async fn only_roles_that_share_an_exclusive_barrier_fence_each_other(fence: Fence) {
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
    only_roles_that_share_an_exclusive_barrier_fence_each_other(Fence::Marks).await;
}

#[tokio::test]
async fn the_sql_fence_keeps_writer_and_worker_together_and_a_standalone_apart() {
    only_roles_that_share_an_exclusive_barrier_fence_each_other(Fence::Sql).await;
}

#[tokio::test]
async fn the_directory_fence_keeps_writer_and_worker_together_and_a_standalone_apart() {
    only_roles_that_share_an_exclusive_barrier_fence_each_other(Fence::Directory).await;
}
