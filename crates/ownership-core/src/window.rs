//! The decisions of guarantee 1, as functions of two clock readings.

use std::time::Duration;

use clock::Reading;

use crate::{LossReason, Timing};

/// A smaller step is tolerated. It extends nothing, because elapsed time is the larger of the two.
const LARGEST_STEP_BACK: Duration = Duration::from_secs(2);

/// What is left at `now` of the window of a confirmed probe that was sent at `sent`.
#[inline]
pub(crate) fn left(timing: &Timing, sent: Reading, now: Reading) -> Result<Duration, LossReason> {
    let elapsed = now.elapsed_since(sent);
    if elapsed >= timing.window() {
        return Err(LossReason::WindowExpired);
    }
    let lag = now.wall_lag_since(sent);
    if lag > LARGEST_STEP_BACK {
        return Err(LossReason::ClockSteppedBack(lag));
    }
    Ok(timing.window() - elapsed)
}

/// Whether a reply that is seen at `now`, to a request sent at `sent`, may start a window.
pub(crate) fn check_reply(timing: &Timing, sent: Reading, now: Reading) -> Result<(), LossReason> {
    if now.elapsed_since(sent) >= timing.probe_timeout() {
        return Err(LossReason::ProbeTimedOut);
    }
    left(timing, sent, now).map(drop)
}
