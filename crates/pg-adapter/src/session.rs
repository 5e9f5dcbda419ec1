//! A claimant's session. Each request is one round trip.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use ownership_core::{DatabaseError, RandomId, Sequencer, Session};
use storage_claim::{Blocker, ClaimSession, Closing, Lock, OpenTerm, Progress, Verdict};
use tokio::time::Instant;
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;

use crate::error::{code, unexpected, unreachable};
use crate::requests::Requests;
use crate::sql::{self, Columns, first_flag, statement};
use crate::{Link, records};

const UNLOCK_ALL: &str = "SELECT pg_advisory_unlock_all()";

/// The server is on another timeline than the one on record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NewTimeline {
    pub(crate) timeline: u32,
    pub(crate) largest_window: Duration,
}

pub(crate) struct PgSession {
    link: Link,
    requests: Requests,
    identity: RandomId,
    new_timeline: Option<NewTimeline>,
    /// Added once the server has granted one, and removed before it is asked to give it back. So a
    /// probe never checks a pin that the server rightly lacks.
    pins: Mutex<BTreeSet<Lock>>,
    /// Requests sent and not seen answered, those whose futures were dropped included.
    unanswered: AtomicUsize,
    /// Whether the statements of `warm_claim.sql` are prepared. Only a claim that waits has the time.
    prepared: AtomicBool,
    /// When the term was requested, or the latest probe sent.
    probed: Mutex<Option<Instant>>,
}

impl PgSession {
    pub(crate) fn new(
        link: Link,
        requests: Requests,
        identity: RandomId,
        new_timeline: Option<NewTimeline>,
    ) -> Self {
        let (pins, unanswered, prepared, probed) = Default::default();
        Self { link, requests, identity, new_timeline, pins, unanswered, prepared, probed }
    }

    async fn query(&self, sql: &str) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        self.counted(self.link.query(sql)).await
    }

    /// Any request restarts the server's idle timer. An owner's locks must come free one window after
    /// its last probe all the same. No safety rests on this: a successor waits out the beat.
    async fn query_between_probes(
        &self,
        sql: &str,
    ) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        let Some(probed) = *self.probed() else { return self.query(sql).await };
        let left = self.requests.claimant.timing.window().saturating_sub(probed.elapsed());
        self.query(&format!("SET idle_session_timeout = {};\n{sql}", sql::millis(left).max(1)))
            .await
    }

    fn probed(&self) -> MutexGuard<'_, Option<Instant>> {
        self.probed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn counted<T>(&self, request: impl Future<Output = T>) -> T {
        self.unanswered.fetch_add(1, Relaxed);
        let reply = request.await;
        self.unanswered.fetch_sub(1, Relaxed);
        reply
    }

    fn pins(&self) -> MutexGuard<'_, BTreeSet<Lock>> {
        self.pins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_conflicting_terms(&self) -> String {
        match self.prepared.load(Relaxed) {
            true => "EXECUTE conflicting_terms".into(),
            false => self.requests.conflicting_terms(),
        }
    }

    async fn release_once(&self, closing: Option<Closing>) -> Result<bool, DatabaseError> {
        let Some(closing) = closing else { return self.query(UNLOCK_ALL).await.map(|_| true) };
        let close = self.requests.close_own_term(closing);
        first_flag(&match self.requests.is_durable(closing) {
            true => self.counted(self.link.commit(&close)).await?,
            false => self.query(&close).await?,
        })
    }
}

#[async_trait]
impl Session for PgSession {
    async fn probe(&self) -> Result<bool, DatabaseError> {
        *self.probed() = Some(Instant::now());
        let probe = self.requests.probe(self.pins().iter().copied());
        Ok(!sql::rows(&self.query(&probe).await?).is_empty())
    }

    async fn ended(&self) -> DatabaseError {
        self.link.ended().await
    }

    async fn destroy(&self) {
        self.link.destroy().await;
    }
}

#[async_trait]
impl ClaimSession for PgSession {
    fn nonce(&self) -> RandomId {
        self.requests.nonce
    }

    fn unrecorded_timeline(&self) -> Option<Duration> {
        self.new_timeline.map(|new| new.largest_window)
    }

    async fn record_timeline(&self) -> Result<(), DatabaseError> {
        let Some(NewTimeline { timeline, .. }) = self.new_timeline else { return Ok(()) };
        self.query(&statement!("session/record_timeline.sql", timeline = timeline)).await.map(drop)
    }

    async fn announce(&self) -> Result<(), DatabaseError> {
        let requests = &self.requests;
        let parts =
            [requests.announce(), requests.warm_claim(self.identity), Requests::warm_close()];
        self.query(&parts.join(";\n")).await?;
        self.prepared.store(true, Relaxed);
        Ok(())
    }

    async fn take(&self, locks: &[Lock], wait: Duration) -> Result<Progress, DatabaseError> {
        // The read is a statement of its own, so that its snapshot is taken after the locks are.
        let request =
            format!("{};\n{}", Requests::take(locks, wait), self.read_conflicting_terms());
        let mut results = self.query(&request).await?;
        let terms = records::open_terms(&results)?;
        results.pop();
        Ok(Progress { taken: sql::row(&results)?.value(0)?, terms })
    }

    async fn conflicting_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        records::open_terms(&self.query(&self.read_conflicting_terms()).await?)
    }

    async fn lost_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        // This is an owner's first request after its claim, and nobody waits for it.
        let request = format!("{};\n{}", Requests::warm_close(), self.requests.lost_terms());
        records::open_terms(&self.query_between_probes(&request).await?)
    }

    async fn blocker(&self, lock: Lock) -> Result<Option<Blocker>, DatabaseError> {
        let results = self.query(&Requests::blocker(lock)).await?;
        sql::rows(&results).first().map(records::blocker).transpose()
    }

    async fn end_term(
        &self,
        nonce: RandomId,
        verdict: Verdict,
        grace: Duration,
    ) -> Result<bool, DatabaseError> {
        first_flag(
            &self.query_between_probes(&self.requests.end_term(nonce, verdict, grace)).await?,
        )
    }

    async fn open_term(&self) -> Result<Sequencer, DatabaseError> {
        let open = match self.prepared.load(Relaxed) {
            true => "EXECUTE open_term (true)".into(),
            false => self.requests.open_term(self.identity, "true"),
        };
        *self.probed() = Some(Instant::now());
        let results = self.counted(self.link.commit(&open)).await?;
        // Transient, because a new session finds out which it was, if it lasts.
        let changed = || unreachable("the session's locks or the schema changed during the claim");
        sql::rows(&results).first().ok_or_else(changed)?.value(0)
    }

    async fn try_pin(&self, lock: Lock) -> Result<bool, DatabaseError> {
        let taken = first_flag(
            &self.query_between_probes(&format!("SELECT {}", sql::try_lock(lock))).await?,
        )?;
        if taken {
            self.pins().insert(lock);
        }
        Ok(taken)
    }

    async fn unpin(&self, lock: Lock) -> Result<(), DatabaseError> {
        let was_taken = self.pins().remove(&lock);
        let was_held = first_flag(
            &self.query_between_probes(&format!("SELECT {}", sql::unlock(lock))).await?,
        )?;
        if was_taken && !was_held {
            return Err(unexpected("a pin was not held"));
        }
        Ok(())
    }

    async fn cancel(&self) {
        if self.unanswered.load(Relaxed) > 0 {
            // Without it, the request runs to its own limit.
            drop(self.link.cancel().await);
        }
    }

    async fn release(&self, closing: Option<Closing>) -> Result<bool, DatabaseError> {
        let error = match self.release_once(closing).await {
            Err(error) if code(&error).is_some() => error,
            outcome => return outcome,
        };
        // The message was cut short, perhaps inside its transaction, and the locks are still held.
        drop(self.query("ROLLBACK").await);
        let cancelled = code(&error) == Some(&SqlState::QUERY_CANCELED);
        if cancelled && !closing.is_some_and(|closing| self.requests.is_durable(closing)) {
            // A cancel that was meant for an earlier request can hit this one.
            return self.release_once(closing).await;
        }
        drop(self.query(UNLOCK_ALL).await);
        // Here, a second durable commit could get stuck with nobody left to cancel it. A transient
        // error moves it to a fresh connection.
        let blocked = "the server did not commit in time; look for a session that blocks it";
        Err(if cancelled { unreachable(blocked) } else { error })
    }
}
