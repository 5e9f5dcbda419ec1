//! `ownerctl status`.

use serde_json::{Value, json};
use storage_ownership::{Admin, StatusRecord};

use super::format::{self, brief, or_dash, timestamp};
use crate::failure::Failure;
use crate::name;

const EXAMPLES: &str = "\
States:
  holding  the term is open and its session lives
  lost     the term is open, but its session is gone or it was revoked; a successor waits it out
  waiting  the claim has no term yet

Examples:
  ownerctl status
  ownerctl status media --json | jq '.[] | select(.state == \"holding\") | .token'";

/// Show holders, lost terms and waiters
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Only this root
    #[arg(value_parser = name::parse)]
    root: Option<String>,

    /// Print an array of objects, for scripts
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, admin: &Admin) -> Result<(), Failure> {
    let records = admin.status(args.root.as_deref()).await?;
    if args.json {
        format::print_json(records.iter().map(object))
    } else if records.is_empty() {
        format::print_line(&match args.root {
            Some(root) => format!("root \"{root}\" has no holder, lost term or waiter"),
            None => "no root has a holder, lost term or waiter".into(),
        })
    } else {
        format::print_table(HEADING, records.into_iter().map(row))
    }
}

const HEADING: [&str; 10] =
    ["ROOT", "STATE", "TOKEN", "ROLE", "LABEL", "HOST", "PID", "AGE", "LAST PROBE", "WINDOW"];

fn row(record: StatusRecord) -> [String; 10] {
    [
        record.root,
        match record.revoked {
            Some(revoked) => format!("{} ({revoked})", record.state),
            None => record.state.to_string(),
        },
        or_dash(record.token),
        or_dash(record.role),
        record.label,
        record.host,
        record.pid.to_string(),
        brief(record.age),
        or_dash(record.last_probe_age.map(|age| brief(age) + " ago")),
        or_dash(record.window.map(brief)),
    ]
}

fn object(record: &StatusRecord) -> Value {
    json!({
        "root": record.root,
        "state": record.state.to_string(),
        "token": record.token,
        "role": record.role,
        "label": record.label,
        "host": record.host,
        "pid": record.pid,
        "job": record.job,
        "since": timestamp(record.since),
        "age_ms": record.age.as_millis(),
        "last_probe_at": record.last_probe_at.map(timestamp),
        "last_probe_age_ms": record.last_probe_age.map(|age| age.as_millis()),
        "revoked": record.revoked,
        "window_ms": record.window.map(|window| window.as_millis()),
    })
}
