//! What a release stored opens in every later one.

use ownership_testkit::Postgres;
use storage_ownership::{Admin, FenceError, Role, Sequencer, fence};

use crate::support::{ROOT, builder, soon};

#[tokio::test]
async fn a_used_schema_of_version_1_carries_on() {
    let postgres = Postgres::start().await.unwrap();
    let dump = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/schema-1.sql");
    let mut psql = postgres.command("psql");
    psql.args([&postgres.url(), "--set=ON_ERROR_STOP=1"]).stdin(std::fs::File::open(dump).unwrap());
    let loaded = psql.output().await.unwrap();
    assert!(loaded.status.success(), "{}", String::from_utf8_lossy(&loaded.stderr));

    let admin = Admin::new(&postgres.url()).unwrap();
    let history = || async {
        let terms = admin.history(ROOT).await.unwrap().into_iter();
        terms.map(|term| (term.token, term.ending.unwrap_or("open".into()))).collect::<Vec<_>>()
    };
    let stored = [(41, "open"), (3, "evicted"), (2, "closed"), (1, "closed")];
    assert_eq!(history().await, stored.map(|(token, ending)| (token, ending.into())));
    assert!(admin.job_succeeded(ROOT, "nightly-1").await.unwrap());
    assert!(!admin.job_succeeded(ROOT, "nightly-2").await.unwrap());
    assert_eq!(admin.history("it's メディア").await.unwrap().len(), 1);

    let mut client = postgres.connect().await.unwrap();
    let open = client.query_one("SELECT sequencer FROM ownership.open_term", &[]).await.unwrap();
    let old: Sequencer = open.get::<_, &str>(0).parse().unwrap();
    fence(&client.transaction().await.unwrap(), &old).await.unwrap();

    // The stored writer is waited out only if today's lock keys are those that it recorded.
    let writer = builder(&postgres.url(), Role::Writer).build().unwrap();
    let new = soon(writer.claim()).await.unwrap();
    assert_eq!(history().await[..2], [(42, "open".into()), (41, "expired".into())]);
    let refusal = fence(&client.transaction().await.unwrap(), &old).await.unwrap_err();
    assert!(matches!(refusal, FenceError::Stale { .. }), "{refusal}");
    let transaction = client.transaction().await.unwrap();
    fence(&transaction, new.sequencer()).await.unwrap();
    transaction.commit().await.unwrap();
    writer.close().await.unwrap();
}
