//! From a connection string to a link that is safe to hold locks on.

mod password;

use std::error::Error;
use std::time::Duration;

use ownership_core::{DatabaseError, DatabaseErrorKind};
use tokio_postgres::{Config, NoTls};

use crate::{Link, error};

/// Where and how to connect. `Debug` hides the password.
#[derive(Clone, Debug)]
pub struct Target {
    config: Config,
    callback: Option<password::Callback>,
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
        Ok(Self { config, callback: None })
    }

    /// Asks `callback` for the password on every connect, under the deadline.
    #[must_use]
    pub fn with_password<C, F, E>(self, callback: C) -> Self
    where
        C: Fn() -> F + Send + Sync + 'static,
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self { callback: Some(password::Callback::new(callback)), ..self }
    }

    /// How long [`connect`](Self::connect) may take.
    pub fn connect_timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(10))
    }

    /// Connects under one deadline.
    pub async fn connect(&self) -> Result<Link, DatabaseError> {
        let connect = async {
            let mut config = self.config.clone();
            if let Some(callback) = &self.callback {
                config.password(callback.ask().await?);
            }
            config.connect(NoTls).await.map_err(error::from_driver)
        };
        let connected = tokio::time::timeout(self.connect_timeout(), connect).await;
        let timed_out =
            |_| DatabaseError::new(DatabaseErrorKind::Unreachable, "connecting timed out");
        let (client, connection) = connected.map_err(timed_out)??;
        Ok(Link::new(client, connection))
    }
}
