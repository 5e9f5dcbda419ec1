//! One connection, and the task that drives its socket.
//!
//! Every request is a single simple-protocol message. The server's `idle_session_timeout`, which
//! frees a silent owner's locks, does not run between the messages of the extended protocol, so a
//! cut in the middle of those would leave the locks held.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ownership_core::{DatabaseError, DatabaseErrorKind};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_postgres::{AsyncMessage, Client, Connection, NoTls, SimpleQueryMessage, SimpleQueryRow};

use crate::error;

/// A connection to a primary. Dropping it closes the socket without waiting for replies.
#[derive(Debug)]
pub struct Link {
    client: Client,
    driver: AbortHandle,
    /// The sender is dropped once the socket is closed.
    end: watch::Receiver<Option<DatabaseError>>,
    warnings: Arc<AtomicU64>,
}

impl Link {
    pub(crate) fn new<S, T>(client: Client, mut connection: Connection<S, T>) -> Self
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (report, end) = watch::channel(None);
        let warnings = Arc::new(AtomicU64::new(0));
        let counter = warnings.clone();
        let driver = tokio::spawn(async move {
            // A FATAL on an idle session surfaces only here.
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match message {
                    Ok(AsyncMessage::Notice(notice)) if notice.code().code().starts_with("01") => {
                        counter.fetch_add(1, Ordering::SeqCst);
                    }
                    Ok(_) => {}
                    Err(cause) => {
                        report.send_replace(Some(error::from_driver(cause)));
                        break;
                    }
                }
            }
            drop(connection);
        });
        Self { client, driver: driver.abort_handle(), end, warnings }
    }

    /// Sends `sql` as one message, and returns the rows of each statement that has columns.
    ///
    /// Requests go out in the order in which their futures are first polled. Dropping the future
    /// cancels nothing.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        let messages = match self.client.simple_query(sql).await {
            Ok(messages) => messages,
            Err(cause) if cause.is_closed() => return Err(self.ended().await),
            Err(cause) => return Err(error::from_driver(cause)),
        };
        let mut results: Vec<Vec<_>> = Vec::new();
        for message in messages {
            match (message, results.last_mut()) {
                (SimpleQueryMessage::RowDescription(_), _) => results.push(Vec::new()),
                (SimpleQueryMessage::Row(row), Some(rows)) => rows.push(row),
                _ => {}
            }
        }
        Ok(results)
    }

    /// How many warnings the server has sent. A request's are counted before its reply is seen.
    pub fn warnings(&self) -> u64 {
        self.warnings.load(Ordering::SeqCst)
    }

    /// Asks the server, over another connection, to cancel the running statement.
    pub async fn cancel(&self) -> Result<(), DatabaseError> {
        self.client.cancel_token().cancel_query(NoTls).await.map_err(error::from_driver)
    }

    /// Completes when the socket is closed, with the cause.
    pub async fn ended(&self) -> DatabaseError {
        let mut end = self.end.clone();
        while end.changed().await.is_ok() {}
        let cause = end.borrow().clone();
        cause.unwrap_or_else(|| {
            DatabaseError::new(DatabaseErrorKind::Unreachable, "the connection was closed")
        })
    }

    /// Closes the socket without waiting for the server.
    pub async fn destroy(&self) {
        self.driver.abort();
        self.ended().await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
