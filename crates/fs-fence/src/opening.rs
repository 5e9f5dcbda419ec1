//! The operations of an open fence, as blocking calls.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ownership_core::Sequencer;

use crate::Error;
use crate::blocking::Caller;
use crate::dir::{Dir, tolerate};
use crate::error::Fault;
use crate::path::{self, FilePath};
use crate::staging::{Entry, Spool, Staging};
use crate::takeover::{take_over, why_fenced_out};

#[derive(Debug)]
pub(crate) struct Opening {
    pub directory: PathBuf,
    pub term: Sequencer,
    top: Arc<Dir>,
    staging: Arc<Staging>,
    committing: Mutex<()>,
}

impl Opening {
    pub fn open(directory: &Path, term: &Sequencer) -> Result<Self, Error> {
        let open = || {
            let top = Arc::new(Dir::open(directory)?);
            let staging = take_over(&top, term)?;
            let (directory, term) = (directory.to_owned(), term.clone());
            Ok(Self { directory, term, top, staging, committing: Mutex::default() })
        };
        open().map_err(|fault: Fault| fault.at(directory))
    }

    /// Adds to a staged file, or begins one.
    pub fn append(
        &self,
        spool: Option<Spool>,
        bytes: &[u8],
        to: &FilePath,
    ) -> Result<Spool, Error> {
        self.attempt(to, || {
            let mut spool = spool.map_or_else(|| self.staging.file(), Ok)?;
            spool.append(bytes)?;
            Ok(spool)
        })
    }

    pub fn publish(&self, spool: Spool, to: &FilePath, caller: &Caller) -> Result<(), Error> {
        self.attempt(to, || self.place(&spool.finish()?, to, caller))
    }

    pub fn link(&self, from: &FilePath, to: &FilePath, caller: &Caller) -> Result<(), Error> {
        let entry = self.attempt(from, || {
            let parent = self.parent(from, |_, _| Err(Fault::NotFound))?;
            if !path::is_file(&parent, &from.name)? {
                return Err(Fault::NotFound);
            }
            let entry = self.staging.entry()?;
            let linked = parent.link(&from.name, &self.staging.dir, &entry.name);
            tolerate(ErrorKind::NotFound, linked)?.ok_or(Fault::NotFound)?;
            Ok(entry)
        })?;
        self.attempt(to, || self.place(&entry, to, caller))
    }

    pub fn remove(&self, file: &FilePath, caller: &Caller) -> Result<(), Error> {
        self.attempt(file, || {
            let parent = self.parent(file, |_, _| Err(Fault::NotFound))?;
            // A directory may take the file's place after the check below, but cannot be renamed
            // onto a file. Should a successor remove this file at that very moment, it sets the
            // directory aside.
            let grave = self.staging.entry()?;
            self.staging.dir.create_file(&grave.name)?;
            self.commit(caller, || {
                if !path::is_file(&parent, &file.name)? {
                    return Err(Fault::NotFound);
                }
                match parent.rename(&file.name, &self.staging.dir, &grave.name) {
                    Err(e) if e.kind() == ErrorKind::NotFound => Err(Fault::NotFound),
                    Err(e) if e.kind() == ErrorKind::NotADirectory => Err(path::DIRECTORY),
                    other => Ok(other?),
                }
            })?;
            Ok(parent.sync()?)
        })
    }

    fn place(&self, entry: &Entry, to: &FilePath, caller: &Caller) -> Result<(), Fault> {
        let parent = self.parent(to, |dir, name| {
            // A plain mkdir would work for a stale owner too.
            let new = self.staging.entry()?;
            self.staging.dir.create_dir(&new.name)?;
            self.commit(caller, || Ok(self.staging.dir.rename_if_free(&new.name, dir, name)?))?;
            Ok(dir.sync()?)
        })?;
        path::is_file(&parent, &to.name)?;
        self.commit(caller, || Ok(self.staging.dir.rename(&entry.name, &parent, &to.name)?))?;
        Ok(parent.sync()?)
    }

    /// Walks to the file's directory, calling `missing` for each step that is not there.
    fn parent(
        &self,
        file: &FilePath,
        missing: impl Fn(&Dir, &OsStr) -> Result<(), Fault>,
    ) -> Result<Arc<Dir>, Fault> {
        file.parents.iter().try_fold(self.top.clone(), |dir, name| {
            Ok(Arc::new(match path::descend(&dir, name)? {
                Some(child) => child,
                None => {
                    missing(&dir, name)?;
                    dir.child(name)?
                }
            }))
        })
    }

    /// Makes a change visible, unless its caller has gone. The lock keeps a cancelled operation
    /// from landing on top of one that its caller began afterwards.
    fn commit(
        &self,
        caller: &Caller,
        change: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let _turn = self.committing.lock().unwrap_or_else(PoisonError::into_inner);
        if caller.has_gone() {
            return Err(io::Error::other("the operation was cancelled").into());
        }
        change()
    }

    /// To the kernel, being fenced out is one more missing file. This tells the two apart.
    fn attempt<T>(
        &self,
        file: &FilePath,
        operation: impl FnOnce() -> Result<T, Fault>,
    ) -> Result<T, Error> {
        operation().map_err(|fault| match why_fenced_out(&self.staging, &self.term) {
            // A term that did open was replaced, not restored.
            Some(Fault::Refused(refusal, _)) => Fault::Refused(refusal, None).at(&self.directory),
            Some(other) => other.at(&self.directory),
            None => fault.at(&file.given),
        })
    }
}
