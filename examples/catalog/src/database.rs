//! The pool for the catalog's own queries. Every use of it has a deadline.

use std::time::Duration;

use deadpool_postgres::{Client, Hook, HookError, Manager, Pool};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{NoTls, Row};

use crate::config::Config;
use crate::error::{Error, Result};

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub struct Database {
    pool: Pool,
    timeout: Duration,
}

impl Database {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let url = config.pool_url.as_ref().unwrap_or(&config.database_url);
        let (root, timeout) = (config.root.clone(), config.query_timeout);
        let configure = Hook::async_fn(move |client, _| {
            let (root, millis) = (root.clone(), timeout.as_millis().to_string());
            Box::pin(async move {
                let set =
                    client.execute(include_str!("../sql/settings.sql"), &[&root, &millis]).await;
                set.map(drop).map_err(HookError::Backend)
            })
        });
        let pool = Pool::builder(Manager::new(url.parse()?, NoTls));
        Ok(Self { pool: pool.max_size(16).post_create(configure).build()?, timeout })
    }

    /// Lends a connection to `work`.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + self.timeout;
        let late = |_| Error::unavailable("the database did not answer in time");
        let mut client = timeout_at(deadline, self.pool.get()).await.map_err(late)??;
        let outcome = timeout_at(deadline, work(&mut client)).await;
        if outcome.is_err() {
            // Its link may be dead, and would hold up the next user too.
            drop(Client::take(client));
        }
        outcome.map_err(late)?
    }

    /// Until the first writer has made the tables, the catalog is empty.
    pub async fn read(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.with(async |client| match client.prepare_cached(sql).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Vec::new()),
            statement => Ok(client.query(&statement?, params).await?),
        })
        .await
    }
}
