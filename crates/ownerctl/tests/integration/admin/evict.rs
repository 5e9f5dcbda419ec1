//! `evict`.

use std::time::{Duration, Instant};

use ownership_testkit::Proxy;
use serde_json::json;
use storage_ownership::{LossReason, Role, SQLSTATE_STALE, StorageOwnership, Timing};

use super::{claimant, claimed, fields, next_token, server, wait_for_states};
use crate::support::run;

const EVICT: &[&str] = &["evict", "media", "--token", "1"];
const WINDOW: Duration = Duration::from_secs(3);

fn quick() -> Timing {
    Timing::new(Duration::from_millis(200), Duration::from_millis(2500), WINDOW).unwrap()
}

#[tokio::test]
async fn eviction_ends_that_term_and_no_other_backend() {
    let (postgres, url, client) = server().await;
    let owner = claimant(&url, Role::Writer, "owner").build().unwrap();
    let fence = format!("SELECT ownership.fence('{}')", owner.claim().await.unwrap().sequencer());
    let _worker = claimed(claimant(&url, Role::Worker, "worker")).await;
    let _same_token = claimed(StorageOwnership::builder(&url, "other")).await;
    let pid_reused = "UPDATE ownership.open_term SET pid = pg_backend_pid()";
    client.execute(pid_reused, &[]).await.unwrap();
    let straggler = postgres.connect().await.unwrap();
    straggler.batch_execute(&format!("BEGIN; {fence}")).await.unwrap();

    assert!(run(&url, EVICT).await.success().contains("session was terminated"));
    assert!(matches!(owner.lost().await, LossReason::SessionEnded(_)));
    straggler.batch_execute("COMMIT").await.unwrap_err();
    let refusal = client.batch_execute(&fence).await.unwrap_err();
    assert_eq!(refusal.code().unwrap().code(), SQLSTATE_STALE);
    assert_eq!(
        fields(&url, &["status"], &["state", "revoked"]).await,
        json!([["lost", "evicted"], ["holding", null], ["holding", null]])
    );

    run(&url, EVICT).await.success();
    owner.close().await.unwrap();
    let history = fields(&url, &["history", "media"], &["state", "ending"]).await;
    assert_eq!(history[1], json!(["closed", "evicted"]));
}

#[tokio::test]
async fn a_successor_waits_out_an_evicted_owner_that_has_not_closed() {
    let (_postgres, url, _) = server().await;
    drop(claimed(claimant(&url, Role::Writer, "silent").timing(quick())).await);
    wait_for_states(&url, json!([["lost"]])).await;

    let began = Instant::now();
    assert!(run(&url, EVICT).await.success().contains("session had already ended"));
    assert_eq!(next_token(&url, "media").await, 2);
    assert!(began.elapsed() >= WINDOW);
}

#[tokio::test]
async fn eviction_holds_when_the_role_may_not_terminate_the_session() {
    let (postgres, url, client) = server().await;
    client.batch_execute("CREATE ROLE operator LOGIN").await.unwrap();
    run(&url, &["init", "--grant", "operator"]).await.success();
    let operator = postgres.url_as("operator", "postgres");
    let proxy = Proxy::start(&postgres).await.unwrap();
    let [interval, probe_timeout, window] = [200, 60_000, 120_000].map(Duration::from_millis);
    let timing = Timing::new(interval, probe_timeout, window).unwrap();
    let owner = claimant(&proxy.url(), Role::Writer, "owner").timing(timing).build().unwrap();
    let fence = format!("SELECT ownership.fence('{}')", owner.claim().await.unwrap().sequencer());

    // A fenced transaction that cannot be ended could still commit, so that is a failure.
    client.batch_execute(&format!("BEGIN; {fence}")).await.unwrap();
    run(&operator, EVICT).await.failure(69, "pg_signal_backend");
    assert_eq!(fields(&url, &["status"], &["state"]).await, json!([["holding"]]));
    client.batch_execute("COMMIT").await.unwrap();

    // Or a prompt probe could end the session before the command gets to it.
    proxy.drop_replies();
    assert!(run(&operator, EVICT).await.success().contains("may not terminate"));
    proxy.heal();
    client.batch_execute(&fence).await.unwrap_err();
    assert!(matches!(
        tokio::time::timeout(Duration::from_secs(60), owner.lost()).await.unwrap(),
        LossReason::LockMissing
    ));
}

#[tokio::test]
async fn an_unknown_or_closed_token_changes_nothing() {
    let (_postgres, url, _) = server().await;
    next_token(&url, "media").await;
    let _owner = claimed(claimant(&url, Role::Writer, "owner")).await;

    run(&url, EVICT).await.failure(1, "token 1 of root \"media\" is already closed");
    for (root, token) in [("media", "3"), ("media", "18446744073709551615"), ("Media", "2")] {
        run(&url, &["evict", root, "--token", token]).await.failure(1, "has no term with token");
    }
    run(&url, &["evict", "media"]).await.failure(2, "--token");
    let history = fields(&url, &["history", "media"], &["state", "ending"]).await;
    assert_eq!(history, json!([["holding", null], ["closed", "closed"]]));
}
