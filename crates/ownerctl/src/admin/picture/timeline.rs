//! Terms in time: their lanes, the gaps between them, and the axis. Nothing here knows SVG.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use storage_ownership::{Standing, TermRecord};

use crate::admin::format::timestamp;

/// Per role. Any further concurrent terms share the last.
pub const MAX_LANES: usize = 6;

pub struct Bar<'a> {
    pub term: &'a TermRecord,
    /// The last moment at which the term is known to have been held.
    pub held_until: SystemTime,
    /// When it was closed, or now.
    pub end: SystemTime,
    /// The time before it in which no term was held.
    pub gap: Option<Range<SystemTime>>,
}

/// Oldest first.
pub fn bars<'a>(terms: &'a [TermRecord]) -> Vec<Bar<'a>> {
    let mut terms: Vec<_> = terms.iter().collect();
    terms.sort_by_key(|term| (term.opened_at, term.token));
    let mut covered: Option<SystemTime> = None;
    let bar = |term: &'a TermRecord| {
        let TermRecord { opened_at, duration, last_probe_at, revoked_at, .. } = *term;
        let end = opened_at + duration;
        let held_until = match (term.state, term.ending.as_deref()) {
            (Standing::Holding, _) | (_, Some("closed")) => end,
            _ => last_probe_at.or(revoked_at).unwrap_or(end).clamp(opened_at, end),
        };
        let gap = covered.map(|covered| covered..opened_at).filter(|gap| !gap.is_empty());
        covered = covered.max(Some(held_until));
        Bar { term, held_until, end, gap }
    };
    terms.into_iter().map(bar).collect()
}

/// The times in which no term was held, the one after the last holder included.
pub fn gaps(bars: &[Bar]) -> Vec<Range<SystemTime>> {
    let last_held = bars.iter().map(|bar| bar.held_until).max();
    let last = last_held.zip(bars.iter().map(|bar| bar.end).max()).map(|(held, end)| held..end);
    let between = bars.iter().filter_map(|bar| bar.gap.clone());
    between.chain(last.filter(|gap| !gap.is_empty())).collect()
}

pub type Lane<'a> = Vec<&'a Bar<'a>>;

/// The lanes of each role. A term takes the first one that is free when it opens.
pub fn lanes<'a>(bars: &'a [Bar<'a>]) -> BTreeMap<&'a str, Vec<Lane<'a>>> {
    let mut roles = BTreeMap::<_, Vec<Lane>>::new();
    for bar in bars {
        let lanes = roles.entry(bar.term.role.as_deref().unwrap_or("custom plan")).or_default();
        let is_free = |lane: &Lane| lane.last().is_none_or(|last| last.end <= bar.term.opened_at);
        let index = lanes.iter().position(is_free).unwrap_or(lanes.len()).min(MAX_LANES - 1);
        lanes.resize_with(lanes.len().max(index + 1), Vec::new);
        lanes[index].push(bar);
    }
    roles
}

pub fn length(span: &Range<SystemTime>) -> Duration {
    span.end.duration_since(span.start).unwrap_or_default()
}

/// At most four round times within `span`, each with as much of its UTC time as tells it apart.
pub fn ticks(span: &Range<SystemTime>) -> Vec<(SystemTime, String)> {
    const SECOND: u64 = 1000;
    const MINUTE: u64 = 60 * SECOND;
    const HOUR: u64 = 60 * MINUTE;
    const DAY: u64 = 24 * HOUR;
    let units: [(u64, &[u64], Range<usize>); 5] = [
        (1, &[1, 2, 5, 10, 20, 50, 100, 200, 500], 11..23),
        (SECOND, &[1, 2, 5, 10, 15, 30], 11..19),
        (MINUTE, &[1, 2, 5, 10, 15, 30], 11..16),
        (HOUR, &[1, 2, 3, 6], 11..16),
        (HOUR, &[12], 5..16),
    ];
    let millis = |span| length(&span).as_millis() as u64;
    let [from, to] = [span.start, span.end].map(|time| millis(SystemTime::UNIX_EPOCH..time));
    let (step, shown) = (units.iter())
        .flat_map(|(unit, counts, shown)| {
            counts.iter().map(move |count| (count * unit, shown.clone()))
        })
        .find(|(step, _)| to - from <= 4 * step)
        .unwrap_or(((to - from).div_ceil(4 * DAY) * DAY, 0..10));
    (from / step + 1..=to / step)
        .map(|count| SystemTime::UNIX_EPOCH + Duration::from_millis(count * step))
        .map(|time| (time, timestamp(time)[shown.clone()].replace('T', " ")))
        .collect()
}

#[test]
fn every_span_from_a_millisecond_to_years_has_one_to_four_distinct_ticks() {
    let start = SystemTime::UNIX_EPOCH + Duration::from_micros(1_772_366_400_123_456);
    for power in 0..100 {
        let span = start..start + Duration::from_secs_f64(0.001 * 1.3_f64.powi(power));
        let ticks = ticks(&span);
        assert!((1..=4).contains(&ticks.len()), "{span:?}: {ticks:?}");
        assert!(ticks.iter().all(|(time, _)| (span.start..=span.end).contains(time)));
        assert!(ticks.windows(2).all(|pair| pair[0].1 != pair[1].1), "{ticks:?}");
    }
}
