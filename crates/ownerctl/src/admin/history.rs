//! `ownerctl history`.

use std::path::PathBuf;

use serde_json::{Value, json};
use storage_ownership::{Admin, TermRecord};

use super::format::{self, or_dash, timestamp};
use super::picture;
use crate::failure::Failure;
use crate::{name, output};

const EXAMPLES: &str = "\
Endings:
  closed      its owner finished
  lost        its owner reported a loss
  abandoned   the claim failed before it became active
  expired     its probes stopped, and another process waited out its window
  evicted     an operator ended it
  superseded  an immediate takeover replaced it

Examples:
  ownerctl history media
  ownerctl history media --json | jq '.[] | select(.ending == \"expired\")'
  ownerctl history media --svg media.svg";

/// Show a root's terms, newest first, and how each ended
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The root. Its open terms and its last 1,000 closed ones are on record
    #[arg(value_parser = name::parse)]
    root: String,

    /// Print an array of objects, for scripts
    #[arg(long)]
    json: bool,

    /// Draw the terms on a time axis into FILE instead, or to stdout for -
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    svg: Option<PathBuf>,
}

pub async fn run(args: Args, admin: &Admin) -> Result<(), Failure> {
    let terms = admin.history(&args.root).await?;
    if let Some(file) = args.svg {
        let svg = picture::draw(&args.root, &terms);
        if file.as_os_str() == "-" {
            return output::print(svg);
        }
        let failed = |error| Failure::system(&format!("cannot write {}", file.display()), error);
        std::fs::write(&file, svg).map_err(failed)
    } else if args.json {
        format::print_json(terms.iter().map(object))
    } else if terms.is_empty() {
        format::print_line(&format!("root \"{}\" has no recorded term", args.root))
    } else {
        format::print_table(HEADING, terms.into_iter().map(row))
    }
}

const HEADING: [&str; 10] =
    ["TOKEN", "OPENED (UTC)", "DURATION", "ENDING", "EXIT", "ROLE", "LABEL", "HOST", "PID", "JOB"];

fn row(term: TermRecord) -> [String; 10] {
    [
        term.token.to_string(),
        format::date_and_time(term.opened_at),
        format::brief(term.duration),
        format::outcome(&term),
        or_dash(term.exit_status),
        or_dash(term.role),
        term.label,
        term.host,
        term.pid.to_string(),
        or_dash(term.job),
    ]
}

fn object(term: &TermRecord) -> Value {
    json!({
        "root": term.root,
        "state": term.state.to_string(),
        "token": term.token,
        "role": term.role,
        "label": term.label,
        "host": term.host,
        "pid": term.pid,
        "job": term.job,
        "opened_at": timestamp(term.opened_at),
        "duration_ms": term.duration.as_millis(),
        "last_probe_at": term.last_probe_at.map(timestamp),
        "revoked_at": term.revoked_at.map(timestamp),
        "closed_at": term.closed_at.map(timestamp),
        "ending": term.ending,
        "loss": term.loss,
        "exit_status": term.exit_status,
        "window_ms": term.window.as_millis(),
    })
}
