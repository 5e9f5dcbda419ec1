//! What holds for every command.

use crate::support::{finish, ownerctl, run};

#[tokio::test]
async fn help_and_usage_errors_show_no_password() {
    let url = "postgresql://app:hunter2@%2Fno-server/media";
    let help = run(url, &["--help"]).await.success();
    assert!(help.contains("DATABASE_URL") && !help.contains("hunter2"), "{help}");

    let misplaced: [&[&str]; 6] = [
        &["status", &format!("--url {url}?sslmode=require")],
        &["status", "--url postgresql://app:hunter2==@%2Fno-server/media"],
        &[url, "completions"],
        &["completions", url],
        &["completions", "bash", &format!("--uri={url}")],
        &["--url", "host=/no-server", "password=hunter2", "completions", "bash"],
    ];
    for args in misplaced {
        let error = run(url, args).await.failure(2, "ownerctl: ");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_connection_string_is_never_taken_for_a_name() {
    for text in [
        "postgresql://app:hunter2@%2Fno-server/media",
        "host=/no-server password=hunter2",
        "postgresql+psycopg://app:hunter2@%2Fno-server/media",
        "URL=postgresql://app:hunter2@%2Fno-server/media",
        "jdbc:postgresql:media?password=hunter2",
    ] {
        let misplaced: [&[&str]; 8] = [
            &["run", text, "--", "true"],
            &["run", "media", "--label", text, "--", "true"],
            &["run", "media", "--once", text, "--", "true"],
            &["status", text],
            &["history", text, "--svg=-"],
            &["evict", text, "--token=1"],
            &["advance", text, "--past=1"],
            &["init", "--print", "--grant", text],
        ];
        for args in misplaced {
            let error = run("", args).await.failure(2, "goes in --url");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_usage_error_has_its_remedy_and_no_escape() {
    run("", &["completion"]).await.failure(2, "'completions'");
    run("host=/no-server", &["diagnose"]).await.failure(2, "Usage: ownerctl diagnose <FILE>");
    let error = run("", &["completions", "\x1b[2J\u{9b}"]).await.failure(2, "bash");
    assert!(!error.contains(['\x1b', '\u{9b}']), "{error:?}");
}

#[tokio::test]
async fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run("", &["completions", shell]).await.success().contains("url"));
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure() {
    for args in [&["completions", "bash"][..], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        finish(ownerctl("", args).stdout(writer).spawn().unwrap()).await.success();
    }
}
