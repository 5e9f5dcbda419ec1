//! Runs the real binary.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ownerctl");

/// `program` with no stdin, its output captured, and no variable but `PATH`. It is killed on drop.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    // Without a URL it finds no server, rather than whichever one this machine runs.
    command.env("PGHOST", concat!(env!("CARGO_TARGET_TMPDIR"), "/no-server"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// `ownerctl ARGS`, with `url` as its `DATABASE_URL`.
pub fn ownerctl(url: &str, args: &[&str]) -> Command {
    let mut command = command(BINARY);
    command.env("DATABASE_URL", url).args(args);
    command
}

/// Runs `ownerctl ARGS` to its end.
pub async fn run(url: &str, args: &[&str]) -> Finished {
    finish(ownerctl(url, args).spawn().unwrap()).await
}

/// Waits until `child` has exited and its output has ended.
pub async fn finish(child: Child) -> Finished {
    let output = tokio::time::timeout(Duration::from_secs(60), child.wait_with_output()).await;
    let output = output.expect("still running after a minute").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts status 0 and nothing on stderr, and gives stdout.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.code == Some(0) && self.stderr.is_empty(), "{self:?}");
        self.stdout
    }

    /// Asserts `code`, nothing on stdout, and one or two lines on stderr with `cause` in them.
    #[track_caller]
    pub fn failure(self, code: i32, cause: &str) -> String {
        assert!(self.code == Some(code) && self.stdout.is_empty(), "{self:?}");
        assert!(self.stderr.contains(cause) && self.stderr.lines().count() <= 2, "{self:?}");
        self.stderr
    }
}
