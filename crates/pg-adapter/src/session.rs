//! The requests of a claimant's session. Each is one round trip.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use ownership_core::{DatabaseError, DatabaseErrorKind, Name, RandomId, Sequencer, Session};
use storage_claim::{
    Blocker, ClaimSession, Claimant, Closing, Ending, FENCE_GRACE, Lock, Mode, OpenTerm, Progress,
    Takeover, Verdict,
};
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;

use crate::error::unexpected;
use crate::sql::{self, Columns, statement, text};
use crate::{Link, records, schema};

const UNLOCK_ALL: &str = "SELECT pg_advisory_unlock_all()";

/// The server is on another timeline than the one on record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NewTimeline {
    pub(crate) timeline: u32,
    pub(crate) largest_window: Duration,
}

pub(crate) struct PgSession {
    link: Link,
    claimant: Claimant,
    nonce: RandomId,
    identity: RandomId,
    new_timeline: Option<NewTimeline>,
    /// Added once the server has granted one, and removed before it is asked to give it back. So a
    /// probe never checks a pin that the server rightly lacks.
    pins: Mutex<BTreeSet<Lock>>,
    /// Requests sent and not seen answered, those whose futures were dropped included.
    unanswered: AtomicUsize,
}

/// The id of the session that opens the term with this nonce, as SQL.
pub(crate) fn id_of(nonce: RandomId) -> String {
    sql::bigint(nonce.0 as i64)
}

impl PgSession {
    pub(crate) fn new(
        link: Link,
        claimant: Claimant,
        nonce: RandomId,
        identity: RandomId,
        new_timeline: Option<NewTimeline>,
    ) -> Self {
        let (pins, unanswered) = Default::default();
        Self { link, claimant, nonce, identity, new_timeline, pins, unanswered }
    }

    async fn query(&self, sql: &str) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        self.counted(self.link.query(sql)).await
    }

    async fn counted<T>(&self, request: impl Future<Output = T>) -> T {
        self.unanswered.fetch_add(1, Ordering::Relaxed);
        let reply = request.await;
        self.unanswered.fetch_sub(1, Ordering::Relaxed);
        reply
    }

    async fn query_flag(&self, sql: &str) -> Result<bool, DatabaseError> {
        sql::row(&self.query(sql).await?)?.flag(0)
    }

    fn pins(&self) -> MutexGuard<'_, BTreeSet<Lock>> {
        self.pins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn barriers(&self) -> impl Iterator<Item = Lock> {
        self.claimant.barriers.iter().map(|barrier| barrier.lock)
    }

    fn role(&self) -> String {
        text(self.claimant.role.map(|role| role.to_string()).as_deref())
    }

    fn read_conflicting_terms(&self) -> String {
        statement!(
            "session/conflicting_terms.sql",
            all_keys = sql::keys(self.barriers().map(|lock| lock.key)),
            exclusive_keys = sql::keys(self.claimant.keys(Mode::Exclusive)),
        )
    }

    async fn release_once(&self, closing: Option<Closing>) -> Result<bool, DatabaseError> {
        let Some(closing) = closing else { return self.query(UNLOCK_ALL).await.map(|_| true) };
        let request = close_own_term(&self.link, &self.claimant, self.nonce, closing, UNLOCK_ALL);
        self.counted(request).await
    }
}

#[async_trait]
impl Session for PgSession {
    async fn probe(&self) -> Result<bool, DatabaseError> {
        let locks_held = sql::still_held(self.barriers().chain(self.pins().iter().copied()));
        let probe =
            statement!("session/probe.sql", session = id_of(self.nonce), locks_held = locks_held);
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
        self.nonce
    }

    fn unrecorded_timeline(&self) -> Option<Duration> {
        self.new_timeline.map(|new| new.largest_window)
    }

    async fn record_timeline(&self) -> Result<(), DatabaseError> {
        let Some(NewTimeline { timeline, .. }) = self.new_timeline else { return Ok(()) };
        self.query(&statement!("session/record_timeline.sql", timeline = timeline)).await.map(drop)
    }

    async fn announce(&self) -> Result<(), DatabaseError> {
        let announce = statement!(
            "session/announce.sql",
            session = id_of(self.nonce),
            root = text(self.claimant.root.as_str()),
            role = self.role(),
            label = text(self.claimant.label.as_str()),
            host = host(),
            pid = std::process::id(),
        );
        self.query(&announce).await.map(drop)
    }

    async fn take(&self, locks: &[Lock], wait: Duration) -> Result<Progress, DatabaseError> {
        let mut request = String::new();
        if let Some(first) = locks.first().filter(|_| !wait.is_zero()) {
            let ((key, pair), exclusive) = (sql::packed(first.key), first.mode == Mode::Exclusive);
            let wait = sql::millis(wait);
            request +=
                &format!("SELECT ownership.queue_for({key}, {pair}, {exclusive}, {wait});\n");
        }
        request += "SELECT CASE WHEN false THEN 0";
        for (taken, lock) in locks.iter().enumerate() {
            request += &format!(" WHEN NOT {} THEN {taken}", sql::try_lock(*lock));
        }
        // A statement of its own, so that its snapshot is taken after the locks are.
        request += &format!(" ELSE {} END;\n{}", locks.len(), self.read_conflicting_terms());

        let mut results = self.query(&request).await?;
        let terms = records::open_terms(&results)?;
        results.pop();
        Ok(Progress { taken: sql::row(&results)?.value(0)?, terms })
    }

    async fn conflicting_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        records::open_terms(&self.query(&self.read_conflicting_terms()).await?)
    }

    async fn lost_terms(&self) -> Result<Vec<OpenTerm>, DatabaseError> {
        let read = statement!(
            "session/lost_terms.sql",
            root = text(self.claimant.root.as_str()),
            session = id_of(self.nonce),
        );
        records::open_terms(&self.query(&read).await?)
    }

    async fn blocker(&self, lock: Lock) -> Result<Option<Blocker>, DatabaseError> {
        let ((key, pair), exclusive) = (sql::packed(lock.key), lock.mode == Mode::Exclusive);
        let read = statement!("session/blocker.sql", key = key, pair = pair, exclusive = exclusive);
        sql::rows(&self.query(&read).await?).first().map(records::blocker).transpose()
    }

    async fn end_term(&self, nonce: RandomId, verdict: Verdict) -> Result<bool, DatabaseError> {
        let grace = sql::millis(FENCE_GRACE);
        let call = match verdict {
            Verdict::Expired => {
                format!("close_term('{nonce}', 'expired', NULL, NULL, {grace}, true)")
            }
            Verdict::Swept => format!("close_term('{nonce}', 'expired', NULL, NULL, 0, false)"),
            Verdict::Superseded => format!("revoke_term('{nonce}', 'superseded', {grace})"),
        };
        // The commit of any later term makes this one durable too.
        self.query_flag(&format!("SET LOCAL synchronous_commit = off; SELECT ownership.{call}"))
            .await
    }

    async fn open_term(&self) -> Result<Sequencer, DatabaseError> {
        let claimant = &self.claimant;
        let exclusive = claimant.keys(Mode::Exclusive);
        let [before_token, after_token] =
            Sequencer::around_token(self.identity, &claimant.root, self.nonce, &exclusive);
        let open = statement!(
            "session/open_term.sql",
            identity = text(&*self.identity.to_string()),
            client_version = schema::CLIENT_VERSION,
            locks_held = sql::still_held(self.barriers()),
            nonce = text(&*self.nonce.to_string()),
            root = text(claimant.root.as_str()),
            before_token = text(&*before_token),
            after_token = text(&*after_token),
            session = id_of(self.nonce),
            exclusive_keys = sql::keys(exclusive.iter().copied()),
            shared_keys = sql::keys(claimant.keys(Mode::Shared)),
            window_ms = sql::millis(claimant.timing.window()),
            takeover =
                if claimant.takeover == Takeover::Immediate { "'immediate'" } else { "'safe'" },
            role = self.role(),
            label = text(claimant.label.as_str()),
            host = host(),
            pid = std::process::id(),
            job = text(claimant.job.as_ref().map(Name::as_str)),
        );
        // The claim itself gives up on a slow reply, and then cancels it.
        let results = self.counted(self.link.commit(&open, Duration::MAX)).await?;
        let Some(row) = sql::rows(&results).first() else {
            // A new session finds out which, if it lasts.
            let message = "the session's locks or the ownership schema changed during the claim";
            return Err(DatabaseError::new(DatabaseErrorKind::Unreachable, message));
        };
        row.value(0)
    }

    async fn try_pin(&self, lock: Lock) -> Result<bool, DatabaseError> {
        let taken = self.query_flag(&format!("SELECT {}", sql::try_lock(lock))).await?;
        if taken {
            self.pins().insert(lock);
        }
        Ok(taken)
    }

    async fn unpin(&self, lock: Lock) -> Result<(), DatabaseError> {
        let was_taken = self.pins().remove(&lock);
        let was_held = self.query_flag(&format!("SELECT {}", sql::unlock(lock))).await?;
        if was_taken && !was_held {
            return Err(unexpected("a pin was not held"));
        }
        Ok(())
    }

    async fn cancel(&self) {
        if self.unanswered.load(Ordering::Relaxed) > 0 {
            // Without it, the request runs to its own limit.
            drop(self.link.cancel().await);
        }
    }

    async fn release(&self, closing: Option<Closing>) -> Result<bool, DatabaseError> {
        let error = match self.release_once(closing).await {
            Err(error) if sql::state(&error).is_some() => error,
            outcome => return outcome,
        };
        // The message was cut short, perhaps inside its transaction, and the locks are still held.
        drop(self.query("ROLLBACK").await);
        if sql::state(&error) == Some(SqlState::QUERY_CANCELED.code()) {
            // A cancel that was meant for an earlier request can hit this one.
            return self.release_once(closing).await;
        }
        drop(self.query(UNLOCK_ALL).await);
        Err(error)
    }
}

/// Closes the term with this nonce, and runs `then` in the same message.
pub(crate) async fn close_own_term(
    link: &Link,
    claimant: &Claimant,
    nonce: RandomId,
    closing: Closing,
    then: &str,
) -> Result<bool, DatabaseError> {
    let (ending, loss) = match closing.ending {
        Ending::Closed => ("closed", None),
        Ending::Lost(code) => ("lost", Some(code)),
        Ending::Abandoned => ("abandoned", None),
    };
    let durable = claimant.job.is_some() && closing.exit_status.is_some();
    let close = statement!(
        "session/close_own_term.sql",
        durable = durable,
        nonce = text(&*nonce.to_string()),
        ending = text(ending),
        loss = text(loss),
        exit_status = closing.exit_status.map_or("NULL".into(), |status| format!("'{status}'")),
        grace_ms = sql::millis(FENCE_GRACE),
    );
    let request = format!("{close};\n{then}");
    let results = match durable {
        true => link.commit(&request, FENCE_GRACE + claimant.timing.probe_timeout() / 2).await?,
        false => link.query(&request).await?,
    };
    sql::row(results.get(..2).unwrap_or_default())?.flag(0)
}

fn host() -> String {
    text(&*rustix::system::uname().nodename().to_string_lossy())
}
