//! Which claims exclude each other, and what the one that is refused is told.

use ownership_testkit::{Postgres, eventually};
use storage_ownership::{Busy, ClaimError, LockKey, Obstacle, Plan, Role, StorageOwnership, Term};

use crate::support::{
    ADVISORY_LOCKS, claimed, patient, patient_timing, soon, until_count, waiting,
};

#[track_caller]
fn busy(outcome: Result<Term, ClaimError>) -> Busy {
    match outcome {
        Err(ClaimError::Busy { busy, .. }) => *busy,
        other => panic!("not busy: {other:?}"),
    }
}

#[tokio::test]
async fn roles_conflict_as_in_the_table() {
    let roles = [Role::Standalone, Role::Writer, Role::Worker, Role::Reader];
    // A row per holder and a column per claimant: the barrier at which the claim stops.
    let table = [
        [Some("profile"), Some("profile"), Some("profile"), Some("profile")],
        [Some("profile"), Some("writer"), None, None],
        [Some("profile"), None, Some("maintenance"), None],
        [Some("profile"), None, None, None],
    ];
    let postgres = Postgres::start().await.unwrap();
    let base = patient(&postgres.url());
    for (held, row) in roles.into_iter().zip(table) {
        let holder = claimed(base.clone().role(held)).await;
        for (wanted, barrier) in roles.into_iter().zip(row) {
            let claimant = base.clone().role(wanted).build().unwrap();
            let refusal = soon(claimant.try_claim()).await.err().map(|error| busy(Err(error)));
            assert_eq!(refusal.map(|busy| busy.barrier).as_deref(), barrier, "{held}, {wanted}");
            assert_eq!(claimant.is_active(), barrier.is_none());
            claimant.close().await.unwrap();
        }
        assert!(holder.is_active());
        holder.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_busy_claim_names_the_barrier_and_its_holder() {
    let postgres = Postgres::start().await.unwrap();
    let writer = patient(&postgres.url()).role(Role::Writer);
    let _bystander = claimed(writer.clone().role(Role::Reader)).await;
    let _holder = claimed(writer.clone().label("api-7f9c")).await;

    let error = writer.build().unwrap().try_claim().await.unwrap_err();
    let (host, pid) = (rustix::system::uname(), std::process::id());
    let host = host.nodename().to_str().unwrap();
    assert_eq!(
        error.to_string(),
        format!(
            "root \"media\" is busy: barrier \"writer\" is held by api-7f9c on {host} (pid {pid}, token 2)"
        )
    );
}

#[tokio::test]
async fn a_busy_claim_names_the_claimant_that_has_passed_its_barrier() {
    let postgres = Postgres::start().await.unwrap();
    let base = patient(&postgres.url());
    let _holder = claimed(base.clone().plan(Plan::new().exclusive("last"))).await;
    let ahead = base.clone().plan(Plan::from(Role::Writer).exclusive("last")).label("first");
    let (ahead, behind) = (ahead.build().unwrap(), base.role(Role::Writer).build().unwrap());

    let refusal = tokio::select! {
        outcome = ahead.claim() => panic!("the claim did not wait: {outcome:?}"),
        refusal = async { waiting(&ahead).await; busy(behind.try_claim().await) } => refusal,
    };
    assert!(
        refusal.to_string().starts_with("barrier \"writer\" is being claimed by first on "),
        "{refusal}"
    );
    assert_eq!(refusal.holder.unwrap().token, None);
}

#[tokio::test]
async fn a_busy_reader_names_the_standalone_that_queues_ahead_of_it() {
    let postgres = Postgres::start().await.unwrap();
    let reader = patient(&postgres.url()).role(Role::Reader);
    let _holder = claimed(reader.clone()).await;
    let ahead = patient(&postgres.url()).label("first").build().unwrap();

    // A reader that comes between two of the standalone's slices gets in.
    let refused = eventually("a reader to be refused", || async {
        let behind = reader.build().unwrap();
        let outcome = behind.try_claim().await;
        behind.close().await.unwrap();
        outcome.err().and_then(|error| busy(Err(error)).holder)
    });
    tokio::select! {
        outcome = ahead.claim() => panic!("the claim did not wait: {outcome:?}"),
        holder = refused => assert_eq!((&*holder.label, holder.token), ("first", None)),
    }
}

/// Each key, and its arguments as hand-written SQL gives them.
const RAW_KEYS: [(LockKey, &str); 7] = [
    (LockKey::Single(42), "42"),
    (LockKey::Single(-42), "-42"),
    (LockKey::Single(i64::MIN), "'-9223372036854775808'::bigint"),
    (LockKey::Pair(4, 2), "4, 2"),
    (LockKey::Pair(-4, 2), "-4, 2"),
    (LockKey::Pair(4, -2), "4, -2"),
    (LockKey::Pair(i32::MIN, i32::MIN), "'-2147483648'::int, '-2147483648'::int"),
];

#[tokio::test]
async fn a_raw_key_and_a_hand_written_lock_exclude_each_other() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let call = async |function: &str, arguments: &str| -> bool {
        client.query_one(&format!("SELECT {function}({arguments})"), &[]).await.unwrap().get(0)
    };
    let backend: i32 = client.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);

    for (key, arguments) in RAW_KEYS {
        let plan = Plan::from(Role::Writer).exclusive_raw("legacy", key);
        let ownership = patient(&postgres.url()).plan(plan).build().unwrap();
        assert!(call("pg_try_advisory_lock", arguments).await);
        let refusal = busy(ownership.try_claim().await);
        assert_eq!(
            (&*refusal.barrier, refusal.holder, refusal.backend),
            ("legacy", None, Some(backend))
        );

        let (term, ()) = tokio::join!(soon(ownership.claim()), async {
            // Only a claim that queues for this very key is ever refused it.
            until_count(&client, &format!("{ADVISORY_LOCKS} AND NOT granted"), 1).await;
            assert!(call("pg_advisory_unlock", arguments).await);
        });
        term.unwrap();
        assert!(!call("pg_try_advisory_lock_shared", arguments).await, "{key:?}");
        ownership.close().await.unwrap();
    }
}

#[tokio::test]
async fn raw_keys_conflict_across_roots_and_names_do_not() {
    let postgres = Postgres::start().await.unwrap();
    let on = |root, plan| {
        StorageOwnership::builder(&postgres.url(), root).timing(patient_timing()).plan(plan)
    };
    let raw = |key| Plan::new().exclusive_raw("legacy", key);
    let _standalones = (
        claimed(on("media", Role::Standalone.into())).await,
        claimed(on("Media", Role::Standalone.into())).await,
    );
    // The same 64 bits, but another lock.
    let _single = claimed(on("single", raw(LockKey::Single(-1)))).await;
    let holder = claimed(on("old", raw(LockKey::Pair(-1, -1))).label("holder")).await;

    let rival = on("new", Plan::new().shared_raw("other name", LockKey::Pair(-1, -1)));
    let rival = rival.build().unwrap();
    assert_eq!(busy(rival.try_claim().await).holder.unwrap().label, "holder");

    // The other root's lost term is waited out too.
    drop(holder);
    let lost_term = eventually("the claim to find the lost term", || async {
        matches!(rival.waiting_for(), Some(Obstacle::LostTerm { holder, .. }) if holder.label == "holder")
    });
    tokio::select! {
        outcome = rival.claim() => panic!("the claim did not wait: {outcome:?}"),
        () = lost_term => {}
    }
}
