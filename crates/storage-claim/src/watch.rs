//! Deciding that another owner's window has run out, without trusting anyone's time of day.
//!
//! An owner's window starts when it *sent* its last confirmed probe. That probe left the beat that
//! we see, so it was sent before our first read of that beat was *answered*. If a read that we
//! *asked* a whole window later still shows the same beat, the window ran out before any further
//! probe was served, and a reply after that revives nothing.
//!
//! A watch belongs to one session: another connection may reach a server with other records.

use std::collections::BTreeMap;
use std::time::Duration;

use clock::Moment;
use ownership_core::RandomId;

use crate::OpenTerm;

/// A span on our clock that outlasts `window` on a clock that runs 1% slower, rounded up.
pub(crate) fn outlasting(window: Duration) -> Duration {
    window + window / 99 + Duration::from_micros(1)
}

/// The terms of the latest read, and for how long each one's beat has stood still.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    terms: BTreeMap<RandomId, Watched>,
}

#[derive(Debug)]
pub(crate) struct Watched {
    pub(crate) term: OpenTerm,
    /// A read asked at this time or later, that shows the same beat, proves the term over.
    pub(crate) due: Moment,
    pub(crate) over: bool,
}

impl Watch {
    /// Takes in one read. A term that is not in it has been closed.
    pub(crate) fn observe(&mut self, terms: Vec<OpenTerm>, asked: Moment, answered: Moment) {
        let earlier = std::mem::take(&mut self.terms);
        for term in terms {
            let (due, over) = match earlier.get(&term.nonce) {
                Some(seen) if seen.term.beat == term.beat => (seen.due, asked >= seen.due),
                _ => (answered + outlasting(term.window), false),
            };
            self.terms.insert(term.nonce, Watched { term, due, over });
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Watched> {
        self.terms.values()
    }
}
