//! Measures the library beside its baselines. Sides take turns within one run, so that a noisy
//! machine slows them alike, and only ratios are held against the goals.

mod claims;
mod command;
mod contender;
#[cfg(feature = "etcd")]
mod etcd;
mod fences;
mod floor;
mod owning;
mod report;
mod scale;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use ownership_testkit::Postgres;

use crate::contender::{Contender, Ours};
use crate::floor::Floor;

#[derive(Debug, Parser)]
struct Args {
    /// The parts to run; all by default
    parts: Vec<Part>,
    /// The ownerctl program to measure
    #[arg(long, default_value = "ownerctl")]
    ownerctl: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Cold,
    Handover,
    Contention,
    IsActive,
    Probe,
    Fences,
    Command,
    Scale,
}

/// A server that syncs its commits, with the default memory settings.
async fn durable_postgres() -> Result<Postgres> {
    let settings = [("fsync", "on"), ("shared_buffers", "128MB"), ("max_connections", "400")];
    let builder = settings.iter().fold(Postgres::builder(), |b, (name, to)| b.setting(name, to));
    Ok(builder.start().await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let postgres = durable_postgres().await?;
    let (ours, floor) = (Ours::new(&postgres.url()).await?, Floor::new(&postgres).await?);

    #[cfg(feature = "etcd")]
    let etcd = etcd::Etcd::start().await?;
    #[cfg(feature = "etcd")]
    let (peer, endpoint) = (Some(&etcd as &dyn Contender), Some(etcd.endpoint()));
    #[cfg(not(feature = "etcd"))]
    let (peer, endpoint): (Option<&dyn Contender>, Option<&str>) = (None, None);
    let sides: Vec<_> = [&ours as &dyn Contender, &floor].into_iter().chain(peer).collect();

    let cores = std::thread::available_parallelism()?;
    println!("PostgreSQL {}, fsync on, loopback, {cores} cores", postgres.major_version());
    for part in if args.parts.is_empty() { Part::value_variants() } else { &args.parts } {
        match part {
            Part::Cold => claims::cold(&sides).await?,
            Part::Handover => claims::handover(&sides).await?,
            Part::Contention => claims::contention(&sides).await?,
            Part::IsActive => owning::is_active(&postgres).await?,
            Part::Probe => owning::probe(&postgres).await?,
            Part::Fences => {
                fences::transaction(&postgres).await?;
                fences::file(&postgres).await?;
            }
            Part::Command => command::run(&args.ownerctl, &postgres.url(), endpoint).await?,
            Part::Scale => {
                scale::idle_owners().await?;
                scale::past_terms().await?;
            }
        }
    }
    Ok(())
}
