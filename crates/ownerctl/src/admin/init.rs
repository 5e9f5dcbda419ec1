//! `ownerctl init`.

use storage_ownership::Admin;

use super::format;
use crate::failure::Failure;
use crate::{name, output};

const EXAMPLES: &str = "\
A role with CREATE on the database needs none of this: its first claim installs the schema.
Running it again is safe.

Examples:
  ownerctl --url postgresql://postgres@db.internal/media init --grant app
  ownerctl init --grant app --print > ownership.sql";

/// Install the schema and grant least privilege, or print the SQL
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Let this database role claim, fence and operate roots. Its name is case-sensitive
    #[arg(long, value_name = "ROLE", value_parser = name::parse)]
    grant: Option<String>,

    /// Print the SQL for psql, and do not connect
    #[arg(long)]
    print: bool,
}

pub async fn run(args: Args, url: &str) -> Result<(), Failure> {
    let grantee = args.grant.as_deref();
    if args.print {
        return output::print(Admin::init_script(grantee)?);
    }
    format::print_line(match Admin::new(url)?.init(grantee).await? {
        true => "installed the ownership schema",
        false => "the ownership schema is already installed",
    })?;
    let Some(role) = grantee else { return Ok(()) };
    format::print_line(&format!("role \"{role}\" may claim, fence and operate every root"))
}
