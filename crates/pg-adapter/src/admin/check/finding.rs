//! What [`Admin::check`](crate::Admin::check) reports.

use std::fmt;

/// One thing that was found out about a deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was looked at: a stable name in snake case, such as `pooler`.
    pub item: &'static str,
    /// What it means for ownership.
    pub severity: Severity,
    /// What was found, for people. It may quote the server, so escape it for a terminal.
    pub detail: String,
    /// What to do, for people. `None` exactly if all is well.
    pub remedy: Option<String>,
}

/// What a [`Finding`] means for ownership. `Display` gives its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// All is well.
    Ok,
    /// Ownership works, with a limit that is worth knowing.
    Warning,
    /// Ownership would be unsafe or impossible.
    Failure,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failure => "failure",
        })
    }
}

/// A finding that has yet to be given its item.
pub(super) struct Judgement(Severity, String, Option<String>);

impl Judgement {
    pub(super) fn of(self, item: &'static str) -> Finding {
        Finding { item, severity: self.0, detail: self.1, remedy: self.2 }
    }
}

pub(super) fn ok(detail: impl ToString) -> Judgement {
    Judgement(Severity::Ok, detail.to_string(), None)
}

pub(super) fn warning(detail: impl ToString, remedy: impl ToString) -> Judgement {
    Judgement(Severity::Warning, detail.to_string(), Some(remedy.to_string()))
}

pub(super) fn failure(detail: impl ToString, remedy: impl ToString) -> Judgement {
    Judgement(Severity::Failure, detail.to_string(), Some(remedy.to_string()))
}
