//! Samples, and the lines that they are printed as.

use std::time::Duration;

/// One side's measurements of one thing.
#[derive(Clone, Debug, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.push(value);
    }

    pub fn add_millis(&mut self, span: Duration) {
        self.add(span.as_secs_f64() * 1e3);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    fn quantile(&self, quantile: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[((sorted.len() - 1) as f64 * quantile).round() as usize]
    }

    pub fn print(&self, side: &str, unit: &str) {
        let (median, p99, count) = (self.median(), self.quantile(0.99), self.0.len());
        println!("  {side:<34} median {median:>9.3} {unit:<3}  p99 {p99:>9.3}  n {count}");
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

pub fn heading(title: &str) {
    println!("\n{title}");
}

pub fn verdict(what: &str, value: f64, goal: Goal) {
    let (words, limit, met) = match goal {
        Goal::AtMost(limit) => ("at most", limit, value <= limit),
        Goal::AtLeast(limit) => ("at least", limit, value >= limit),
    };
    let outcome = if met { "met" } else { "MISSED" };
    println!("  => {what}: {value:.2} (goal: {words} {limit}) {outcome}");
}
