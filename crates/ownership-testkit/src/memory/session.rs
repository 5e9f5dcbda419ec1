//! The requests of a claimant's session, one for each of pg-adapter's.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ownership_core::{DatabaseError, DatabaseErrorKind, RandomId, Sequencer, Session};
use storage_claim::{
    Authority, Blocker, ClaimSession, Claimant, Closing, FENCE_GRACE, Lock, OpenTerm, Progress,
    Verdict,
};

use super::MemoryAuthority;
use super::connection::Connection;
use super::fence::Patience;
use super::server::{State, Waited, holder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The most lost terms that one read returns.
const LOST_TERMS: usize = 100;

struct MemorySession {
    authority: MemoryAuthority,
    connection: Connection,
    claimant: Arc<Claimant>,
    unrecorded_timeline: Option<Duration>,
}

impl MemoryAuthority {
    async fn open_session(&self, claimant: &Claimant) -> Result<MemorySession, DatabaseError> {
        let connection = Connection::open(&self.server, &self.network, claimant.timing.window());
        let login = connection.query(|state| {
            let tables = state.records.tables();
            (tables.timeline != state.timeline).then_some(tables.largest_window)
        });
        let deadline = self.server.now() + CONNECT_TIMEOUT;
        let Some(login) = clock::before(&*self.server.clock, deadline, login).await else {
            return Err(DatabaseError::new(DatabaseErrorKind::Unreachable, "connecting timed out"));
        };
        let (authority, claimant) = (self.clone(), Arc::new(claimant.clone()));
        Ok(MemorySession { authority, connection, claimant, unrecorded_timeline: login? })
    }
}

#[doc(hidden)]
#[async_trait]
impl Authority for MemoryAuthority {
    async fn connect(&self, claimant: &Claimant) -> Result<Box<dyn ClaimSession>, DatabaseError> {
        Ok(Box::new(self.open_session(claimant).await?))
    }

    async fn close_term(
        &self,
        claimant: &Claimant,
        nonce: RandomId,
        closing: Closing,
    ) -> Result<bool, DatabaseError> {
        let fresh = self.open_session(claimant).await?;
        fresh.connection.execute(move |state| state.end_session(nonce)).await?;
        fresh.close_and_unlock(nonce, closing).await?.ok_or_else(cancelled)
    }
}

impl MemorySession {
    /// Once the term's fence is shut, runs `end`, which is told whether it is. Gives `None`, and
    /// runs nothing, if the request is cancelled.
    async fn behind_the_fence(
        &self,
        nonce: RandomId,
        patience: Patience,
        end: impl FnOnce(&mut State, bool) + Send + 'static,
    ) -> Result<Option<bool>, DatabaseError> {
        let (server, pid) = (self.connection.server.clone(), self.connection.pid);
        let work = async move {
            let shut = match server.shut_fence(pid, nonce, patience).await {
                Waited::Interrupted => None,
                waited => Some(waited == Waited::Granted),
            };
            let served = server.as_backend(pid, |state| shut.inspect(|shut| end(state, *shut)));
            server.reopen_fence(pid, nonce);
            served
        };
        self.connection.request(work).await
    }

    async fn close_and_unlock(
        &self,
        nonce: RandomId,
        closing: Closing,
    ) -> Result<Option<bool>, DatabaseError> {
        let pid = self.connection.pid;
        let durable = self.claimant.job.is_some() && closing.exit_status.is_some();
        let close = move |state: &mut State, shut| {
            if shut {
                state.close_term(nonce);
            }
            if shut && durable {
                state.records.flush();
            }
            state.locks.unlock_all(pid);
        };
        self.behind_the_fence(nonce, Patience::Wait(FENCE_GRACE), close).await
    }
}

#[async_trait]
impl Session for MemorySession {
    async fn probe(&self) -> Result<bool, DatabaseError> {
        let (pid, nonce, claimant) = (self.connection.pid, self.nonce(), self.claimant.clone());
        self.connection.query(move |state| state.probe(pid, nonce, &claimant)).await
    }

    async fn ended(&self) -> DatabaseError {
        self.connection.ended().await
    }

    async fn destroy(&self) {
        self.connection.destroy();
    }
}

#[async_trait]
impl ClaimSession for MemorySession {
    fn nonce(&self) -> RandomId {
        self.connection.nonce
    }

    fn unrecorded_timeline(&self) -> Option<Duration> {
        self.unrecorded_timeline
    }

    async fn record_timeline(&self) -> Result<(), DatabaseError> {
        self.connection.query(State::record_timeline).await
    }

    async fn announce(&self) -> Result<(), DatabaseError> {
        let (pid, holder) = (self.connection.pid, holder(&self.claimant, None));
        let announce = move |state: &mut State| {
            state.backends.entry(pid).and_modify(|backend| backend.announced = Some(holder));
        };
        self.connection.query(announce).await
    }

    async fn take(&self, locks: &[Lock], wait: Duration) -> Result<Progress, DatabaseError> {
        let (server, pid) = (self.connection.server.clone(), self.connection.pid);
        let (locks, claimant) = (locks.to_vec(), self.claimant.clone());
        let work = async move {
            if let Some(first) = locks.first().filter(|_| !wait.is_zero()) {
                server.queue_for(pid, *first, wait).await;
            }
            server.as_backend(pid, |state| {
                let taken = locks.iter().take_while(|lock| state.locks.try_lock(pid, **lock));
                Progress { taken: taken.count(), terms: state.conflicting_terms(&claimant) }
            })
        };
        self.connection.request(work).await
    }

    async fn conflicting_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        let claimant = self.claimant.clone();
        self.connection.query(move |state| state.conflicting_terms(&claimant)).await
    }

    async fn lost_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        let root = self.claimant.root.clone();
        let read = move |state: &mut State| {
            let mut terms = state.terms(|row| {
                row.sequencer.root() == root.as_str() && state.session(row.term.nonce).is_none()
            });
            terms.truncate(LOST_TERMS);
            terms
        };
        self.connection.query(read).await
    }

    async fn blocker(&self, lock: Lock) -> Result<Option<Blocker>, DatabaseError> {
        let pid = self.connection.pid;
        self.connection.query(move |state| state.blocker(pid, lock)).await
    }

    async fn end_term(
        &self,
        nonce: RandomId,
        verdict: Verdict,
        grace: Duration,
    ) -> Result<bool, DatabaseError> {
        let patience = match verdict {
            Verdict::Expired | Verdict::Superseded => Patience::TerminateAfter(grace),
            Verdict::Swept => Patience::Wait(grace),
        };
        let end = move |state: &mut State, shut: bool| match verdict {
            _ if !shut => {}
            Verdict::Superseded => drop(state.revoke_term(nonce)),
            Verdict::Expired | Verdict::Swept => state.close_term(nonce),
        };
        self.behind_the_fence(nonce, patience, end).await?.ok_or_else(cancelled)
    }

    async fn open_term(&self) -> Result<Sequencer, DatabaseError> {
        let (pid, identity) = (self.connection.pid, self.connection.server.identity);
        let claimant = self.claimant.clone();
        self.connection.query(move |state| state.open_term(pid, identity, &claimant)).await?
    }

    async fn try_pin(&self, lock: Lock) -> Result<bool, DatabaseError> {
        let pid = self.connection.pid;
        self.connection.query(move |state| state.locks.try_lock(pid, lock)).await
    }

    async fn unpin(&self, lock: Lock) -> Result<(), DatabaseError> {
        let pid = self.connection.pid;
        self.connection.execute(move |state| state.locks.unlock(pid, lock)).await
    }

    async fn cancel(&self) {
        if self.connection.is_busy() {
            let (MemoryAuthority { server, network }, pid) = (&self.authority, self.connection.pid);
            let cancel = move |state: &mut State| {
                state.backends.entry(pid).and_modify(|backend| backend.cancelled = true);
            };
            drop(Connection::open(server, network, CONNECT_TIMEOUT).execute(cancel).await);
        }
    }

    async fn release(&self, closing: Option<Closing>) -> Result<bool, DatabaseError> {
        let Some(closing) = closing else {
            let pid = self.connection.pid;
            self.connection.execute(move |state| state.locks.unlock_all(pid)).await?;
            return Ok(true);
        };
        match self.close_and_unlock(self.nonce(), closing).await? {
            Some(closed) => Ok(closed),
            // A cancel that was meant for an earlier request can hit this one.
            None => self.close_and_unlock(self.nonce(), closing).await?.ok_or_else(cancelled),
        }
    }
}

fn cancelled() -> DatabaseError {
    DatabaseError::new(DatabaseErrorKind::Failed, "canceling statement due to user request")
}
