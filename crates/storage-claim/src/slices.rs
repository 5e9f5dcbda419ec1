//! How long to stay in the server's queue at a time.
//!
//! Short slices hold no snapshot for long, and let a waiter see a beat soon after it was left,
//! which is what keeps takeover close to one window. But each time an exclusive claim leaves the
//! queue, the shared claims behind it get in. So slices grow while that is seen to happen.

use std::collections::BTreeSet;
use std::time::Duration;

use clock::Moment;
use ownership_core::{RandomId, Timing};

use crate::{Barrier, Lock, Mode, OpenTerm};

pub(crate) const SHORT: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Slices {
    timing: Timing,
    length: Duration,
    /// The terms that shared the awaited lock at the last read.
    sharers: Option<BTreeSet<RandomId>>,
    overtaken_at: Moment,
}

/// The length of a slice when nobody overtakes, and the pause before trying a server again.
pub(crate) fn short(timing: &Timing) -> Duration {
    SHORT.min(timing.interval() / 2)
}

impl Slices {
    pub(crate) fn new(timing: Timing) -> Self {
        Self { timing, length: short(&timing), sharers: None, overtaken_at: Moment::default() }
    }

    /// The length of the next slice, given the conflicting terms as they were just read.
    pub(crate) fn next<'a>(
        &mut self,
        barrier: &Barrier,
        terms: impl Iterator<Item = &'a OpenTerm>,
        now: Moment,
    ) -> Duration {
        let awaited = barrier.lock;
        let holders: Vec<_> = terms.filter(|term| term.blocks(awaited)).collect();
        let exclusive = Lock { mode: Mode::Exclusive, ..awaited };
        if awaited.mode == Mode::Shared || holders.iter().any(|t| t.locks.contains(&exclusive)) {
            *self = Self::new(self.timing);
            return self.length;
        }

        let sharers: BTreeSet<_> = holders.iter().map(|term| term.nonce).collect();
        // Those who share a raw key by hand cannot be told apart, so assume that they overtake.
        let by_hand = barrier.raw && sharers.is_empty();
        let overtaken =
            (self.sharers.as_ref()).is_some_and(|before| by_hand || !sharers.is_subset(before));
        self.sharers = Some(sharers);
        if overtaken {
            self.overtaken_at = now;
            self.length = LONGEST.min(self.length * 2);
        } else if now.since(self.overtaken_at) >= self.timing.window().max(2 * LONGEST) {
            self.length = short(&self.timing);
        }
        self.length
    }
}
