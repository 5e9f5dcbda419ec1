//! Closing the lost terms that no successor waits for, above all those of readers.

use std::convert::Infallible;
use std::time::Duration;

use crate::owner::Shared;
use crate::watch::Watch;
use crate::{ClaimSession, Verdict};

/// A claim that had to wait is in a queue of owners, whose turns are often shorter than this. They
/// could close no other term, and are spared the request.
const FIRST_ROUND_AFTER_WAITING: Duration = Duration::from_millis(20);
/// With nothing to watch, an owner looks again after this many windows.
const IDLE_WINDOWS: u32 = 8;

/// Runs beside the heartbeat, which also bounds its requests: a probe queues behind them. A failed
/// request costs only tidiness, so it is tried again in the next round.
pub(crate) async fn sweep(shared: &Shared, session: &dyn ClaimSession, waited: bool) -> Infallible {
    if waited {
        shared.clock.sleep_until(shared.now() + FIRST_ROUND_AFTER_WAITING).await;
    }
    let mut watch = Watch::default();
    loop {
        let asked = shared.now();
        let terms = session.lost_terms().await.unwrap_or_default();
        watch.observe(terms, asked, shared.now());

        let mut next_round = asked + shared.claimant.timing.window() * IDLE_WINDOWS;
        for seen in watch.iter() {
            if !seen.over {
                next_round = next_round.min(seen.due);
            } else if let Ok(true) =
                session.end_term(seen.term.nonce, Verdict::Swept, Duration::ZERO).await
            {
                // There may be more than one read returns.
                next_round = next_round.min(asked + shared.claimant.timing.interval());
            }
        }
        shared.clock.sleep_until(next_round).await;
    }
}
