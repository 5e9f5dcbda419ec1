//! Claims that wait, give up or cannot begin.

use std::time::{Duration, Instant};

use ownership_testkit::{Postgres, eventually};
use storage_ownership::{
    ClaimError, DatabaseErrorKind, Obstacle, Plan, Role, State, StorageOwnership, Timing,
};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{
    ADVISORY_LOCKS, advisory_locks, claimed, count, patient, soon, until_count, waiting,
};

const HOUR: Duration = Duration::from_secs(3600);

/// A holder of the last barrier, and a claimant that takes four others before it meets that one.
async fn holder_and_claimant(postgres: &Postgres) -> (StorageOwnership, StorageOwnership) {
    let base = patient(&postgres.url());
    let holder = claimed(base.clone().plan(Plan::new().exclusive("last"))).await;
    (holder, base.plan(Plan::from(Role::Standalone).exclusive("last")).build().unwrap())
}

/// Drops a claim once `condition` has completed.
async fn cancel_claim(claimant: &StorageOwnership, condition: impl Future) {
    tokio::select! {
        outcome = claimant.claim() => panic!("the claim did not wait: {outcome:?}"),
        _ = condition => {}
    }
}

async fn database_error(claimant: &StorageOwnership) -> (DatabaseErrorKind, String) {
    match soon(claimant.claim()).await {
        Err(ClaimError::Database { error, .. }) => (error.kind(), error.to_string()),
        other => panic!("no database error: {other:?}"),
    }
}

#[tokio::test]
async fn a_deadline_claim_is_busy_no_earlier_than_its_deadline_and_succeeds_on_a_release() {
    let postgres = Postgres::start().await.unwrap();
    let (holder, claimant) = holder_and_claimant(&postgres).await;
    let (started, wait) = (Instant::now(), Duration::from_millis(350));
    assert!(matches!(soon(claimant.claim_within(wait)).await, Err(ClaimError::Busy { .. })));
    assert!(started.elapsed() >= wait);

    let (term, closed) = tokio::join!(soon(claimant.claim_within(HOUR)), async {
        waiting(&claimant).await;
        holder.close().await
    });
    closed.unwrap();
    assert_eq!(term.unwrap().token(), 2);
}

#[tokio::test]
async fn a_failed_claim_holds_nothing_when_it_returns() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let (_holder, claimant) = holder_and_claimant(&postgres).await;
    let holders_own = advisory_locks(&client).await;
    for wait in [0, 0, 0, 1, 5, 20, 50, 150].map(Duration::from_millis) {
        assert!(matches!(claimant.claim_within(wait).await, Err(ClaimError::Busy { .. })));
        assert_eq!(advisory_locks(&client).await, holders_own, "after {wait:?}");
        assert_eq!(claimant.availability().state(), State::Waiting);
    }
    assert_eq!(count(&client, "ownership.open_term").await, 1);
}

#[tokio::test]
async fn a_cancelled_claim_gives_back_its_locks_and_may_be_retried() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let (holder, claimant) = holder_and_claimant(&postgres).await;
    let holders_own = advisory_locks(&client).await;

    cancel_claim(&claimant, async {
        waiting(&claimant).await;
        assert!(advisory_locks(&client).await >= holders_own + 4);
        assert!(matches!(claimant.try_claim().await, Err(ClaimError::InProgress { .. })));
    })
    .await;
    until_count(&client, ADVISORY_LOCKS, holders_own).await;

    holder.close().await.unwrap();
    assert_eq!(soon(claimant.try_claim()).await.unwrap().token(), 2);
}

/// The cancellations sweep over connecting, locking and opening the term.
#[tokio::test]
async fn a_claim_cancelled_at_any_moment_leaves_no_lock_and_no_term_after_close() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let base = patient(&postgres.url());
    claimed(base.clone()).await.close().await.unwrap();

    // Counted in the turns of this thread's runtime, which every reply of the server needs.
    for turns in (0..).map(|round| round * round * 4) {
        let claimant = base.build().unwrap();
        let cancel = async {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
        };
        let finished = tokio::select! {
            term = claimant.claim() => term.map(|_| true).unwrap(),
            () = cancel => false,
        };
        claimant.close().await.unwrap();
        assert_eq!(count(&client, "ownership.open_term").await, 0, "after {turns} turns");
        // A session that was still being prepared has no barrier, and only its socket is closed.
        until_count(&client, ADVISORY_LOCKS, 0).await;
        if finished {
            break;
        }
    }
}

#[tokio::test]
async fn a_waiting_claim_outlasts_a_server_that_stays_down() {
    let postgres = Postgres::start().await.unwrap();
    let (holder, claimant) = holder_and_claimant(&postgres).await;
    let (term, ()) = tokio::join!(soon(claimant.claim()), async {
        waiting(&claimant).await;
        postgres.stop().await.unwrap();
        let refused = || async {
            let obstacle = claimant.waiting_for();
            matches!(obstacle, Some(Obstacle::Database(error)) if error.to_string().contains("refused"))
        };
        eventually("the claim to find the server down", refused).await;
        postgres.start_again().await.unwrap();
        holder.close().await.unwrap();
    });
    assert_eq!(term.unwrap().token(), 2);
}

#[tokio::test]
async fn a_first_connection_that_fails_is_an_error_and_may_be_retried() {
    let postgres = Postgres::start().await.unwrap();
    postgres.stop().await.unwrap();
    let claimant = patient(&postgres.url()).build().unwrap();
    let (kind, message) = database_error(&claimant).await;
    assert_eq!(kind, DatabaseErrorKind::Unreachable);
    assert!(message.contains(&postgres.port().to_string()), "{message}");

    postgres.start_again().await.unwrap();
    assert_eq!(claimant.claim().await.unwrap().token(), 1);
}

#[tokio::test]
async fn a_refused_login_is_an_error_even_for_a_claim_that_was_waiting() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let claimant = patient(&postgres.url_as("app", "postgres")).build().unwrap();
    let (kind, message) = database_error(&claimant).await;
    assert_eq!(kind, DatabaseErrorKind::LoginRefused);
    assert!(message.contains(r#"role "app" does not exist"#), "{message}");

    client.batch_execute("CREATE ROLE app SUPERUSER LOGIN").await.unwrap();
    let _holder = claimed(patient(&postgres.url())).await;
    let ((kind, _), ()) = tokio::join!(database_error(&claimant), async {
        waiting(&claimant).await;
        client.batch_execute("ALTER ROLE app NOLOGIN").await.unwrap();
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'app'";
        client.batch_execute(end).await.unwrap();
    });
    assert_eq!(kind, DatabaseErrorKind::LoginRefused);
}

#[tokio::test]
async fn a_waiter_writes_nothing_to_the_servers_log() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let holder = claimed(patient(&postgres.url())).await;
    let before = postgres.log();

    // The default interval gives the longest slices.
    let timing = Timing::new(Timing::default().interval(), HOUR, 2 * HOUR).unwrap();
    let waiter = patient(&postgres.url()).timing(timing).build().unwrap();
    waiter.try_claim().await.unwrap_err();
    waiter.claim_within(Duration::from_millis(600)).await.unwrap_err();
    let queued = format!("{ADVISORY_LOCKS} AND NOT granted");
    for _ in 0..3 {
        cancel_claim(&waiter, until_count(&client, &queued, 1)).await;
        until_count(&client, &queued, 0).await;
    }
    let (term, closed) = tokio::join!(soon(waiter.claim()), async {
        until_count(&client, &queued, 1).await;
        holder.close().await
    });
    term.and(Ok(closed)).unwrap().unwrap();
    waiter.close().await.unwrap();

    until_count(&client, "pg_stat_activity WHERE backend_type = 'client backend'", 1).await;
    assert_eq!(postgres.log().strip_prefix(&before), Some(""));
}

#[tokio::test]
async fn overlapping_readers_do_not_starve_a_standalone() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let reader = patient(&postgres.url()).role(Role::Reader);
    let first = claimed(reader.clone()).await;

    // Each stays for several of the standalone's first slices, and they come faster than they go.
    let mut readers = JoinSet::new();
    let arrivals = async {
        loop {
            let reader = reader.clone();
            readers.spawn(async move {
                let reader = claimed(reader).await;
                sleep(Duration::from_secs(3)).await;
                reader.close().await.unwrap();
            });
            sleep(Duration::from_millis(750)).await;
        }
    };
    let standalone = patient(&postgres.url()).build().unwrap();
    let claim = async {
        let overlap = || async { count(&client, "ownership.open_term").await >= 3 };
        eventually("readers to overlap", overlap).await;
        first.close().await.unwrap();
        soon(standalone.claim()).await.unwrap();
    };
    tokio::select! { () = claim => {}, () = arrivals => {} }
    assert_eq!(count(&client, "ownership.open_term").await, 1);
}
