//! A tiny storage for owners to write to: a row and a file behind the fences, and one of each without.

use std::fs;
use std::path::Path;

use anyhow::Result;
use fs_fence::DirectoryFence;
use serde::{Deserialize, Serialize};
use storage_ownership::{FenceError, Sequencer, fence};
use tokio_postgres::{Client, NoTls};

use super::Reply;

/// A place that holds one value.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resource {
    Row { fenced: bool },
    File { fenced: bool },
}

impl Resource {
    fn name(self) -> &'static str {
        let (Self::Row { fenced } | Self::File { fenced }) = self;
        if fenced { "fenced" } else { "unfenced" }
    }

    pub async fn read(self, client: &Client, folder: &Path) -> Result<String> {
        let select = "SELECT value FROM object WHERE name = $1";
        Ok(match self {
            Self::Row { .. } => client.query_one(select, &[&self.name()]).await?.get(0),
            Self::File { .. } => fs::read_to_string(folder.join(self.name()))?,
        })
    }
}

/// The storage, open for one term.
#[derive(Debug)]
pub struct Store {
    client: Client,
    directory: DirectoryFence,
    sequencer: Sequencer,
}

impl Store {
    /// Prepares a database, once, before any owner opens the store.
    pub async fn create(client: &Client) -> Result<()> {
        Ok(client.batch_execute("CREATE TABLE object (name text PRIMARY KEY, value text)").await?)
    }

    pub(super) async fn open(url: &str, folder: &Path, sequencer: &Sequencer) -> Result<Self> {
        let (client, driver) = tokio_postgres::connect(url, NoTls).await?;
        tokio::spawn(driver);
        let directory = DirectoryFence::open(folder, sequencer).await?;
        Ok(Self { client, directory, sequencer: sequencer.clone() })
    }

    /// Only a stale term gets a refusal. Any other failure is an error, so it never passes for one.
    pub(super) async fn write(&mut self, resource: Resource, value: &str) -> Result<Reply> {
        let name = resource.name();
        match resource {
            Resource::Row { fenced } => {
                let transaction = self.client.transaction().await?;
                if fenced {
                    match fence(&transaction, &self.sequencer).await {
                        Err(stale @ FenceError::Stale { .. }) => return Ok(Err(stale.to_string())),
                        outcome => outcome?,
                    }
                }
                let upsert = "INSERT INTO object VALUES ($1, $2) \
                              ON CONFLICT (name) DO UPDATE SET value = excluded.value";
                transaction.execute(upsert, &[&name, &value]).await?;
                transaction.commit().await?;
            }
            Resource::File { fenced: true } => match self.directory.write(name, value).await {
                Err(stale) if stale.is_stale() => return Ok(Err(stale.to_string())),
                outcome => outcome?,
            },
            Resource::File { fenced: false } => {
                fs::write(self.directory.directory().join(name), value)?;
            }
        }
        Ok(Ok(()))
    }
}
