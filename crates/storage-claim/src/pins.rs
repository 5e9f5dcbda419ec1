//! Pins on single content ids.
//!
//! 1. One loop, in the session's task, serves all requests in turn. So at most one of them is ever
//!    ahead of a probe, however many callers wait.
//! 2. That loop counts the guards of each id. The server's locks are re-entrant within a session,
//!    so only this count keeps two tasks of one process apart.
//! 3. Each count belongs to a guard, made in the same step. A guard that its caller never receives
//!    is dropped, and gives the count back like any other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ownership_core::{Availability, DatabaseError, LockKey, Name, NameError};
use tokio::sync::{mpsc, oneshot};

use crate::plan::{CONTENT_PIN, MAINTENANCE};
use crate::{ClaimSession, Claimant, Lock, Mode, keys};

/// Further callers wait outside the queue.
const QUEUE: usize = 64;

/// Keeps cleanup away from content that is being read. Cheap to clone.
///
/// A pin is a lock on the owner's session. It is not recorded, and vanishes with the session before
/// its holder may know. **The safety of stored data must never rest on one.**
#[derive(Clone, Debug)]
pub struct Pins(Arc<Front>);

#[derive(Debug)]
struct Front {
    root: Name,
    may_pin: bool,
    may_take: bool,
    availability: Availability,
    requests: mpsc::Sender<Request>,
}

#[derive(Debug)]
struct Request {
    id: Name,
    lock: Lock,
    reply: oneshot::Sender<Result<PinGuard, PinError>>,
}

impl Pins {
    /// Pins `id` until the guard is dropped. Any number of tasks and processes may pin one id.
    ///
    /// # Errors
    ///
    /// [`PinError::Taken`] while cleanup has the id. Also if the root is not owned, the plan lacks
    /// `content-pin`, the id is bad, the pin limit is reached or the server refuses.
    ///
    /// # Cancel safety
    ///
    /// A dropped call leaves nothing pinned.
    pub async fn pin(&self, id: &str) -> Result<PinGuard, PinError> {
        self.request(id, Mode::Shared).await
    }

    /// Takes `id` for cleanup until the guard is dropped. Meanwhile, new pins are refused.
    ///
    /// # Errors
    ///
    /// [`PinError::Pinned`] if any task or process has the id. Otherwise as [`pin`](Self::pin),
    /// except that the plan must hold `maintenance`.
    ///
    /// # Cancel safety
    ///
    /// A dropped call leaves nothing taken.
    pub async fn try_take(&self, id: &str) -> Result<PinGuard, PinError> {
        self.request(id, Mode::Exclusive).await
    }

    async fn request(&self, id: &str, mode: Mode) -> Result<PinGuard, PinError> {
        let front = &*self.0;
        let root = || front.root.as_str().to_owned();
        let id = Name::new("content id", id)?;
        let (allowed, barrier) = match mode {
            Mode::Shared => (front.may_pin, CONTENT_PIN),
            Mode::Exclusive => (front.may_take, MAINTENANCE),
        };
        if !allowed {
            return Err(PinError::NotInPlan { root: root(), barrier });
        }
        let lock = Lock { key: keys::pin(&front.root, &id), mode };
        let (reply, replied) = oneshot::channel();
        let served = async {
            front.requests.send(Request { id, lock, reply }).await.ok()?;
            replied.await.ok()
        };
        // A request that hangs holds up the next probe, whose timeout then ends this wait.
        let outcome = front.availability.if_active(served).await.flatten();
        outcome.unwrap_or_else(|| Err(PinError::NotActive { root: root() }))
    }
}

/// A pinned or taken content id. Dropping it gives the id back, in the background.
#[derive(Debug)]
#[must_use = "the id is given back when the guard is dropped"]
pub struct PinGuard {
    key: LockKey,
    /// Bounded by the number of guards.
    dropped: mpsc::UnboundedSender<LockKey>,
}

impl Drop for PinGuard {
    fn drop(&mut self) {
        // If nobody listens, the session has ended, and its pins with it.
        let _ = self.dropped.send(self.key);
    }
}

/// Why an id was not pinned or taken. None of these ends ownership in itself.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PinError {
    /// Cleanup cannot take the id, because it is pinned or already taken.
    #[error("content \"{id}\" of root \"{root}\" is pinned")]
    #[non_exhaustive]
    Pinned {
        /// The root.
        root: String,
        /// The content id.
        id: String,
    },
    /// The id cannot be pinned, because cleanup has taken it.
    #[error("content \"{id}\" of root \"{root}\" is taken by cleanup")]
    #[non_exhaustive]
    Taken {
        /// The root.
        root: String,
        /// The content id.
        id: String,
    },
    /// The instance holds as many distinct ids as it may.
    #[error("{limit} ids of root \"{root}\" are pinned already; drop some, or raise the pin limit")]
    #[non_exhaustive]
    Limit {
        /// The root.
        root: String,
        /// The configured limit.
        limit: usize,
    },
    /// The instance has not claimed the root, or no longer owns it.
    #[error("root \"{root}\" is not owned")]
    #[non_exhaustive]
    NotActive {
        /// The root.
        root: String,
    },
    /// The plan lacks the barrier that the call needs.
    #[error("this needs the {barrier} barrier of root \"{root}\", which is not in the plan")]
    #[non_exhaustive]
    NotInPlan {
        /// The root.
        root: String,
        /// The barrier.
        barrier: &'static str,
    },
    /// The id is not a valid name.
    #[error(transparent)]
    Name(#[from] NameError),
    /// The server refused the lock, as when its lock table is full. While it stays full, probes
    /// fail too.
    #[error("cannot pin content of root \"{root}\": {error}")]
    #[non_exhaustive]
    Database {
        /// The root.
        root: String,
        /// The cause.
        error: DatabaseError,
    },
}

/// The serving side of [`Pins`].
#[derive(Debug)]
pub(crate) struct PinDesk {
    pins: Pins,
    limit: usize,
    requests: Mutex<Option<mpsc::Receiver<Request>>>,
}

impl PinDesk {
    pub(crate) fn new(claimant: &Claimant, availability: Availability) -> Self {
        let holds = |name| claimant.barriers.iter().any(|barrier| barrier.name.as_str() == name);
        let (requests, receiver) = mpsc::channel(QUEUE);
        let front = Front {
            root: claimant.root.clone(),
            may_pin: holds(CONTENT_PIN),
            may_take: holds(MAINTENANCE),
            availability,
            requests,
        };
        Self {
            pins: Pins(Arc::new(front)),
            limit: claimant.pin_limit,
            requests: Mutex::new(Some(receiver)),
        }
    }

    pub(crate) fn handle(&self) -> Pins {
        self.pins.clone()
    }

    /// Serves requests until a lock cannot be given back. What the session holds is then in doubt.
    pub(crate) async fn serve(&self, session: &dyn ClaimSession) -> DatabaseError {
        let requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(mut requests) = requests else { return std::future::pending().await };
        let (dropped, mut drops) = mpsc::unbounded_channel();
        let mut ledger = Ledger { desk: self, session, dropped, held: BTreeMap::new() };
        loop {
            // Drops come first, so that a task that drops its pin can take the id right after.
            let served = tokio::select! {
                biased;
                Some(key) = drops.recv() => ledger.give_back(key).await,
                Some(request) = requests.recv() => ledger.grant(request).await,
            };
            if let Err(error) = served {
                return error;
            }
        }
    }
}

struct Ledger<'a> {
    desk: &'a PinDesk,
    session: &'a dyn ClaimSession,
    dropped: mpsc::UnboundedSender<LockKey>,
    /// The locks that the session holds, each with its number of guards.
    held: BTreeMap<LockKey, (Lock, usize)>,
}

impl Ledger<'_> {
    async fn grant(&mut self, Request { id, lock, reply }: Request) -> Result<(), DatabaseError> {
        let root = self.desk.pins.0.root.as_str().to_owned();
        let limit = self.desk.limit;
        let granted = match self.held.get(&lock.key) {
            _ if reply.is_closed() => return Ok(()),
            Some((held, _)) => Ok(!held.conflicts_with(lock)),
            None if self.held.len() >= limit => Err(PinError::Limit { root: root.clone(), limit }),
            None => match self.session.try_pin(lock).await {
                Ok(granted) => Ok(granted),
                Err(error) => {
                    // A call that failed may have taken the lock all the same.
                    self.session.unpin(lock).await?;
                    Err(PinError::Database { root: root.clone(), error })
                }
            },
        };
        let outcome = granted.and_then(|granted| match (granted, lock.mode) {
            (true, _) => {
                self.held.entry(lock.key).or_insert((lock, 0)).1 += 1;
                Ok(PinGuard { key: lock.key, dropped: self.dropped.clone() })
            }
            (false, Mode::Shared) => Err(PinError::Taken { root, id: id.as_str().into() }),
            (false, Mode::Exclusive) => Err(PinError::Pinned { root, id: id.as_str().into() }),
        });
        drop(reply.send(outcome));
        Ok(())
    }

    async fn give_back(&mut self, key: LockKey) -> Result<(), DatabaseError> {
        match self.held.remove(&key) {
            Some((lock, 1)) => self.session.unpin(lock).await?,
            Some((lock, guards)) => drop(self.held.insert(key, (lock, guards - 1))),
            None => {}
        }
        Ok(())
    }
}
