//! One process of the fault table. It takes the lock by its method, and works while that allows.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use etcd_client::{Client, LockOptions};
use rustix::time::{ClockId, clock_gettime};
use storage_ownership::StorageOwnership;
use tokio::time::{sleep, timeout};

use crate::floor;

pub const LOCK: &str = "x";
const LEASE_SECONDS: i64 = 8;
const RENEWAL: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    method: Method,
    port: u16,
    file: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Method {
    /// Works while `is_active()`, and closes after a loss.
    Ours,
    /// Takes an advisory lock, and trusts it from then on.
    BareLock,
    /// Is the child of `etcdctl lock`.
    Etcdctl,
    /// Works until a lease's length after sending the last renewal that was confirmed.
    EtcdClient,
}

/// Seconds on a clock that all processes share.
pub fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_secs_f64()
}

pub async fn run(Args { method, port, file }: Args) -> Result<()> {
    let url = format!("postgresql://postgres@127.0.0.1:{port}/postgres");
    match method {
        Method::Ours => {
            let ownership = StorageOwnership::builder(&url, LOCK).build()?;
            ownership.claim().await?;
            let work = work(&file, || ownership.is_active());
            ownership.while_active(work).await.unwrap_or(Ok(()))?;
            Ok(ownership.close().await?)
        }
        Method::BareLock => {
            let lock = async || {
                let client = floor::connect(&url).await?;
                client.batch_execute("SELECT pg_advisory_lock(1)").await?;
                anyhow::Ok(client)
            };
            let _session = loop {
                match lock().await {
                    Ok(client) => break client,
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            };
            work(&file, || true).await
        }
        Method::Etcdctl => work(&file, || true).await,
        Method::EtcdClient => {
            let mut client = Client::connect([format!("127.0.0.1:{port}")], None).await?;
            let deadline = Arc::new(Mutex::new(now() + LEASE_SECONDS as f64));
            let lease = client.lease_grant(LEASE_SECONDS, None).await?.id();
            tokio::spawn(renew(client.clone(), lease, deadline.clone()));
            while client.lock(LOCK, Some(LockOptions::new().with_lease(lease))).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
            work(&file, || now() < *deadline.lock().unwrap()).await
        }
    }
}

async fn renew(mut client: Client, lease: i64, deadline: Arc<Mutex<f64>>) {
    loop {
        sleep(RENEWAL).await;
        let sent = now();
        // Opening the stream renews the lease once, and fails if the lease is gone.
        match timeout(RENEWAL, client.lease_keep_alive(lease)).await {
            Ok(Ok(_)) => *deadline.lock().unwrap() = sent + LEASE_SECONDS as f64,
            Ok(Err(etcd_client::Error::LeaseKeepAliveError(_))) => *deadline.lock().unwrap() = 0.0,
            _ => {}
        }
    }
}

/// Ends when the file is removed, so that a child that outlives its `etcdctl` is not left behind.
async fn work(path: &Path, may_write: impl Fn() -> bool) -> Result<()> {
    let mut file = File::create(path)?;
    while path.exists() && may_write() {
        file.write_all(format!("{} {}\n", std::process::id(), now()).as_bytes())?;
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
