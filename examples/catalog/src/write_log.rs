//! The JSON Lines that `ownerctl diagnose` reads.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::config::Config;

pub struct WriteLog {
    root: String,
    file: Option<Arc<File>>,
}

impl WriteLog {
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let file = config.write_log.as_ref().map(|path| {
            let file = File::options().create(true).append(true).open(path);
            file.map(Arc::new).with_context(|| format!("cannot open {path:?}"))
        });
        Ok(Self { root: config.root.clone(), file: file.transpose()? })
    }

    /// Adds the common fields to `line`, and appends it.
    ///
    /// The `time` of a write must be one at which its fence held. Read afterwards, a pause in
    /// between would look like a stale write.
    pub async fn append(&self, time: SystemTime, barrier: &str, token: u64, mut line: Value) {
        let Some(file) = self.file.clone() else { return };
        line["time"] = json!(humantime::format_rfc3339_micros(time).to_string());
        line["root"] = json!(self.root);
        line["barrier"] = json!(barrier);
        line["token"] = json!(token);
        // The service retries no write, so each is an operation of its own.
        line["operation"] = json!(Uuid::new_v4());
        // One call, so that the lines of several processes do not mix.
        let write = move || (&*file).write_all(format!("{line}\n").as_bytes());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!("cannot append to the write log: {error}");
        }
    }
}
