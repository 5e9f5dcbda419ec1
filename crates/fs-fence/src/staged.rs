use std::path::Path;
use std::pin::pin;
use std::{fmt, io, mem};

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::blocking::DropInPool;
use crate::error::Fault;
use crate::path::FilePath;
use crate::staging::Spool;
use crate::{DirectoryFence, Error};

/// How much is gathered for one hop to the blocking pool, and so the memory that a file takes.
const CHUNK: usize = 512 * 1024;

/// A file that nobody sees until it is [published](Self::publish). Dropping it discards it.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (term, temp) = (format!("so1:{0:032x}:media:1:{0:032x}:{0:016x}:", 1), tempfile::tempdir()?);
/// # let fence = fs_fence::DirectoryFence::open(temp.path(), &term.parse()?).await?;
/// # let parts = [&b"one, "[..], b"two"];
/// let mut file = fence.stage("whole")?;
/// for part in parts {
///     file.append_from(part).await?;
/// }
/// file.publish().await?;
/// assert_eq!(std::fs::read(fence.directory().join("whole"))?, b"one, two");
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// After an append has failed or was cancelled, the file may lack a piece, so every later call
/// fails. A cancelled `publish` leaves the old content or the new.
#[must_use = "a staged file is discarded unless it is published"]
pub struct StagedFile {
    fence: DirectoryFence,
    path: FilePath,
    /// What has not reached the spool yet.
    buffer: Vec<u8>,
    /// Empty until the first chunk is full, so that a small file takes one hop in all.
    spool: DropInPool<Spool>,
    incomplete: bool,
}

impl StagedFile {
    pub(crate) fn new(fence: &DirectoryFence, path: &Path, buffer: Vec<u8>) -> Result<Self, Error> {
        let (fence, path) = (fence.clone(), FilePath::new(path)?);
        Ok(Self { fence, path, buffer, spool: DropInPool(None), incomplete: false })
    }

    /// Adds `bytes` to the end. Small pieces are gathered, so a failure may show in a later call.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the term is stale; [`Error::Io`].
    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.append_from(bytes).await.map(drop)
    }

    /// Adds all that `content` yields to the end, and returns the number of bytes.
    ///
    /// # Errors
    ///
    /// Those of [`append`](Self::append), and [`Error::Content`] if the reader fails.
    pub async fn append_from(&mut self, content: impl AsyncRead) -> Result<u64, Error> {
        self.check_complete()?;
        self.incomplete = true;
        self.buffer.reserve_exact(CHUNK.saturating_sub(self.buffer.len()));
        let mut content = pin!(content);
        let mut length = 0;
        loop {
            if self.buffer.len() >= CHUNK {
                self.flush().await?;
            }
            match content.read_buf(&mut self.buffer).await {
                Ok(0) => break,
                Ok(read) => length += read as u64,
                Err(cause) => return Err(Error::Content { path: self.path.given.clone(), cause }),
            }
        }
        self.incomplete = false;
        Ok(length)
    }

    /// Syncs the file and puts it at its path, replacing any file there and creating missing parent
    /// directories.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the term is stale; [`Error::InvalidPath`]; [`Error::Io`].
    pub async fn publish(self) -> Result<(), Error> {
        self.check_complete()?;
        let Self { fence, path, buffer, mut spool, .. } = self;
        let (spool, given) = (spool.0.take(), path.given.clone());
        let publish = fence.run(&given, move |opening, caller| {
            opening.publish(opening.append(spool, &buffer, &path)?, &path, caller)
        });
        publish.await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        let (spool, path) = (self.spool.0.take(), self.path.clone());
        let mut buffer = mem::take(&mut self.buffer);
        let flush = self.fence.run(&self.path.given, move |opening, _| {
            let spool = opening.append(spool, &buffer, &path)?;
            buffer.clear();
            Ok((DropInPool(Some(spool)), buffer))
        });
        (self.spool, self.buffer) = flush.await?;
        Ok(())
    }

    fn check_complete(&self) -> Result<(), Error> {
        if self.incomplete {
            let cause = io::Error::other("an earlier append failed or was cancelled");
            return Err(Fault::Io(cause).at(&self.path.given));
        }
        Ok(())
    }
}

impl fmt::Debug for StagedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagedFile").field("path", &self.path.given).finish_non_exhaustive()
    }
}
