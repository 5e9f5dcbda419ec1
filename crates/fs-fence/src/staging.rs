//! The directory that an opening stages in, and how it is taken away.
//!
//! 1. Every change outside the fence's folder is a rename out of a staging directory or into it.
//!    The kernel fails both once that directory is removed. That alone is the fence.
//! 2. A remover takes [`LIVE`] first, and the owner looks for it before each new entry. So only
//!    calls already under way can refill the directory, and the remover finishes.
//! 3. The owner holds a lock on the directory. Nobody waits for it, and no safety rests on it: it
//!    tells the litter of a dead process from files that are still being staged.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ownership_core::Sequencer;

use crate::dir::{Dir, call, tolerate};
use crate::layout::{LIVE, OpeningId};

/// Bounds the loops that repeat only when another thread got in between two system calls.
const MAX_ROUNDS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Staging {
    pub id: OpeningId,
    pub dir: Dir,
    pub folder: Arc<Dir>,
    entries: AtomicU64,
}

impl Staging {
    pub fn create(folder: &Arc<Dir>, term: &Sequencer) -> io::Result<Arc<Self>> {
        // Until it is locked it looks abandoned, and another opener may remove it.
        for _ in 0..MAX_ROUNDS {
            let id = OpeningId::draw(term)?;
            folder.create_dir(&id.staging())?;
            let Some(dir) = find(folder, id)? else { continue };
            let staging = Self { id, dir, folder: folder.clone(), entries: AtomicU64::new(0) };
            if staging.dir.try_lock()?
                && tolerate(ErrorKind::NotFound, staging.dir.create_file(LIVE))?.is_some()
            {
                return Ok(Arc::new(staging));
            }
        }
        Err(io::Error::other("its staging directory keeps being removed"))
    }

    pub fn check_live(&self) -> io::Result<()> {
        match self.dir.kind(LIVE)? {
            Some(_) => Ok(()),
            None => Err(io::Error::other("its staging directory was removed; open it again")),
        }
    }

    /// An unused name in the directory.
    pub fn entry(self: &Arc<Self>) -> io::Result<Entry> {
        self.check_live()?;
        let name = self.entries.fetch_add(1, Ordering::Relaxed).to_string();
        Ok(Entry { staging: self.clone(), name })
    }

    pub fn file(self: &Arc<Self>) -> io::Result<Spool> {
        let entry = self.entry()?;
        Ok(Spool { file: self.dir.create_file(&entry.name)?, entry })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What stays is abandoned, and goes at the next open.
        let _ = remove_dir(&self.folder, self.id, &self.dir);
        self.dir.unlock();
    }
}

/// A name in a staging directory. Dropping it removes whatever still has that name.
#[derive(Debug)]
pub(crate) struct Entry {
    staging: Arc<Staging>,
    pub name: String,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = self.staging.dir.discard(&self.name);
    }
}

/// A file that is being staged.
#[derive(Debug)]
pub(crate) struct Spool {
    file: File,
    entry: Entry,
}

impl Spool {
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        // A stale owner should not go on filling the disk with a file that has lost its name.
        self.entry.staging.check_live()?;
        call(|| self.file.write_all(bytes))
    }

    pub fn finish(self) -> io::Result<Entry> {
        call(|| self.file.sync_all())?;
        Ok(self.entry)
    }
}

/// Fences an opening out. When this returns `Ok`, its staging directory is gone for good.
pub(crate) fn remove(folder: &Dir, id: OpeningId) -> io::Result<()> {
    find(folder, id)?.map_or(Ok(()), |dir| remove_dir(folder, id, &dir))
}

/// Removes a staging directory that no process holds, and says whether it is gone.
pub(crate) fn remove_if_abandoned(folder: &Dir, id: OpeningId) -> io::Result<bool> {
    match find(folder, id)? {
        Some(dir) if dir.try_lock()? => {
            let removed = remove_dir(folder, id, &dir);
            dir.unlock();
            removed.map(|()| true)
        }
        held => Ok(held.is_none()),
    }
}

fn find(folder: &Dir, id: OpeningId) -> io::Result<Option<Dir>> {
    tolerate(ErrorKind::NotFound, folder.child(id.staging()))
}

fn remove_dir(folder: &Dir, id: OpeningId, dir: &Dir) -> io::Result<()> {
    dir.discard(LIVE)?;
    for _ in 0..MAX_ROUNDS {
        if tolerate(ErrorKind::DirectoryNotEmpty, folder.discard(&id.staging()))?.is_some() {
            return Ok(());
        }
        for name in tolerate(ErrorKind::NotFound, dir.list())?.unwrap_or_default() {
            if tolerate(ErrorKind::DirectoryNotEmpty, dir.discard(&name))?.is_none() {
                // Only empty directories are staged, so this is somebody's data: see
                // `Opening::remove`. Nothing here deletes a tree.
                let kept = format!("kept.{id}.{}", name.display());
                tolerate(ErrorKind::NotFound, dir.rename(&name, folder, kept))?;
            }
        }
    }
    Err(io::Error::other(format!("{} keeps being refilled", id.staging())))
}
