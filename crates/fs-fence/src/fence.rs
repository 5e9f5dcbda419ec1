use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ownership_core::Sequencer;
use tokio::io::AsyncRead;

use crate::blocking::{self, Caller, DropInPool};
use crate::opening::Opening;
use crate::path::FilePath;
use crate::{Error, StagedFile};

/// A directory, open for one term to write in. Cheap to clone and to share between tasks.
///
/// Paths are relative to the directory. Each change is atomic, and synced before its call returns.
/// Read the files with ordinary calls, and when listing skip [`FOLDER`](Self::FOLDER).
///
/// ```
/// use fs_fence::{DirectoryFence, Sequencer};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let term = |token| format!("so1:{:032x}:media:{token}:{token:032x}:{:016x}:", 7, 1).parse::<Sequencer>();
/// # let (first, second, temp) = (term(1)?, term(2)?, tempfile::tempdir()?);
/// # let blobs = temp.path();
///
/// let old = DirectoryFence::open(blobs, &first).await?;
/// old.write("photos/cat", "v1").await?;
///
/// let new = DirectoryFence::open(blobs, &second).await?;
/// new.write("photos/cat", "v2").await?;
///
/// assert!(old.write("photos/cat", "late").await.is_err_and(|error| error.is_stale()));
/// assert_eq!(std::fs::read(blobs.join("photos/cat"))?, b"v2");
/// # Ok(()) }
/// ```
///
/// # Cancel safety
///
/// A cancelled operation leaves the old content or the new, and nothing staged. It never lands
/// after an operation that was begun later on this value or a clone.
///
/// # Panics
///
/// The async methods panic outside a Tokio runtime.
#[derive(Clone)]
pub struct DirectoryFence {
    opening: Arc<Opening>,
    /// Dropped after `opening`, so that the last reference always goes in the blocking pool.
    _last: Arc<DropInPool<Arc<Opening>>>,
}

impl DirectoryFence {
    /// The name of the fence's own folder in the directory.
    pub const FOLDER: &str = crate::layout::FOLDER;

    /// Opens `directory`, which must exist, and fences out every lower term whose plan
    /// conflicts with this one's. It waits for none of them. Open before you read anything
    /// that you will act on.
    ///
    /// The first opener binds the directory to its database and root. One term may open it any
    /// number of times, from any process.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] for a stale or reissued token, a reader, or another database or root;
    /// [`Error::NewerFormat`]; [`Error::Io`].
    pub async fn open(directory: impl AsRef<Path>, sequencer: &Sequencer) -> Result<Self, Error> {
        let (path, term) = (directory.as_ref().to_owned(), sequencer.clone());
        blocking::run(directory.as_ref(), move |_| {
            let opening = Arc::new(Opening::open(&path, &term)?);
            Ok(Self { _last: Arc::new(DropInPool(Some(opening.clone()))), opening })
        })
        .await
    }

    /// The directory, as it was given to [`open`](Self::open).
    pub fn directory(&self) -> &Path {
        &self.opening.directory
    }

    /// Publishes `content` at `path`, replacing any file there and creating missing parent
    /// directories. A `Vec` or `String` is not copied.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] if the term is stale; [`Error::InvalidPath`]; [`Error::Io`].
    pub async fn write(
        &self,
        path: impl AsRef<Path>,
        content: impl Into<Vec<u8>>,
    ) -> Result<(), Error> {
        StagedFile::new(self, path.as_ref(), content.into())?.publish().await
    }

    /// Like [`write`](Self::write), for all that `content` yields. Returns the number of bytes.
    ///
    /// # Errors
    ///
    /// Those of `write`, and [`Error::Content`] if the reader fails.
    pub async fn write_from(
        &self,
        path: impl AsRef<Path>,
        content: impl AsyncRead,
    ) -> Result<u64, Error> {
        let mut file = self.stage(path)?;
        let length = file.append_from(content).await?;
        file.publish().await?;
        Ok(length)
    }

    /// Begins a file that is put together piece by piece, and appears at `path` when published.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidPath`] for what the path's text shows. The disk is not touched yet.
    pub fn stage(&self, path: impl AsRef<Path>) -> Result<StagedFile, Error> {
        StagedFile::new(self, path.as_ref(), Vec::new())
    }

    /// Makes the file at `from` visible at `to` as well, as a hard link, replacing any file there
    /// and creating missing parent directories. Later changes to one name leave the other alone.
    ///
    /// # Errors
    ///
    /// Those of [`write`](Self::write), and [`Error::NotFound`] if there is no file at `from`.
    pub async fn link(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), Error> {
        let (source, target) = (FilePath::new(from.as_ref())?, FilePath::new(to.as_ref())?);
        self.run(to.as_ref(), move |opening, caller| opening.link(&source, &target, caller)).await
    }

    /// Removes the file at `path`, and never a directory.
    ///
    /// # Errors
    ///
    /// Those of [`write`](Self::write), and [`Error::NotFound`] if there is no such file.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let file = FilePath::new(path.as_ref())?;
        self.run(path.as_ref(), move |opening, caller| opening.remove(&file, caller)).await
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Opening, &Caller) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let opening = self.opening.clone();
        blocking::run(path, move |caller| work(&opening, caller)).await
    }
}

impl fmt::Debug for DirectoryFence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectoryFence")
            .field("directory", &self.opening.directory)
            .field("sequencer", &self.opening.term)
            .finish()
    }
}
