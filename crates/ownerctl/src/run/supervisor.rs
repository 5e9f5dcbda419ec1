//! The owner's side of running the program.
//!
//! 1. The owner is the parent of the gate, which becomes the program, and of the watchdog. It forks
//!    both before it connects, so neither has the session's socket.
//! 2. The gate opens only after the watchdog has deadlines. From then on, either of the two ends
//!    the group in time without the other, and the owner never blocks on the watchdog.
//! 3. The program is reaped only after the last signal to its group, so the id is never reused.
//! 4. A run is a success only if the group was seen dead while the root was still owned.

use std::ffi::{OsStr, OsString};
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, waitid};
use storage_ownership::{Availability, LossReason, Term};
use tokio::time::{sleep, timeout};

use super::gate::Gate;
use super::group::{self, Ending, Group, Notice};
use super::schedule::{Deadlines, Schedule, now};
use super::signals::{self, FORWARDED, Signals};
use super::sys;
use super::terminal::{self, STOPS, Terminal};
use super::watchdog::Watchdog;
use crate::failure::{FAILED, Failure};

/// How a run ended.
#[derive(Debug)]
pub enum Outcome {
    /// The group is dead, and the root was owned throughout. The status is as a shell gives it.
    Exited(u8),
    /// The group is dead, and this is why the root could not be kept.
    Lost(String),
    /// The root is lost for this reason, and KILL has not ended the group.
    Survived(String),
}

#[derive(Debug)]
pub struct Supervisor {
    schedule: Schedule,
    group: Group,
    notice: Notice,
    gate: Option<Gate>,
    /// `None` once it has been reaped.
    watchdog: Option<Watchdog>,
    watchdog_fired: bool,
    deadlines: Deadlines,
    signals: Signals,
    terminal: Option<Terminal>,
    /// How the program ended, once it has.
    exit: Option<WaitIdStatus>,
    /// Whether an INT came through us, and so not from the terminal straight to the program.
    forwarded_interrupt: bool,
    /// Whether a Ctrl-C ended the program and missed our own group.
    owes_interrupt: bool,
    /// Whether a Ctrl-C reached our own group.
    got_ctrl_c: &'static AtomicBool,
}

impl Supervisor {
    /// Must be called before anything has connected or started a thread.
    pub fn fork(
        root: &str,
        program: &OsStr,
        arguments: &[OsString],
        schedule: Schedule,
    ) -> io::Result<Self> {
        group::check_visible()?;
        sys::reset_signals();
        let (gate, group) = Gate::fork(root, program, arguments)?;
        let notice = Notice::new()?;
        let (watchdog, gate) = Watchdog::fork(group, &notice, schedule, gate)?;
        let mut signals = Signals::default();
        signals.listen(&FORWARDED)?;
        signals.listen(&[Signal::CHILD])?;
        let got_ctrl_c = sys::watch_for_ctrl_c()?;
        Ok(Self {
            schedule,
            group,
            notice,
            gate: Some(gate),
            watchdog: Some(watchdog),
            watchdog_fired: false,
            deadlines: Deadlines::default(),
            signals,
            terminal: None,
            exit: None,
            forwarded_interrupt: false,
            owes_interrupt: false,
            got_ctrl_c,
        })
    }

    /// Runs `claim` while the watchdog gets ready, unless a signal or a child's death comes first.
    pub async fn wait_for<T>(
        &mut self,
        claim: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let died = || Failure::new(FAILED, "one of its processes died before the program started");
        let ready = self.watchdog.as_ref().ok_or_else(died)?.ready();
        let ready = async { ready.await.map_err(|_| died()) };
        let mut both = pin!(async { tokio::try_join!(claim, ready) });
        loop {
            self.check_children();
            if self.exit.is_some() || self.watchdog.is_none() {
                return Err(died());
            }
            tokio::select! {
                biased;
                signal = self.signals.next() => if signal != Signal::CHILD {
                    return Err(Failure::silent(signals::status(signal.as_raw())));
                },
                outcome = &mut both => return outcome.map(|(claimed, ())| claimed),
            }
        }
    }

    /// Starts the program, and returns when its group is dead or beyond reach.
    pub async fn run(&mut self, term: &Term, available: &Availability) -> Outcome {
        self.terminal = Terminal::open(self.group).filter(|_| self.signals.listen(&STOPS).is_ok());
        let outcome = self.supervise(term, available).await;

        let signal = self.exit.and_then(|exit| exit.terminating_signal());
        let killed = signal.is_some() || !matches!(outcome, Outcome::Exited(_));
        let had_terminal = self.terminal.take().is_some_and(|terminal| terminal.take_back(killed));
        self.owes_interrupt =
            had_terminal && signal == Some(Signal::INT.as_raw()) && !self.forwarded_interrupt;
        outcome
    }

    async fn supervise(&mut self, term: &Term, available: &Availability) -> Outcome {
        // If we are stopped after the check, the watchdog kills the gate before it can open late.
        self.renew(available);
        if self.loss(available).is_none() {
            self.terminal.iter_mut().for_each(Terminal::offer);
            self.gate.take().into_iter().for_each(|gate| gate.open(term));
        }
        while self.exit.is_none() && self.loss(available).is_none() {
            self.attend(self.schedule.tick(), available).await;
            self.renew(available);
        }

        let ending = Ending::begin(self.group, &self.notice, self.schedule.grace);
        let mut warned = false;
        loop {
            self.renew(available);
            let Some(pause) = ending.step(self.deadlines.kill) else { break };
            if ending.overdue() > self.schedule.timing.window() {
                if let Some(reason) = self.loss(available) {
                    return Outcome::Survived(reason);
                } else if !std::mem::replace(&mut warned, true) {
                    let id = self.group.0;
                    terminal::say(&format!("keeping the root: process group {id} survives KILL"));
                }
            }
            self.attend(pause.min(self.schedule.tick()), available).await;
        }

        let status = self.exit.and_then(|exit| match exit.terminating_signal() {
            Some(signal) => Some(signals::status(signal)),
            None => u8::try_from(exit.exit_status()?).ok(),
        });
        match self.loss(available) {
            Some(reason) => Outcome::Lost(reason),
            None => Outcome::Exited(status.unwrap_or(FAILED)),
        }
    }

    /// Passes what is left of the window on to the watchdog. After a loss the last deadlines stand.
    fn renew(&mut self, available: &Availability) {
        // Read first, so that a pause between the two reads brings the deadlines forward.
        let now = now();
        let snapshot = available.snapshot();
        // These two mean that time has passed which the deadlines' clock may not have counted.
        if let None | Some(LossReason::WindowExpired | LossReason::ClockSteppedBack(_)) =
            snapshot.loss
        {
            self.deadlines = self.schedule.deadlines(now, snapshot.window_left);
        }
        self.watchdog.iter().for_each(|watchdog| watchdog.renew(self.deadlines));
    }

    /// Why the program must not run, if it must not. Once there is a reason, there always is.
    fn loss(&mut self, available: &Availability) -> Option<String> {
        self.watchdog_fired |= self.watchdog.as_ref().is_some_and(Watchdog::has_fired);
        match available.snapshot().loss {
            Some(reason) => Some(reason.to_string()),
            None if self.watchdog_fired => Some("ownerctl or its probes stalled too long".into()),
            None if self.watchdog.is_none() => Some("the watchdog process was killed".into()),
            None => None,
        }
    }

    /// Waits up to `pause` for a signal or a loss, and deals with what came.
    async fn attend(&mut self, pause: Duration, available: &Availability) {
        let was_active = available.is_active();
        tokio::select! {
            biased;
            signal = self.signals.next() => self.handle(signal),
            _ = available.lost(), if was_active => {}
            () = sleep(pause) => {}
        }
        self.check_children();
        self.terminal.iter_mut().for_each(Terminal::serve);
    }

    fn handle(&mut self, signal: Signal) {
        if FORWARDED.contains(&signal) {
            self.forwarded_interrupt |= signal == Signal::INT;
            self.group.signal(signal);
            if signal != Signal::USR1 && signal != Signal::USR2 {
                // A stopped program must get to act on a request to end.
                self.group.signal(Signal::CONT);
            }
        } else if let Some(terminal) = self.terminal.as_mut().filter(|_| STOPS.contains(&signal)) {
            terminal.we_were_stopped(signal);
        }
    }

    fn check_children(&mut self) {
        let look = |id, options| waitid(id, options | WaitIdOptions::NOHANG).ok().flatten();
        let program = || WaitId::Pid(self.group.0);

        self.exit = look(program(), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
        let stop = look(program(), WaitIdOptions::STOPPED).and_then(|it| it.stopping_signal());
        if let (Some(signal), Some(terminal)) =
            (stop.and_then(Signal::from_named_raw), &mut self.terminal)
        {
            terminal.stopped(self.group, signal);
        }

        if let Some(watchdog) = &self.watchdog {
            match look(WaitId::Pid(watchdog.pid), WaitIdOptions::EXITED | WaitIdOptions::STOPPED) {
                Some(status) if status.stopped() => drop(kill_process(watchdog.pid, Signal::CONT)),
                Some(_) => {
                    self.watchdog_fired |= watchdog.has_fired();
                    self.watchdog = None;
                }
                None => {}
            }
        }

        // As a container's first process we inherit every orphan.
        let watchdog = self.watchdog.as_ref().map(|watchdog| watchdog.pid);
        while let Some(orphan) =
            sys::exited_child().filter(|&pid| pid != self.group.0 && Some(pid) != watchdog)
        {
            look(WaitId::Pid(orphan), WaitIdOptions::EXITED);
        }
    }

    /// Leaves no process behind, zombies included. The program is dead or has never started.
    /// Does not return if a Ctrl-C is the cause of `status`.
    pub async fn finish(mut self, status: u8) {
        self.group.signal(Signal::KILL);
        self.watchdog.iter().for_each(Watchdog::dismiss);
        let both_gone = async {
            self.check_children();
            while self.exit.is_none() || self.watchdog.is_some() {
                self.signals.next().await;
                self.check_children();
            }
        };
        drop(timeout(Duration::from_secs(1), both_gone).await);
        let _ = waitid(WaitId::Pid(self.group.0), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);

        if self.owes_interrupt {
            // So that the script or the `make` that started us stops too.
            let _ = rustix::process::kill_current_process_group(Signal::INT);
        }
        // bash goes on with its script or loop unless we die of the signal, and then reports the
        // same status. A session's leader has no shell to tell.
        if (self.owes_interrupt || self.got_ctrl_c.load(Ordering::Relaxed))
            && status == signals::status(Signal::INT.as_raw())
            && !sys::leads_session()
        {
            sys::die_of_interrupt();
        }
    }
}
