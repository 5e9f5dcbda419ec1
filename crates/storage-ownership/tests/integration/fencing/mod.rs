//! No write of a replaced term lands on a fenced resource.

mod in_flight;
mod isolation;
mod race;
mod resource;
mod roles;
mod scenario;
mod sequencers;

use ownership_testkit::Postgres;
use storage_ownership::{Builder, FenceError, Role, Sequencer, StorageOwnership, Takeover, fence};
use tokio_postgres::{Client, IsolationLevel, NoTls, Transaction};

use crate::support::{ROOT, patient_timing, soon};

const LEVELS: [IsolationLevel; 4] = [
    IsolationLevel::ReadUncommitted,
    IsolationLevel::ReadCommitted,
    IsolationLevel::RepeatableRead,
    IsolationLevel::Serializable,
];

/// An owner that no load makes lose its term, and that is replaced at once when it is dropped.
fn steady(builder: Builder) -> Builder {
    builder.timing(patient_timing()).takeover(Takeover::Immediate)
}

fn claimant(url: &str, role: Role) -> Builder {
    steady(StorageOwnership::builder(url, ROOT).role(role))
}

async fn claim(claimant: &Builder) -> (StorageOwnership, Sequencer) {
    let owner = claimant.build().unwrap();
    let term = soon(owner.claim()).await.unwrap();
    (owner, term.sequencer().clone())
}

/// A server with the tables `entry`, in which each [`write`] leaves its token, and `value`.
async fn catalog() -> (Postgres, Client) {
    let postgres = Postgres::builder().setting("max_prepared_transactions", "1");
    let postgres = postgres.start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let schema = "CREATE TABLE entry (token bigint); GRANT ALL ON entry TO PUBLIC;
                  CREATE TABLE value AS SELECT '' AS value";
    client.batch_execute(schema).await.unwrap();
    (postgres, client)
}

async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn begin(client: &mut Client, level: IsolationLevel) -> Transaction<'_> {
    client.build_transaction().isolation_level(level).start().await.unwrap()
}

/// A transaction that has passed the fence and written, and has yet to commit.
async fn begin_write<'a>(
    client: &'a mut Client,
    level: IsolationLevel,
    sequencer: &Sequencer,
) -> Result<Transaction<'a>, FenceError> {
    let transaction = begin(client, level).await;
    fence(&transaction, sequencer).await?;
    let insert = format!("INSERT INTO entry VALUES ({})", sequencer.token());
    transaction.batch_execute(&insert).await.unwrap();
    Ok(transaction)
}

async fn write(
    client: &mut Client,
    level: IsolationLevel,
    sequencer: &Sequencer,
) -> Result<(), FenceError> {
    begin_write(client, level, sequencer).await?.commit().await.unwrap();
    Ok(())
}

#[track_caller]
fn stale_message<T>(outcome: Result<T, FenceError>) -> String {
    match outcome.map(drop) {
        Err(FenceError::Stale { message, .. }) => message,
        other => panic!("not refused as stale: {other:?}"),
    }
}
