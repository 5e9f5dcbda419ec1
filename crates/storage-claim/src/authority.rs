//! What a claim needs from whatever grants the locks and records the terms.
//!
//! An authority makes no decision about time. Callers bound every request but `connect`, and may
//! drop a request's future, which cancels nothing: a session serves its requests in order.

use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use ownership_core::{DatabaseError, RandomId, Sequencer, Session};

use crate::{Claimant, Holder, Lock, Takeover};

/// How long fenced transactions in flight get to finish when their term is ended.
pub const FENCE_GRACE: Duration = Duration::from_millis(500);
/// The longest that ending another's term may take on the server, terminating them included.
pub const FENCE_LIMIT: Duration = Duration::from_secs(2);

/// Grants sessions.
#[async_trait]
pub trait Authority: Debug + Send + Sync {
    /// Opens a session, under a deadline of the authority's own. The authority ends the session,
    /// and frees its locks, once it has been idle for the claimant's window, or a window after the
    /// last probe if it holds a term.
    async fn connect(&self, claimant: &Claimant) -> Result<Box<dyn ClaimSession>, DatabaseError>;

    /// Over a fresh connection, closes the claimant's own term and ends what is left of its
    /// session. Answers as [`ClaimSession::release`] does.
    async fn close_term(
        &self,
        claimant: &Claimant,
        nonce: RandomId,
        closing: Closing,
    ) -> Result<bool, DatabaseError>;
}

/// A session for one claimant, which opens at most one term.
#[async_trait]
pub trait ClaimSession: Session {
    /// The nonce of the term that this session opens. It is known beforehand, so that the term can
    /// be closed even if the reply that opened it was lost.
    fn nonce(&self) -> RandomId;

    /// The largest window on record, if the records were written on another timeline.
    fn unrecorded_timeline(&self) -> Option<Duration>;

    /// Records the current timeline and lifts every root's next token, unless that has been done.
    async fn record_timeline(&self) -> Result<(), DatabaseError>;

    /// Tells operators and other claimants that this session is waiting.
    async fn announce(&self) -> Result<(), DatabaseError>;

    /// Queues for the first of `locks` for up to `wait`, takes as many as are free, in order, and
    /// **after that** reads the conflicting terms.
    async fn take(&self, locks: &[Lock], wait: Duration) -> Result<Progress, DatabaseError>;

    /// The open terms, of any root, that hold a key of the plan in a conflicting mode.
    async fn conflicting_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError>;

    /// Some of the open terms of this root whose sessions are gone.
    async fn lost_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError>;

    /// A session that holds `lock` in a conflicting mode, or else one that queues for it.
    async fn blocker(&self, lock: Lock) -> Result<Option<Blocker>, DatabaseError>;

    /// Ends another's term, once its fenced transactions have ended. They get `grace`. Returns
    /// `false`, and changes nothing, if some are left.
    async fn end_term(
        &self,
        nonce: RandomId,
        verdict: Verdict,
        grace: Duration,
    ) -> Result<bool, DatabaseError>;

    /// In one durable transaction, confirms the plan's locks, draws a token and opens the term.
    async fn open_term(&self) -> Result<Sequencer, DatabaseError>;

    /// Takes a pin's lock if it is free. From then on the probe checks it.
    async fn try_pin(&self, lock: Lock) -> Result<bool, DatabaseError>;

    /// Gives back a pin's lock.
    async fn unpin(&self, lock: Lock) -> Result<(), DatabaseError>;

    /// Asks the authority to cut short the request that it is serving, if there is one.
    async fn cancel(&self);

    /// Closes this session's term, if told to and if it is open, and then gives back every lock.
    /// Returns `false` if fenced transactions outlasted [`FENCE_GRACE`] and so kept the term open.
    async fn release(&self, closing: Option<Closing>) -> Result<bool, DatabaseError>;
}

/// The reply to [`ClaimSession::take`].
#[derive(Clone, Debug)]
pub struct Progress {
    /// How many of the locks, from the first on, are now held.
    pub taken: usize,
    /// The conflicting terms, read after the locks were taken.
    pub terms: Vec<OpenTerm>,
}

/// A term that is not known to be over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenTerm {
    /// Its identity.
    pub nonce: RandomId,
    /// Its owner.
    pub holder: Holder,
    /// Its plan.
    pub locks: Vec<Lock>,
    /// Its owner's window.
    pub window: Duration,
    /// Its owner's policy.
    pub takeover: Takeover,
    /// Whether its SQL fence has been shut, by an eviction or an immediate takeover.
    pub revoked: bool,
    /// Its session's count of probes. A crash erases it, which is one more value.
    pub beat: Option<u64>,
}

impl OpenTerm {
    /// Whether this term's plan conflicts with `lock`.
    pub fn blocks(&self, lock: Lock) -> bool {
        self.locks.iter().any(|held| held.conflicts_with(lock))
    }
}

/// A session that keeps a claim from a lock.
#[derive(Clone, Debug)]
pub struct Blocker {
    /// The authority's own number for the session.
    pub backend: i32,
    /// Who it is, if it has a term or has announced itself.
    pub holder: Option<Holder>,
}

/// Why another's term is ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// A successor watched its beat stand still. Fenced transactions are terminated after the
    /// grace, and the term is closed.
    Expired,
    /// A successor takes over immediately. Fenced transactions are treated alike, but the term is
    /// only revoked. It stays open, because its owner may still believe in it, and a later safe
    /// claimant has not agreed to overlap with that owner.
    Superseded,
    /// A bystander watched its beat stand still. It terminates nothing, and closes the term if it can.
    Swept,
}

/// What an owner records when it closes its own term.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closing {
    /// How the term ended.
    pub ending: Ending,
    /// The work's exit status. For a term with a job, this makes the record durable.
    pub exit_status: Option<i32>,
}

/// How a term that its own claimant closes has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By `close()`, with no loss before it.
    Closed,
    /// By a loss with this code.
    Lost(&'static str),
    /// The claim failed or was cancelled, and was never active.
    Abandoned,
}
