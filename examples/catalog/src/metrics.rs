use storage_ownership::{Snapshot, State};

/// In Prometheus' text format. A figure that is not known yet has no sample.
pub fn render(snapshot: &Snapshot) -> String {
    let active = u8::from(snapshot.state == State::Active);
    let window_left = snapshot.window_left.as_secs_f64();
    let latency = snapshot.probe_latency.map(|latency| latency.as_secs_f64());
    let loss = snapshot.loss.as_ref().filter(|_| snapshot.state == State::Lost);
    [
        ("active", "gauge", "Whether the root is owned.", Some(format!(" {active}"))),
        ("token", "gauge", "The term's token.", snapshot.token.map(|token| format!(" {token}"))),
        (
            "window_left_seconds",
            "gauge",
            "How long ownership lasts without another probe.",
            Some(format!(" {window_left}")),
        ),
        (
            "probe_latency_seconds",
            "gauge",
            "The round trip of the last confirmed probe.",
            latency.map(|seconds| format!(" {seconds}")),
        ),
        (
            "losses_total",
            "counter",
            "Losses of ownership, by reason.",
            loss.map(|reason| format!("{{reason=\"{}\"}} 1", reason.code())),
        ),
    ]
    .map(|(name, kind, help, sample)| {
        let sample = sample.map(|rest| format!("ownership_{name}{rest}\n")).unwrap_or_default();
        format!("# HELP ownership_{name} {help}\n# TYPE ownership_{name} {kind}\n{sample}")
    })
    .concat()
}
