use storage_ownership::{LossReason, Snapshot, State};

/// In Prometheus' text format. A figure that is not known yet has no sample.
pub fn render(snapshot: &Snapshot) -> String {
    let active = u8::from(snapshot.state == State::Active);
    let window_left = snapshot.window_left.as_secs_f64();
    let latency = snapshot.probe_latency.map(|latency| latency.as_secs_f64());
    let mut text = [
        gauge("active", "Whether the root is owned.", Some(active)),
        gauge("token", "The term's token.", snapshot.token),
        gauge("window_left_seconds", "How long ownership lasts with no probe.", Some(window_left)),
        gauge("probe_latency_seconds", "The round trip of the last confirmed probe.", latency),
        header("losses_total", "counter", "Losses of ownership, by reason."),
    ]
    .concat();
    let loss = snapshot.loss.as_ref().filter(|_| snapshot.state == State::Lost);
    for code in LossReason::CODES {
        let count = u8::from(loss.is_some_and(|reason| reason.code() == *code));
        text += &format!("ownership_losses_total{{reason=\"{code}\"}} {count}\n");
    }
    text
}

fn gauge(name: &str, help: &str, value: Option<impl std::fmt::Display>) -> String {
    let sample = value.map(|value| format!("ownership_{name} {value}\n"));
    header(name, "gauge", help) + &sample.unwrap_or_default()
}

fn header(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP ownership_{name} {help}\n# TYPE ownership_{name} {kind}\n")
}
