//! One real etcd node, and its lock service through `etcd-client`.

use std::net::TcpListener;
use std::process::Stdio;

use anyhow::{Context, Result};
use async_trait::async_trait;
use etcd_client::{Client, LockOptions};
use ownership_testkit::{TempFolder, eventually};
use tokio::process::{Child, Command};

use crate::contender::{Contender, Habit, Process};

/// Longer than any sample, so that no lease needs keeping alive.
const LEASE_SECONDS: i64 = 60;

pub struct Etcd {
    endpoint: String,
    _server: Child,
    _data: TempFolder,
}

impl Etcd {
    pub async fn start() -> Result<Self> {
        let listeners = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let url = |index: usize| listeners[index].local_addr().map(|at| format!("http://{at}"));
        let (endpoint, peer) = (url(0)?, url(1)?);
        drop(listeners);

        let data = TempFolder::new()?;
        let server = Command::new("etcd")
            .arg("--data-dir")
            .arg(data.path().join("etcd"))
            .args(["--listen-client-urls", &endpoint, "--advertise-client-urls", &endpoint])
            .args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer])
            .args(["--initial-cluster", &format!("default={peer}")])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start etcd")?;
        let status = eventually("etcd to start", || async {
            let mut client = Client::connect([&endpoint], None).await.ok()?;
            client.put("ready", "", None).await.ok()?;
            client.status().await.ok()
        });
        println!("etcd {}, one node", status.await.version());
        Ok(Self { endpoint, _server: server, _data: data })
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }
}

impl Contender for Etcd {
    fn name(&self) -> &'static str {
        "etcd"
    }

    fn process(&self, lock: &str, habit: Habit) -> Box<dyn Process> {
        let (endpoint, lock) = (self.endpoint.clone(), lock.to_owned());
        Box::new(EtcdProcess { endpoint, lock, habit, session: None, key: Vec::new() })
    }
}

struct EtcdProcess {
    endpoint: String,
    lock: String,
    habit: Habit,
    session: Option<(Client, i64)>,
    key: Vec<u8>,
}

#[async_trait]
impl Process for EtcdProcess {
    async fn claim(&mut self) -> Result<()> {
        let (client, lease) = match &mut self.session {
            Some(session) => session,
            none => {
                let mut client = Client::connect([&self.endpoint], None).await?;
                let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
                none.insert((client, lease))
            }
        };
        let options = LockOptions::new().with_lease(*lease);
        self.key = client.lock(self.lock.as_str(), Some(options)).await?.key().into();
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        let (client, _) = self.session.as_mut().expect("claimed before");
        client.unlock(self.key.as_slice()).await?;
        if self.habit != Habit::Contending {
            self.session = None;
        }
        Ok(())
    }
}
