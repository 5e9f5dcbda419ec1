//! Paths that stay inside the fenced directory.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use crate::Error;
use crate::dir::{Dir, tolerate};
use crate::error::Fault;
use crate::layout::FOLDER;

const SYMLINK: Fault = Fault::InvalidPath("it leads through a symbolic link");
pub(crate) const DIRECTORY: Fault = Fault::InvalidPath("it names a directory");

/// A path whose text is acceptable. Symbolic links are refused as it is walked.
#[derive(Clone, Debug)]
pub(crate) struct FilePath {
    pub given: PathBuf,
    pub parents: Vec<OsString>,
    pub name: OsString,
}

impl FilePath {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let refuse = |problem| Fault::InvalidPath(problem).at(path);
        let mut names = Vec::new();
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => return Err(refuse("it contains \"..\"")),
                Component::RootDir | Component::Prefix(_) => return Err(refuse("it is absolute")),
                // In any case, as some filesystems ignore it; at any depth, as fences may nest.
                Component::Normal(name) if name.eq_ignore_ascii_case(FOLDER) => {
                    return Err(refuse("it enters the fence's own folder"));
                }
                Component::Normal(name) if name.len() > 255 => {
                    return Err(refuse("a name in it is longer than 255 bytes"));
                }
                Component::Normal(name) => names.push(name.to_owned()),
            }
        }
        let text = path.as_os_str().as_bytes();
        if text.contains(&0) {
            return Err(refuse("it contains a NUL byte"));
        }
        if text.len() > 1024 {
            return Err(refuse("it is longer than 1024 bytes"));
        }
        match names.pop() {
            Some(name) if text.ends_with(name.as_bytes()) => {
                Ok(Self { given: path.to_owned(), parents: names, name })
            }
            _ => Err(refuse("it does not end in a file's name")),
        }
    }
}

/// The subdirectory of that name, if there is one.
pub(crate) fn descend(dir: &Dir, name: &OsStr) -> Result<Option<Dir>, Fault> {
    tolerate(ErrorKind::NotFound, dir.child(name)).or_else(|cause| match dir.kind(name)? {
        Some(FileType::Symlink) => Err(SYMLINK),
        Some(FileType::Directory) | None => Err(cause.into()),
        Some(_) => Err(Fault::InvalidPath("it leads through a file")),
    })
}

/// Whether a file has that name. Refuses a directory and a symbolic link.
pub(crate) fn is_file(dir: &Dir, name: &OsStr) -> Result<bool, Fault> {
    match dir.kind(name)? {
        Some(FileType::Directory) => Err(DIRECTORY),
        Some(FileType::Symlink) => Err(SYMLINK),
        other => Ok(other.is_some()),
    }
}
