//! The task behind one call of `claim`, from connecting to the end of the connection.
//!
//! It alone owns the session, so locks are given back whatever becomes of the caller's futures.

use std::pin::pin;
use std::sync::Arc;

use clock::Moment;
use ownership_core::{DatabaseError, DatabaseErrorKind, LossReason, State, heartbeat};
use tokio::sync::oneshot;

use crate::claim::{Claim, Grant};
use crate::owner::{Shared, Stop};
use crate::release::{Condition, release};
use crate::{ClaimError, ClaimSession, CloseError, Closing, Ending, Obstacle, slices, sweep};

/// A term for the caller to activate. The caller does that, not this task, so that a claim whose
/// future is dropped has never been active.
pub(crate) struct Offer {
    pub(crate) grant: Grant,
    /// Dropped once the caller has activated the term, failed to, or gone away.
    pub(crate) deciding: oneshot::Sender<()>,
}

pub(crate) type Caller = oneshot::Sender<Result<Offer, ClaimError>>;

pub(crate) async fn run(shared: Arc<Shared>, deadline: Moment, mut caller: Caller) {
    let shared = &*shared;
    // Waits for the clean-up of an earlier attempt, and makes `close()` wait for this one.
    let mut closed = shared.turn.lock().await;

    let outcome = claim(shared, deadline, &mut caller).await;
    shared.set_obstacle(None);
    let (session, grant) = match outcome {
        Ok(claimed) => claimed,
        Err(error) => return drop(caller.send(Err(error))),
    };

    let _lose_if_dropped = LoseIfClaimed(shared);
    let waited = grant.waited;
    let (deciding, decided) = oneshot::channel();
    drop(caller.send(Ok(Offer { grant, deciding })));
    tokio::select! {
        biased;
        _ = decided => {}
        _ = shared.stop.wait() => {}
    }
    // Either way the decision is final: a stopped instance cannot be activated.
    if shared.availability.snapshot().token.is_none() {
        return give_up(shared, &*session, Condition::Sound, true).await;
    }

    let error = DatabaseError::new(DatabaseErrorKind::Failed, "the claim's runtime has shut down");
    *closed = Err(CloseError::Database { root: shared.root(), error });
    *closed = hold(shared, &*session, waited).await;
}

/// Claims on one session after another, for as long as only the server's absence is in the way.
async fn claim(
    shared: &Shared,
    deadline: Moment,
    caller: &mut Caller,
) -> Result<(Box<dyn ClaimSession>, Grant), ClaimError> {
    let mut reached_server = false;
    loop {
        let connect = async {
            let session = shared.authority.connect(&shared.claimant).await;
            session.map_err(|error| shared.database_error(error))
        };
        let failure = match unless_stopped(shared, caller, connect).await {
            Ok(session) => {
                reached_server = true;
                let mut claim = Claim::new(shared, &*session);
                match unless_stopped(shared, caller, claim.run(deadline)).await {
                    Ok(grant) => return Ok((session, grant)),
                    Err(failure) => {
                        let condition = match claim.worth_cancelling {
                            true => Condition::Interrupted,
                            false => Condition::Sound,
                        };
                        give_up(shared, &*session, condition, claim.term_requested).await;
                        failure
                    }
                }
            }
            Err(failure) => failure,
        };

        let retry = shared.now() + slices::short(&shared.claimant.timing);
        match failure {
            ClaimError::Database { error, .. }
                if reached_server && error.is_transient() && retry < deadline =>
            {
                shared.set_obstacle(Some(Obstacle::Database(error)));
            }
            failure => return Err(failure),
        }
        let pause = async {
            shared.clock.sleep_until(retry).await;
            Ok(())
        };
        unless_stopped(shared, caller, pause).await?;
    }
}

/// Drops `step` when the claim's future is dropped or the instance is closed.
async fn unless_stopped<T>(
    shared: &Shared,
    caller: &mut Caller,
    step: impl Future<Output = Result<T, ClaimError>>,
) -> Result<T, ClaimError> {
    tokio::select! {
        biased;
        () = caller.closed() => {}
        _ = shared.stop.wait() => {}
        outcome = step => return outcome,
    }
    Err(ClaimError::Closed { root: shared.root() })
}

async fn give_up(
    shared: &Shared,
    session: &dyn ClaimSession,
    condition: Condition,
    term_requested: bool,
) {
    let own_term =
        term_requested.then_some(Closing { ending: Ending::Abandoned, exit_status: None });
    // If this fails, the server frees the locks within a window, and a successor waits out the term.
    drop(release(shared, session, condition, own_term).await);
}

/// Keeps the term until the instance is closed or dropped.
async fn hold(shared: &Shared, session: &dyn ClaimSession, waited: bool) -> Result<(), CloseError> {
    let belief = &*shared.belief;
    let mut stopped = pin!(async {
        let stop = *shared.stop.wait().await;
        if let Stop::Close { deadline, .. } = stop {
            clock::before(&*shared.clock, deadline, belief.drained()).await;
        }
        stop
    });

    // The heartbeat goes on while `close()` waits for the guards, so no successor starts under them.
    let stopped_first = tokio::select! {
        biased;
        _ = heartbeat(belief, session) => None,
        stop = &mut stopped => Some(stop),
        error = shared.pins.serve(session) => {
            belief.lose(LossReason::SessionEnded(error));
            None
        }
        never = sweep::sweep(shared, session, waited) => match never {},
    };
    let (stop, condition) = match stopped_first {
        Some(stop) => (stop, Condition::Sound),
        None => {
            session.destroy().await;
            (stopped.await, Condition::Lost)
        }
    };

    // Only `close()` says that the work has stopped. Otherwise the term stays open.
    let Stop::Close { exit_status, .. } = stop else {
        session.destroy().await;
        return Ok(());
    };
    let snapshot = shared.availability.snapshot();
    let late_loss = belief.loss_while_closing();
    let outcome = if snapshot.in_flight > 0 {
        // Tells that work to stop: the probes that kept successors off it have ended.
        belief.lose(LossReason::Closed);
        drop(release(shared, session, condition, None).await);
        Err(CloseError::WorkInFlight { root: shared.root(), guards: snapshot.in_flight })
    } else {
        let loss = snapshot.loss.filter(|_| snapshot.state == State::Lost).or(late_loss.clone());
        let ending = loss.map_or(Ending::Closed, |reason| Ending::Lost(reason.code()));
        release(shared, session, condition, Some(Closing { ending, exit_status })).await
    };
    // A possible overlap matters more than a term that is left open.
    late_loss.map_or(outcome, |reason| Err(CloseError::Lost { root: shared.root(), reason }))
}

/// If the runtime drops this task, and the session with it, the belief ends at once.
struct LoseIfClaimed<'a>(&'a Shared);

impl Drop for LoseIfClaimed<'_> {
    fn drop(&mut self) {
        if self.0.availability.snapshot().token.is_some() {
            self.0.belief.lose(LossReason::Dropped);
        }
    }
}
