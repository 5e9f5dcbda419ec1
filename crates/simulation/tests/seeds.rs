//! The seeds that every change must pass.

use simulation::{Options, Report};

/// Each must occur in each thousand seeds at least this often, or they prove less than they seem to.
const OFTEN: u64 = 5;
const EVENTS: &[&str] = &[
    "calls claim",
    "calls claim_within",
    "calls close during a claim",
    "calls try_claim",
    "checked: a timed takeover",
    "checked: no lock is left",
    "claim cancelled",
    "claim failed: busy",
    "claim failed: database",
    "close cancelled",
    "close failed: work in flight",
    "closed over a fresh connection",
    "dropped without close",
    "fault: crash undoes commits",
    "fault: cut",
    "fault: eviction",
    "fault: failover loses commits",
    "fault: kill -9",
    "fault: pause",
    "fault: pause between two polls",
    "fault: power loss",
    "fault: replies cut",
    "fault: server crash",
    "fault: session killed",
    "fault: session killed behind a cut",
    "fault: slow network",
    "fault: suspend",
    "fault: wall clock back",
    "fault: wall clock forward",
    "lost: clock stepped back",
    "lost: lock missing",
    "lost: probe timed out",
    "lost: session ended",
    "lost: window expired",
    "marks: write landed",
    "marks: write refused",
    "sql: transaction terminated",
    "sql: write landed",
    "sql: write refused",
    "sweep: closed a lost term",
    "takeover: immediate, from an owner that is still active",
    "takeover: on a new timeline",
    "takeover: superseded a lost term",
    "takeover: waited out a lost term",
];

fn a_thousand_seeds_from(first: u64) {
    let Report { counts, violation, .. } =
        simulation::run_all(first..first + 1000, Options::default());
    if let Some(violation) = violation {
        panic!("{violation}");
    }
    assert_eq!(counts["checked: an owner after healing"], 1000);
    let rare: Vec<_> =
        EVENTS.iter().filter(|event| counts.get(*event).is_none_or(|n| *n < OFTEN)).collect();
    assert!(rare.is_empty(), "too rare: {rare:?}\n{counts:#?}");
}

#[test]
fn the_first_thousand_seeds_meet_every_fault_and_break_no_rule() {
    a_thousand_seeds_from(0);
}

#[test]
fn the_second_thousand_seeds_meet_every_fault_and_break_no_rule() {
    a_thousand_seeds_from(1000);
}

#[test]
fn a_seed_replays_identically_with_or_without_a_trace() {
    let traced = |seed| simulation::run(seed, Options { trace: true, only: None });
    for seed in 0..20 {
        let first = traced(seed);
        assert_eq!(first, traced(seed));
        assert_ne!(first.trace, traced(seed + 1).trace);
        assert_eq!(first.counts, simulation::run(seed, Options::default()).counts);
    }
}
