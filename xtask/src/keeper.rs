//! Ends child processes when this one ends, however that happens.

use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::Pid;
use tokio::process::{Child, Command};

/// A paused process cannot notice that its parent has gone. So it joins the process group of this
/// shell, which kills that group when its standard input closes.
#[derive(Debug)]
pub struct Keeper(Child);

impl Keeper {
    pub fn start() -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' HUP; read -r _; kill -s KILL 0"]);
        Ok(Self(shell.process_group(0).stdin(Stdio::piped()).spawn()?))
    }

    /// The process is killed when it or the keeper is dropped.
    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let group = pid_of(&self.0)?.as_raw_nonzero().get();
        Ok(command.process_group(group).kill_on_drop(true).spawn()?)
    }
}

/// Fails once the process is reaped, when its id may be another's.
pub fn pid_of(process: &Child) -> Result<Pid> {
    process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("the process has ended")
}
