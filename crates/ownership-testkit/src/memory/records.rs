//! The logged tables of the `ownership` schema, and what a crash or a failover may take from them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ownership_core::{Name, RandomId, Sequencer};
use storage_claim::OpenTerm;

/// How many commits can be undone. Older ones have been flushed and replicated.
const UNDO_DEPTH: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Tables {
    pub(super) open: BTreeMap<RandomId, Arc<Row>>,
    pub(super) drawn: BTreeMap<Name, u64>,
    pub(super) largest_window: Duration,
    pub(super) timeline: u64,
    pub(super) lift: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) sequencer: Sequencer,
    /// Without its beat, which is not logged.
    pub(super) term: OpenTerm,
}

#[derive(Debug, Default)]
pub(super) struct Records {
    tables: Tables,
    /// The tables before each of the latest commits, oldest first.
    before: VecDeque<Tables>,
    unflushed: usize,
}

impl Records {
    pub(super) fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Commits with `synchronous_commit` off.
    pub(super) fn commit<T>(&mut self, change: impl FnOnce(&mut Tables) -> T) -> T {
        if self.before.len() == UNDO_DEPTH {
            self.before.pop_front();
        }
        self.before.push_back(self.tables.clone());
        self.unflushed += 1;
        change(&mut self.tables)
    }

    /// Makes every commit so far durable, as any synchronous commit does.
    pub(super) fn flush(&mut self) {
        self.unflushed = 0;
    }

    /// Undoes up to `commits` of those that are not durable, and says how many.
    pub(super) fn crash(&mut self, commits: usize) -> usize {
        self.undo(commits.min(self.unflushed))
    }

    /// Undoes up to `commits`, durable or not, and says how many.
    pub(super) fn undo(&mut self, commits: usize) -> usize {
        let commits = commits.min(self.before.len());
        if let Some(tables) = self.before.drain(self.before.len() - commits..).next() {
            self.tables = tables;
        }
        self.flush();
        commits
    }
}
