//! A real owner process is killed or paused.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use clock::{Clock, Moment, SystemClock};
use ownership_testkit::Postgres;
use rustix::process::{Pid, Signal, kill_process};
use storage_ownership::{ClaimError, Role};
use tokio::io::AsyncReadExt;
use tokio::process::Child;
use tokio::task::JoinHandle;

use crate::support::{
    ADVISORY_LOCKS, WINDOW, builder, claimed, count, patient, rerun, rerun_url, soon, until_count,
    waiting,
};

/// The monotonic clock is the machine's, so the two processes' times compare.
fn now() -> Moment {
    SystemClock.now().monotonic
}

/// The owner's side. It blocks the runtime's one thread between questions, so that after a pause it
/// asks before any of the library's tasks has run. Each time is read before its `true`.
async fn own_until_lost(url: &str) {
    let ownership = claimed(builder(url, Role::Standalone)).await;
    while let (before, true) = (now(), ownership.is_active()) {
        // Panics, and so ends the process, if the test has gone.
        println!("\nactive {}", before.nanos);
        tokio::task::yield_now().await;
        thread::sleep(Duration::from_millis(5));
    }
}

struct OwnerProcess {
    child: Child,
    output: JoinHandle<String>,
}

impl OwnerProcess {
    /// Returns once the owner has probed.
    async fn start(postgres: &Postgres, test: &str) -> Self {
        // In a group of its own, so that the kernel hangs up on it if the test dies while it is paused.
        let mut command = rerun(test, &postgres.url());
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, mut output) = (child.stdout.take().unwrap(), String::new());
        let output = tokio::spawn(async move {
            stdout.read_to_string(&mut output).await.unwrap();
            output
        });
        let client = postgres.connect().await.unwrap();
        until_count(&client, "pg_namespace WHERE nspname = 'ownership'", 1).await;
        until_count(&client, "ownership.beat WHERE beat > 0", 1).await;
        Self { child, output }
    }

    fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// Waits for the process to end, and gives a time after which it was still active.
    async fn last_active(mut self) -> Moment {
        soon(self.child.wait()).await.unwrap();
        let output = self.output.await.unwrap();
        let times = output.lines().filter_map(|line| line.strip_prefix("active ")?.parse().ok());
        Moment { nanos: times.max().expect("the owner was never active") }
    }
}

/// A dead or paused owner cannot be asked, so this reads the server's record.
async fn assert_window_was_waited_out(postgres: &Postgres) {
    let waited = format!(
        "ownership.closed_term old, ownership.open_term new WHERE old.ending = 'expired' \
         AND new.opened_at >= old.last_probe_at + interval '{} ms'",
        WINDOW.as_millis()
    );
    assert_eq!(count(&postgres.connect().await.unwrap(), &waited).await, 1);
}

async fn replace_after(signal: Signal, test: &str) {
    if let Some(url) = rerun_url() {
        return own_until_lost(&url).await;
    }
    let postgres = Postgres::start().await.unwrap();
    let owner = OwnerProcess::start(&postgres, test).await;
    let successor = patient(&postgres.url()).build().unwrap();
    let claim = async { (soon(successor.claim()).await.unwrap().token(), now()) };
    let ((token, claimed), ()) = tokio::join!(claim, async {
        waiting(&successor).await;
        owner.signal(signal);
    });
    assert_eq!(token, 2);

    owner.signal(Signal::CONT);
    assert!(owner.last_active().await < claimed, "both were active");
    assert_window_was_waited_out(&postgres).await;
    assert!(successor.is_active());
}

#[tokio::test]
async fn a_killed_owner_is_replaced_after_its_window() {
    replace_after(Signal::KILL, "processes::a_killed_owner_is_replaced_after_its_window").await;
}

#[tokio::test]
async fn a_paused_owner_is_replaced_and_resumes_inactive() {
    replace_after(Signal::STOP, "processes::a_paused_owner_is_replaced_and_resumes_inactive").await;
}

#[tokio::test]
async fn try_claim_after_a_crash_waits_out_the_term_and_succeeds() {
    if let Some(url) = rerun_url() {
        return own_until_lost(&url).await;
    }
    let postgres = Postgres::start().await.unwrap();
    let test = "processes::try_claim_after_a_crash_waits_out_the_term_and_succeeds";
    let owner = OwnerProcess::start(&postgres, test).await;
    let successor = patient(&postgres.url()).build().unwrap();
    let Err(ClaimError::Busy { busy, .. }) = successor.try_claim().await else {
        panic!("the live owner was not in the way");
    };
    assert_eq!(busy.holder.unwrap().pid, owner.pid());

    owner.signal(Signal::KILL);
    until_count(&postgres.connect().await.unwrap(), ADVISORY_LOCKS, 0).await;
    assert_eq!(soon(successor.try_claim()).await.unwrap().token(), 2);
    assert_window_was_waited_out(&postgres).await;
}
