//! The worker. What it has read may be old by the time it acts, so it removes a file only for a
//! dead row, which never comes back to life, and each statement checks its own condition again.

use std::convert::Infallible;

use storage_ownership::PinError;
use tokio_postgres::Row;
use uuid::Uuid;

use crate::error::Result;
use crate::fenced::Fenced;

pub async fn run(fenced: Fenced) -> Infallible {
    loop {
        if let Err(error) = pass(&fenced).await {
            tracing::warn!("cleanup cannot read the catalog: {error}");
        }
        tokio::time::sleep(fenced.service.config.cleanup_interval).await;
    }
}

async fn pass(fenced: &Fenced) -> Result<()> {
    let patience = fenced.service.config.abandon_after.as_secs_f64();
    let mut after = Uuid::nil();
    loop {
        let garbage = include_str!("../sql/garbage.sql");
        let batch = fenced.service.database.read(garbage, &[&after, &patience]).await?;
        if batch.is_empty() {
            return Ok(());
        }
        for row in batch {
            after = row.get(0);
            if let Err(error) = clean(fenced, &row, patience).await {
                tracing::warn!("cannot clean up {after}: {error}");
            }
        }
    }
}

/// Takes one step. A blob that dies of it is removed by a later one.
async fn clean(fenced: &Fenced, row: &Row, patience: f64) -> Result<()> {
    let (id, kind, publishing): (Uuid, &str, bool) = (row.get(0), row.get(1), row.get(2));
    let _taken = match fenced.service.pins.try_take(&id.to_string()).await {
        Err(PinError::Pinned { .. }) => return Ok(()),
        taken => taken?,
    };
    match kind {
        "upload" => {
            let sql = "DELETE FROM upload \
                       WHERE id = $1 AND touched_at < now() - make_interval(secs => $2)";
            fenced.execute(sql, &[&id, &patience]).await?;
        }
        "pending" => {
            let sql = "UPDATE blob SET state = 'dead' WHERE id = $1 AND state = 'pending'";
            fenced.execute(sql, &[&id]).await?;
        }
        "dead" => {
            fenced.remove(id).await?;
            // As read before the removal, so that no file can have been published since.
            if !publishing {
                fenced.execute("DELETE FROM blob WHERE id = $1", &[&id]).await?;
            }
        }
        _ => {}
    }
    Ok(())
}
