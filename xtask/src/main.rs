//! Repository chores. Each is a module with a `run` function, a variant of [`Chore`] and an arm in [`run`].

mod cargo;
mod ci;
mod conda;
mod integration;
mod process;
mod servers;

use std::process::ExitCode;

use clap::Parser;

/// Repository chores.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Check formatting, lints and docs, and run every test
    Ci,
    /// Run the tests that need a real server
    Integration(integration::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Chore::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(chore: Chore) -> anyhow::Result<()> {
    match chore {
        Chore::Ci => ci::run(),
        Chore::Integration(args) => integration::run(&args),
    }
}
