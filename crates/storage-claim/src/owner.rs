//! The once-only lifecycle of an instance.
//!
//! 1. At most one claim runs at a time (`claiming`), and none once one has succeeded.
//! 2. Each claim has a task of its own, which holds `turn` until its connection has ended. So a
//!    retry and `close()` both wait for an earlier clean-up.
//! 3. The belief has ended before `stop` is set, so the task gives nothing back while active.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clock::{Clock, Moment, SystemClock};
use ownership_core::{Availability, Belief, DatabaseError, LossReason, Sequencer, State};
use tokio::sync::{SetOnce, oneshot};

use crate::pins::PinDesk;
use crate::tenure::{self, Offer};
use crate::{Authority, ClaimError, Claimant, CloseError, Obstacle, Pins};

/// Runs a task to its end in the background.
pub type Spawn = Arc<dyn Fn(Pin<Box<dyn Future<Output = ()> + Send>>) + Send + Sync>;

/// Everything that an instance takes from the world, so that a test can replace all of it.
#[derive(Clone)]
pub struct Environment {
    /// Grants the locks.
    pub authority: Arc<dyn Authority>,
    /// Tells the time.
    pub clock: Arc<dyn Clock>,
    /// Runs the claim's task.
    pub spawn: Spawn,
}

impl Environment {
    /// `authority`, the system's clock, and whichever tokio runtime polls the claim.
    pub fn new(authority: Arc<dyn Authority>) -> Self {
        let spawn = Arc::new(|task| drop(tokio::spawn(task)));
        Self { authority, clock: Arc::new(SystemClock), spawn }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").field("authority", &self.authority).finish_non_exhaustive()
    }
}

/// One successful claim. Cheap to clone. Dropping it gives nothing back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term(Sequencer);

impl Term {
    /// The term's number. It only grows within a root, and fits a positive `bigint`.
    pub fn token(&self) -> u64 {
        self.0.token()
    }

    /// The term as one line of text, which is what the fences take.
    pub fn sequencer(&self) -> &Sequencer {
        &self.0
    }
}

/// How to close.
///
/// ```
/// # use std::time::Duration;
/// # use storage_claim::CloseOptions;
/// let options = CloseOptions::new().wait_for_guards(Duration::from_secs(30)).exit_status(0);
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct CloseOptions {
    wait_for_guards: Option<Duration>,
    exit_status: Option<i32>,
}

impl CloseOptions {
    /// The options of a plain `close()`.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long to wait for work in flight. The default is one window. Probes go on meanwhile, and
    /// [`Guard::lost`](ownership_core::Guard::lost) tells the work if one fails.
    pub fn wait_for_guards(self, limit: Duration) -> Self {
        Self { wait_for_guards: Some(limit), ..self }
    }

    /// Records how the work ended in the term's history. For a term with a job, `close` then waits
    /// until that record is durable.
    pub fn exit_status(self, status: i32) -> Self {
        Self { exit_status: Some(status), ..self }
    }
}

/// One instance: at most one term, ever.
pub struct Owner {
    shared: Arc<Shared>,
    spawn: Spawn,
    claiming: AtomicBool,
}

/// What an instance shares with its task.
pub(crate) struct Shared {
    pub(crate) claimant: Claimant,
    pub(crate) authority: Arc<dyn Authority>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) belief: Arc<Belief>,
    pub(crate) availability: Availability,
    pub(crate) pins: PinDesk,
    pub(crate) stop: SetOnce<Stop>,
    /// Held by the running task, which leaves the result of closing in it.
    pub(crate) turn: tokio::sync::Mutex<Result<(), CloseError>>,
    obstacle: Mutex<Option<Obstacle>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    /// `close()` was called, and waits for the guards until `deadline`.
    Close {
        deadline: Moment,
        exit_status: Option<i32>,
    },
    Drop,
}

impl Owner {
    /// An instance that has done nothing yet.
    pub fn new(claimant: Claimant, environment: Environment) -> Self {
        let Environment { authority, clock, spawn } = environment;
        let belief = Arc::new(Belief::new(claimant.root.clone(), claimant.timing, clock.clone()));
        let availability = Availability::new(belief.clone());
        let shared = Shared {
            pins: PinDesk::new(&claimant, availability.clone()),
            claimant,
            authority,
            clock,
            belief,
            availability,
            stop: SetOnce::new(),
            turn: tokio::sync::Mutex::new(Ok(())),
            obstacle: Mutex::default(),
        };
        Self { shared: Arc::new(shared), spawn, claiming: AtomicBool::new(false) }
    }

    /// The instance's availability.
    #[inline]
    pub fn availability(&self) -> &Availability {
        &self.shared.availability
    }

    /// The instance's pins.
    pub fn pins(&self) -> Pins {
        self.shared.pins.handle()
    }

    /// What the running claim is waiting for, if anything.
    pub fn waiting_for(&self) -> Option<Obstacle> {
        self.shared.obstacle.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Claims the root, waiting up to `wait` for live holders.
    pub async fn claim(&self, wait: Duration) -> Result<Term, ClaimError> {
        let shared = &self.shared;
        let closed = || ClaimError::Closed { root: shared.root() };
        if self.claiming.swap(true, Ordering::AcqRel) {
            return Err(ClaimError::InProgress { root: shared.root() });
        }
        let _claiming = ClearOnDrop(&self.claiming);
        let snapshot = shared.availability.snapshot();
        if snapshot.token.is_some() {
            return Err(ClaimError::AlreadyClaimed { root: shared.root() });
        }
        if snapshot.state != State::Waiting {
            return Err(closed());
        }

        let (caller, outcome) = oneshot::channel();
        (self.spawn)(Box::pin(tenure::run(shared.clone(), shared.now() + wait, caller)));
        let Offer { grant, deciding } = outcome.await.map_err(|_| closed())??;
        let activated = match deciding.is_closed() {
            true => Err(LossReason::Dropped),
            false => shared.belief.activate(grant.sequencer.token(), grant.sent),
        };
        drop(deciding);

        let Err(reason) = activated else { return Ok(Term(grant.sequencer)) };
        drop(shared.turn.lock().await);
        Err(match reason {
            LossReason::Closed | LossReason::Dropped => closed(),
            _ => ClaimError::TooSlow { root: shared.root() },
        })
    }

    /// Becomes inactive, and waits until the task has given everything back. Only the first call's
    /// options count, and every call gets the same result.
    pub async fn close(&self, options: CloseOptions) -> Result<(), CloseError> {
        let shared = &self.shared;
        shared.belief.close();
        let patience = options.wait_for_guards.unwrap_or(shared.claimant.timing.window());
        let deadline = shared.now() + patience;
        let _ = shared.stop.set(Stop::Close { deadline, exit_status: options.exit_status });
        shared.turn.lock().await.clone()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if !self.shared.stop.initialized() {
            self.shared.belief.lose(LossReason::Dropped);
            let _ = self.shared.stop.set(Stop::Drop);
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.availability.fmt(f)
    }
}

impl Shared {
    pub(crate) fn now(&self) -> Moment {
        self.clock.now().monotonic
    }

    pub(crate) fn root(&self) -> String {
        self.claimant.root.as_str().into()
    }

    pub(crate) fn database_error(&self, error: DatabaseError) -> ClaimError {
        ClaimError::Database { root: self.root(), error }
    }

    pub(crate) fn set_obstacle(&self, obstacle: Option<Obstacle>) {
        *self.obstacle.lock().unwrap_or_else(PoisonError::into_inner) = obstacle;
    }
}

struct ClearOnDrop<'a>(&'a AtomicBool);

impl Drop for ClearOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}
