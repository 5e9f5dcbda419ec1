//! PgBouncer.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ownership_testkit::{PgBouncer, PoolMode, Postgres, Proxy};
use storage_ownership::{ClaimError, DatabaseErrorKind, Role};
use tokio_postgres::NoTls;

use super::{Waiter, assert_keeps_probing, assert_refused, hourly, own, whole_term};
use crate::support::{advisory_locks, builder, count, patient_timing, until_count};

const BACKENDS: &str =
    "pg_stat_activity WHERE client_addr IS NOT NULL AND backend_type = 'client backend'";

/// Its server connections take turns, so that a test can reach each of them.
async fn start_pooler(postgres: &Postgres, mode: PoolMode) -> PgBouncer {
    PgBouncer::start_with(postgres, mode, &[("server_round_robin", "1")]).await.unwrap()
}

/// Asks every server connection of the pool what it carries.
async fn assert_pool_is_clean(pooler: &PgBouncer, postgres: &Postgres) {
    let direct = postgres.connect().await.unwrap();
    let backends = count(&direct, BACKENDS).await;
    assert!(backends > 0, "the pooler kept no server connection");
    // The pooler sets the first two for each client, and the others last one transaction.
    let leftovers = "SELECT pg_backend_pid(), concat(
        (SELECT string_agg(name, ' ') FROM pg_settings WHERE source = 'session'
            AND name NOT IN ('application_name', 'client_encoding',
                             'transaction_isolation', 'transaction_read_only')),
        (SELECT string_agg(channel, ' ') FROM pg_listening_channels() channel))";
    let mut asked = BTreeSet::new();
    while asked.len() < backends as usize {
        let (client, driver) = tokio_postgres::connect(&pooler.url(), NoTls).await.unwrap();
        tokio::spawn(driver);
        let row = &client.query_typed(leftovers, &[]).await.unwrap()[0];
        assert_eq!(row.get::<_, &str>(1), "");
        asked.insert(row.get::<_, i32>(0));
    }
    assert_eq!(advisory_locks(&direct).await, 0);
}

#[tokio::test]
async fn session_mode_carries_a_wait_a_cancel_probes_and_a_handover() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let pooler = start_pooler(&postgres, PoolMode::Session).await;
    let writer = builder(&pooler.url(), Role::Writer).timing(patient_timing());
    let (owner, _) = own(&writer).await;
    let held = advisory_locks(&client).await;

    let busy = writer.build().unwrap().try_claim().await.unwrap_err();
    assert!(matches!(busy, ClaimError::Busy { .. }), "{busy}");
    let cancelled = Waiter::behind_holder(&writer).await;
    cancelled.claim.abort();
    cancelled.instance.close().await.unwrap();
    assert_eq!(advisory_locks(&client).await, held);

    let mut successor = Waiter::behind_holder(&writer).await;
    assert_keeps_probing(&owner, &client).await;
    owner.close().await.unwrap();
    assert_eq!(successor.term().await.token(), 2);
    successor.instance.close().await.unwrap();
    assert_eq!(count(&client, "ownership.closed_term WHERE ending = 'closed'").await, 2);
    assert_pool_is_clean(&pooler, &postgres).await;
}

#[tokio::test]
async fn session_mode_hands_over_after_a_silent_cut_before_the_pooler() {
    let postgres = Postgres::start().await.unwrap();
    let pooler = start_pooler(&postgres, PoolMode::Session).await;
    let proxy = Proxy::to((Ipv4Addr::LOCALHOST, pooler.port()).into()).await.unwrap();
    let (owner, _) = own(&builder(&proxy.url(), Role::Writer)).await;
    let mut successor = Waiter::behind_holder(&builder(&pooler.url(), Role::Writer)).await;

    proxy.cut();
    assert_eq!(successor.term().await.token(), 2);
    assert!(!owner.is_active());

    proxy.heal();
    owner.close().await.unwrap();
    assert_keeps_probing(&successor.instance, &postgres.connect().await.unwrap()).await;
}

#[tokio::test]
async fn server_connection_of_a_dropped_owner_carries_nothing_over() {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    let pooler = start_pooler(&postgres, PoolMode::Session).await;
    // Neither a probe in flight nor the idle timeout may end the server connection.
    let (owner, _) = own(&builder(&pooler.url(), Role::Writer).timing(hourly())).await;
    let _pin = owner.pins().pin("cat").await.unwrap();
    // Nor may the first sweep, and this is answered after it.
    let _later = owner.pins().pin("dog").await.unwrap();
    let holder = "SELECT DISTINCT backend FROM ownership.advisory_lock";
    let backend: i32 = client.query_one(holder, &[]).await.unwrap().get(0);

    drop(owner);
    until_count(&client, "ownership.advisory_lock", 0).await;
    assert_eq!(count(&client, &format!("{BACKENDS} AND pid = {backend}")).await, 1);
    assert_pool_is_clean(&pooler, &postgres).await;
}

#[tokio::test]
async fn transaction_and_statement_modes_are_refused_and_nothing_is_left_behind() {
    for mode in [PoolMode::Transaction, PoolMode::Statement] {
        let postgres = Postgres::start().await.unwrap();
        let pooler = start_pooler(&postgres, mode).await;
        let claimant = builder(&pooler.url(), Role::Writer).build().unwrap();
        assert_refused(claimant.claim().await, DatabaseErrorKind::Unsuitable, "pool_mode=session");

        let client = postgres.connect().await.unwrap();
        assert_eq!(count(&client, "pg_namespace WHERE nspname = 'ownership'").await, 0);
        assert_pool_is_clean(&pooler, &postgres).await;
        assert_eq!(whole_term(&builder(&postgres.url(), Role::Writer)).await.token(), 1);
    }
}
