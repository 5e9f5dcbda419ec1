//! From a connection string to a link that is safe to hold locks on.

use std::time::Duration;

use ownership_core::{DatabaseError, DatabaseErrorKind};
use tokio_postgres::{Config, NoTls};

use crate::{Link, error};

/// Where and how to connect. `Debug` hides the password.
#[derive(Clone, Debug)]
pub struct Target {
    config: Config,
}

/// The connection string cannot be used. The message never repeats a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("bad connection string: {0}")]
pub struct ConnectionStringError(String);

impl Target {
    /// Reads a URL or a list of `key=value`.
    pub fn parse(text: &str) -> Result<Self, ConnectionStringError> {
        let config =
            text.parse().map_err(|e| ConnectionStringError(error::from_driver(e).to_string()))?;
        Ok(Self { config })
    }

    /// How long [`connect`](Self::connect) may take.
    pub fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(10))
    }

    /// Connects under one deadline.
    pub async fn connect(&self) -> Result<Link, DatabaseError> {
        let connected =
            tokio::time::timeout(self.connect_timeout(), self.config.connect(NoTls)).await;
        let timed_out =
            |_| DatabaseError::new(DatabaseErrorKind::Unreachable, "connecting timed out");
        let (client, connection) = connected.map_err(timed_out)?.map_err(error::from_driver)?;
        Ok(Link::new(client, connection))
    }
}
