//! `status` and `history`.

use serde_json::{Value, json};
use storage_ownership::{CloseOptions, Role, StorageOwnership};
use unicode_width::UnicodeWidthStr;

use super::{claimant, claimed, fields, has_schema, json, server, wait_for_states};
use crate::support::run;

fn keys(array: &Value) -> String {
    array[0].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn reading_an_empty_database_finds_and_installs_nothing() {
    let (postgres, url, client) = server().await;
    for args in [&["status"][..], &["status", "media"], &["history", "media"]] {
        assert_eq!(json(&url, args).await, json!([]));
        assert!(run(&url, args).await.success().contains("no "));
    }
    run(&url, &["evict", "media", "--token", "1"]).await.failure(1, "no term with token 1");
    assert!(!has_schema(&client).await);

    run(&url, &["history", "media "]).await.failure(2, "whitespace");
    postgres.stop().await.unwrap();
    run(&url, &["status", "--json"]).await.failure(69, "check that the server runs");
}

#[tokio::test]
async fn status_tells_holders_lost_terms_and_live_waiters_apart() {
    let (postgres, url, _) = server().await;
    drop(claimed(claimant(&url, Role::Worker, "crashed")).await);
    let first = claimed(claimant(&url, Role::Writer, "first")).await;
    let _other = claimed(StorageOwnership::builder(&url, "other").label("other")).await;
    let [second, quitter] =
        ["second", "quitter"].map(|label| claimant(&url, Role::Writer, label).build().unwrap());

    let (term, ()) = tokio::join!(second.claim(), async {
        let both_wait = json!([["lost"], ["holding"], ["waiting"], ["waiting"]]);
        tokio::select! {
            outcome = quitter.claim() => panic!("{outcome:?}"),
            () = wait_for_states(&url, both_wait) => {}
        }
        wait_for_states(&url, json!([["lost"], ["holding"], ["waiting"]])).await;
        assert_eq!(
            fields(&url, &["status"], &["root", "token", "label", "role"]).await,
            json!([
                ["media", 1, "crashed", "worker"],
                ["media", 2, "first", "writer"],
                ["media", null, "second", "writer"],
                ["other", 1, "other", "standalone"],
            ])
        );
        first.close().await.unwrap();
    });
    term.unwrap();
    wait_for_states(&url, json!([["lost"], ["holding"]])).await;

    let status = json(&url, &["status", "media"]).await;
    assert_eq!(status[1]["pid"], std::process::id());
    assert!(status[0]["age_ms"].as_u64() > status[1]["last_probe_age_ms"].as_u64(), "{status}");
    assert_eq!(
        keys(&status),
        "age_ms host job label last_probe_age_ms last_probe_at pid revoked role root since state token \
         window_ms"
    );

    // A crash empties the beats, and must hide no term.
    postgres.crash().await.unwrap();
    let status = fields(&url, &["status", "media"], &["state", "last_probe_at"]).await;
    assert_eq!(status, json!([["lost", null], ["lost", null]]));
}

#[tokio::test]
async fn history_is_newest_first_and_says_how_each_term_ended() {
    let (_postgres, url, client) = server().await;
    let job = claimed(claimant(&url, Role::Writer, "cron").job("night-1")).await;
    job.close_with(CloseOptions::new().exit_status(3)).await.unwrap();
    let cut = claimed(claimant(&url, Role::Writer, "cut")).await;
    client
        .execute("SELECT pg_terminate_backend(backend) FROM ownership.status", &[])
        .await
        .unwrap();
    cut.lost().await;
    cut.close().await.unwrap();
    let _open = claimed(claimant(&url, Role::Writer, "open")).await;

    let names = ["token", "label", "state", "ending", "loss", "job", "exit_status"];
    assert_eq!(
        fields(&url, &["history", "media"], &names).await,
        json!([
            [3, "open", "holding", null, null, null, null],
            [2, "cut", "closed", "lost", "session_ended", null, null],
            [1, "cron", "closed", "closed", null, "night-1", 3],
        ])
    );
    assert_eq!(json(&url, &["history", "other"]).await, json!([]));

    let fix_times = "UPDATE ownership.closed_term SET opened_at = '2026-03-01 13:00:00.000001+01', \
                     closed_at = '2026-03-01 12:00:08.500001Z', host = 'web', pid = 41";
    client.execute(fix_times, &[]).await.unwrap();
    let history = json(&url, &["history", "media"]).await;
    assert_eq!(history[2]["opened_at"], "2026-03-01T12:00:00.000001Z");
    assert_eq!(history[2]["duration_ms"], 8500);
    let recorded = client.query_one("SELECT window_ms FROM ownership.open_term", &[]).await;
    let window = recorded.unwrap().get::<_, i64>(0);
    assert_eq!([&history[0]["window_ms"], &history[2]["window_ms"]], [window; 2]);
    assert_eq!(fields(&url, &["status"], &["window_ms"]).await, json!([[window]]));
    assert_eq!(
        keys(&history),
        "closed_at duration_ms ending exit_status host job label last_probe_at loss opened_at pid \
         revoked_at role root state token window_ms"
    );
    let table = run(&url, &["history", "media"]).await.success();
    let oldest: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(oldest.join(" "), "1 2026-03-01 12:00:00 8.5s closed 3 writer cron web 41 night-1");
}

#[tokio::test]
async fn labels_neither_drive_the_terminal_nor_upset_the_columns() {
    let (_postgres, url, client) = server().await;
    let _wide = claimed(claimant(&url, Role::Reader, "メディア")).await;
    let _odd = claimed(claimant(&url, Role::Reader, "odd")).await;
    let label = "\x1b[2J\u{9b}\x7f\r\u{202e}\u{2066}\"\\\nx";
    let relabel = "UPDATE ownership.open_term SET host = 'web', \
                   label = CASE label WHEN 'odd' THEN $1 ELSE label END";
    client.execute(relabel, &[&label]).await.unwrap();

    for args in [["status", "media"], ["history", "media"]] {
        let table = run(&url, &args).await.success();
        let column =
            |line: &str| line.split_once("web").or(line.split_once("HOST")).unwrap().0.width();
        let columns: Vec<_> = table.lines().map(column).collect();
        assert_eq!(columns, [columns[0]; 3], "{table}");

        let json = run(&url, &[args[0], args[1], "--json"]).await.success();
        for text in [table.replace("メディア", ""), json.replace("メディア", "")] {
            assert!(text.chars().all(|c| matches!(c, ' '..='~' | '\n')), "{text:?}");
        }
        let labels = fields(&url, &args, &["label"]).await;
        assert!(labels.as_array().unwrap().contains(&json!([label])), "{labels}");
    }
}
