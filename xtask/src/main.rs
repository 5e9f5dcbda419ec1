//! Repository chores. Each is a module with a `run` function, a variant of [`Chore`] and an arm in [`run`].

mod bench;
mod cargo;
mod ci;
mod conda;
mod demo;
mod faults;
mod integration;
mod keeper;
mod owner;
mod process;
mod servers;
mod simulate;
mod torture;

use std::process::ExitCode;

use clap::Parser;

/// Repository chores.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Measure against etcd and a hand-written lock
    Bench(bench::Args),
    /// Check formatting, lints and docs, and run every test
    Ci,
    /// Watch a takeover after a silent cut, and a fence refuse a paused owner
    Demo(demo::Args),
    /// Measure takeover and overlap after every fault, at the default timings
    Faults,
    /// An owner process, which other chores start
    #[command(hide = true)]
    Owner { spec: String },
    /// Run the tests that need a real server
    Integration(integration::Args),
    /// Run real owners under random faults, and check that no fenced update is lost
    Torture(torture::Args),
    /// An owner process of the torture run
    #[command(hide = true)]
    TortureOwner { spec: String },
    /// Run the deterministic simulation on many seeds, or replay one
    Simulate(simulate::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Chore::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(chore: Chore) -> anyhow::Result<()> {
    match chore {
        Chore::Bench(args) => bench::run(&args).await,
        Chore::Ci => ci::run(),
        Chore::Demo(args) => demo::run(&args).await,
        Chore::Faults => faults::run().await,
        Chore::Owner { spec } => owner::child::run(&spec).await,
        Chore::Integration(args) => integration::run(&args),
        Chore::Torture(args) => torture::run(&args).await,
        Chore::TortureOwner { spec } => torture::child::run(&spec).await,
        Chore::Simulate(args) => simulate::run(&args),
    }
}
