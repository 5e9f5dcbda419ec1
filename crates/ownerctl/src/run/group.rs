//! The program's process group, and how it is ended.

use std::io::{self, PipeReader, Read, Write};
use std::time::Duration;

use clock::Moment;
use rustix::process::{Pid, Signal, kill_process_group};

use super::schedule::now;

/// Whoever signals a group keeps an unreaped child in it, so that its id cannot be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group(pub Pid);

impl Group {
    pub fn signal(self, signal: Signal) {
        // Failure means that nobody is left, or nobody whom we may signal. `is_alive` tells which.
        let _ = kill_process_group(self.0, signal);
    }

    /// Whether any member can still run. `kill(-id, 0)` would count zombies.
    #[cfg(target_os = "linux")]
    pub fn is_alive(self) -> bool {
        let Ok(processes) = std::fs::read_dir("/proc") else { return true };
        processes
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .any(|pid| super::sys::group_of(pid) == Some(self.0) && can_run(pid))
    }

    /// Whether any member can still run. These systems do not signal zombies.
    #[cfg(not(target_os = "linux"))]
    pub fn is_alive(self) -> bool {
        rustix::process::test_kill_process_group(self.0).is_ok()
    }
}

/// Fails where [`Group::is_alive`] would be blind.
pub fn check_visible() -> io::Result<()> {
    let own_id = std::process::id().to_string();
    if cfg!(target_os = "linux")
        && !std::fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*own_id)
    {
        return Err(io::Error::other("/proc is not mounted for this pid namespace"));
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn can_run(pid: i32) -> bool {
    let Ok(stat) = std::fs::read(format!("/proc/{pid}/stat")) else {
        return super::sys::group_of(pid).is_some();
    };
    // Fields 3 and 20 follow the name, which may hold anything. A process whose first thread has
    // exited shows as a zombie while its other threads run.
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    let mut fields = after_name.trim_ascii().split(|&byte| byte == b' ');
    !matches!((fields.next(), fields.nth(16)), (Some(b"Z" | b"X"), Some(b"0" | b"1")))
}

/// The right to send the one TERM that begins an [`Ending`]. Many programs take a second to mean
/// "skip the clean-up".
///
/// It is one byte in a pipe, so of the processes that inherit it exactly one gets it. If that one
/// is frozen before it uses it, the other's KILL still comes in time.
#[derive(Debug)]
pub struct Notice(PipeReader);

impl Notice {
    pub fn new() -> io::Result<Self> {
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(&[0])?;
        Ok(Self(reader))
    }

    /// Cannot block, because the pipe has no writer left.
    fn take(&self) -> bool {
        (&self.0).read_exact(&mut [0]).is_ok()
    }
}

/// A group that has had TERM. The caller sleeps between steps, each in its own way.
#[derive(Debug)]
pub struct Ending {
    group: Group,
    began: Moment,
    grace: Duration,
}

impl Ending {
    pub fn begin(group: Group, notice: &Notice, grace: Duration) -> Self {
        if notice.take() {
            group.signal(Signal::TERM);
        }
        // A stopped process would not see it.
        group.signal(Signal::CONT);
        Self { group, began: now(), grace }
    }

    /// Sends KILL after the grace or at `limit`, whichever is first. Gives the time until the next
    /// step, or `None` once the group is known dead.
    pub fn step(&self, limit: Moment) -> Option<Duration> {
        let now = now();
        let pause = now.since(self.began) / 4;
        let pause = pause.clamp(Duration::from_millis(1), Duration::from_millis(50));
        let until_kill = limit.min(self.began + self.grace).since(now);
        if !until_kill.is_zero() && self.group.is_alive() {
            return Some(pause.min(until_kill));
        }
        // Even if it looked dead: a look can miss a member that forks and exits. After KILL none
        // can fork, so the next look is conclusive.
        self.group.signal(Signal::KILL);
        self.group.is_alive().then_some(pause)
    }

    /// How long the group has outlived its grace.
    pub fn overdue(&self) -> Duration {
        now().since(self.began + self.grace)
    }
}

#[test]
fn kill_comes_at_the_limit_whatever_the_grace_and_a_zombie_is_dead() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let mut child = std::process::Command::new("sleep").arg("30").process_group(0).spawn().unwrap();
    let group = Group(Pid::from_child(&child));
    let ending = Ending { group, began: now(), grace: Duration::from_secs(3600) };
    assert!(ending.step(Moment::NEVER).is_some());
    while let Some(pause) = ending.step(now()) {
        assert!(now().since(ending.began) < Duration::from_secs(60));
        std::thread::sleep(pause);
    }
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::KILL.as_raw()));
}
