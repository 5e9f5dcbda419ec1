//! The process that ends the group if the owner is killed or stopped.
//!
//! The owner keeps sending it [`Deadlines`]. It acts when one passes, or when the socket closes.
//! It answers with one byte when it is ready, and with another *before* it signals the group.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use clock::Moment;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitId, WaitIdOptions, setpgid, setsid, waitid};

use super::gate::Gate;
use super::group::{Ending, Group, Notice};
use super::schedule::{Deadlines, Schedule, now};
use super::sys::{self, Forked};
use crate::failure::FAILED;
use crate::output;

/// Sent in place of deadlines once the group is known dead.
const DISMISSED: Deadlines = Deadlines { term: Moment::NEVER, kill: Moment::NEVER };

/// The owner's handle. None of its calls can block.
#[derive(Debug)]
pub struct Watchdog {
    pub pid: Pid,
    socket: UnixStream,
}

impl Watchdog {
    /// Takes the gate only to close the new process's copy of it.
    pub fn fork(
        group: Group,
        notice: &Notice,
        schedule: Schedule,
        gate: Gate,
    ) -> io::Result<(Self, Gate)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        match sys::fork()? {
            Forked::Parent(pid) => Ok((Self { pid, socket: ours }, gate)),
            Forked::Child(child) => child.run(|| {
                drop((ours, gate));
                serve(theirs, group, notice, schedule).map_or(FAILED, |()| 0)
            }),
        }
    }

    /// Completes when the watchdog is ready, and fails if it has exited.
    pub fn ready(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let socket = self.socket.try_clone().and_then(tokio::net::UnixStream::from_std);
        async { tokio::io::AsyncReadExt::read_u8(&mut socket?).await.map(drop) }
    }

    pub fn renew(&self, Deadlines { term, kill }: Deadlines) {
        let message = [term.nanos.to_ne_bytes(), kill.nanos.to_ne_bytes()];
        // Without it the watchdog keeps its earlier deadlines, which is safe.
        drop((&self.socket).write_all(message.as_flattened()));
    }

    /// Whether it has begun to end the group since the last call.
    pub fn has_fired(&self) -> bool {
        matches!((&self.socket).read(&mut [0]), Ok(1))
    }

    pub fn dismiss(&self) {
        self.renew(DISMISSED);
    }
}

fn serve(
    mut owner: UnixStream,
    group: Group,
    notice: &Notice,
    schedule: Schedule,
) -> io::Result<()> {
    // What is sent to the owner's name, group or terminal must not take both down.
    sys::block(None);
    let _anchor = Anchor::new(group)?;
    setsid()?;
    owner.write_all(&[0])?;

    // Until the first deadlines come, the program has not started.
    let Ok(mut deadlines) = receive(&mut owner) else { return Ok(()) };
    let owner_died = loop {
        if deadlines == DISMISSED {
            return Ok(());
        }
        // The clock is read before the socket, so a renewal that came in time is never missed.
        let left = deadlines.term.since(now());
        let timeout = Timespec::try_from(left.min(schedule.tick())).unwrap_or_default();
        if poll(&mut [PollFd::new(&owner, PollFlags::IN)], Some(&timeout)) == Ok(1) {
            match receive(&mut owner) {
                Ok(renewed) => deadlines = renewed,
                Err(_) => break true,
            }
        } else if left.is_zero() {
            break false;
        }
    };

    drop(owner.write_all(&[0]));
    let ending = Ending::begin(group, notice, schedule.grace);
    while let Some(pause) = ending.step(deadlines.kill) {
        if ending.overdue() > schedule.timing.window() {
            return Ok(());
        }
        std::thread::sleep(pause);
    }
    if owner_died {
        output::say("killed while it owned the root, so its watchdog has ended the program");
    }
    Ok(())
}

fn receive(owner: &mut UnixStream) -> io::Result<Deadlines> {
    let mut message = [[0; 8]; 2];
    owner.read_exact(message.as_flattened_mut())?;
    let [term, kill] = message.map(|bytes| Moment { nanos: u64::from_ne_bytes(bytes) });
    Ok(Deadlines { term, kill })
}

/// A zombie of ours in the group. When the owner is gone, init reaps the program, and only this
/// keeps the group's id from being given to a stranger.
struct Anchor(Pid);

impl Anchor {
    fn new(group: Group) -> io::Result<Self> {
        let anchor = match sys::fork()? {
            Forked::Parent(pid) => Self(pid),
            Forked::Child(child) => {
                child.run(|| setpgid(None, Some(group.0)).map_or(FAILED, |()| 0))
            }
        };
        let changed = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT;
        loop {
            match waitid(WaitId::Pid(anchor.0), changed)? {
                Some(status) if status.exit_status() == Some(0) => return Ok(anchor),
                Some(status) if status.stopped() => {
                    rustix::process::kill_process(anchor.0, rustix::process::Signal::CONT)?;
                }
                _ => return Err(io::Error::other("the group is gone")),
            }
        }
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        let _ = waitid(WaitId::Pid(self.0), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    }
}
