//! Passwords that are not in the connection string.

use std::error::Error;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use ownership_core::{DatabaseError, DatabaseErrorKind};

pub(super) type Cause = Box<dyn Error + Send + Sync>;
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

    /// A failure counts as transient: a token service has outages like any other.
    pub(super) async fn ask(&self) -> Result<String, DatabaseError> {
        (self.0)().await.map_err(|cause| {
            let message = format!("the password callback failed: {cause}");
            DatabaseError::new(DatabaseErrorKind::Unreachable, message)
        })
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}
