//! Turns the driver's errors into ones that name the cause and can be branched on.

use std::error::Error;

use ownership_core::{DatabaseError, DatabaseErrorKind as Kind};
use tokio_postgres::error::{DbError, SqlState};

pub(crate) fn from_driver(error: tokio_postgres::Error) -> DatabaseError {
    // The driver's own `Display` leaves out the server's message and the system's.
    let described = match (error.as_db_error(), error.source()) {
        (Some(server), _) => from_server(server),
        (None, Some(cause)) => DatabaseError::new(Kind::Unreachable, format!("{error}: {cause}")),
        (None, None) => DatabaseError::new(Kind::Unreachable, error.to_string()),
    };
    described.caused_by(error)
}

fn from_server(error: &DbError) -> DatabaseError {
    let code = error.code();
    let (kind, remedy) = match *code {
        SqlState::INSUFFICIENT_PRIVILEGE => {
            (Kind::NotPermitted, Some("have an administrator run `ownerctl init --grant ROLE`"))
        }
        SqlState::INVALID_CATALOG_NAME => (Kind::LoginRefused, None),
        SqlState::TOO_MANY_CONNECTIONS
        | SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT
        | SqlState::ADMIN_SHUTDOWN
        | SqlState::CRASH_SHUTDOWN
        | SqlState::CANNOT_CONNECT_NOW
        | SqlState::IDLE_SESSION_TIMEOUT => (Kind::Unreachable, None),
        _ if code.code().starts_with("08") => (Kind::Unreachable, None),
        _ if code.code().starts_with("28") => (Kind::LoginRefused, None),
        _ => (Kind::Failed, error.hint()),
    };
    let message = format!("{} (SQLSTATE {})", error.message(), code.code());
    match remedy {
        Some(remedy) => DatabaseError::new(kind, format!("{message}; {remedy}")),
        None => DatabaseError::new(kind, message),
    }
}

/// The server said something that the statement cannot produce.
pub(crate) fn unexpected(what: impl std::fmt::Display) -> DatabaseError {
    DatabaseError::new(Kind::Failed, format!("unexpected reply from the server: {what}"))
}
