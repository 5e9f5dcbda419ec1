//! A claim on one session: take the barriers, wait out lost terms, open the term.
//!
//! Why no two conflicting terms are ever active at once:
//!
//! 1. A term is opened only by a session that holds all its barriers.
//! 2. So a read made while we hold ours shows every conflicting term that is open, and no further
//!    one can appear.
//! 3. A term stops being open only when its owner has stopped, or has been watched until its window
//!    must have run out (see [`crate::watch`]).
//! 4. We open our term only when every term of that read has stopped being open. The one exception
//!    is a term whose owner chose [`Takeover::Immediate`], as we did.

use std::time::Duration;

use clock::{Moment, Reading};
use ownership_core::{DatabaseError, DatabaseErrorKind, Sequencer};

use crate::owner::Shared;
use crate::slices::{self, SHORT_SLICE, Slices};
use crate::watch::{Watch, Watched, outlasting};
use crate::{
    Barrier, Busy, ClaimError, ClaimSession, FENCE_GRACE, FENCE_LIMIT, Obstacle, OpenTerm,
    Takeover, Verdict,
};

/// How often lost terms are read while they are waited out, to notice an owner that closes its own.
const POLL: Duration = Duration::from_millis(50);
/// How often a claim that is out of time tries again because its blocker has just left.
const LAST_TRIES: u32 = 3;

/// An open term, and when the request that opened it was sent.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) sequencer: Sequencer,
    pub(crate) sent: Reading,
    pub(crate) waited: bool,
}

pub(crate) struct Claim<'a> {
    shared: &'a Shared,
    session: &'a dyn ClaimSession,
    connected: Moment,
    watch: Watch,
    announced: bool,
    /// Set before the term is requested, since it may be opened even if no reply comes.
    pub(crate) term_requested: bool,
    /// Whether the latest request may outlast a short slice. A shorter one is left to finish when the
    /// claim is given up, because a cancel that just misses the wait is an error in the server's log.
    pub(crate) worth_cancelling: bool,
}

impl<'a> Claim<'a> {
    pub(crate) fn new(shared: &'a Shared, session: &'a dyn ClaimSession) -> Self {
        Self {
            shared,
            session,
            connected: shared.now(),
            watch: Watch::default(),
            announced: false,
            term_requested: false,
            worth_cancelling: false,
        }
    }

    /// `deadline` is about live holders only. Waiting out a lost term always runs to its end, or a
    /// caller who never waits could never succeed after a crash.
    pub(crate) async fn run(&mut self, deadline: Moment) -> Result<Grant, ClaimError> {
        self.take_barriers(deadline).await?;
        self.wait_out_lost_terms().await?;
        self.end_lost_terms().await?;
        self.open_term().await
    }

    async fn take_barriers(&mut self, deadline: Moment) -> Result<(), ClaimError> {
        let shared = self.shared;
        let mut missing = &shared.claimant.barriers[..];
        let mut slices = Slices::new(shared.claimant.timing);
        let mut wait = Duration::ZERO;
        let mut last_tries = 0;
        loop {
            let locks: Vec<_> = missing.iter().map(|barrier| barrier.lock).collect();
            let asked = shared.now();
            let progress = self.ask(wait, self.session.take(&locks, wait)).await?;
            let now = shared.now();
            self.watch.observe(progress.terms, asked, now);
            missing = &missing[progress.taken.min(missing.len())..];
            let Some(awaited) = missing.first() else { return Ok(()) };

            let slice = slices.next(awaited, self.terms(), now);
            wait = slice.min(deadline.since(now));
            if wait.is_zero() {
                last_tries += 1;
                let blocker = self.ask(Duration::ZERO, self.session.blocker(awaited.lock)).await?;
                if blocker.is_some() || last_tries == LAST_TRIES {
                    let busy = Box::new(Busy {
                        barrier: awaited.name.as_str().into(),
                        backend: blocker.as_ref().map(|blocker| blocker.backend),
                        holder: blocker.and_then(|blocker| blocker.holder),
                    });
                    return Err(ClaimError::Busy { root: shared.root(), busy });
                }
            } else {
                self.waiting_for(self.holder_of(awaited)).await?;
            }
        }
    }

    async fn wait_out_lost_terms(&mut self) -> Result<(), ClaimError> {
        let shared = self.shared;
        let timing = shared.claimant.timing;
        // After a failover, terms may be missing from the records. Their owners' last probes were
        // served before this server was promoted, and so before we connected.
        let largest_window = self.session.unrecorded_timeline();
        let unrecorded =
            largest_window.map(|largest| self.connected + outlasting(largest.max(timing.window())));
        loop {
            let now = shared.now();
            let pending = self.watch.iter().filter(|seen| !seen.over && !self.may_skip(&seen.term));
            let (obstacle, due) = match (pending.max_by_key(|seen| seen.due), unrecorded) {
                (Some(Watched { term, due, .. }), _) => {
                    (Obstacle::LostTerm { holder: term.holder.clone(), window: term.window }, *due)
                }
                (None, Some(due)) if now < due => (Obstacle::NewTimeline, due),
                (None, _) => break,
            };
            self.waiting_for(obstacle).await?;
            shared.clock.sleep_until(due.min(now + POLL.min(slices::short(&timing)))).await;

            let asked = shared.now();
            let terms = self.ask(Duration::ZERO, self.session.conflicting_terms()).await?;
            self.watch.observe(terms, asked, shared.now());
        }
        if unrecorded.is_some() {
            self.ask(Duration::ZERO, self.session.record_timeline()).await?;
        }
        Ok(())
    }

    async fn end_lost_terms(&mut self) -> Result<(), ClaimError> {
        let grace_ends = self.shared.now() + FENCE_GRACE;
        for seen in std::mem::take(&mut self.watch).iter() {
            let verdict = match (seen.over, seen.term.revoked) {
                (true, _) => Verdict::Expired,
                (false, false) => Verdict::Superseded,
                (false, true) => continue,
            };
            let grace = grace_ends.since(self.shared.now());
            if !self
                .ask(FENCE_LIMIT, self.session.end_term(seen.term.nonce, verdict, grace))
                .await?
            {
                let message = format!(
                    "a fenced transaction of {} did not end when told to; \
                     look for it in pg_stat_activity and pg_prepared_xacts",
                    seen.term.holder
                );
                let error = DatabaseError::new(DatabaseErrorKind::Failed, message);
                return Err(self.shared.database_error(error));
            }
        }
        Ok(())
    }

    /// A request of its own: merged with the wait, it would open a term for a waiter that has left.
    async fn open_term(&mut self) -> Result<Grant, ClaimError> {
        let shared = self.shared;
        (self.term_requested, self.worth_cancelling) = (true, true);
        let sent = shared.clock.now();
        let deadline = sent.monotonic + shared.claimant.timing.probe_timeout();
        match clock::before(&*shared.clock, deadline, self.session.open_term()).await {
            Some(Ok(sequencer)) => Ok(Grant { sequencer, sent, waited: self.announced }),
            Some(Err(error)) => Err(shared.database_error(error)),
            None => Err(ClaimError::TooSlow { root: shared.root() }),
        }
    }

    fn may_skip(&self, term: &OpenTerm) -> bool {
        (self.shared.claimant.takeover, term.takeover) == (Takeover::Immediate, Takeover::Immediate)
    }

    /// The conflicting terms whose owners may still be live.
    fn terms(&self) -> impl Iterator<Item = &OpenTerm> {
        self.watch.iter().filter(|seen| !seen.over).map(|seen| &seen.term)
    }

    /// A guess from the terms already read, which spares the server a read of all its locks.
    fn holder_of(&self, barrier: &Barrier) -> Obstacle {
        let holders = self.terms().filter(|term| term.blocks(barrier.lock));
        let holder = holders.map(|term| &term.holder).max_by_key(|holder| holder.token).cloned();
        Obstacle::Busy(Busy { barrier: barrier.name.as_str().into(), holder, backend: None })
    }

    async fn waiting_for(&mut self, obstacle: Obstacle) -> Result<(), ClaimError> {
        if !std::mem::replace(&mut self.announced, true) {
            self.ask(Duration::ZERO, self.session.announce()).await?;
        }
        self.shared.set_obstacle(Some(obstacle));
        Ok(())
    }

    /// Gives a request the time that the server may spend `waiting`, plus a probe timeout.
    async fn ask<T>(
        &mut self,
        waiting: Duration,
        request: impl Future<Output = Result<T, DatabaseError>>,
    ) -> Result<T, ClaimError> {
        let shared = self.shared;
        self.worth_cancelling = waiting > SHORT_SLICE;
        let deadline = shared.now() + waiting + shared.claimant.timing.probe_timeout();
        let reply = clock::before(&*shared.clock, deadline, request).await;
        reply.unwrap_or_else(|| Err(no_reply())).map_err(|error| shared.database_error(error))
    }
}

pub(crate) fn no_reply() -> DatabaseError {
    let message = "the database did not reply within the probe timeout";
    DatabaseError::new(DatabaseErrorKind::Unreachable, message)
}
