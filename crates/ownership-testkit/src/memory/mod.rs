//! An authority in memory that behaves as pg-adapter does on PostgreSQL.
//!
//! `tests/integration/conformance` holds the two to one behaviour.

mod connection;
mod fence;
mod locks;
mod process;
mod records;
mod server;
mod session;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use clock::{Clock, FakeClock, SystemClock};
use ownership_core::{RandomId, Sequencer};
use storage_claim::{Environment, OpenTerm, Spawn, Term};
use storage_ownership::Builder;

pub use connection::Direction;
use connection::Network;
pub use fence::{MemoryFenceError, MemoryTransaction};
pub use process::{MemoryProcess, pass_time};
use server::Server;

/// Stands in for PostgreSQL in a service's unit tests. Clones are the same database.
///
/// Its instances are real `StorageOwnership`s: only the server is replaced. Like them, it needs a
/// tokio runtime.
///
/// ```
/// use ownership_testkit::{MemoryAuthority, MemoryFenceError};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
///
/// let authority = MemoryAuthority::new();
/// let ownership = authority.builder("media").build()?;
/// let term = ownership.claim().await?;
///
/// authority.evict(&term);
/// ownership.lost().await;
/// assert!(!ownership.is_active());
/// assert_eq!(authority.fence(term.sequencer()).await.err(), Some(MemoryFenceError::Stale));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MemoryAuthority {
    server: Arc<Server>,
    network: Network,
}

impl MemoryAuthority {
    /// An empty database, in real time.
    pub fn new() -> Self {
        Self::on_tokio(Arc::new(SystemClock))
    }

    /// An empty database whose time, and that of its instances, is `clock`'s. See [`pass_time`].
    pub fn with_clock(clock: FakeClock) -> Self {
        Self::on_tokio(Arc::new(clock))
    }

    fn on_tokio(clock: Arc<dyn Clock>) -> Self {
        let identity = RandomId(RandomState::new().hash_one(()).into());
        Self::from_parts(identity, clock, Arc::new(|task| drop(tokio::spawn(task))))
    }

    /// Starts to describe an instance for `root`, as `StorageOwnership::builder` does.
    pub fn builder(&self, root: &str) -> Builder {
        let (clock, spawn) = (self.server.clock.clone(), self.server.spawn.clone());
        let environment = Environment { authority: Arc::new(self.clone()), clock, spawn };
        Builder::for_environment(environment, root)
    }

    /// A process whose instances read `clock`, and which can be paused.
    pub fn process(&self, clock: FakeClock) -> MemoryProcess {
        MemoryProcess::new(self, clock)
    }

    /// Ends the term's session, as `pg_terminate_backend` does. Its owner loses ownership as soon
    /// as its task runs. The term stays open until that owner closes it or it is waited out.
    pub fn end_session(&self, term: &Term) {
        self.end_session_of(term.sequencer().nonce());
    }

    /// Like [`end_session`](Self::end_session), but first makes the fence refuse the term and
    /// terminates its transactions in flight.
    pub fn evict(&self, term: &Term) {
        self.revoke(term.sequencer().nonce());
        self.end_session(term);
    }

    /// Cuts the term's connection silently and for good. Its owner loses ownership when its next
    /// probe times out, and the session ends a window after its last request. New connections work.
    pub fn cut(&self, term: &Term) {
        let state = self.server.state();
        let session = state.session(term.sequencer().nonce());
        session.iter().flat_map(|(_, backend)| &backend.wire).for_each(|wire| wire.cut());
    }

    /// Crashes and recovers at once: every session and transaction ends, and the terms stay open.
    pub fn crash(&self) {
        self.stop(0);
        self.start();
    }

    /// Begins a transaction and passes the SQL fence in it.
    ///
    /// # Errors
    ///
    /// If the term has ended, or is a reader's or another authority's.
    pub async fn fence(
        &self,
        sequencer: &Sequencer,
    ) -> Result<MemoryTransaction, MemoryFenceError> {
        MemoryTransaction::begin(&self.server, sequencer).await
    }
}

/// For the simulation and the conformance suite. A session goes by its nonce.
#[doc(hidden)]
impl MemoryAuthority {
    pub fn from_parts(identity: RandomId, clock: Arc<dyn Clock>, spawn: Spawn) -> Self {
        let server = Arc::new(Server::new(identity, clock, spawn));
        Self { server, network: Arc::new(|_| Duration::ZERO) }
    }

    /// The same database, as reached over `network`.
    pub fn over(&self, network: Network) -> Self {
        Self { server: self.server.clone(), network }
    }

    pub fn end_session_of(&self, nonce: RandomId) {
        self.server.change(|state| state.end_session(nonce));
    }

    /// The first half of an eviction.
    pub fn revoke(&self, nonce: RandomId) {
        self.server.change(|state| {
            state.terminate_transactions(nonce);
            if state.revoke_term(nonce) {
                state.records.flush();
            }
        });
    }

    /// Crashes, undoes up to `commits` of those that are not durable, and says how many.
    pub fn stop(&self, commits: usize) -> usize {
        self.server.change(|state| {
            state.stop();
            state.records.crash(commits)
        })
    }

    /// Stops for good, in favour of a standby that lacks up to `commits`, and says how many.
    pub fn fail_over(&self, commits: usize) -> usize {
        self.server.change(|state| {
            state.stop();
            state.timeline += 1;
            state.records.undo(commits)
        })
    }

    pub fn start(&self) {
        self.server.state().stopped = false;
    }

    pub fn open_terms(&self) -> Vec<OpenTerm> {
        self.server.state().terms(|_| true)
    }

    /// How many locks the session holds or awaits, if it is alive.
    pub fn lock_count_of(&self, nonce: RandomId) -> Option<usize> {
        let state = self.server.state();
        let (pid, _) = state.session(nonce)?;
        Some(state.locks.users().filter(|user| *user == pid).count())
    }

    /// How many locks are held or awaited.
    pub fn lock_count(&self) -> usize {
        self.server.state().locks.users().count()
    }
}

impl Default for MemoryAuthority {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for MemoryAuthority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("MemoryAuthority").field(&self.server.identity).finish()
    }
}
