//! What one instance believes about its ownership.
//!
//! 1. Every decision is made under `record`'s lock, by [`Belief::decide`], which first reads the
//!    clocks. So no decision rests on a window that has expired unnoticed.
//! 2. `Record::end` and `Record::loss` are set once and never cleared.
//! 3. The atomics mirror the record, and are written before its lock is released. On their word
//!    alone `is_active` may answer `true`, or repeat a `false` that is already recorded. A new
//!    `false` is recorded before it is returned, so no thread can see `true` after it.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clock::{Clock, Moment, Reading};
use tokio::sync::Notify;

use crate::{LossReason, Name, Snapshot, State, Timing, window};

const TARGET: &str = "storage_ownership";

/// The writing side of an [`Availability`](crate::Availability).
#[derive(Debug)]
pub struct Belief {
    root: Name,
    timing: Timing,
    clock: Arc<dyn Clock>,
    record: Mutex<Record>,
    /// Signalled when the state changes, the session is lost, or the last guard is dropped.
    changed: Notify,
    active: AtomicBool,
    confirmed_monotonic: AtomicU64,
    confirmed_wall: AtomicI64,
}

#[derive(Debug, Default)]
struct Record {
    token: Option<u64>,
    /// When the last confirmed probe was sent.
    confirmed: Option<Reading>,
    probe_latency: Option<Duration>,
    /// The first reason for which this instance stopped being active.
    end: Option<LossReason>,
    /// Why the session cannot be trusted. It differs from `end` while `close()` waits for the
    /// guards: the instance is inactive, but probes go on, to keep successors off that work.
    loss: Option<LossReason>,
    /// The loss, if it came during that wait and with guards alive. `end` does not show it.
    loss_while_closing: Option<LossReason>,
    in_flight: usize,
}

impl Record {
    fn state(&self) -> State {
        match (&self.end, self.confirmed) {
            (None, None) => State::Waiting,
            (None, Some(_)) => State::Active,
            (Some(LossReason::Closed | LossReason::Dropped), _) => State::Closed,
            (Some(_), _) => State::Lost,
        }
    }

    fn lose(&mut self, reason: LossReason) -> LossReason {
        if self.end.is_some() && self.loss.is_none() && self.in_flight > 0 {
            self.loss_while_closing = Some(reason.clone());
        }
        self.end.get_or_insert_with(|| reason.clone());
        self.loss.get_or_insert(reason).clone()
    }
}

impl Belief {
    /// A belief in the waiting state.
    pub fn new(root: Name, timing: Timing, clock: Arc<dyn Clock>) -> Self {
        Self {
            root,
            timing,
            clock,
            record: Mutex::default(),
            changed: Notify::new(),
            active: AtomicBool::new(false),
            confirmed_monotonic: AtomicU64::new(0),
            confirmed_wall: AtomicI64::new(0),
        }
    }

    /// Whether a confirmed probe's window is still open, by the clocks as they are now.
    #[inline]
    pub fn is_active(&self) -> bool {
        if !self.active.load(Acquire) {
            return false;
        }
        // The two halves may come from different probes. Each is the send time of a confirmed one,
        // so each clock is still held to a true bound.
        let confirmed = Reading {
            monotonic: Moment { nanos: self.confirmed_monotonic.load(Acquire) },
            wall: self.confirmed_wall.load(Acquire),
        };
        window::left(&self.timing, confirmed, self.clock.now()).is_ok()
            || self.snapshot().state == State::Active
    }

    /// Becomes active, with a window that starts at `sent`, when the term was requested.
    ///
    /// # Errors
    ///
    /// If the instance has ended, or the reply was slower than a probe may be. Nothing changes.
    pub fn activate(&self, token: u64, sent: Reading) -> Result<(), LossReason> {
        self.decide(|record, now| {
            record.end.clone().map_or(Ok(()), Err)?;
            window::check_reply(&self.timing, sent, now)?;
            record.token = Some(token);
            record.confirmed = Some(sent);
            Ok(())
        })
    }

    /// Starts a new window at `sent`, unless the old one has ended or the reply is late.
    pub(crate) fn confirm(&self, sent: Reading) -> Result<(), LossReason> {
        self.decide(|record, now| {
            record.loss.clone().map_or(Ok(()), Err)?;
            window::check_reply(&self.timing, sent, now).map_err(|reason| record.lose(reason))?;
            record.confirmed = Some(sent);
            record.probe_latency = Some(now.monotonic.since(sent.monotonic));
            Ok(())
        })
    }

    /// Records that the session cannot be trusted, and returns the first such reason.
    pub fn lose(&self, reason: LossReason) -> LossReason {
        self.decide(|record, _| record.lose(reason))
    }

    /// Becomes inactive for good, while the session stays trusted.
    pub fn close(&self) {
        self.decide(|record, _| {
            record.end.get_or_insert(LossReason::Closed);
        });
    }

    /// Why the session stopped being trusted while `close()` waited for guards, if it did.
    pub fn loss_while_closing(&self) -> Option<LossReason> {
        self.decide(|record, _| record.loss_while_closing.clone())
    }

    /// Completes when no guard is alive.
    pub async fn drained(&self) {
        self.until(|record| (record.in_flight == 0).then_some(())).await;
    }

    pub(crate) fn enter(&self) -> bool {
        self.decide(|record, _| {
            let admitted = record.state() == State::Active;
            record.in_flight += usize::from(admitted);
            admitted
        })
    }

    pub(crate) fn leave(&self) {
        let drained = self.decide(|record, _| {
            record.in_flight -= 1;
            record.in_flight == 0 && record.end.is_some()
        });
        if drained {
            self.changed.notify_waiters();
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.decide(|record, now| Snapshot {
            state: record.state(),
            token: record.token,
            window_left: (record.confirmed.filter(|_| record.end.is_none()))
                .and_then(|sent| window::left(&self.timing, sent, now).ok())
                .unwrap_or_default(),
            probe_latency: record.probe_latency,
            in_flight: record.in_flight,
            loss: record.end.clone(),
        })
    }

    pub(crate) async fn started(&self) -> Result<(), LossReason> {
        self.until(|record| match &record.end {
            Some(reason) => Some(Err(reason.clone())),
            None => record.confirmed.map(|_| Ok(())),
        })
        .await
    }

    pub(crate) async fn ended(&self) -> LossReason {
        self.until(|record| record.end.clone()).await
    }

    pub(crate) async fn session_lost(&self) -> LossReason {
        self.until(|record| record.loss.clone()).await
    }

    /// When the last confirmed probe was sent, if the session is still trusted.
    pub(crate) fn confirmed(&self) -> Result<Moment, LossReason> {
        self.decide(|record, now| match &record.loss {
            Some(reason) => Err(reason.clone()),
            None => Ok(record.confirmed.unwrap_or(now).monotonic),
        })
    }

    pub(crate) fn root(&self) -> &Name {
        &self.root
    }

    pub(crate) fn timing(&self) -> &Timing {
        &self.timing
    }

    pub(crate) fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// Waits until `found` finds something. It wakes itself at the end of the window, so that a
    /// waiter hears of an expiry even if the heartbeat's task never runs again.
    async fn until<T>(&self, found: impl Fn(&Record) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let (value, expiry) = self.decide(|record, now| {
                let sent = record.confirmed.filter(|_| record.loss.is_none());
                let left = sent.and_then(|sent| window::left(&self.timing, sent, now).ok());
                (found(record), left.map_or(Moment::NEVER, |left| now.monotonic + left))
            });
            if let Some(value) = value {
                return value;
            }
            clock::before(self.clock(), expiry, changed).await;
        }
    }

    /// Brings the record up to the clocks, applies `change`, and publishes the result.
    fn decide<T>(&self, change: impl FnOnce(&mut Record, Reading) -> T) -> T {
        let mut record = self.record.lock().unwrap_or_else(PoisonError::into_inner);
        let (state_before, lost_before) = (record.state(), record.loss.is_some());

        let now = self.clock.now();
        if let Some(Err(reason)) = record.confirmed.map(|at| window::left(&self.timing, at, now)) {
            record.lose(reason);
        }
        let output = change(&mut record, now);

        let state = record.state();
        if let Some(confirmed) = record.confirmed {
            self.confirmed_monotonic.store(confirmed.monotonic.nanos, Release);
            self.confirmed_wall.store(confirmed.wall, Release);
        }
        self.active.store(state == State::Active, Release);

        if (state, record.loss.is_some()) != (state_before, lost_before) {
            let (token, end) = (record.token, record.end.clone());
            let loss_while_closing = record.loss_while_closing.clone();
            // A subscriber may block, or ask for the state.
            drop(record);
            self.changed.notify_waiters();
            if state != state_before {
                self.log(state, token, end);
            } else if let Some(reason) = loss_while_closing {
                let root = self.root.as_str();
                tracing::warn!(target: TARGET, root, token, %state, %reason, "work is still in flight");
            }
        }
        output
    }

    fn log(&self, state: State, token: Option<u64>, end: Option<LossReason>) {
        let root = self.root.as_str();
        match end {
            None => {
                tracing::info!(target: TARGET, root, token, %state, reason = "claimed", "ownership is active")
            }
            Some(reason @ LossReason::Closed) => {
                tracing::info!(target: TARGET, root, token, %state, %reason, "ownership ended");
            }
            Some(reason @ LossReason::Dropped) if token.is_none() => {
                tracing::debug!(target: TARGET, root, %state, %reason, "ownership ended");
            }
            Some(reason) => {
                tracing::warn!(target: TARGET, root, token, %state, %reason, "ownership ended");
            }
        }
    }
}
