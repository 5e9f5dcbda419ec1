//! One value behind any of the three fences, and a term's way to it.

use std::fs;
use std::path::PathBuf;

use fs_fence::DirectoryFence;
use ownership_testkit::{MemoryAuthority, MemoryFenceError};
use storage_ownership::{FenceError, HighWaterMarks, Refusal, Sequencer, fence};

use super::connect;

#[derive(Clone, Copy, Debug)]
pub enum Fence {
    Marks,
    Sql,
    Directory,
}

#[derive(Clone)]
pub enum Database {
    Memory(MemoryAuthority),
    Postgres { url: String },
}

#[derive(Debug, PartialEq)]
pub struct Stale;

#[derive(Clone)]
pub struct Resource {
    pub fence: Fence,
    pub database: Database,
    pub folder: PathBuf,
}

impl Resource {
    pub fn writer(&self, term: &Sequencer) -> Writer {
        Writer { resource: self.clone(), term: term.clone(), directory: None }
    }

    pub async fn read(&self) -> String {
        if let (Fence::Sql, Database::Postgres { url }) = (self.fence, &self.database) {
            return connect(url).await.query_one("TABLE value", &[]).await.unwrap().get(0);
        }
        fs::read_to_string(self.file()).unwrap().lines().next().unwrap().into()
    }

    /// The value, and on a second line any marks.
    fn file(&self) -> PathBuf {
        self.folder.join("value")
    }
}

pub struct Writer {
    resource: Resource,
    term: Sequencer,
    /// Opened by the first write, so that a later one meets the fence as a paused owner does.
    directory: Option<DirectoryFence>,
}

impl Writer {
    pub async fn write(&mut self, value: &str) -> Result<(), Stale> {
        let Self { resource, term, directory } = self;
        match (resource.fence, &resource.database) {
            // These tests write one at a time, so the load and the store are atomic.
            (Fence::Marks, _) => {
                let stored = fs::read_to_string(resource.file()).unwrap_or_default();
                let mut marks: HighWaterMarks =
                    stored.lines().nth(1).unwrap_or("").parse().unwrap();
                match marks.admit(term) {
                    Err(Refusal::Stale { .. }) => return Err(Stale),
                    outcome => outcome.unwrap(),
                }
                fs::write(resource.file(), format!("{value}\n{marks}")).unwrap();
            }
            (Fence::Sql, Database::Memory(authority)) => {
                let transaction = match authority.fence(term).await {
                    Err(MemoryFenceError::Stale) => return Err(Stale),
                    outcome => outcome.unwrap(),
                };
                transaction.commit(|| fs::write(resource.file(), value).unwrap()).unwrap();
            }
            (Fence::Sql, Database::Postgres { url }) => {
                let mut client = connect(url).await;
                let transaction = client.transaction().await.unwrap();
                match fence(&transaction, term).await {
                    Err(FenceError::Stale { .. }) => return Err(Stale),
                    outcome => outcome.unwrap(),
                }
                transaction.execute("UPDATE value SET value = $1", &[&value]).await.unwrap();
                transaction.commit().await.unwrap();
            }
            (Fence::Directory, _) => {
                if directory.is_none() {
                    *directory = Some(DirectoryFence::open(&resource.folder, term).await.unwrap());
                }
                match directory.as_ref().unwrap().write("value", value).await {
                    Err(error) if error.is_stale() => return Err(Stale),
                    outcome => outcome.unwrap(),
                }
            }
        }
        Ok(())
    }
}
