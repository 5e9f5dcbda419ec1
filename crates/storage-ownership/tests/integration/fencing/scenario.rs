//! An owner is paused past its window and then writes: in memory, and as a real process.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io, thread};

use ownership_testkit::{FakeClock, MemoryAuthority, MemoryProcess, TempFolder, pass_time};
use rustix::process::{Pid, Signal, kill_process};
use storage_ownership::{Builder, StorageOwnership};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::resource::{Database, Fence, Resource, Stale, Writer};
use super::{catalog, connect};
use crate::support::{ROOT, patient_timing, quick, rerun, rerun_url, soon};

async fn scenario(mut a: Actor, mut b: Actor, fenced: &Resource) {
    assert_eq!(a.ask("claim").await, "token 1");
    assert_eq!(a.ask("write v1").await, "written");
    a.pause();

    assert_eq!(b.ask("claim").await, "token 2");
    assert_eq!(b.ask("write v2").await, "written");

    a.resume();
    assert_eq!(a.ask("write late").await, "stale");
    assert_eq!(a.ask("is_active").await, "false");
    assert_eq!(a.ask("close").await, "closed");
    assert_eq!(open_tokens(&fenced.database).await, [2]);
    assert_eq!(b.ask("is_active").await, "true");

    assert_eq!(fenced.read().await, "v2");
    assert_eq!(fs::read_to_string(unfenced(fenced)).unwrap(), "late");
    assert_eq!(b.ask("write v3").await, "written");
    assert_eq!(b.ask("close").await, "closed");
}

/// The control: a plain file that gets every write too.
fn unfenced(beside: &Resource) -> PathBuf {
    beside.folder.join("unfenced")
}

async fn open_tokens(database: &Database) -> Vec<u64> {
    match database {
        Database::Memory(authority) => {
            authority.open_terms().iter().filter_map(|term| term.holder.token).collect()
        }
        Database::Postgres { url } => {
            let client = connect(url).await;
            let rows = client.query("SELECT token FROM ownership.open_term", &[]).await.unwrap();
            rows.iter().map(|row| row.get::<_, i64>(0).unsigned_abs()).collect()
        }
    }
}

/// Does what it is told. It writes without asking `is_active()`, like one paused just after asking.
struct Owner {
    ownership: StorageOwnership,
    fenced: Resource,
    writer: Option<Writer>,
}

impl Owner {
    fn new(builder: Builder, fenced: &Resource) -> Self {
        Self { ownership: builder.build().unwrap(), fenced: fenced.clone(), writer: None }
    }

    async fn obey(&mut self, command: &str) -> String {
        match command.split_once(' ').unwrap_or((command, "")) {
            ("claim", _) => {
                let term = self.ownership.claim().await.unwrap();
                self.writer = Some(self.fenced.writer(term.sequencer()));
                format!("token {}", term.token())
            }
            ("write", value) => {
                fs::write(unfenced(&self.fenced), value).unwrap();
                match self.writer.as_mut().unwrap().write(value).await {
                    Ok(()) => "written".into(),
                    Err(Stale) => "stale".into(),
                }
            }
            ("is_active", _) => self.ownership.is_active().to_string(),
            ("close", _) => self.ownership.close().await.map(|()| "closed".into()).unwrap(),
            _ => panic!("unknown command {command:?}"),
        }
    }
}

/// An [`Owner`] that can be paused.
enum Actor {
    InMemory(Owner, MemoryProcess, FakeClock),
    Process(Child, Box<Lines<BufReader<ChildStdout>>>),
}

/// Tells a reply from what the test harness prints.
const REPLY: &str = "reply: ";
const FOLDER: &str = "OWNERSHIP_TEST_FOLDER";
const NAME: &str = "OWNERSHIP_TEST_OWNER";

impl Actor {
    /// Runs the current test again, which then calls [`serve`].
    fn spawn(name: &str, url: &str, folder: &Path) -> Self {
        let mut command = rerun(thread::current().name().unwrap(), url);
        command.env(NAME, name).env(FOLDER, folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of its own, so that the kernel hangs up on it if the test dies while it is paused.
        let mut child = command.process_group(0).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap()).lines();
        Self::Process(child, Box::new(replies))
    }

    async fn ask(&mut self, command: &str) -> String {
        match self {
            Self::InMemory(owner, _, clock) if command == "claim" => tokio::select! {
                biased;
                reply = owner.obey(command) => reply,
                () = pass_time(clock, Duration::from_secs(60)) => panic!("the claim still waits"),
            },
            Self::InMemory(owner, ..) => soon(owner.obey(command)).await,
            Self::Process(child, replies) => {
                let commands = child.stdin.as_mut().unwrap();
                commands.write_all(format!("{command}\n").as_bytes()).await.unwrap();
                loop {
                    let line = soon(replies.next_line()).await.unwrap().expect("the owner ended");
                    if let Some((_, reply)) = line.split_once(REPLY) {
                        return reply.into();
                    }
                }
            }
        }
    }

    fn pause(&self) {
        match self {
            Self::InMemory(_, process, _) => process.pause(),
            Self::Process(child, _) => signal(child, Signal::STOP),
        }
    }

    fn resume(&self) {
        match self {
            Self::InMemory(_, process, _) => process.resume(),
            Self::Process(child, _) => signal(child, Signal::CONT),
        }
    }
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal).unwrap();
}

/// The other end of an [`Actor::Process`].
async fn serve(fence: Fence, url: String) {
    let timing = if env::var(NAME).unwrap() == "a" { quick() } else { patient_timing() };
    let builder = StorageOwnership::builder(&url, ROOT).timing(timing);
    let folder = env::var_os(FOLDER).unwrap().into();
    let fenced = Resource { fence, database: Database::Postgres { url }, folder };
    let mut owner = Owner::new(builder, &fenced);
    let next_command = || io::stdin().lines().next();
    while let Some(command) = tokio::task::spawn_blocking(next_command).await.unwrap() {
        println!("{REPLY}{}", owner.obey(&command.unwrap()).await);
    }
}

async fn with_real_processes(fence: Fence) {
    if let Some(url) = rerun_url() {
        return serve(fence, url).await;
    }
    let ((postgres, _), folder) = (catalog().await, TempFolder::new().unwrap());
    let [a, b] = ["a", "b"].map(|name| Actor::spawn(name, &postgres.url(), folder.path()));
    let database = Database::Postgres { url: postgres.url() };
    scenario(a, b, &Resource { fence, database, folder: folder.path().into() }).await;
}

async fn in_memory(fence: Fence) {
    let (clock, folder) = (FakeClock::new(), TempFolder::new().unwrap());
    let authority = MemoryAuthority::with_clock(clock.clone());
    let database = Database::Memory(authority.clone());
    let fenced = Resource { fence, database, folder: folder.path().into() };
    let actor = || {
        let process = authority.process(clock.clone());
        Actor::InMemory(Owner::new(process.builder(ROOT), &fenced), process, clock.clone())
    };
    scenario(actor(), actor(), &fenced).await;
}

#[tokio::test]
async fn each_fence_refuses_the_late_write_of_an_owner_paused_in_memory() {
    for fence in [Fence::Marks, Fence::Sql, Fence::Directory] {
        in_memory(fence).await;
    }
}

#[tokio::test]
async fn marks_refuse_the_late_write_of_a_paused_process() {
    with_real_processes(Fence::Marks).await;
}

#[tokio::test]
async fn the_sql_fence_refuses_the_late_write_of_a_paused_process() {
    with_real_processes(Fence::Sql).await;
}

#[tokio::test]
async fn the_directory_fence_refuses_the_late_write_of_a_paused_process() {
    with_real_processes(Fence::Directory).await;
}
