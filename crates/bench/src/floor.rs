//! The least that any lock with a durable token costs on PostgreSQL: an advisory lock, a counter
//! and a release record, by hand. It has no window, no beat and no wait for a lost owner.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use async_trait::async_trait;
use ownership_testkit::Postgres;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls, Statement};

use crate::contender::{Contender, Habit, Process};

const LOCK: &str = "SELECT pg_advisory_lock($1)";
const DRAW: &str = "INSERT INTO floor SELECT $1, 1, true WHERE $1 <> 0 \
                    ON CONFLICT (key) DO UPDATE SET token = floor.token + 1, held = true \
                    RETURNING token";
/// Like ours, the release record does not wait for the disk.
const RECORD: &str = "UPDATE floor SET held = false \
                      WHERE key = $1 AND set_config('synchronous_commit', 'off', true) = 'off'";
const UNLOCK: &str = "SELECT pg_advisory_unlock($1)";

pub struct Floor {
    url: String,
}

impl Floor {
    pub async fn new(postgres: &Postgres) -> Result<Self> {
        let table = "CREATE TABLE floor (key bigint PRIMARY KEY, token bigint, held boolean)";
        postgres.connect().await?.batch_execute(table).await?;
        Ok(Self { url: postgres.url() })
    }
}

impl Contender for Floor {
    fn name(&self) -> &'static str {
        "floor"
    }

    fn process(&self, lock: &str, habit: Habit) -> Box<dyn Process> {
        let mut hasher = DefaultHasher::new();
        lock.hash(&mut hasher);
        let key = hasher.finish().cast_signed();
        Box::new(FloorProcess { url: self.url.clone(), key, habit, held: None })
    }
}

struct FloorProcess {
    url: String,
    key: i64,
    habit: Habit,
    held: Option<(Client, Option<[Statement; 2]>)>,
}

/// Over TCP like every other side, and with no TLS.
pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

#[async_trait]
impl Process for FloorProcess {
    async fn claim(&mut self) -> Result<()> {
        let client = connect(&self.url).await?;
        let key = [(&self.key as _, Type::INT8)];
        if self.habit != Habit::Waiting {
            client.query_typed(LOCK, &key).await?;
            client.query_typed(DRAW, &key).await?;
            self.held = Some((client, None));
            return Ok(());
        }

        let prepare = |sql| client.prepare_typed(sql, &[Type::INT8]);
        let (draw, record, unlock) =
            tokio::try_join!(prepare(DRAW), prepare(RECORD), prepare(UNLOCK))?;
        // No row has the key 0. The server keeps a statement's plan from its sixth run on.
        for _ in 0..6 {
            client.execute(&draw, &[&0i64]).await?;
            client.execute(&record, &[&0i64]).await?;
        }
        client.query_typed(LOCK, &key).await?;
        client.query_one(&draw, &[&self.key]).await?;
        self.held = Some((client, Some([record, unlock])));
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        let (client, warmed) = self.held.take().expect("claimed before");
        if let Some([record, unlock]) = warmed {
            let key = [&self.key as _];
            tokio::try_join!(biased; client.query(&record, &key), client.query(&unlock, &key))?;
        } else {
            let key = [(&self.key as _, Type::INT8)];
            tokio::try_join!(biased; client.query_typed(RECORD, &key), client.query_typed(UNLOCK, &key))?;
        }
        Ok(())
    }
}
