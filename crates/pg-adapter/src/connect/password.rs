//! Passwords that are not in the connection string.

use std::error::Error;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::{fs, io};

use ownership_core::DatabaseError;

use crate::error;

type Cause = Box<dyn Error + Send + Sync>;
type Answer = Pin<Box<dyn Future<Output = Result<String, Cause>> + Send>>;

/// The caller's source of passwords.
#[derive(Clone)]
pub(super) struct Callback(Arc<dyn Fn() -> Answer + Send + Sync>);

impl Callback {
    pub(super) fn new<F, E>(callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Cause>,
    {
        Self(Arc::new(move || {
            let answer = callback();
            Box::pin(async { answer.await.map_err(Into::into) })
        }))
    }

    /// A failure is transient, or one outage of a token service would end a standby's wait. A
    /// callback that never works still fails a claim, at its first connect.
    pub(super) async fn ask(&self) -> Result<String, DatabaseError> {
        let answer = (self.0)().await;
        answer.map_err(|cause| error::unreachable(format!("the password callback failed: {cause}")))
    }
}

/// Reads a password file, under libpq's conditions. It blocks.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("others have access to it; run chmod 600 on it"));
    }
    fs::read(path)
}

/// The password on the first line of `file` that matches a host, port, database and user.
pub(super) fn look_up(file: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let mut lines = file.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#"));
    let password = lines.find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for wanted in wanted {
            let any = rest.starts_with(b"*:");
            let (text, tail) = field(rest);
            rest = tail.filter(|_| any || text == wanted.as_bytes())?;
        }
        Some(field(rest).0)
    });
    password.filter(|password| !password.is_empty())
}

/// The text up to the first unescaped colon, and what follows the colon if there is one.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let mut text = Vec::new();
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b':' => return (text, Some(bytes.as_slice())),
            b'\\' => text.push(*bytes.next().unwrap_or(byte)),
            _ => text.push(*byte),
        }
    }
    (text, None)
}
