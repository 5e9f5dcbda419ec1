//! Giving back a session's locks and closing its own term, under one deadline.

use std::time::Duration;

use clock::Moment;
use ownership_core::{DatabaseError, RandomId};

use crate::claim::no_reply;
use crate::owner::Shared;
use crate::{ClaimSession, CloseError, Closing, FENCE_GRACE};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What is known of the session when it is given back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    /// As far as we know, it works.
    Sound,
    /// It may be serving a long request whose future was dropped.
    Interrupted,
    /// It has been destroyed.
    Lost,
}

/// Ends `session`, and closes its term if `closing` says how. No other term is ever touched.
pub(crate) async fn release(
    shared: &Shared,
    session: &dyn ClaimSession,
    condition: Condition,
    closing: Option<Closing>,
) -> Result<(), CloseError> {
    let deadline = shared.now() + FENCE_GRACE + shared.claimant.timing.probe_timeout();
    let mut outcome = Err(no_reply());
    if condition != Condition::Lost {
        let request = over_the_session(shared, session, condition, closing, deadline);
        outcome = clock::before(&*shared.clock, deadline, request).await.unwrap_or(outcome);
        session.destroy().await;
    }
    if let (Some(closing), Err(error)) = (closing, &outcome)
        && error.is_transient()
    {
        let error = error.clone();
        outcome = over_fresh_connections(shared, session.nonce(), closing, deadline, error).await;
    }
    match outcome {
        Ok(true) => Ok(()),
        Ok(false) => Err(CloseError::TransactionInFlight { root: shared.root() }),
        Err(error) => Err(CloseError::Database { root: shared.root(), error }),
    }
}

/// Unlocks and awaits the reply. Closing the socket would free the locks too, but only some time
/// after the caller has gone on.
async fn over_the_session(
    shared: &Shared,
    session: &dyn ClaimSession,
    condition: Condition,
    closing: Option<Closing>,
    deadline: Moment,
) -> Result<bool, DatabaseError> {
    // A commit that waits for a synchronous standby outlasts the socket, and keeps the locks.
    let cancel_if_stuck = async {
        let stuck = shared.now() + FENCE_GRACE + shared.claimant.timing.probe_timeout() / 2;
        shared.clock.sleep_until(stuck.min(deadline)).await;
        session.cancel().await;
        std::future::pending().await
    };
    if condition == Condition::Interrupted {
        session.cancel().await;
    }
    tokio::select! {
        biased;
        outcome = session.release(closing) => outcome,
        outcome = cancel_if_stuck => outcome,
    }
}

/// An owner that has stopped and can still reach the database spares its successor the wait.
async fn over_fresh_connections(
    shared: &Shared,
    nonce: RandomId,
    closing: Closing,
    deadline: Moment,
    mut last_error: DatabaseError,
) -> Result<bool, DatabaseError> {
    while shared.now() < deadline {
        let request = shared.authority.close_term(&shared.claimant, nonce, closing);
        match clock::before(&*shared.clock, deadline, request).await {
            Some(Err(error)) if error.is_transient() => last_error = error,
            Some(outcome) => return outcome,
            None => break,
        }
        shared.clock.sleep_until(deadline.min(shared.now() + RETRY_PAUSE)).await;
    }
    Err(last_error)
}
