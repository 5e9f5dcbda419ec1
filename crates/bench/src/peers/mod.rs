//! The fault table: each way of locking under each fault, with real processes, seen from outside.
//!
//! A process "works" by appending the time to a file whenever its lock lets it. The table is
//! computed from those files alone.

pub mod process;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use etcd_client::{Client, GetOptions, SortOrder, SortTarget};
use ownership_testkit::{Postgres, Proxy, TempFolder, eventually};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use self::process::{LOCK, Method, now};
use crate::durable_postgres;
use crate::etcd::Etcd;
use crate::report::heading;

const WATCHED: Duration = Duration::from_secs(30);
const PAUSED: Duration = Duration::from_secs(15);
const METHODS: [(Method, &str); 4] = [
    (Method::Ours, "storage-ownership"),
    (Method::BareLock, "bare advisory lock"),
    (Method::Etcdctl, "etcdctl lock"),
    (Method::EtcdClient, "etcd-client, deadline"),
];
const FAULTS: [(Fault, &str); 6] = [
    (Fault::Kill, "kill -9"),
    (Fault::Pause, "paused 15 s"),
    (Fault::Cut, "silent cut"),
    (Fault::Revoke, "revoked by the server"),
    (Fault::RevokeDuringCut, "revoked during a cut"),
    (Fault::Restart, "server restart"),
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Cut,
    Revoke,
    RevokeDuringCut,
    Restart,
}

pub async fn table() -> Result<()> {
    heading("Seconds from the fault until the successor works / seconds in which both work");
    println!("  Watched for {WATCHED:?}; the window and etcd's lease are 8 s.");
    println!("  {:<24}{}", "", METHODS.map(|(_, name)| format!("{name:<24}")).concat());
    // Two rows at a time: all at once would measure the machine.
    for rows in FAULTS.chunks(2) {
        let mut cells = Vec::new();
        for (&(fault, _), (method, _)) in rows.iter().flat_map(|row| METHODS.map(|m| (row, m))) {
            cells.push((Scene::set(method).await?, fault));
        }
        let cells: Vec<_> =
            cells.into_iter().map(|(s, fault)| tokio::spawn(s.run(fault))).collect();
        let mut cells = cells.into_iter();
        for (_, name) in rows {
            print!("  {name:<24}");
            for cell in cells.by_ref().take(METHODS.len()) {
                print!("{:<24}", cell.await??);
            }
            println!();
        }
    }
    Ok(())
}

enum Server {
    Postgres(Postgres),
    Etcd(Box<Etcd>),
}

/// A working holder behind a proxy, and a successor that waits.
struct Scene {
    old: Worker,
    new: Worker,
    proxy: Proxy,
    server: Server,
    _folder: TempFolder,
}

impl Scene {
    async fn set(method: Method) -> Result<Self> {
        let (server, port) = match method {
            Method::Ours | Method::BareLock => {
                let postgres = durable_postgres("100").await?;
                let port = postgres.port();
                (Server::Postgres(postgres), port)
            }
            Method::Etcdctl | Method::EtcdClient => {
                let etcd = Etcd::start().await?;
                let port = etcd.port();
                (Server::Etcd(Box::new(etcd)), port)
            }
        };
        let proxy = Proxy::to(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await?;
        let folder = TempFolder::new()?;
        let old = Worker::start(method, proxy.port(), &folder.path().join("old"))?;
        eventually("the holder to work", || async { !old.stamps().is_empty() }).await;
        let new = Worker::start(method, port, &folder.path().join("new"))?;
        Ok(Self { old, new, proxy, server, _folder: folder })
    }

    async fn run(mut self, fault: Fault) -> Result<String> {
        // The successor gets into the queue, and the holder through its first renewal.
        sleep(Duration::from_secs(3)).await;
        let injected = now();
        match fault {
            Fault::Kill => self.old.child.kill().await?,
            Fault::Pause => {
                self.old.signal(Signal::STOP)?;
                sleep(PAUSED).await;
                self.old.signal(Signal::CONT)?;
            }
            Fault::Cut => self.proxy.cut(),
            Fault::Revoke => self.revoke().await?,
            Fault::RevokeDuringCut => {
                self.proxy.cut();
                self.revoke().await?;
            }
            Fault::Restart => match &mut self.server {
                Server::Postgres(postgres) => postgres.restart().await?,
                Server::Etcd(etcd) => etcd.restart().await?,
            },
        }
        sleep(WATCHED.saturating_sub(Duration::from_secs_f64(now() - injected))).await;
        Ok(cell(injected, now(), &self.old.stamps(), &self.new.stamps()))
    }

    async fn revoke(&self) -> Result<()> {
        match &self.server {
            Server::Postgres(postgres) => {
                let oldest = "SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity \
                              WHERE client_port > 0 ORDER BY backend_start LIMIT 1) holder";
                postgres.connect().await?.query_one(oldest, &[]).await?;
            }
            Server::Etcd(etcd) => {
                let mut client = Client::connect([etcd.endpoint()], None).await?;
                let oldest = GetOptions::new().with_sort(SortTarget::Create, SortOrder::Ascend);
                let keys = client.get(LOCK, Some(oldest.with_prefix())).await?;
                client.lease_revoke(keys.kvs().first().context("no holder")?.lease()).await?;
            }
        }
        Ok(())
    }
}

fn cell(injected: f64, ended: f64, old: &[f64], new: &[f64]) -> String {
    let still_works = old.last().is_some_and(|last| ended - last < 0.5);
    let Some(&start) = new.first() else {
        return if still_works { "holder keeps it".into() } else { "never / 0".into() };
    };
    let both = match &old[old.partition_point(|stamp| *stamp < start)..] {
        [] => "0".into(),
        [_] => "one write".into(),
        [first, .., last] if still_works => format!("over {:.0}", (last - first).floor()),
        [first, .., last] => format!("{:.2}", last - first),
    };
    format!("{:.3} / {both}", start - injected)
}

struct Worker {
    child: Child,
    file: PathBuf,
}

impl Worker {
    fn start(method: Method, port: u16, file: &Path) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        if method == Method::Etcdctl {
            command = Command::new("etcdctl");
            command.arg(format!("--endpoints=127.0.0.1:{port}"));
            command.args(["lock", "--ttl=8", LOCK, "--"]).arg(std::env::current_exe()?);
        }
        let method = method.to_possible_value().context("a hidden method")?;
        command.args(["work", method.get_name(), &port.to_string()]).arg(file);
        let child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        Ok(Self { child, file: file.into() })
    }

    /// Each whole line of the file, as the writer's pid and the time.
    fn lines(&self) -> Vec<(i32, f64)> {
        let text = fs::read_to_string(&self.file).unwrap_or_default();
        let read = |line: &str| {
            let (pid, stamp) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((pid.parse().ok()?, stamp.parse().ok()?))
        };
        text.split_inclusive('\n').filter_map(read).collect()
    }

    fn stamps(&self) -> Vec<f64> {
        self.lines().into_iter().map(|(_, stamp)| stamp).collect()
    }

    /// Signals the process and, if a child of it does the work, that child.
    fn signal(&self, signal: Signal) -> Result<()> {
        let own = self.child.id().map(u32::cast_signed);
        for pid in own.into_iter().chain(self.lines().first().map(|(pid, _)| *pid)) {
            kill_process(Pid::from_raw(pid).context("no pid")?, signal)?;
        }
        Ok(())
    }
}
