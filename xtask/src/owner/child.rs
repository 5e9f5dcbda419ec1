//! `xtask owner SPEC`: the process behind an [`Owner`](super::Owner).

use std::io::{self, Write};
use std::process;
use std::time::Duration;

use anyhow::{Context, Result};
use storage_ownership::{StorageOwnership, Takeover, Term, Timing};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::sleep;

use super::{Order, Report, Spec, Store, now};

/// How often an owner looks at its state, and so the resolution of its period's end.
const SAMPLE: Duration = Duration::from_millis(5);

pub async fn run(spec: &str) -> Result<()> {
    let spec: Spec = serde_json::from_str(spec)?;
    // Returning would wait for the thread that reads standard input.
    match own(&spec).await {
        Ok(()) => process::exit(0),
        Err(error) => {
            eprintln!("owner {}: {error:#}", spec.label);
            process::exit(1)
        }
    }
}

async fn own(spec: &Spec) -> Result<()> {
    let [interval, probe_timeout, window] = spec.timing;
    let ownership = StorageOwnership::builder(&spec.url, &spec.root)
        .label(&spec.label)
        .role(spec.role.parse()?)
        .timing(Timing::new(interval, probe_timeout, window)?)
        .takeover(if spec.immediate { Takeover::Immediate } else { Takeover::Safe })
        .build()?;

    let report_waiting = async {
        while ownership.waiting_for().is_none() {
            sleep(SAMPLE).await;
        }
        report(&Report::Waiting);
        std::future::pending().await
    };
    let term = tokio::select! {
        term = ownership.claim() => term?,
        never = report_waiting => never,
    };
    report(&Report::Claimed { token: term.token(), at: now().nanos });

    tokio::select! {
        outcome = obey(spec, &ownership, &term) => outcome,
        never = report_activity(spec, &ownership) => never,
    }
}

async fn report_activity<T>(spec: &Spec, ownership: &StorageOwnership) -> T {
    loop {
        let before = now();
        if !ownership.is_active() {
            break;
        }
        report(&Report::Active { at: before.nanos });
        let _ = tokio::time::timeout(SAMPLE, ownership.lost()).await;
    }
    report(&Report::Lost { at: now().nanos, reason: ownership.lost().await.to_string() });
    if spec.closes_on_loss {
        // A failure shows in how long the successor waits.
        let _ = ownership.close().await;
    }
    std::future::pending().await
}

async fn obey(spec: &Spec, ownership: &StorageOwnership, term: &Term) -> Result<()> {
    let mut store = match &spec.store {
        Some(folder) => Some(Store::open(&spec.url, folder, term.sequencer()).await?),
        None => None,
    };
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = orders.next_line().await? {
        report(&Report::Reply(match serde_json::from_str(&line)? {
            Order::Check if ownership.is_active() => Ok(()),
            Order::Check => Err(ownership.lost().await.to_string()),
            Order::Write(resource, value) => {
                store.as_mut().context("it has no store")?.write(resource, &value).await?
            }
            Order::Close => ownership.close().await.map_err(|error| error.to_string()),
        }));
    }
    Ok(())
}

fn report(report: &Report) {
    let line = serde_json::to_string(report).expect("a report is plain data");
    if writeln!(io::stdout(), "{line}").is_err() {
        // The parent has gone.
        process::exit(0);
    }
}
