//! An owner's network, session or server fails while a successor waits.

use std::time::Instant;

use ownership_testkit::{Postgres, Proxy};
use storage_ownership::{ClaimError, LossReason, State, StorageOwnership, Takeover, Timing};

use crate::support::{ROOT, patient, patient_timing, quick, soon, terminate_session, waiting};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Cut,
    DropReplies,
    Terminate,
    Restart,
    Crash,
}

/// An owner behind a proxy, after its faults and the claim of its successor.
struct Aftermath {
    old: StorageOwnership,
    new: StorageOwnership,
    /// Whether the old owner said that it was active after its successor had become so. Loss is
    /// final, so one look suffices, and load can delay that look but not make it say yes.
    overlapped: bool,
    /// Whether the successor started within the window that the old owner had before the faults.
    early: bool,
    proxy: Proxy,
    postgres: Postgres,
}

async fn suffer(faults: &[Fault], timing: Timing, takeover: Takeover) -> Aftermath {
    let postgres = Postgres::start().await.unwrap();
    let proxy = Proxy::start(&postgres).await.unwrap();
    let old = StorageOwnership::builder(&proxy.url(), ROOT).timing(timing).takeover(takeover);
    let old = old.build().unwrap();
    let new = patient(&postgres.url()).takeover(takeover).build().unwrap();
    assert_eq!(old.claim().await.unwrap().token(), 1);

    let inject = async {
        waiting(&new).await;
        let window_end = Instant::now() + old.availability().snapshot().window_left;
        assert!(old.is_active());
        for fault in faults {
            match fault {
                Fault::Cut => proxy.cut(),
                Fault::DropReplies => proxy.drop_replies(),
                Fault::Terminate => terminate_session(&postgres.connect().await.unwrap(), 1).await,
                Fault::Restart => postgres.restart().await.unwrap(),
                Fault::Crash => postgres.crash().await.unwrap(),
            }
        }
        window_end
    };
    let claim = async {
        assert_eq!(soon(new.claim()).await.unwrap().token(), 2);
        (old.is_active(), Instant::now())
    };
    let (window_end, (overlapped, claimed)) = tokio::join!(inject, claim);
    Aftermath { old, new, overlapped, early: claimed < window_end, proxy, postgres }
}

/// Checks all that must hold after any fault, and gives the old owner's reason.
async fn replaced_safely(faults: &[Fault], timing: Timing) -> LossReason {
    let Aftermath { old, new, overlapped, early, proxy, postgres } =
        suffer(faults, timing, Takeover::Safe).await;
    assert!(!overlapped, "both were active after {faults:?}");
    assert!(!early, "the successor did not wait out the window after {faults:?}");

    // What the network held back arrives now. It revives nothing, and harms nobody.
    proxy.heal();
    assert!(matches!(old.try_claim().await, Err(ClaimError::AlreadyClaimed { .. })));
    assert_eq!(old.availability().state(), State::Lost);
    assert!(old.availability().enter().is_none() && new.is_active());

    new.close().await.unwrap();
    let third = patient(&postgres.url()).build().unwrap();
    assert_eq!(soon(third.try_claim()).await.unwrap().token(), 3);
    old.lost().await
}

#[track_caller]
fn assert_silence(reason: &LossReason) {
    assert!(matches!(reason, LossReason::ProbeTimedOut | LossReason::WindowExpired), "{reason}");
}

#[track_caller]
fn assert_told(reason: &LossReason) {
    assert!(matches!(reason, LossReason::SessionEnded(_)), "{reason}");
}

#[tokio::test]
async fn a_silent_cut_at_the_default_timings_ends_without_overlap() {
    assert_silence(&replaced_safely(&[Fault::Cut], Timing::default()).await);
}

#[tokio::test]
async fn dropped_replies_end_without_overlap() {
    assert_silence(&replaced_safely(&[Fault::DropReplies], quick()).await);
}

#[tokio::test]
async fn a_terminated_backend_ends_without_overlap() {
    assert_told(&replaced_safely(&[Fault::Terminate], quick()).await);
}

#[tokio::test]
async fn a_backend_terminated_during_a_cut_ends_without_overlap() {
    assert_silence(&replaced_safely(&[Fault::Cut, Fault::Terminate], quick()).await);
}

#[tokio::test]
async fn a_restart_ends_without_overlap_and_the_waiting_claim_survives_it() {
    assert_told(&replaced_safely(&[Fault::Restart], quick()).await);
}

#[tokio::test]
async fn a_restart_during_a_cut_ends_without_overlap() {
    assert_silence(&replaced_safely(&[Fault::Cut, Fault::Restart], quick()).await);
}

#[tokio::test]
async fn a_crash_ends_without_overlap_and_the_waiting_claim_survives_it() {
    assert_told(&replaced_safely(&[Fault::Crash], quick()).await);
}

/// The crash erases the beat, and must not hide the term with it.
#[tokio::test]
async fn a_crash_during_a_cut_ends_without_overlap() {
    assert_silence(&replaced_safely(&[Fault::Cut, Fault::Crash], quick()).await);
}

/// The control for the tests above: they do see an overlap where there is one.
#[tokio::test]
async fn the_same_faults_overlap_when_both_sides_waive_the_wait() {
    for fault in [Fault::Terminate, Fault::Restart, Fault::Crash] {
        let aftermath = suffer(&[Fault::Cut, fault], patient_timing(), Takeover::Immediate).await;
        assert!(aftermath.overlapped && aftermath.early, "{fault:?}");
    }
}
