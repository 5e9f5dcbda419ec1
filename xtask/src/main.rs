//! Repository chores. Each is a module with a `run` function, a variant of [`Chore`] and an arm in `main`.

mod cargo;
mod ci;
mod conda;
mod integration;
mod process;
mod servers;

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
async fn main() -> anyhow::Result<()> {
    match Chore::parse() {
        Chore::Ci => ci::run(),
        Chore::Integration(args) => integration::run(&args),
    }
}
