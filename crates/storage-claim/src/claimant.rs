use ownership_core::{LockKey, Name, Timing};

use crate::{Barrier, Mode, Role};

/// What a claim does about a conflicting term whose session is gone but which was never closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Takeover {
    /// Wait until that term's owner must have noticed: its window plus 1%, counted from its last
    /// probe. This assumes only that the two hosts' clock *rates* agree within 1%.
    #[default]
    Safe,
    /// Do not wait for a term that was itself claimed `Immediate`: shut its SQL fence and go on.
    /// The two owners may then both be active for up to a window, so **every** write of both must
    /// be fenced. A `Safe` term on either side is still waited out.
    Immediate,
}

/// Who claims what, and how. Everything in it has been checked.
#[derive(Clone, Debug)]
pub struct Claimant {
    /// The root.
    pub root: Name,
    /// The plan, in the global order.
    pub barriers: Vec<Barrier>,
    /// The role that the plan is, if any.
    pub role: Option<Role>,
    /// The interval, probe timeout and window.
    pub timing: Timing,
    /// The policy for lost terms.
    pub takeover: Takeover,
    /// What others are told about this process.
    pub label: Name,
    /// The job that the term is recorded under.
    pub job: Option<Name>,
    /// The most content ids that may be pinned at once.
    pub pin_limit: usize,
}

impl Claimant {
    /// The keys of the barriers that are held in `mode`, in order.
    pub fn keys(&self, mode: Mode) -> Vec<LockKey> {
        let locks = self.barriers.iter().map(|barrier| barrier.lock);
        locks.filter(|lock| lock.mode == mode).map(|lock| lock.key).collect()
    }
}
