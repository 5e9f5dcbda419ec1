use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use storage_ownership::{Builder, Role, StorageOwnership, Takeover, Timing, TimingError};

/// An object store with its catalog in PostgreSQL and its blobs on disk
#[derive(clap::Parser)]
pub struct Config {
    /// The database, as psql takes it
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
    /// Another login or route to the same database, for the catalog's own queries
    #[arg(long, env = "POOL_URL", hide_env_values = true)]
    pub pool_url: Option<String>,
    /// The directory of the blobs, which must exist
    #[arg(long)]
    pub dir: PathBuf,
    /// The name of the storage
    #[arg(long, default_value = "catalog", value_parser = root)]
    pub root: String,
    /// standalone, writer, reader or worker
    #[arg(long, default_value = "standalone")]
    pub role: Role,
    /// Where to listen; port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// The largest object or part, in bytes
    #[arg(long, default_value_t = 5 << 30)]
    pub max_bytes: u64,
    /// Append every fenced write to this file, for `ownerctl diagnose`
    #[arg(long, value_name = "FILE")]
    pub write_log: Option<PathBuf>,
    /// Do not wait out a lost term that was claimed with this option too, and rely on the fences
    #[arg(long)]
    pub immediate: bool,

    /// The time between probes
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub interval: Duration,
    /// How long a probe may take
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub probe_timeout: Duration,
    /// How long a confirmed probe is trusted
    #[arg(long, default_value = "8s", value_parser = duration)]
    pub window: Duration,
    /// How long a query or transaction may take, the wait for a connection included
    #[arg(long, default_value = "10s", value_parser = duration)]
    pub query_timeout: Duration,
    /// How long a client may leave a transfer standing still
    #[arg(long, default_value = "1m", value_parser = duration)]
    pub stall_timeout: Duration,
    /// How long running requests get after SIGTERM
    #[arg(long, default_value = "15s", value_parser = duration)]
    pub drain_timeout: Duration,
    /// The pause between passes of cleanup
    #[arg(long, default_value = "10s", value_parser = duration)]
    pub cleanup_interval: Duration,
    /// When an idle multipart upload, or a blob that was never committed, counts as abandoned
    #[arg(long, default_value = "24h", value_parser = duration)]
    pub abandon_after: Duration,
}

impl Config {
    pub fn ownership(&self) -> Result<Builder, TimingError> {
        Ok(StorageOwnership::builder(&self.database_url, &self.root)
            .role(self.role)
            .timing(Timing::new(self.interval, self.probe_timeout, self.window)?)
            .takeover(if self.immediate { Takeover::Immediate } else { Takeover::Safe }))
    }

    /// Where the root's tables are.
    pub fn schema(&self) -> String {
        format!("catalog_{}", self.root)
    }

    /// The exclusive barriers that this role writes under.
    pub fn barriers(&self) -> &'static [&'static str] {
        match self.role {
            Role::Standalone => &[WRITER, MAINTENANCE],
            Role::Writer => &[WRITER],
            Role::Worker => &[MAINTENANCE],
            _ => &[],
        }
    }

    pub fn holds(&self, barrier: &str) -> bool {
        self.barriers().contains(&barrier)
    }
}

pub const WRITER: &str = "writer";
pub const MAINTENANCE: &str = "maintenance";

/// PostgreSQL would cut the schema's name short, and two roots might share their tables.
fn root(text: &str) -> Result<String, &'static str> {
    if text.len() > 55 { Err("it is longer than 55 bytes") } else { Ok(text.into()) }
}

/// The server's timeouts take no more, and read zero as "never".
fn duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    let fits = (1..=i32::MAX as u128).contains(&duration.as_millis());
    anyhow::ensure!(fits, "it must be between 1ms and 24 days");
    Ok(duration)
}
