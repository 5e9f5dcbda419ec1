//! `Admin` as a service uses it. The tests of `ownerctl` cover what its commands show and change.

use std::convert::Infallible;
use std::time::Duration;

use ownership_testkit::{Postgres, eventually};
use storage_ownership::{
    Admin, AdminError, CloseOptions, DatabaseErrorKind, Eviction, Role, Standing, Takeover,
};

use crate::support::{ROOT, builder, terminate_session};

#[tokio::test]
async fn a_granted_role_does_everything() {
    let postgres = Postgres::start().await.unwrap();
    let superuser = postgres.connect().await.unwrap();
    let set_up = "CREATE ROLE app LOGIN; \
                  ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC";
    superuser.batch_execute(set_up).await.unwrap();
    assert!(Admin::new(&postgres.url()).unwrap().init(Some("app")).await.unwrap());

    let url = postgres.url_as("app", "postgres");
    let client = postgres.connect_as("app", "postgres").await.unwrap();
    let admin = Admin::new(&url).unwrap();
    assert!(!admin.init(None).await.unwrap());
    assert_eq!(admin.advance(ROOT, 10).await.unwrap(), 11);
    let safe = builder(&url, Role::Writer).job("nightly");
    let immediate = safe.clone().takeover(Takeover::Immediate);

    let first = immediate.build().unwrap();
    let term = first.claim().await.unwrap();
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let sequencer = term.sequencer();
        let fenced =
            format!("BEGIN ISOLATION LEVEL {level}; SELECT ownership.fence('{sequencer}'); COMMIT");
        client.batch_execute(&fenced).await.unwrap();
    }

    let second = immediate.build().unwrap();
    let (term, ()) = tokio::join!(second.claim(), async {
        eventually("a waiter", || async {
            admin.status(None).await.unwrap().iter().any(|it| it.state == Standing::Waiting)
        })
        .await;
        terminate_session(&client, 11).await;
    });
    assert_eq!(term.unwrap().token(), 12);
    // A probe may hear of it, and end the session, before it can be terminated.
    assert_ne!(admin.evict(ROOT, 12).await.unwrap(), Eviction::SessionLeft);

    // As after a failover, so that the claim records the timeline.
    superuser.batch_execute("UPDATE ownership.installation SET timeline = NULL").await.unwrap();
    let third = safe.build().unwrap();
    assert_eq!(third.claim().await.unwrap().token(), (1 << 40) + 13);
    third.close_with(CloseOptions::new().exit_status(3)).await.unwrap();
    assert!(!admin.job_succeeded(ROOT, "nightly").await.unwrap());
    first.close_with(CloseOptions::new().exit_status(0)).await.unwrap();
    assert!(admin.job_succeeded(ROOT, "nightly").await.unwrap());
    assert!(!admin.job_succeeded(ROOT, "weekly").await.unwrap());
    assert!(!admin.job_succeeded("other", "nightly").await.unwrap());

    let history = admin.history(ROOT).await.unwrap();
    let endings: Vec<_> = history.iter().map(|term| term.ending.as_deref().unwrap()).collect();
    assert_eq!(endings, ["closed", "evicted", "superseded"]);
}

#[tokio::test]
async fn a_call_that_gets_no_answer_ends_and_the_next_one_works() {
    let postgres = Postgres::start().await.unwrap();
    let admin = Admin::new(&postgres.url()).unwrap();
    admin.init(None).await.unwrap();
    let client = postgres.connect().await.unwrap();
    client.batch_execute("BEGIN; LOCK ownership.root").await.unwrap();

    let hasty = admin.clone().timeout(Duration::from_millis(100));
    let Err(AdminError::Database(error)) = hasty.advance(ROOT, 5).await else { panic!() };
    assert_eq!(error.kind(), DatabaseErrorKind::Unreachable, "{error}");

    // Also ends every idle session, as the server's timeout would between two calls.
    postgres.restart().await.unwrap();
    assert_eq!(admin.advance(ROOT, 5).await.unwrap(), 6);
}

#[tokio::test]
async fn the_password_may_come_from_a_callback() {
    let postgres = Postgres::builder().hba("host all app all scram-sha-256").start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    client.batch_execute("CREATE ROLE app LOGIN PASSWORD 'hunter2'").await.unwrap();

    let admin = Admin::new(&postgres.url_as("app", "postgres")).unwrap();
    admin.status(None).await.unwrap_err();
    let admin = admin.password_with(|| async { Ok::<_, Infallible>("hunter2".into()) });
    assert_eq!(admin.status(None).await.unwrap(), []);
    assert!(!admin.job_succeeded(ROOT, "nightly").await.unwrap());
}
