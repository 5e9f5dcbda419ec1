//! The text of a claimant's requests. The statements themselves are in `sql/session`.

use std::time::Duration;

use ownership_core::{Name, RandomId, Sequencer};
use storage_claim::{
    Claimant, Closing, Ending, FENCE_GRACE, Lock, Mode, SHORT_SLICE, Takeover, Verdict,
};

use crate::schema;
use crate::sql::{self, statement, text};

/// A fresh backend takes a millisecond to plan the removal of old rows, so only one session in this
/// many does it, for all.
const TIDY_ONE_IN: u128 = 8;

/// Writes the requests of the session that opens the term with this nonce.
#[derive(Debug)]
pub(crate) struct Requests {
    pub(crate) claimant: Claimant,
    pub(crate) nonce: RandomId,
}

impl Requests {
    pub(crate) fn lock_own_id(&self) -> String {
        format!("SELECT pg_advisory_lock({})", self.session())
    }

    pub(crate) fn end_own_session(&self) -> String {
        statement!("session/end_own_session.sql", session = self.session())
    }

    pub(crate) fn announce(&self) -> String {
        let announce = statement!(
            "session/announce.sql",
            session = self.session(),
            root = self.root(),
            role = self.role(),
            label = text(self.claimant.label.as_str()),
            host = host(),
            pid = std::process::id(),
        );
        self.then_tidy(announce, statement!("session/forget_waiters.sql", session = self.session()))
    }

    pub(crate) fn warm_claim(&self, identity: RandomId) -> String {
        statement!(
            "session/warm_claim.sql",
            conflicting_terms = self.conflicting_terms(),
            open_term = self.open_term(identity, "$1"),
        )
    }

    pub(crate) fn warm_close() -> String {
        statement!("session/warm_close.sql")
    }

    /// Its last row is the number of `locks` that are held.
    pub(crate) fn take(locks: &[Lock], wait: Duration) -> String {
        let mut request = String::new();
        if let Some(first) = locks.first().filter(|_| !wait.is_zero()) {
            let ((key, pair), exclusive) = (sql::packed(first.key), first.mode == Mode::Exclusive);
            if wait > SHORT_SLICE {
                request += &statement!("session/watch_client.sql");
            }
            let wait = sql::millis(wait);
            request +=
                &format!("SELECT ownership.queue_for({key}, {pair}, {exclusive}, {wait});\n");
        }
        request += "SELECT CASE WHEN false THEN 0";
        for (taken, lock) in locks.iter().enumerate() {
            request += &format!(" WHEN NOT {} THEN {taken}", sql::try_lock(*lock));
        }
        request + &format!(" ELSE {} END", locks.len())
    }

    pub(crate) fn conflicting_terms(&self) -> String {
        statement!(
            "session/conflicting_terms.sql",
            all_keys = sql::keys(self.barriers().map(|lock| lock.key)),
            exclusive_keys = sql::keys(self.claimant.keys(Mode::Exclusive)),
        )
    }

    pub(crate) fn lost_terms(&self) -> String {
        statement!("session/lost_terms.sql", root = self.root(), session = self.session())
    }

    pub(crate) fn blocker(lock: Lock) -> String {
        let ((key, pair), exclusive) = (sql::packed(lock.key), lock.mode == Mode::Exclusive);
        statement!("session/blocker.sql", key = key, pair = pair, exclusive = exclusive)
    }

    pub(crate) fn end_term(&self, nonce: RandomId, verdict: Verdict, grace: Duration) -> String {
        let grace = sql::millis(grace);
        let call = match verdict {
            Verdict::Expired => {
                format!("close_term('{nonce}', 'expired', NULL, NULL, {grace}, true)")
            }
            Verdict::Swept => {
                format!("close_term('{nonce}', 'expired', NULL, NULL, {grace}, false)")
            }
            Verdict::Superseded => format!("revoke_term('{nonce}', 'superseded', {grace})"),
        };
        statement!("session/end_term.sql", call = call, root = self.root())
    }

    /// It changes nothing unless the SQL expression `in_earnest` is true.
    pub(crate) fn open_term(&self, identity: RandomId, in_earnest: &str) -> String {
        let claimant = &self.claimant;
        let (exclusive, shared) = (claimant.keys(Mode::Exclusive), claimant.keys(Mode::Shared));
        let [before_token, after_token] =
            Sequencer::around_token(identity, &claimant.root, self.nonce, &exclusive, &shared);
        let immediate = claimant.takeover == Takeover::Immediate;
        statement!(
            "session/open_term.sql",
            identity = text(&*identity.to_string()),
            client_version = schema::CLIENT_VERSION,
            in_earnest = in_earnest,
            locks_held = sql::still_held(self.barriers()),
            nonce = text(&*self.nonce.to_string()),
            root = self.root(),
            before_token = text(&*before_token),
            after_token = text(&*after_token),
            session = self.session(),
            exclusive_keys = sql::keys(exclusive.iter().copied()),
            shared_keys = sql::keys(claimant.keys(Mode::Shared)),
            window_ms = sql::millis(claimant.timing.window()),
            takeover = text(if immediate { "immediate" } else { "safe" }),
            role = self.role(),
            label = text(claimant.label.as_str()),
            host = host(),
            pid = std::process::id(),
            job = text(claimant.job.as_ref().map(Name::as_str)),
        )
    }

    pub(crate) fn probe(&self, pins: impl Iterator<Item = Lock>) -> String {
        let locks_held = sql::still_held(self.barriers().chain(pins));
        statement!(
            "session/probe.sql",
            window_ms = sql::millis(self.claimant.timing.window()),
            session = self.session(),
            locks_held = locks_held
        )
    }

    /// Whether closing like this must be durable.
    pub(crate) fn is_durable(&self, closing: Closing) -> bool {
        self.claimant.job.is_some() && closing.exit_status.is_some()
    }

    pub(crate) fn close_own_term(&self, closing: Closing) -> String {
        let (ending, loss) = match closing.ending {
            Ending::Closed => ("closed", None),
            Ending::Lost(code) => ("lost", Some(code)),
            Ending::Abandoned => ("abandoned", None),
        };
        let contested = self.claimant.keys(Mode::Exclusive).first().copied();
        let asynchronous = "SET LOCAL synchronous_commit = off;";
        let close = statement!(
            "session/close_own_term.sql",
            unless_durable = if self.is_durable(closing) { "" } else { asynchronous },
            nonce = text(&*self.nonce.to_string()),
            ending = text(ending),
            loss = text(loss),
            exit_status = text(closing.exit_status.map(|status| status.to_string()).as_deref()),
            grace_ms = sql::millis(FENCE_GRACE),
            barrier_is_free = contested.map_or("true".into(), sql::is_free),
        );
        self.then_tidy(close, statement!("session/trim_history.sql", root = self.root()))
    }

    fn then_tidy(&self, request: String, tidy: String) -> String {
        if self.nonce.0.is_multiple_of(TIDY_ONE_IN) {
            format!("{request};\n{tidy}")
        } else {
            request
        }
    }

    /// The session's id is the low half of the nonce.
    fn session(&self) -> String {
        sql::bigint(self.nonce.0 as i64)
    }

    fn root(&self) -> String {
        text(self.claimant.root.as_str())
    }

    fn role(&self) -> String {
        text(self.claimant.role.map(|role| role.to_string()).as_deref())
    }

    fn barriers(&self) -> impl Iterator<Item = Lock> {
        self.claimant.barriers.iter().map(|barrier| barrier.lock)
    }
}

fn host() -> String {
    text(&*rustix::system::uname().nodename().to_string_lossy())
}
