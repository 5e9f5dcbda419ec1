//! The system calls, each on one name in a directory that is held by descriptor.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, RenameFlags};
use rustix::path::Arg;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// No method follows a symbolic link, except [`Dir::open`].
#[derive(Debug)]
pub(crate) struct Dir(File);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        call(|| fs::open(path, DIRECTORY, Mode::empty())).map(|fd| Self(fd.into()))
    }

    pub fn child(&self, name: impl Arg) -> io::Result<Self> {
        call(|| fs::openat(&self.0, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()))
            .map(|fd| Self(fd.into()))
    }

    pub fn open_file(&self, name: &str) -> io::Result<File> {
        call(|| fs::openat(&self.0, name, FILE | OFlags::RDONLY, Mode::empty())).map(File::from)
    }

    pub fn create_file(&self, name: &str) -> io::Result<File> {
        let flags = FILE | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        call(|| fs::openat(&self.0, name, flags, Mode::from_raw_mode(0o666))).map(File::from)
    }

    pub fn create_dir(&self, name: &str) -> io::Result<()> {
        call(|| fs::mkdirat(&self.0, name, Mode::from_raw_mode(0o777)))
    }

    /// What has that name, if anything.
    pub fn kind(&self, name: impl Arg) -> io::Result<Option<FileType>> {
        let stat = call(|| fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW));
        Ok(tolerate(ErrorKind::NotFound, stat)?.map(|stat| FileType::from_raw_mode(stat.st_mode)))
    }

    pub fn rename(&self, name: impl Arg, to: &Self, new: impl Arg) -> io::Result<()> {
        call(|| fs::renameat(&self.0, name, &to.0, new))
    }

    /// Renames, unless something has the new name already.
    pub fn rename_if_free(&self, name: &str, to: &Self, new: impl Arg) -> io::Result<()> {
        let renamed = call(|| fs::renameat_with(&self.0, name, &to.0, new, RenameFlags::NOREPLACE));
        tolerate(ErrorKind::AlreadyExists, renamed).map(drop)
    }

    pub fn link(&self, name: &OsStr, to: &Self, new: &str) -> io::Result<()> {
        call(|| fs::linkat(&self.0, name, &to.0, new, AtFlags::empty()))
    }

    /// Removes a file or an empty directory, if it is still there.
    pub fn discard(&self, name: impl Arg + Copy) -> io::Result<()> {
        let unlink =
            |flags| tolerate(ErrorKind::NotFound, call(|| fs::unlinkat(&self.0, name, flags)));
        match unlink(AtFlags::empty()) {
            // Linux and macOS, in that order, on meeting a directory.
            Err(e) if matches!(e.kind(), ErrorKind::IsADirectory | ErrorKind::PermissionDenied) => {
                unlink(AtFlags::REMOVEDIR).map(drop)
            }
            other => other.map(drop),
        }
    }

    /// Not a snapshot: a name that is added or removed meanwhile may be missed.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        let mut entries = call(|| fs::Dir::read_from(&self.0))?;
        let mut names = Vec::new();
        while let Some(entry) = call(|| entries.read().transpose())? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                names.push(name.to_owned());
            }
        }
        Ok(names)
    }

    pub fn sync(&self) -> io::Result<()> {
        call(|| self.0.sync_all())
    }

    /// Locks the directory until this value is dropped or the process ends. Never waits.
    pub fn try_lock(&self) -> io::Result<bool> {
        let locked = call(|| fs::flock(&self.0, FlockOperation::NonBlockingLockExclusive));
        Ok(tolerate(ErrorKind::WouldBlock, locked)?.is_some())
    }

    /// Closing is not enough while a child process, between fork and exec, shares the descriptor.
    pub fn unlock(&self) {
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// Makes a system call. Tests pause, fail or kill the caller here.
pub(crate) fn call<T, E: Into<io::Error>>(call: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    #[cfg(test)]
    crate::tests::step()?;
    call().map_err(Into::into)
}

/// Turns one kind of error into `None`.
pub(crate) fn tolerate<T>(kind: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        other => other.map(Some),
    }
}
