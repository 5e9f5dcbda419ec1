//! What the server knows, and the statements that need no wait.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clock::{Clock, Moment};
use ownership_core::{DatabaseError, DatabaseErrorKind, RandomId, Sequencer};
use storage_claim::{Blocker, Claimant, Holder, Lock, Mode, OpenTerm, Spawn};
use tokio::sync::Notify;

use super::connection::Wire;
use super::locks::{Locks, Pid};
use super::records::{Records, Row};

pub(super) struct Server {
    pub(super) identity: RandomId,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) spawn: Spawn,
    state: Mutex<State>,
    /// Wakes the backends that are in a lock's queue.
    changed: Notify,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) locks: Locks,
    pub(super) records: Records,
    pub(super) beats: BTreeMap<RandomId, u64>,
    pub(super) backends: BTreeMap<Pid, Backend>,
    pub(super) timeline: u64,
    pub(super) stopped: bool,
    last_pid: Pid,
}

#[derive(Debug)]
pub(super) struct Backend {
    pub(super) nonce: RandomId,
    /// A fenced transaction has none.
    pub(super) wire: Option<Arc<Wire>>,
    pub(super) announced: Option<Holder>,
    pub(super) cancelled: bool,
}

/// How a wait for a lock ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Waited {
    Granted,
    TimedOut,
    /// The request was cancelled, or its backend terminated.
    Interrupted,
}

impl Server {
    pub(super) fn new(identity: RandomId, clock: Arc<dyn Clock>, spawn: Spawn) -> Self {
        Self { identity, clock, spawn, state: Mutex::default(), changed: Notify::new() }
    }

    pub(super) fn now(&self) -> Moment {
        self.clock.now().monotonic
    }

    /// For whatever cannot end another backend's wait.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For whatever can.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let output = change(&mut self.state());
        self.changed.notify_waiters();
        output
    }

    /// Starts a backend, which ends at once if the server is stopped.
    pub(super) fn accept(&self, wire: Option<Arc<Wire>>) -> (Pid, RandomId) {
        let mut state = self.state();
        state.last_pid += 1;
        let pid = state.last_pid;
        // Scattered, so that a fence's key is no small number that a plan has as a raw key.
        let nonce = RandomId(self.identity.0 ^ (pid as u128 * 0x9e37_79b9_7f4a_7c15));
        let backend = Backend { nonce, wire, announced: None, cancelled: false };
        state.backends.insert(pid, backend);
        if state.stopped {
            state.terminate(pid, "the connection was refused");
        }
        (pid, nonce)
    }

    /// `pg_advisory_lock` under a `lock_timeout`.
    pub(super) async fn queue_for(&self, pid: Pid, lock: Lock, wait: Duration) -> Waited {
        let deadline = self.now() + wait;
        self.as_backend(pid, |state| state.locks.lock_or_queue(pid, lock));
        loop {
            let changed = self.changed.notified();
            let waited = self.as_backend(pid, |state| match state.locks.holds(pid, lock) {
                true => Some(Waited::Granted),
                false if state.backends[&pid].cancelled => Some(Waited::Interrupted),
                false => (self.now() >= deadline).then_some(Waited::TimedOut),
            });
            if let Some(waited) = waited.unwrap_or(Some(Waited::Interrupted)) {
                self.change(|state| state.locks.leave_queue(pid));
                return waited;
            }
            clock::before(&*self.clock, deadline, changed).await;
        }
    }

    /// Runs `statement` unless the backend has ended, which another thread may do at any moment.
    pub(super) fn as_backend<T>(
        &self,
        pid: Pid,
        statement: impl FnOnce(&mut State) -> T,
    ) -> Option<T> {
        let mut state = self.state();
        state.backends.contains_key(&pid).then(|| statement(&mut state))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("identity", &self.identity).finish_non_exhaustive()
    }
}

impl State {
    /// Frees the backend's locks at once. Its client hears of it when the network lets it.
    pub(super) fn terminate(&mut self, pid: Pid, cause: &'static str) {
        self.locks.unlock_all(pid);
        if let Some(wire) = self.backends.remove(&pid).and_then(|backend| backend.wire) {
            wire.end(cause);
        }
    }

    pub(super) fn session(&self, nonce: RandomId) -> Option<(Pid, &Backend)> {
        let found = self.backends.iter().find(|(_, backend)| backend.nonce == nonce);
        found.map(|(pid, backend)| (*pid, backend))
    }

    pub(super) fn end_session(&mut self, nonce: RandomId) {
        if let Some((pid, _)) = self.session(nonce) {
            self.terminate(pid, "terminating connection due to administrator command");
        }
    }

    /// Ends every backend, and empties what is not logged.
    pub(super) fn stop(&mut self) {
        self.stopped = true;
        self.beats.clear();
        while let Some(&pid) = self.backends.keys().next() {
            self.terminate(pid, "the server has crashed");
        }
    }

    pub(super) fn terms(&self, wanted: impl Fn(&Row) -> bool) -> Vec<OpenTerm> {
        let rows = self.records.tables().open.values().filter(|row| wanted(row));
        let with_beat = |term: &OpenTerm| OpenTerm {
            beat: self.beats.get(&term.nonce).copied(),
            ..term.clone()
        };
        rows.map(|row| with_beat(&row.term)).collect()
    }

    pub(super) fn conflicting_terms(&self, claimant: &Claimant) -> Vec<OpenTerm> {
        self.terms(|row| claimant.barriers.iter().any(|barrier| row.term.blocks(barrier.lock)))
    }

    /// A holder before a waiter, and among those the one with the lowest token.
    pub(super) fn blocker(&self, pid: Pid, lock: Lock) -> Option<Blocker> {
        let describe = |backend: Pid| {
            let Backend { nonce, announced, .. } = &self.backends[&backend];
            let owner = self.records.tables().open.get(nonce).map(|row| &row.term.holder);
            Blocker { backend, holder: owner.or(announced.as_ref()).cloned() }
        };
        let rank = |blocker: &Blocker| {
            blocker.holder.as_ref().and_then(|holder| holder.token).unwrap_or(u64::MAX)
        };
        (self.locks.holders_against(pid, lock).map(describe).min_by_key(rank))
            .or_else(|| self.locks.waiters_against(pid, lock).map(describe).min_by_key(rank))
    }

    pub(super) fn probe(&mut self, pid: Pid, nonce: RandomId, claimant: &Claimant) -> bool {
        let held = self.holds_plan(pid, claimant) && self.is_live(nonce);
        let Some(beat) = self.beats.get_mut(&nonce).filter(|_| held) else { return false };
        *beat += 1;
        true
    }

    pub(super) fn open_term(
        &mut self,
        pid: Pid,
        identity: RandomId,
        claimant: &Claimant,
    ) -> Result<Sequencer, DatabaseError> {
        if !self.holds_plan(pid, claimant) {
            let message = "the session's locks changed during the claim";
            return Err(DatabaseError::new(DatabaseErrorKind::Unreachable, message));
        }
        let nonce = self.backends[&pid].nonce;
        let sequencer = self.records.commit(|tables| {
            let drawn = tables.drawn.entry(claimant.root.clone()).or_default();
            *drawn += 1;
            let token = *drawn + tables.lift;
            let (exclusive, shared) = (claimant.keys(Mode::Exclusive), claimant.keys(Mode::Shared));
            let sequencer =
                Sequencer::new(identity, claimant.root.clone(), token, nonce, exclusive, shared);
            let term = OpenTerm {
                nonce,
                holder: holder(claimant, Some(token)),
                locks: claimant.barriers.iter().map(|barrier| barrier.lock).collect(),
                window: claimant.timing.window(),
                takeover: claimant.takeover,
                revoked: false,
                beat: None,
            };
            tables.largest_window = tables.largest_window.max(term.window);
            tables.open.insert(nonce, Arc::new(Row { sequencer: sequencer.clone(), term }));
            sequencer
        });
        self.records.flush();
        self.beats.insert(nonce, 0);
        Ok(sequencer)
    }

    pub(super) fn close_term(&mut self, nonce: RandomId) {
        if self.records.tables().open.contains_key(&nonce) {
            self.records.commit(|tables| tables.open.remove(&nonce));
            self.beats.remove(&nonce);
        }
    }

    /// Says whether the term was open and not yet revoked.
    pub(super) fn revoke_term(&mut self, nonce: RandomId) -> bool {
        let live = self.is_live(nonce);
        if live {
            self.records.commit(|tables| {
                tables.open.entry(nonce).and_modify(|row| Arc::make_mut(row).term.revoked = true);
            });
        }
        live
    }

    pub(super) fn record_timeline(&mut self) {
        let (timeline, advanced) = (self.timeline, self.timeline - self.records.tables().timeline);
        if advanced > 0 {
            self.records.commit(|tables| {
                tables.lift += advanced << 40;
                tables.timeline = timeline;
            });
        }
    }

    fn is_live(&self, nonce: RandomId) -> bool {
        self.records.tables().open.get(&nonce).is_some_and(|row| !row.term.revoked)
    }

    fn holds_plan(&self, pid: Pid, claimant: &Claimant) -> bool {
        claimant.barriers.iter().all(|barrier| self.locks.holds(pid, barrier.lock))
    }
}

pub(super) fn holder(claimant: &Claimant, token: Option<u64>) -> Holder {
    Holder::new(claimant.label.as_str().into(), "memory".into(), std::process::id(), token)
}
