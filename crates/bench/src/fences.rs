//! A fenced write beside the same write with no fence.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use fs_fence::DirectoryFence;
use ownership_testkit::{Postgres, TempFolder};
use storage_ownership::{Role, StorageOwnership, Takeover, fence};

use crate::floor;
use crate::report::{Goal, Samples, heading, verdict};

pub async fn transaction(postgres: &Postgres) -> Result<()> {
    heading("A one-row transaction");
    let ownership = StorageOwnership::builder(&postgres.url(), "rows").build()?;
    let term = ownership.claim().await?;
    let mut client = floor::connect(&postgres.url()).await?;
    let table = "DROP TABLE IF EXISTS counter; \
                 CREATE TABLE counter AS SELECT 0 AS value";
    client.batch_execute(table).await?;
    let update = client.prepare("UPDATE counter SET value = value + 1").await?;

    let (mut fenced, mut plain) = (Samples::default(), Samples::default());
    for _ in 0..5000 {
        for (with_fence, samples) in [(true, &mut fenced), (false, &mut plain)] {
            let started = Instant::now();
            let transaction = client.transaction().await?;
            if with_fence {
                fence(&transaction, term.sequencer()).await?;
            } else {
                transaction.query_typed("SELECT 1", &[]).await?;
            }
            transaction.execute(&update, &[]).await?;
            transaction.commit().await?;
            samples.add_millis(started.elapsed());
        }
    }
    fenced.print("fenced", "ms");
    plain.print("SELECT 1 in the fence's place", "ms");
    verdict("speed, fenced / plain", plain.median() / fenced.median(), Goal::AtLeast(0.8));
    Ok(ownership.close().await?)
}

pub async fn paused_transaction(postgres: &Postgres) -> Result<()> {
    heading(
        "An immediate takeover from a writer and a worker, each paused in a fenced transaction",
    );
    let immediate =
        StorageOwnership::builder(&postgres.url(), "paused").takeover(Takeover::Immediate);
    let mut delays = Samples::default();
    for _ in 0..10 {
        let mut paused = Vec::new();
        for role in [Role::Writer, Role::Worker] {
            let term = immediate.clone().role(role).build()?.claim().await?;
            let client = floor::connect(&postgres.url()).await?;
            client.batch_execute("BEGIN").await?;
            client.execute("SELECT ownership.fence($1)", &[&term.sequencer().as_str()]).await?;
            paused.push(client);
        }
        let (successor, started) = (immediate.build()?, Instant::now());
        successor.claim().await?;
        delays.add(started.elapsed().as_secs_f64());
        successor.close().await?;
    }
    delays.print("the successor's claim", "s");
    verdict("seconds", delays.median(), Goal::AtMost(1.0));
    Ok(())
}

pub async fn file(postgres: &Postgres) -> Result<()> {
    heading("Publishing a 1 MiB file");
    let ownership = StorageOwnership::builder(&postgres.url(), "files").build()?;
    let term = ownership.claim().await?;
    let folder = TempFolder::new()?;
    let directory = DirectoryFence::open(folder.path(), term.sequencer()).await?;

    let (mut fenced, mut plain) = (Samples::default(), Samples::default());
    for _ in 0..500 {
        let (content, started) = (vec![7; 1 << 20], Instant::now());
        directory.write("fenced", content).await?;
        fenced.add_millis(started.elapsed());

        let (content, folder, started) = (vec![7; 1 << 20], folder.path().into(), Instant::now());
        tokio::task::spawn_blocking(move || write_sync_rename(folder, content)).await??;
        plain.add_millis(started.elapsed());
    }
    fenced.print("fenced", "ms");
    plain.print("write, sync, rename, sync", "ms");
    verdict("speed, fenced / plain", plain.median() / fenced.median(), Goal::AtLeast(0.9));
    Ok(ownership.close().await?)
}

fn write_sync_rename(folder: PathBuf, content: Vec<u8>) -> io::Result<()> {
    let mut file = File::create(folder.join("staged"))?;
    file.write_all(&content)?;
    file.sync_all()?;
    fs::rename(folder.join("staged"), folder.join("plain"))?;
    File::open(folder)?.sync_all()
}
