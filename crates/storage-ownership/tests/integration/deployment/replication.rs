//! A streaming replica, and its promotion.

use fs_fence::DirectoryFence;
use ownership_testkit::{Postgres, Proxy, TempFolder};
use storage_ownership::{Admin, DatabaseErrorKind, Obstacle, Role, StorageOwnership};

use super::{Waiter, assert_keeps_probing, assert_refused, own, timing, whole_term};
use crate::support::{advisory_locks, builder, count, patient_timing, quick};

const LIFT: u64 = 1 << 40;

/// A replica that has all that `primary` has now, and gets no more.
async fn detached_replica(primary: &Postgres) -> Postgres {
    let replica = primary.replica().await.unwrap();
    let client = replica.connect().await.unwrap();
    client.batch_execute("ALTER SYSTEM SET primary_conninfo = ''").await.unwrap();
    replica.restart().await.unwrap();
    replica
}

#[tokio::test]
async fn claim_on_a_standby_is_refused() {
    let primary = Postgres::start().await.unwrap();
    whole_term(&builder(&primary.url(), Role::Writer)).await;
    let replica = primary.replica().await.unwrap();
    for role in [Role::Writer, Role::Reader] {
        let claimant = builder(&replica.url(), role).build().unwrap();
        assert_refused(claimant.claim().await, DatabaseErrorKind::Standby, "needs the primary");
    }
    assert_eq!(advisory_locks(&replica.connect().await.unwrap()).await, 0);
}

#[tokio::test]
async fn promoted_replica_outranks_the_terms_it_missed_while_the_old_primary_runs() {
    let primary = Postgres::start().await.unwrap();
    let on =
        |server: &Postgres, root| StorageOwnership::builder(&server.url(), root).timing(quick());
    whole_term(&on(&primary, "known")).await;
    let replica = detached_replica(&primary).await;
    let mut old_owners = Vec::new();
    for root in ["known", "missed"] {
        whole_term(&on(&primary, root)).await;
        let (owner, term) = own(&on(&primary, root).timing(patient_timing())).await;
        let blobs = TempFolder::new().unwrap();
        let fence = DirectoryFence::open(blobs.path(), term.sequencer()).await.unwrap();
        fence.write("blob", "old").await.unwrap();
        old_owners.push((root, owner, term, fence, blobs));
    }

    replica.promote().await.unwrap();
    let promoted = replica.connect().await.unwrap();
    assert_eq!(count(&promoted, "ownership.root WHERE name = 'missed' OR drawn > 1").await, 0);
    let mut tokens = Vec::new();
    for (root, old_owner, old, old_fence, blobs) in old_owners {
        let (_owner, new) = own(&on(&replica, root)).await;
        tokens.push((old.token(), new.token()));
        let new_fence = DirectoryFence::open(blobs.path(), new.sequencer()).await.unwrap();
        new_fence.write("blob", "new").await.unwrap();

        assert!(old_owner.is_active(), "each primary grants its own locks");
        assert!(old_fence.write("blob", "stale").await.unwrap_err().is_stale());
        old_owner.close().await.unwrap();
        let later = whole_term(&on(&primary, root)).await;
        assert!(
            DirectoryFence::open(blobs.path(), later.sequencer()).await.unwrap_err().is_stale()
        );
        assert_eq!(std::fs::read(blobs.path().join("blob")).unwrap(), b"new");
    }
    assert_eq!(tokens, [(3, LIFT + 2), (2, LIFT + 1)]);
}

#[tokio::test]
async fn waiter_given_both_hosts_follows_a_failover_and_outwaits_an_unrecorded_owner() {
    let primary = Postgres::start().await.unwrap();
    let proxy = Proxy::start(&primary).await.unwrap();
    // It believes for longer than the waiter's own window, and only the history says so.
    let patient = builder(&proxy.url(), Role::Writer).timing(timing([100, 3800, 4000]));
    primary.connect().await.unwrap().batch_execute("CREATE ROLE app LOGIN").await.unwrap();
    Admin::new(&primary.url()).unwrap().init(Some("app")).await.unwrap();
    whole_term(&patient).await;
    let replica = detached_replica(&primary).await;
    let (owner, old) = own(&patient).await;
    let (first, second) = (replica.port(), primary.port());
    let both = format!("postgres://app@127.0.0.1:{first},127.0.0.1:{second}/postgres");
    let mut waiter = Waiter::behind_holder(&builder(&both, Role::Writer)).await;

    proxy.cut();
    primary.stop_immediately().await.unwrap();
    waiter.meets(|obstacle| matches!(obstacle, Obstacle::Database(_))).await;
    replica.promote().await.unwrap();
    let new = waiter.term().await;
    assert!(!owner.is_active());
    assert_eq!((old.token(), new.token()), (2, LIFT + 2));
    assert_keeps_probing(&waiter.instance, &replica.connect().await.unwrap()).await;
}

#[tokio::test]
async fn server_that_hides_its_timeline_works_but_lifts_no_token() {
    let primary = Postgres::start().await.unwrap();
    let hide = "CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app;
        REVOKE EXECUTE ON FUNCTION pg_walfile_name FROM PUBLIC";
    primary.connect().await.unwrap().batch_execute(hide).await.unwrap();
    let on = |server: &Postgres| builder(&server.url_as("app", "postgres"), Role::Writer);
    assert_eq!(whole_term(&on(&primary)).await.token(), 1);
    let replica = detached_replica(&primary).await;
    let missed = whole_term(&on(&primary)).await;
    let blobs = TempFolder::new().unwrap();
    DirectoryFence::open(blobs.path(), missed.sequencer()).await.unwrap();

    replica.promote().await.unwrap();
    let reissued = whole_term(&on(&replica)).await;
    assert_eq!((missed.token(), reissued.token()), (2, 2));
    assert!(DirectoryFence::open(blobs.path(), reissued.sequencer()).await.unwrap_err().is_stale());
}
