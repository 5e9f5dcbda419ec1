//! Real owner processes, which a chore can pause and kill, and what they were seen to do.
//!
//! 1. All times are on the machine's monotonic clock, which its processes share.
//! 2. An owner was active throughout its reported [`Period`]: that begins after `is_active()` first
//!    said yes, and ends before it last did. So load can shorten a period, but invent no overlap.
//! 3. No owner outlives this process, however that ends, even if the owner is paused.

pub mod child;
mod store;

use std::env;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clock::{Clock, Moment, SystemClock};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use storage_ownership::{Role, Timing};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;

use crate::keeper::{Keeper, pid_of};
pub use store::{Resource, Store};

/// The bound on every wait for an owner. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn now() -> Moment {
    SystemClock.now().monotonic
}

/// What an owner process claims, and how it behaves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub url: String,
    pub root: String,
    pub label: String,
    pub role: String,
    /// The interval, the probe timeout and the window.
    pub timing: [Duration; 3],
    /// Claims with `Takeover::Immediate`.
    pub immediate: bool,
    /// Calls `close()` as soon as it has lost. Otherwise its successor waits out the term.
    pub closes_on_loss: bool,
    /// The folder of the [`Store`] that it opens once it has claimed, for [`Owner::write`].
    pub store: Option<PathBuf>,
}

impl Spec {
    /// A standalone at the default timings.
    pub fn new(url: &str, root: &str, label: &str) -> Self {
        let timing = Timing::default();
        Self {
            url: url.into(),
            root: root.into(),
            label: label.into(),
            role: Role::Standalone.to_string(),
            timing: [timing.interval(), timing.probe_timeout(), timing.window()],
            immediate: false,
            closes_on_loss: false,
            store: None,
        }
    }
}

/// One line to an owner. Each gets one [`Report::Reply`].
#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Check,
    Write(Resource, String),
    Close,
}

/// One line from an owner. Times are a [`Moment`]'s nanoseconds.
#[derive(Debug, Serialize, Deserialize)]
enum Report {
    Waiting,
    Claimed { token: u64, at: u64 },
    Active { at: u64 },
    Lost { reason: String, at: u64 },
    Reply(Reply),
}

/// Whether an order was carried out, or why it was refused.
pub type Reply = Result<(), String>;

/// A term's token, and the time in which its owner has been seen active so far.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub token: u64,
    pub from: Moment,
    pub until: Moment,
}

impl Period {
    pub fn overlap(self, other: Self) -> Duration {
        self.until.min(other.until).since(self.from.max(other.from))
    }
}

/// When an owner noticed that its ownership had ended, and why it had.
#[derive(Clone, Debug)]
pub struct Loss {
    pub at: Moment,
    pub reason: String,
}

#[derive(Debug, Default)]
struct Record {
    waited: bool,
    period: Option<Period>,
    loss: Option<Loss>,
    replies: Vec<Reply>,
}

/// A process that claims once, waiting without limit. Dropping this kills it.
#[derive(Debug)]
pub struct Owner {
    label: String,
    pid: Pid,
    process: Child,
    orders: ChildStdin,
    record: watch::Receiver<Record>,
    _keeper: Keeper,
}

impl Owner {
    pub fn start(spec: &Spec) -> Result<Self> {
        let keeper = Keeper::start()?;
        let mut command = Command::new(env::current_exe()?);
        command.arg("owner").arg(serde_json::to_string(spec)?);
        for (name, _) in env::vars_os() {
            // The developer's own settings are not meant for a throwaway server.
            if name.as_encoded_bytes().starts_with(b"PG") {
                command.env_remove(name);
            }
        }
        let mut process = keeper.spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;

        let (orders, reports) =
            process.stdin.take().zip(process.stdout.take()).context("no pipes")?;
        let (recorder, record) = watch::channel(Record::default());
        tokio::spawn(keep_record(reports, recorder));
        let (label, pid) = (spec.label.clone(), pid_of(&process)?);
        Ok(Self { label, pid, process, orders, record, _keeper: keeper })
    }

    pub fn pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }

    /// SIGSTOP.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// SIGCONT.
    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// SIGKILL. Returns once all that the process had reported is on record.
    pub async fn kill(&mut self) -> Result<()> {
        self.process.kill().await?;
        while self.record.changed().await.is_ok() {}
        Ok(())
    }

    /// Waits until its claim has met an obstacle.
    pub async fn waiting(&self) -> Result<()> {
        self.until("wait", |record| record.waited.then_some(())).await
    }

    /// Waits until it has claimed, and gives its period so far.
    pub async fn active(&self) -> Result<Period> {
        self.active_at(Moment::default()).await
    }

    /// Waits until it has been seen active at `moment` or later.
    pub async fn active_at(&self, moment: Moment) -> Result<Period> {
        self.until("be active", |record| record.period.filter(|seen| seen.until >= moment)).await
    }

    /// Waits until it has noticed the end of its ownership. Its period is then complete.
    pub async fn lost(&self) -> Result<Loss> {
        self.until("lose ownership", |record| record.loss.clone()).await
    }

    /// What its `is_active()` says now.
    pub async fn check(&mut self) -> Result<bool> {
        Ok(self.order(Order::Check).await?.is_ok())
    }

    /// Has it write without a further check. The reply is an error if a fence finds the term stale.
    pub async fn write(&mut self, resource: Resource, value: &str) -> Result<Reply> {
        self.order(Order::Write(resource, value.into())).await
    }

    /// Has it call `close()`.
    pub async fn close(&mut self) -> Result<()> {
        self.order(Order::Close).await?.map_err(anyhow::Error::msg)
    }

    async fn order(&mut self, order: Order) -> Result<Reply> {
        let earlier = self.record.borrow().replies.len();
        self.orders.write_all((serde_json::to_string(&order)? + "\n").as_bytes()).await?;
        self.until("reply", |record| record.replies.get(earlier).cloned()).await
    }

    async fn until<T>(&self, what: &str, find: impl Fn(&Record) -> Option<T>) -> Result<T> {
        let (mut record, mut found) = (self.record.clone(), None);
        let wait = record.wait_for(|record| {
            found = find(record);
            found.is_some()
        });
        if tokio::time::timeout(PATIENCE, wait).await.is_err() {
            bail!("owner {} did not {what} within {PATIENCE:?}", self.label);
        }
        found.with_context(|| format!("owner {} ended before it could {what}", self.label))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        // Not `self.pid`: once the process is reaped, that may be another's.
        Ok(kill_process(pid_of(&self.process)?, signal)?)
    }
}

async fn keep_record(reports: ChildStdout, recorder: watch::Sender<Record>) -> Result<()> {
    let mut lines = BufReader::new(reports).lines();
    while let Some(line) = lines.next_line().await? {
        let report = serde_json::from_str(&line)?;
        recorder.send_modify(|record| match report {
            Report::Waiting => record.waited = true,
            Report::Claimed { token, at } => {
                let at = Moment { nanos: at };
                record.period = Some(Period { token, from: at, until: at });
            }
            Report::Active { at } => {
                if let Some(period) = &mut record.period {
                    period.until = Moment { nanos: at };
                }
            }
            Report::Lost { reason, at } => {
                record.loss = Some(Loss { at: Moment { nanos: at }, reason });
            }
            Report::Reply(reply) => record.replies.push(reply),
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_is_the_time_that_two_periods_share() {
        let period = |from, until| Period {
            token: 1,
            from: Moment { nanos: from },
            until: Moment { nanos: until },
        };
        assert_eq!(period(0, 5).overlap(period(7, 9)).as_nanos(), 0);
        assert_eq!(period(0, 8).overlap(period(5, 9)).as_nanos(), 3);
        assert_eq!(period(5, 7).overlap(period(0, 9)).as_nanos(), 2);
    }
}
