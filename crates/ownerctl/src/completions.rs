//! `ownerctl completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::{Cli, output};

const EXAMPLES: &str = "\
Examples:
  source <(ownerctl completions bash)
  ownerctl completions fish > ~/.config/fish/completions/ownerctl.fish";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    // The generator panics if its writer fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ownerctl", &mut script);
    output::print(script)
}
