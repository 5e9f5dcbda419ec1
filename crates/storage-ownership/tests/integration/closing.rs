//! What `close()` and dropping leave for a successor.
//!
//! The owners' window is an hour, so a successor that claims at all was spared the wait.

use std::time::Duration;

use ownership_testkit::{Postgres, Proxy, eventually};
use storage_ownership::{
    ClaimError, CloseError, CloseOptions, LossReason, Obstacle, Role, State, StorageOwnership,
};

use crate::support::{
    ADVISORY_LOCKS, advisory_locks, builder, claimed, count, patient, soon, terminate_session,
    until_count, waiting,
};

async fn waiting_out_a_term(claimant: &StorageOwnership) {
    let found = || async { matches!(claimant.waiting_for(), Some(Obstacle::LostTerm { .. })) };
    eventually("the claim to find a lost term", found).await;
}

/// The locks are free, a successor waits all the same, and by giving up it closes nothing.
async fn assert_term_is_left_open(postgres: &Postgres) {
    let successor = patient(&postgres.url()).build().unwrap();
    tokio::select! {
        outcome = successor.claim() => panic!("the claim did not wait: {outcome:?}"),
        () = waiting_out_a_term(&successor) => successor.close().await.unwrap(),
    }
    let client = postgres.connect().await.unwrap();
    assert_eq!(count(&client, "ownership.open_term WHERE token = 1").await, 1);
}

#[tokio::test]
async fn nothing_is_held_when_close_returns() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    for token in 1..=20 {
        let owner = patient(&postgres.url()).build().unwrap();
        assert_eq!(soon(owner.try_claim()).await.unwrap().token(), token);
        owner.close().await.unwrap();
        assert_eq!(advisory_locks(&client).await, 0);
        assert_eq!(count(&client, "ownership.open_term").await, 0);
        assert!(matches!(owner.try_claim().await, Err(ClaimError::AlreadyClaimed { .. })));
    }
}

#[tokio::test]
async fn a_clean_hand_over_waits_for_the_guards_and_for_no_window() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let owner = claimed(patient(&postgres.url())).await;
    let guard = owner.availability().enter().unwrap();
    let successor = patient(&postgres.url()).build().unwrap();

    let close = async {
        waiting(&successor).await;
        owner.close().await.unwrap();
    };
    let work = async {
        assert!(matches!(owner.lost().await, LossReason::Closed));
        // Probes go on, and keep the successor out.
        let beat = "SELECT beat FROM ownership.beat";
        let beat: i64 = client.query_one(beat, &[]).await.unwrap().get(0);
        until_count(&client, &format!("ownership.beat WHERE beat > {beat} + 1"), 1).await;
        assert!(!successor.is_active());
        drop(guard);
    };
    let (term, (), ()) = tokio::join!(soon(successor.claim()), close, work);
    assert_eq!(term.unwrap().token(), 2);
    assert_eq!(owner.availability().state(), State::Closed);
    assert_eq!(count(&client, "ownership.closed_term WHERE ending = 'closed'").await, 1);
}

#[tokio::test]
async fn close_after_a_loss_spares_the_successor_the_wait() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let owner = claimed(patient(&postgres.url())).await;
    terminate_session(&client, 1).await;
    assert!(matches!(soon(owner.lost()).await, LossReason::SessionEnded(_)));

    let successor = patient(&postgres.url()).build().unwrap();
    let (term, ()) = tokio::join!(soon(successor.claim()), async {
        waiting_out_a_term(&successor).await;
        owner.close().await.unwrap();
    });
    assert_eq!(term.unwrap().token(), 2);
    assert_eq!(owner.availability().state(), State::Lost);
    assert_eq!(count(&client, "ownership.closed_term WHERE loss = 'session_ended'").await, 1);
}

#[tokio::test]
async fn a_late_close_leaves_the_successors_term_alone() {
    let postgres = Postgres::start().await.unwrap();
    let (client, proxy) =
        (postgres.connect().await.unwrap(), Proxy::start(&postgres).await.unwrap());
    let owner = claimed(builder(&proxy.url(), Role::Standalone)).await;
    proxy.cut();
    let successor = claimed(patient(&postgres.url())).await;

    proxy.heal();
    owner.close().await.unwrap();
    assert_eq!(count(&client, "ownership.open_term WHERE token = 2").await, 1);
    assert!(successor.is_active());
}

#[tokio::test]
async fn close_with_work_in_flight_unlocks_and_leaves_the_term_open() {
    let postgres = Postgres::start().await.unwrap();
    let owner = claimed(patient(&postgres.url())).await;
    let _guard = owner.availability().enter().unwrap();
    let briefly = CloseOptions::new().wait_for_guards(Duration::from_millis(50));
    let outcome = soon(owner.close_with(briefly)).await;
    assert!(matches!(outcome, Err(CloseError::WorkInFlight { guards: 1, .. })), "{outcome:?}");
    assert_eq!(advisory_locks(&postgres.connect().await.unwrap()).await, 0);
    assert_term_is_left_open(&postgres).await;
}

#[tokio::test]
async fn dropping_an_owner_unlocks_and_leaves_the_term_open() {
    let postgres = Postgres::start().await.unwrap();
    let owner = claimed(patient(&postgres.url())).await;
    let available = owner.availability();
    drop(owner);
    assert!(!available.is_active());
    until_count(&postgres.connect().await.unwrap(), ADVISORY_LOCKS, 0).await;
    assert_term_is_left_open(&postgres).await;
}
