use std::convert::Infallible;

use async_trait::async_trait;

use crate::{Belief, DatabaseError, LossReason};

/// The dedicated connection that holds an owner's locks.
#[async_trait]
pub trait Session: Send + Sync {
    /// In one round trip, checks every lock and, only if all are held, leaves a beat. Returns
    /// whether it did. The caller bounds the wait.
    async fn probe(&self) -> Result<bool, DatabaseError>;

    /// Completes when the connection has ended, with the cause.
    async fn ended(&self) -> DatabaseError;

    /// Ends the connection without waiting for the other side, and completes when it is gone.
    async fn destroy(&self);
}

/// Probes `session` and renews `belief` until the session cannot be trusted, and says why.
///
/// The loss is recorded before this returns. The caller then destroys the session.
pub async fn heartbeat(belief: &Belief, session: &dyn Session) -> LossReason {
    let reason = tokio::select! {
        biased;
        reason = belief.session_lost() => reason,
        error = session.ended() => LossReason::SessionEnded(error),
        Err(reason) = probe_forever(belief, session) => reason,
    };
    belief.lose(reason)
}

async fn probe_forever(belief: &Belief, session: &dyn Session) -> Result<Infallible, LossReason> {
    let (clock, timing) = (belief.clock(), belief.timing());
    loop {
        clock.sleep_until(belief.confirmed()? + timing.interval()).await;
        // A beat from an owner that has already lost would only delay its successor.
        belief.confirmed()?;

        // The server saw this probe no earlier than now. Counting from the reply instead would
        // stretch the window past what a successor, watching the beat, waits out.
        let sent = clock.now();
        let deadline = sent.monotonic + timing.probe_timeout();
        match clock::before(clock, deadline, session.probe()).await {
            Some(Ok(true)) => belief.confirm(sent)?,
            Some(Ok(false)) => return Err(LossReason::LockMissing),
            Some(Err(error)) => return Err(LossReason::SessionEnded(error)),
            None => return Err(LossReason::ProbeTimedOut),
        }
    }
}
