//! `close()`, and what happens without it.

use ownership_core::DatabaseErrorKind::Unreachable;
use ownership_core::{LossReason, State};
use storage_claim::{ClaimError, CloseError, CloseOptions, Closing, Ending};

use crate::mock::Call::{CloseTerm, Connect, Destroy, Release};
use crate::mock::{FOREVER, OWN_NONCE, Scene, elapsed, fail, ms, ok, settle, silence};

const CLOSED: Closing = Closing { ending: Ending::Closed, exit_status: None };
const LOST: Closing = Closing { ending: Ending::Lost("lock_missing"), exit_status: None };

#[tokio::test]
async fn close_with_no_work_in_flight_closes_the_term_and_ends_the_connection() {
    let scene = Scene::new(|_, _| {}).claimed().await;
    for _ in 0..2 {
        scene.finish(scene.close(CloseOptions::new())).await.unwrap();
    }
    assert_eq!(scene.calls(), [Release(Some(CLOSED)), Destroy]);
    assert_eq!(scene.owner.availability().state(), State::Closed);
    assert!(matches!(scene.owner.availability().lost().await, LossReason::Closed));
}

#[tokio::test]
async fn close_is_inactive_at_once_and_keeps_probing_until_the_guards_are_gone() {
    let scene = Scene::new(|server, _| {
        server.expect_probe().times(10).returning(|| ok(true));
    });
    let scene = scene.claimed().await;
    let guard = scene.owner.availability().enter().unwrap();
    let close = scene.close(CloseOptions::new().wait_for_guards(ms(30_000)));
    settle().await;
    assert!(!scene.is_active() && scene.owner.availability().enter().is_none());

    scene.run_for(ms(20_000)).await;
    assert_eq!(scene.calls(), []);
    drop(guard);
    scene.finish(close).await.unwrap();
    assert_eq!(scene.calls(), [Release(Some(CLOSED)), Destroy]);
    assert_eq!(elapsed(&scene.clock), ms(20_000));
}

#[tokio::test]
async fn work_in_flight_at_the_deadline_unlocks_and_leaves_the_term_open() {
    let scene = Scene::new(|_, _| {}).claimed().await;
    let guard = scene.owner.availability().enter().unwrap();
    let outcome = scene.finish(scene.close(CloseOptions::new())).await;
    assert!(matches!(
        scene.finish(tokio::spawn(async move { guard.lost().await })).await,
        LossReason::Closed
    ));
    assert!(matches!(outcome, Err(CloseError::WorkInFlight { guards: 1, .. })));
    assert_eq!(scene.calls(), [Release(None), Destroy]);
    assert_eq!(elapsed(&scene.clock), ms(8000));
}

#[tokio::test]
async fn a_loss_while_close_waits_reaches_the_guarded_work_the_caller_and_the_history() {
    let scene = Scene::new(|server, _| {
        server.expect_probe().once().returning(|| ok(true));
        server.expect_probe().once().returning(|| ok(false));
    });
    let scene = scene.claimed().await;
    let guard = scene.owner.availability().enter().unwrap();
    let work = tokio::spawn(async move { guard.lost().await });
    let close = scene.close(CloseOptions::new().wait_for_guards(ms(30_000)));

    let outcome = scene.finish(close).await;
    assert!(matches!(outcome, Err(CloseError::Lost { reason: LossReason::LockMissing, .. })));
    assert!(matches!(work.await, Ok(LossReason::LockMissing)));
    assert_eq!(elapsed(&scene.clock), ms(4000));
    assert_eq!(scene.calls(), [Destroy, CloseTerm(OWN_NONCE, LOST)]);
    assert_eq!(scene.owner.availability().state(), State::Closed);
}

#[tokio::test]
async fn a_loss_while_close_waits_is_not_hidden_by_a_term_left_open() {
    for work_stops in [true, false] {
        let scene = Scene::new(|server, _| {
            server.expect_probe().returning(silence);
            server.expect_close_term().returning(silence);
        });
        let scene = scene.claimed().await;
        let guard = scene.owner.availability().enter().unwrap();
        let close = scene.close(CloseOptions::new());
        scene.run_for(ms(3000)).await;
        assert!(!guard.is_lost());
        scene.run_for(ms(1000)).await;
        assert!(guard.is_lost());

        let _kept = (!work_stops).then_some(guard);
        let outcome = scene.finish(close).await;
        assert!(matches!(outcome, Err(CloseError::Lost { reason: LossReason::ProbeTimedOut, .. })));
    }
}

#[tokio::test]
async fn a_loss_destroys_the_connection_and_only_close_then_closes_the_term() {
    let scene = Scene::new(|server, _| {
        server.expect_probe().once().returning(|| ok(false));
        server.expect_close_term().once().returning(|| fail(Unreachable));
    });
    let scene = scene.claimed().await;
    let guard = scene.owner.availability().enter().unwrap();
    scene.run_for(ms(60_000)).await;
    assert_eq!(scene.calls(), [Destroy]);

    let close = scene.close(CloseOptions::new());
    scene.run_for(ms(1000)).await;
    assert_eq!(scene.calls(), []);
    drop(guard);
    scene.finish(close).await.unwrap();
    assert_eq!(scene.calls(), [CloseTerm(OWN_NONCE, LOST); 2]);
    assert_eq!(scene.owner.availability().state(), State::Lost);
}

#[tokio::test]
async fn close_is_bounded_when_the_server_is_silent_or_gone() {
    for silent in [true, false] {
        let scene = Scene::new(|server, _| {
            let reply = move || if silent { silence() } else { fail(Unreachable) };
            server.expect_release().returning(reply);
            server.expect_close_term().returning(reply);
        });
        let scene = scene.claimed().await;
        let outcome = scene.finish(scene.close(CloseOptions::new())).await;
        assert!(matches!(outcome, Err(CloseError::Database { .. })));
        assert!(scene.calls().contains(&Destroy));
        assert_eq!(elapsed(&scene.clock), ms(2500));
    }
}

#[tokio::test]
async fn a_dropped_close_goes_on() {
    let scene = Scene::new(|_, _| {}).claimed().await;
    let guard = scene.owner.availability().enter().unwrap();
    let close = scene.close(CloseOptions::new());
    settle().await;
    close.abort();
    settle().await;
    drop(guard);
    settle().await;
    assert_eq!(scene.calls(), [Release(Some(CLOSED)), Destroy]);
}

#[tokio::test]
async fn close_ends_a_waiting_claim_and_refuses_later_ones() {
    let scene = Scene::new(|server, _| {
        server.expect_take().returning(|_, _| silence());
    });
    let claim = scene.claim(FOREVER);
    settle().await;
    scene.finish(scene.close(CloseOptions::new())).await.unwrap();
    assert_eq!(scene.calls(), [Connect, Release(None), Destroy]);
    for claim in [claim, scene.claim(FOREVER)] {
        assert!(matches!(scene.finish(claim).await, Err(ClaimError::Closed { .. })));
    }
}

#[tokio::test]
async fn dropping_the_instance_ends_ownership_and_leaves_the_term_open() {
    let mut scene = Scene::new(|_, _| {}).claimed().await;
    let available = scene.owner.availability().clone();
    scene.owner = Scene::new(|_, _| {}).owner;
    assert!(!available.is_active());
    assert!(matches!(available.lost().await, LossReason::Dropped));
    settle().await;
    assert!(scene.calls().iter().all(|call| *call == Destroy));
}

#[test]
fn a_runtime_that_shuts_down_ends_ownership() {
    let runtime = || tokio::runtime::Builder::new_current_thread().build().unwrap();
    let scene = runtime().block_on(Scene::new(|_, _| {}).claimed());
    assert!(!scene.is_active());
    let outcome = runtime().block_on(scene.owner.close(CloseOptions::new()));
    assert!(matches!(outcome, Err(CloseError::Database { .. })));
}
