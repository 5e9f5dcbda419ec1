//! `ownerctl diagnose`: reads a log of writes and releases, and tells four incidents apart.

mod incidents;
mod log;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use crate::failure::{FAILED, Failure, USAGE};
use crate::output;
use incidents::{Findings, Incidents, Ledger};

const AFTER_HELP: &str = r#"Each line of the log is one JSON object, and the lines may be in any order:
  {"time":"2026-03-01T12:00:00.25Z","root":"media","barrier":"writer","token":17,"operation":"put-81","outcome":"written"}
The outcome is written, refused or released. Optional: resource, and on a release, ended (the
token of the term that it ended).

Exit status: 0 without harm, 1 if the log shows harm, 2 if it cannot be read.

Examples:
  ownerctl diagnose writes.jsonl
  cat host-*.jsonl | ownerctl diagnose -"#;

/// Explain an incident from a log of writes and releases. Needs no database
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The log, in JSON Lines, or - for stdin
    file: PathBuf,
}

pub fn run(Args { file }: &Args) -> Result<(), Failure> {
    let (name, findings) = if file.as_os_str() == "-" {
        ("stdin".into(), examine(io::stdin().lock()))
    } else {
        let log = File::open(file).map_err(|error| format!("cannot open it: {error}"));
        (file.to_string_lossy(), log.and_then(|log| examine(BufReader::new(log))))
    };
    let findings = findings.map_err(|cause| Failure::new(USAGE, format!("{name}: {cause}")))?;
    // A failure to print must not pass for harm.
    output::print(render(&findings)).map_err(|failure| {
        failure.report();
        Failure::silent(USAGE)
    })?;
    if findings.harm() == 0 { Ok(()) } else { Err(Failure::silent(FAILED)) }
}

fn examine(input: impl BufRead) -> Result<Findings, String> {
    let mut ledger = Ledger::default();
    log::read(input, |entry| ledger.add(entry))?;
    Ok(ledger.findings())
}

fn render(findings: &Findings) -> String {
    let Findings { entries, refused, duplicate, wrong_release, unfenced, undecided } = findings;
    let verdict = match findings.harm() {
        0 => "No harm found".into(),
        1 => "HARM: 1 incident".into(),
        harm => format!("HARM: {harm} incidents"),
    };
    let noun = if *entries == 1 { "entry" } else { "entries" };
    let sections = [
        (
            unfenced,
            "Stale write accepted",
            "Harm: the resource took a write without comparing tokens. Put it behind a fence.",
        ),
        (
            wrong_release,
            "Release ended someone else's term",
            "Harm: a release must name its own term, and do nothing if that is over.",
        ),
        (
            duplicate,
            "Duplicate within one term",
            "Harm: no fence stops a retry by the owner. The operation needs idempotency.",
        ),
        (refused, "Stale token refused", "No harm: this is the fence working."),
        (
            undecided,
            "Order unknown",
            "Equal times show neither harm nor safety. Log times with more digits.",
        ),
    ];
    let mut text = format!("{verdict} in {entries} {noun}.\n");
    for (Incidents { count, first }, title, meaning) in sections {
        if *count == 0 {
            continue;
        }
        text += &format!("\n{title}: {count}\n  {meaning}\n");
        for (line, what) in first {
            text += &format!("  line {line}: {}\n", output::safe(what));
        }
        if *count > first.len() {
            text += &format!("  and {} more\n", count - first.len());
        }
    }
    text
}
