//! What it costs to be an owner: asking, and probing.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ownership_testkit::Postgres;
use rustix::time::{ClockId, clock_gettime};
use storage_ownership::{StorageOwnership, Timing};
use tokio::time::sleep;

use crate::report::{Goal, Samples, heading, verdict};

#[cfg(target_os = "linux")]
const MONOTONIC: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const MONOTONIC: ClockId = ClockId::Monotonic;

pub async fn is_active(postgres: &Postgres) -> Result<()> {
    heading("is_active()");
    let ownership = StorageOwnership::builder(&postgres.url(), "asking").build()?;
    ownership.claim().await?;
    let available = ownership.availability();
    let (mut ours, mut clocks) = (Samples::default(), Samples::default());
    for _ in 0..200 {
        ours.add(nanos_per_call(|| black_box(&available).is_active()));
        clocks.add(nanos_per_call(|| (clock_gettime(MONOTONIC), clock_gettime(ClockId::Realtime))));
    }
    ensure!(available.is_active(), "ownership was lost, so the samples are of the wrong path");
    ours.print("is_active()", "ns");
    clocks.print("its two clock reads", "ns");
    verdict("ours / clock reads", ours.median() / clocks.median(), Goal::AtMost(1.5));
    Ok(ownership.close().await?)
}

fn nanos_per_call<T>(call: impl Fn() -> T) -> f64 {
    const CALLS: u32 = 50_000;
    let started = Instant::now();
    (0..CALLS).for_each(|_| drop(black_box(call())));
    started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
}

pub async fn probe(postgres: &Postgres) -> Result<()> {
    heading("A probe's round trip");
    let interval = Duration::from_millis(2);
    let timing = Timing::new(interval, Duration::from_secs(2), Duration::from_secs(8))?;
    let ownership = StorageOwnership::builder(&postgres.url(), "probing").timing(timing).build()?;
    ownership.claim().await?;
    let (available, other) = (ownership.availability(), postgres.connect().await?);

    let mut samples = [Samples::default(), Samples::default()];
    for _ in 0..10 {
        for (locks, samples) in [0, 10_000].into_iter().zip(&mut samples) {
            let hold =
                format!("SELECT count(pg_advisory_lock(n)) FROM generate_series(1, {locks}) n");
            other.batch_execute(&format!("SELECT pg_advisory_unlock_all(); {hold}")).await?;
            for _ in 0..50 {
                sleep(3 * interval).await;
                available.snapshot().probe_latency.into_iter().for_each(|t| samples.add_millis(t));
            }
        }
    }
    ensure!(available.is_active(), "ownership was lost");
    samples[0].print("no other locks", "ms");
    samples[1].print("10,000 locks held by others", "ms");
    verdict("with / without", samples[1].median() / samples[0].median(), Goal::AtMost(2.0));
    Ok(ownership.close().await?)
}
