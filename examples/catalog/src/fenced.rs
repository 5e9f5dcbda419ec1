//! Every change to the catalog or the directory is made here, behind a fence.

use std::time::SystemTime;

use fs_fence::{DirectoryFence, StagedFile};
use serde_json::json;
use storage_ownership::{FenceError, Term, fence};
use uuid::Uuid;

use crate::Service;
use crate::database::Params;
use crate::error::{Error, Result};

/// The right to write under one exclusive barrier, for one term.
pub struct Fenced {
    pub service: &'static Service,
    barrier: &'static str,
    term: Term,
    directory: DirectoryFence,
}

impl Fenced {
    pub async fn open(
        service: &'static Service,
        barrier: &'static str,
        term: &Term,
    ) -> Result<Self> {
        let directory = DirectoryFence::open(&service.config.dir, term.sequencer()).await?;
        Ok(Self { service, barrier, term: term.clone(), directory })
    }

    /// Runs one statement in a fenced transaction, and returns the number of rows it changed. No
    /// transaction is ever open while a body streams.
    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        let mut refused = false;
        let outcome = self.service.database.with(async |client| {
            let transaction = client.transaction().await?;
            let passed = fence(&transaction, self.term.sequencer()).await;
            refused = matches!(passed, Err(FenceError::Stale { .. } | FenceError::Invalid { .. }));
            passed?;
            let time = SystemTime::now();
            let rows = transaction.execute(sql, params).await?;
            // The fence still passes a lost term until a successor has ended it.
            self.service.check_active()?;
            transaction.commit().await?;
            Ok((time, rows))
        });
        match outcome.await {
            Ok((time, rows)) => {
                self.log(time, "sql", "written").await;
                Ok(rows)
            }
            Err(error) => {
                if refused {
                    self.log(SystemTime::now(), "sql", "refused").await;
                }
                Err(error)
            }
        }
    }

    /// Begins a blob's file. Nobody sees it yet, and it needs no cleanup however it is left.
    pub fn stage(&self, blob: Uuid) -> Result<StagedFile> {
        Ok(self.directory.stage(blob.to_string())?)
    }

    pub async fn publish(&self, file: StagedFile) -> Result<()> {
        Ok(self.logged(file.publish()).await?)
    }

    pub async fn remove(&self, blob: Uuid) -> Result<()> {
        match self.logged(self.directory.remove(blob.to_string())).await {
            Err(fs_fence::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(Error::from),
        }
    }

    async fn logged(
        &self,
        change: impl Future<Output = Result<(), fs_fence::Error>>,
    ) -> Result<(), fs_fence::Error> {
        let before = SystemTime::now();
        let outcome = change.await;
        match outcome {
            Ok(()) => self.log(before, "files", "written").await,
            Err(fs_fence::Error::Refused { .. }) => {
                self.log(SystemTime::now(), "files", "refused").await
            }
            Err(_) => {}
        }
        outcome
    }

    async fn log(&self, time: SystemTime, resource: &str, outcome: &str) {
        let line = json!({ "resource": resource, "outcome": outcome });
        self.service.write_log.append(time, self.barrier, self.term.token(), line).await;
    }
}
