//! One connection, and the task that drives its socket.
//!
//! Every request is a single simple-protocol message. The server's `idle_session_timeout`, which
//! frees a silent owner's locks, does not run between the messages of the extended protocol, so a
//! cut in the middle of those would leave the locks held.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ownership_core::{DatabaseError, DatabaseErrorKind};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Connection, SimpleQueryMessage, SimpleQueryRow};

use crate::connect::{CancelRequest, Route, Stream};
use crate::error;

/// A connection to a primary. Dropping it closes the socket without waiting for replies.
pub struct Link {
    client: Client,
    driver: Driver,
    /// The sender is dropped once the socket is closed.
    end: watch::Receiver<Option<DatabaseError>>,
    warnings: Arc<AtomicU64>,
    /// The channel of the latest notification.
    heard: watch::Receiver<String>,
    route: Route,
    cancel_request: CancelRequest,
    server: Server,
}

/// What connecting found out about the other end of a [`Link`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// The host that was reached, as `name:port` or the path of a socket.
    pub host: String,
    /// Its `server_version_num`: 170002 for 17.2.
    pub version: u32,
    /// Whether the link is encrypted. Behind a pooler, this speaks for the way to the pooler.
    pub tls: bool,
    /// Whether the certificate was checked against trusted roots.
    pub certificate_verified: bool,
    /// Whether a pooler in session mode stands in between.
    pub session_pooler: bool,
    /// The session's `pg_backend_pid()`.
    pub backend_pid: i32,
}

/// Stops the task, if it still has one, when dropped.
struct Driver(Option<AbortHandle>);

impl Driver {
    fn abort(&self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.abort();
    }
}

impl Link {
    pub(crate) async fn new(
        client: Client,
        mut connection: Connection<Stream, Stream>,
        route: Route,
    ) -> Result<Self, DatabaseError> {
        let cancel_request = CancelRequest::of(&client).await?;
        let (hear, heard) = watch::channel(String::new());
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
                    Ok(AsyncMessage::Notification(notification)) => {
                        hear.send_replace(notification.channel().to_owned());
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
        let (driver, server) = (Driver(Some(driver.abort_handle())), Server::default());
        Ok(Self { client, driver, end, warnings, heard, route, cancel_request, server })
    }

    /// What connecting found out about the server.
    pub fn server(&self) -> &Server {
        &self.server
    }

    pub(crate) fn server_mut(&mut self) -> &mut Server {
        &mut self.server
    }

    /// The process id that the other end gave at login.
    pub(crate) fn login_pid(&self) -> i32 {
        self.cancel_request.process_id()
    }

    /// Completes when the latest notification is on `channel`, or the link has ended.
    pub(crate) async fn wait_to_hear(&self, channel: &str) {
        let _ = self.heard.clone().wait_for(|heard| heard == channel).await;
    }

    pub(crate) fn has_heard(&self, channel: &str) -> bool {
        *self.heard.borrow() == channel
    }

    /// Lets the driver run for as long as the client lives.
    pub(crate) fn into_client(mut self) -> Client {
        self.driver.0 = None;
        self.client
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

    /// Like [`query`](Self::query), for a message whose commit must be durable.
    ///
    /// With a synchronous standby down, such a commit keeps its locks for good, even after the
    /// socket is closed. So a caller that gives up must [`cancel`](Self::cancel) it. The server
    /// reports a cancelled wait as a success with a warning, which is an error here.
    pub(crate) async fn commit(
        &self,
        sql: &str,
    ) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        let warnings = self.warnings();
        let results = self.query(sql).await?;
        // A message that returns no row has written nothing, and its warning is about something else.
        if self.warnings() != warnings && results.iter().any(|rows| !rows.is_empty()) {
            let message =
                "the commit came with a warning, so a synchronous standby may not have it";
            return Err(DatabaseError::new(DatabaseErrorKind::Failed, message));
        }
        Ok(results)
    }

    /// A [`commit`](Self::commit) that cancels itself after `patience`, or when this future is
    /// dropped. It is for a link that is no claim's session, since a claim does its own cancelling.
    pub(crate) async fn commit_within(
        &self,
        sql: &str,
        patience: Duration,
    ) -> Result<Vec<Vec<SimpleQueryRow>>, DatabaseError> {
        let mut unanswered = CancelOnDrop(Some(self));
        let mut reply = pin!(self.commit(sql));
        let results = match tokio::time::timeout(patience, &mut reply).await {
            Ok(results) => results,
            Err(_) => {
                drop(self.cancel().await);
                reply.await.map_err(|cause| match error::code(&cause) {
                    Some(&SqlState::QUERY_CANCELED) => error::unreachable(format!(
                        "the server did not commit within {patience:?}; \
                         look for a session that blocks it"
                    )),
                    _ => cause,
                })
            }
        };
        unanswered.0 = None;
        results
    }

    /// How many warnings the server has sent. A request's are counted before its reply is seen.
    pub fn warnings(&self) -> u64 {
        self.warnings.load(Ordering::SeqCst)
    }

    /// Asks the server, over another connection, to cancel the running statement. Returns once the
    /// server has taken the request, or fails after the connect timeout.
    pub async fn cancel(&self) -> Result<(), DatabaseError> {
        self.route.cancel(&self.cancel_request).await
    }

    /// Completes when the socket is closed, with the cause.
    pub async fn ended(&self) -> DatabaseError {
        let mut end = self.end.clone();
        while end.changed().await.is_ok() {}
        let cause = end.borrow().clone();
        cause.unwrap_or_else(|| error::unreachable("the connection was closed"))
    }

    /// Closes the socket without waiting for the server.
    pub async fn destroy(&self) {
        self.driver.abort();
        self.ended().await;
    }
}

struct CancelOnDrop<'a>(Option<&'a Link>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let (Some(link), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) {
            let (route, request) = (link.route.clone(), link.cancel_request);
            runtime.spawn(async move { route.cancel(&request).await });
        }
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("server", &self.server).finish_non_exhaustive()
    }
}
