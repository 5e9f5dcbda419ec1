//! Reading, which needs no fence.

use std::io::{self, ErrorKind};

use axum::body::Body;
use serde::Serialize;
use storage_ownership::{PinError, PinGuard};
use tokio::fs::File;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::Service;
use crate::error::{Error, Result};

const CHUNK: usize = 256 * 1024;

#[derive(Serialize)]
pub struct Object {
    pub name: String,
    size: i64,
}

#[derive(PartialEq, Serialize)]
pub struct Part {
    pub number: i32,
    pub size: u64,
    #[serde(skip)]
    pub blob: Uuid,
}

impl Service {
    pub async fn list(&self, prefix: &str, after: &str, limit: i64) -> Result<Vec<Object>> {
        let sql = "SELECT name, size FROM object JOIN blob ON id = blob \
                   WHERE name >= $1 AND starts_with(name, $1) AND name > $2 ORDER BY name LIMIT $3";
        let rows = self.database.read(sql, &[&prefix, &after, &limit]).await?;
        Ok(rows.iter().map(|row| Object { name: row.get(0), size: row.get(1) }).collect())
    }

    pub async fn parts(&self, upload: Uuid) -> Result<Vec<Part>> {
        let sql = "SELECT number, size, blob FROM upload LEFT JOIN part ON upload = upload.id \
                   LEFT JOIN blob ON blob.id = blob WHERE upload.id = $1 ORDER BY number";
        let rows = self.database.read(sql, &[&upload]).await?;
        if rows.is_empty() {
            return Err(Error::not_found(format_args!("upload {upload}")));
        }
        let parts = rows.iter().filter_map(|row| {
            let number = row.get::<_, Option<i32>>(0)?;
            Some(Part { number, size: row.get::<_, i64>(1) as u64, blob: row.get(2) })
        });
        Ok(parts.collect())
    }

    /// The object's size and content.
    pub async fn get(&'static self, name: &str) -> Result<(i64, Body)> {
        let sql = "SELECT id, size FROM object JOIN blob ON id = blob WHERE name = $1";
        // The blob can die and be removed between the look-up and the pin. Then look again.
        for _ in 0..5 {
            let Some(row) = self.database.read(sql, &[&name]).await?.pop() else {
                return Err(Error::not_found(format_args!("object {name:?}")));
            };
            let blob: Uuid = row.get(0);
            let pin = match self.pins.pin(&blob.to_string()).await {
                Err(PinError::Taken { .. }) => continue,
                pin => pin?,
            };
            match self.open_blob(blob).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => return Ok((row.get(1), self.stream(file?, pin))),
            }
        }
        Err(Error::unavailable(format!("object {name:?} keeps changing, or its file is missing")))
    }

    pub async fn open_blob(&self, blob: Uuid) -> io::Result<File> {
        File::open(self.config.dir.join(blob.to_string())).await
    }

    /// A task does the reading, because a body is not polled while its client stands still, and so
    /// could give back neither its pin nor its guard. If the task stops early, the client sees a
    /// body that falls short of its `Content-Length`.
    fn stream(&'static self, mut file: File, pin: PinGuard) -> Body {
        let (sender, mut chunks) = mpsc::channel(1);
        tokio::spawn(self.available.if_active(async move {
            let _pin = pin;
            loop {
                let mut chunk = Vec::with_capacity(CHUNK);
                match file.read_buf(&mut chunk).await {
                    Ok(0) => break,
                    Ok(_) => {}
                    Err(error) => break tracing::error!("cannot read a blob: {error}"),
                }
                if sender
                    .send_timeout(io::Result::Ok(chunk), self.config.stall_timeout)
                    .await
                    .is_err()
                {
                    break;
                }
            }
        }));
        Body::from_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)))
    }
}
