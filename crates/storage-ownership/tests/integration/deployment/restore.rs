//! `pg_dump`, restored into a new cluster.

use std::path::Path;

use fs_fence::DirectoryFence;
use ownership_testkit::{Postgres, TempFolder};
use storage_ownership::{Admin, FenceError, Role, fence};

use super::{own, whole_term};
use crate::support::{ROOT, builder};

async fn run(postgres: &Postgres, program: &str, options: &[&str], file: &Path) {
    let output =
        postgres.command(program).args(options).arg("-f").arg(file).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

async fn dump(postgres: &Postgres, folder: &TempFolder) {
    run(postgres, "pg_dump", &[], &folder.path().join("dump.sql")).await;
}

async fn restore(folder: &TempFolder) -> Postgres {
    let postgres = Postgres::builder().own_initdb().start().await.unwrap();
    run(&postgres, "psql", &["-X", "-v", "ON_ERROR_STOP=1"], &folder.path().join("dump.sql")).await;
    postgres
}

#[tokio::test]
async fn current_dump_carries_on_in_a_new_cluster() {
    let (old, folder) = (Postgres::start().await.unwrap(), TempFolder::new().unwrap());
    let (owner, dumped) = own(&builder(&old.url(), Role::Writer)).await;
    let old_fence = DirectoryFence::open(folder.path(), dumped.sequencer()).await.unwrap();
    dump(&old, &folder).await;
    owner.close().await.unwrap();

    let new = restore(&folder).await;
    let (_owner, term) = own(&builder(&new.url(), Role::Writer)).await;
    assert_eq!(term.token(), 2);
    let new_fence = DirectoryFence::open(folder.path(), term.sequencer()).await.unwrap();
    new_fence.write("blob", "new").await.unwrap();
    assert!(old_fence.write("blob", "stale").await.unwrap_err().is_stale());

    let mut client = new.connect().await.unwrap();
    fence(&client.transaction().await.unwrap(), term.sequencer()).await.unwrap();
    let refusal = fence(&client.transaction().await.unwrap(), dumped.sequencer()).await;
    assert!(matches!(refusal, Err(FenceError::Stale { .. })), "{refusal:?}");
}

#[tokio::test]
async fn older_dump_reissues_tokens_that_the_directory_refuses_until_the_root_is_advanced() {
    let (old, folder) = (Postgres::start().await.unwrap(), TempFolder::new().unwrap());
    let writer = builder(&old.url(), Role::Writer);
    whole_term(&writer).await;
    dump(&old, &folder).await;
    whole_term(&writer).await;
    DirectoryFence::open(folder.path(), whole_term(&writer).await.sequencer()).await.unwrap();

    // One token below the directory's mark, and one equal to it.
    let new = restore(&folder).await;
    for token in [2, 3] {
        let term = whole_term(&builder(&new.url(), Role::Writer)).await;
        assert_eq!(term.token(), token);
        let error = DirectoryFence::open(folder.path(), term.sequencer()).await.unwrap_err();
        assert!(error.to_string().contains("`ownerctl advance"), "{error}");
        assert!(matches!(error, fs_fence::Error::Refused { advance_past: Some(3), .. }), "{error}");
    }

    // Those two claims have passed the mark by themselves, so start again from the dump.
    let new = restore(&folder).await;
    Admin::new(&new.url()).unwrap().advance(ROOT, 3).await.unwrap();
    let writer = builder(&new.url(), Role::Writer);
    let (_owner, term) = own(&writer).await;
    assert_eq!(term.token(), 4);
    let fence = DirectoryFence::open(folder.path(), term.sequencer()).await.unwrap();
    fence.write("blob", "new").await.unwrap();
}
