//! Calling the SQL fence from Rust.

use ownership_core::{DatabaseError, Sequencer};
use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::error::{code, from_driver};

/// The SQLSTATE that `ownership.fence` raises for a term that has ended.
pub const SQLSTATE_STALE: &str = "OW001";

/// The SQLSTATE that `ownership.fence` raises for a sequencer that is NULL, malformed, unknown to
/// the database, or a reader's.
pub const SQLSTATE_INVALID: &str = "OW002";

/// Makes `transaction` commit only while the term is open: once this has returned `Ok`, no
/// successor starts until the transaction has ended or been terminated.
///
/// It works on any connection to the same database, pooled or not, at any isolation level. Call it
/// first: rolling back to an earlier savepoint drops the fence. It waits only while the term is
/// being ended: for the half second that transactions in flight are given, and for as long as an
/// eviction or a durable close then waits for a synchronous standby.
///
/// ```no_run
/// # use pg_adapter::fence;
/// # async fn example(client: &mut tokio_postgres::Client, sequencer: &ownership_core::Sequencer)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let transaction = client.transaction().await?;
/// fence(&transaction, sequencer).await?;
/// transaction.execute("UPDATE object SET size = 7 WHERE name = 'a'", &[]).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`FenceError::Stale`] once the term has ended, [`FenceError::Invalid`] for a sequencer that may
/// not write here, and [`FenceError::Database`] for the rest. Each aborts the transaction.
pub async fn fence(transaction: &Transaction<'_>, sequencer: &Sequencer) -> Result<(), FenceError> {
    let call = "SELECT ownership.fence($1)";
    let Err(error) = transaction.query_typed(call, &[(&sequencer.as_str(), Type::TEXT)]).await
    else {
        return Ok(());
    };
    Err(match error.as_db_error().map(|error| (error.code().code(), error.message().into())) {
        Some((SQLSTATE_STALE, message)) => FenceError::Stale { message },
        Some((SQLSTATE_INVALID, message)) => FenceError::Invalid { message },
        _ => FenceError::Database(from_driver(error)),
    })
}

/// Why a transaction did not pass the SQL fence.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FenceError {
    /// The term has ended. Stop writing: no retry will pass.
    #[error("{message}")]
    #[non_exhaustive]
    Stale {
        /// The server's words, which name the stale token and the current one.
        message: String,
    },
    /// The sequencer is a reader's, or this database does not know it.
    #[error("{message}")]
    #[non_exhaustive]
    Invalid {
        /// The server's words.
        message: String,
    },
    /// The call itself failed. The term may still be open.
    #[error("the fence could not be checked: {0}")]
    Database(DatabaseError),
}

impl FenceError {
    /// The SQLSTATE, if the server sent one. A loop that retries serialization failures (`40001`)
    /// should retry them here too.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Stale { .. } => Some(SQLSTATE_STALE),
            Self::Invalid { .. } => Some(SQLSTATE_INVALID),
            Self::Database(error) => code(error).map(SqlState::code),
        }
    }
}
