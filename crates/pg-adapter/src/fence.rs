//! Calling the SQL fence from Rust.

use ownership_core::{DatabaseError, Sequencer};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::error::from_driver;

/// The SQLSTATE that `ownership.fence` raises for a term that has ended.
pub const SQLSTATE_STALE: &str = "OW001";

/// The SQLSTATE that `ownership.fence` raises for a sequencer that is NULL, malformed, unknown to
/// the database, or a reader's.
pub const SQLSTATE_INVALID: &str = "OW002";

/// Makes `transaction` commit only while the term is open: once this has returned `Ok`, no
/// successor starts until the transaction has ended or been terminated.
///
/// It works on any connection to the same database, pooled or not, at any isolation level. Call it
/// before any savepoint that may be rolled back, because that drops the fence. It waits as long as
/// the connection's own timeouts let any statement wait.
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
/// Any error aborts the transaction.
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
