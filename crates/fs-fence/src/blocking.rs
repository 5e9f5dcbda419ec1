//! Keeping system calls off the runtime's own threads.

use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use tokio::runtime::Handle;

use crate::Error;
use crate::error::Fault;

/// Whoever awaits a piece of blocking work.
pub(crate) struct Caller(pub Weak<()>);

impl Caller {
    pub fn has_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}

/// Does `work` on `path` in one hop to the blocking pool.
pub(crate) async fn run<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Caller) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let waiting = Arc::new(());
    let caller = Caller(Arc::downgrade(&waiting));
    let done = tokio::task::spawn_blocking(move || work(&caller)).await;
    done.map_err(|cause| Fault::Io(io::Error::other(cause)).at(path))?
}

/// Holds a value whose drop makes system calls, and drops it in the blocking pool.
#[derive(Debug)]
pub(crate) struct DropInPool<T: Send + 'static>(pub Option<T>);

impl<T: Send + 'static> Drop for DropInPool<T> {
    fn drop(&mut self) {
        // With no runtime, or one that is shutting down, the value is dropped here.
        if let (Some(value), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}
