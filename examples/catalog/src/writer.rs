//! Storing objects and parts.
//!
//! 1. A blob's id is random and never reused, and its file never changes.
//! 2. Its content is staged, its row is recorded as pending, its file is published and synced, and
//!    the row is committed as live, in that order. Only then is the client answered.
//! 3. Commit and cleanup compete on that row, and cleanup removes only the files of dead rows.
//!
//! So a live row always has its file, and every file has a row. Pins only spare work that is under
//! way from being taken for abandoned.

use std::io::ErrorKind;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use fs_fence::StagedFile;
use futures_util::StreamExt;
use storage_ownership::{PinGuard, Term};
use tokio::time::timeout;
use uuid::Uuid;

use crate::Service;
use crate::config::WRITER;
use crate::database::Params;
use crate::error::{Error, Result};
use crate::fenced::Fenced;

pub struct Writer(Fenced);

impl Writer {
    pub async fn open(service: &'static Service, term: &Term) -> Result<Self> {
        let fenced = Fenced::open(service, WRITER, term).await?;
        fenced.execute(include_str!("../sql/install.sql"), &[]).await.map_err(|cause| {
            let schema = service.config.schema();
            Error::internal(format!("cannot make the tables in the schema {schema}: {cause}"))
        })?;
        // Earlier writers are now shut out of both resources, so what they began is over.
        let give_up = "UPDATE blob SET state = 'dead', publishing = false \
                       WHERE state <> 'live' AND publishing";
        fenced.execute(give_up, &[]).await?;
        Ok(Self(fenced))
    }

    pub async fn put(&self, name: &str, body: Body) -> Result<()> {
        let blob = self.receive(body).await?;
        self.commit(blob, "SELECT commit_object($1, $2)", &[&name]).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.0.execute("DELETE FROM object WHERE name = $1", &[&name]).await? {
            0 => Err(Error::not_found(format_args!("object {name:?}"))),
            _ => Ok(()),
        }
    }

    pub async fn start(&self, name: &str) -> Result<Uuid> {
        let upload = Uuid::new_v4();
        self.0.execute("INSERT INTO upload VALUES ($1, $2)", &[&upload, &name]).await?;
        Ok(upload)
    }

    pub async fn put_part(&self, upload: Uuid, number: i32, body: Body) -> Result<()> {
        let _pin = self.0.service.pins.pin(&upload.to_string()).await?;
        // Refuses an unknown upload before its body is sent.
        self.0.execute("SELECT lock_upload($1)", &[&upload]).await?;
        let blob = self.receive(body).await?;
        self.commit(blob, "SELECT commit_part($1, $2, $3)", &[&upload, &number]).await
    }

    /// Joins the parts into one new blob. They are all in the catalog, so any writer can.
    pub async fn complete(&self, upload: Uuid) -> Result<()> {
        let service = self.0.service;
        let _pin = service.pins.pin(&upload.to_string()).await?;
        let parts = service.parts(upload).await?;
        let gap = (1..).zip(&parts).find(|(number, part)| part.number != *number);
        if let Some(number) = gap.map(|(number, _)| number).or(parts.is_empty().then_some(1)) {
            return Err(Error::bad_request(format!("part {number} is missing")));
        }
        let mut blob = self.stage(parts.iter().map(|part| part.size).sum()).await?;
        for part in &parts {
            let file = match service.open_blob(part.blob).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    if service.parts(upload).await? == parts {
                        return Err(error.into());
                    }
                    let cause = "the parts changed meanwhile; complete the upload again";
                    return Err(Error(StatusCode::CONFLICT, cause.into()));
                }
                file => file?,
            };
            if blob.file.append_from(file).await? != part.size {
                return Err(Error::internal(format!("blob {} has the wrong size", part.blob)));
            }
            blob.size += part.size;
        }
        let joined: Vec<Uuid> = parts.iter().map(|part| part.blob).collect();
        self.commit(blob, "SELECT commit_upload($1, $2, $3)", &[&upload, &joined]).await
    }

    pub async fn abort(&self, upload: Uuid) -> Result<()> {
        match self.0.execute("DELETE FROM upload WHERE id = $1", &[&upload]).await? {
            0 => Err(Error::not_found(format_args!("upload {upload}"))),
            _ => Ok(()),
        }
    }

    async fn stage(&self, announced_size: u64) -> Result<NewBlob> {
        self.check_size(announced_size)?;
        let id = Uuid::new_v4();
        let _pin = self.0.service.pins.pin(&id.to_string()).await?;
        Ok(NewBlob { id, file: self.0.stage(id)?, size: 0, _pin })
    }

    /// There is no row yet, so cleanup cannot touch an upload however long it streams.
    async fn receive(&self, body: Body) -> Result<NewBlob> {
        let mut blob = self.stage(body.size_hint().lower()).await?;
        let mut chunks = body.into_data_stream();
        let patience = self.0.service.config.stall_timeout;
        let stalled = |_| Error(StatusCode::REQUEST_TIMEOUT, "the body has stalled".into());
        while let Some(chunk) = timeout(patience, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(Error::bad_request)?;
            blob.size += chunk.len() as u64;
            self.check_size(blob.size)?;
            blob.file.append(&chunk).await?;
        }
        Ok(blob)
    }

    /// Records and publishes `blob`, then runs `sql` with its id before `params`.
    async fn commit(&self, blob: NewBlob, sql: &str, params: Params<'_>) -> Result<()> {
        let (id, size) = (blob.id, blob.size as i64);
        let steps = async {
            self.0.execute("INSERT INTO blob (id, size) VALUES ($1, $2)", &[&id, &size]).await?;
            self.0.publish(blob.file).await?;
            self.0.execute(sql, &[&[&id as _], params].concat()).await
        };
        let Err(error) = steps.await else { return Ok(()) };
        // A commit whose reply was lost may have made it live. If this fails too, cleanup removes
        // the file later, and the next writer lets go of the row.
        let give_up = "UPDATE blob SET state = 'dead', publishing = false \
                       WHERE state <> 'live' AND id = $1";
        let _ = self.0.execute(give_up, &[&id]).await;
        Err(error)
    }

    fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.0.service.config.max_bytes;
        if size > limit { Err(Error::too_large(limit)) } else { Ok(()) }
    }
}

struct NewBlob {
    id: Uuid,
    file: StagedFile,
    size: u64,
    _pin: PinGuard,
}
