use std::pin::Pin;

use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::{Clock, Moment, Reading};

// `std::time::Instant` stops while the machine is suspended. On Linux, CLOCK_BOOTTIME does not.
#[cfg(any(target_os = "linux", target_os = "android"))]
const MONOTONIC: ClockId = ClockId::Boottime;
// On macOS, CLOCK_MONOTONIC counts sleep. Where it does not, the wall clock covers for it.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
const MONOTONIC: ClockId = ClockId::Monotonic;

/// The operating system's clocks. Sleeping needs a tokio runtime with timers enabled.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn now(&self) -> Reading {
        // In this order, a pause between the two reads puts the wall clock ahead, which is counted
        // as the elapsed time that it is. In the other order it would look like a step back.
        let monotonic = Moment { nanos: nanos(clock_gettime(MONOTONIC)).unsigned_abs() };
        Reading { monotonic, wall: nanos(clock_gettime(ClockId::Realtime)) }
    }

    fn sleep_until(&self, deadline: Moment) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            loop {
                let left = deadline.since(self.now().monotonic);
                if left.is_zero() {
                    return;
                }
                tokio::time::sleep(left).await;
            }
        })
    }
}

#[inline]
fn nanos(time: Timespec) -> i64 {
    time.tv_sec.saturating_mul(1_000_000_000).saturating_add(time.tv_nsec as _)
}
