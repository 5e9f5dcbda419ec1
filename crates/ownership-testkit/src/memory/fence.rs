//! The SQL fence: a lock per term, which its transactions share and whoever ends it takes.

use std::sync::Arc;
use std::time::Duration;

use ownership_core::{LockKey, RandomId, Sequencer};
use storage_claim::{Lock, Mode};

use super::locks::Pid;
use super::server::{Server, State, Waited};

/// A transaction that has passed [`MemoryAuthority::fence`](crate::MemoryAuthority::fence).
///
/// While it is in flight its term stays open. A successor gives it half a second and then
/// terminates it. Dropping it rolls it back.
#[derive(Debug)]
#[must_use = "the fence holds only until the transaction is dropped"]
pub struct MemoryTransaction {
    server: Arc<Server>,
    pid: Pid,
}

/// Why a [`MemoryTransaction`] was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MemoryFenceError {
    /// The term has been closed or revoked.
    #[error("the token is stale: its term has ended")]
    Stale,
    /// The sequencer is a reader's, or another authority's.
    #[error("the sequencer is a reader's, or was issued by another authority")]
    Invalid,
    /// A successor, an eviction or a crash has ended the transaction.
    #[error("the transaction was terminated")]
    Terminated,
}

impl MemoryTransaction {
    pub(super) async fn begin(
        server: &Arc<Server>,
        sequencer: &Sequencer,
    ) -> Result<Self, MemoryFenceError> {
        if sequencer.database() != server.identity || sequencer.exclusive_keys().is_empty() {
            return Err(MemoryFenceError::Invalid);
        }
        let (nonce, (pid, _)) = (sequencer.nonce(), server.accept(None));
        let transaction = Self { server: server.clone(), pid };
        // Behind someone who is ending the term, who waits for a bounded time.
        server.queue_for(pid, lock(nonce, Mode::Shared), Duration::MAX).await;
        let open = server.as_backend(pid, |state| {
            let row = state.records.tables().open.get(&nonce);
            row.is_some_and(|row| row.sequencer == *sequencer && !row.term.revoked)
        });
        match open {
            Some(true) => Ok(transaction),
            Some(false) => Err(MemoryFenceError::Stale),
            None => Err(MemoryFenceError::Terminated),
        }
    }

    /// Runs `write`, which stands for the transaction's effects, before any successor can start.
    /// It must not call the authority.
    ///
    /// # Errors
    ///
    /// [`MemoryFenceError::Terminated`]. Then `write` is not run.
    pub fn commit<T>(self, write: impl FnOnce() -> T) -> Result<T, MemoryFenceError> {
        let commit = |state: &mut State| {
            state.records.flush();
            write()
        };
        self.server.as_backend(self.pid, commit).ok_or(MemoryFenceError::Terminated)
    }
}

impl Drop for MemoryTransaction {
    fn drop(&mut self) {
        self.server.change(|state| state.terminate(self.pid, "the transaction has ended"));
    }
}

/// What ending a term does about its transactions in flight.
#[derive(Clone, Copy, Debug)]
pub(super) enum Patience {
    Wait(Duration),
    TerminateAfter(Duration),
}

impl Server {
    /// Waits until the term's transactions have ended, and keeps new ones out.
    pub(super) async fn shut_fence(&self, pid: Pid, nonce: RandomId, patience: Patience) -> Waited {
        let (Patience::Wait(grace) | Patience::TerminateAfter(grace)) = patience;
        let fence = lock(nonce, Mode::Exclusive);
        loop {
            match (self.queue_for(pid, fence, grace).await, patience) {
                (Waited::TimedOut, Patience::TerminateAfter(_)) => {
                    self.change(|state| state.terminate_transactions(nonce));
                }
                (waited, _) => return waited,
            }
        }
    }

    pub(super) fn reopen_fence(&self, pid: Pid, nonce: RandomId) {
        self.change(|state| state.locks.unlock(pid, lock(nonce, Mode::Exclusive)));
    }
}

impl State {
    pub(super) fn terminate_transactions(&mut self, nonce: RandomId) {
        let shared = lock(nonce, Mode::Shared);
        let backends = self.backends.keys().copied();
        for pid in backends.filter(|pid| self.locks.holds(*pid, shared)).collect::<Vec<_>>() {
            self.terminate(pid, "terminating connection due to administrator command");
        }
    }
}

fn lock(nonce: RandomId, mode: Mode) -> Lock {
    Lock { key: LockKey::Single(nonce.0 as i64), mode }
}
