//! Pins on single content ids.

use std::time::Duration;

use ownership_testkit::{Postgres, Proxy, eventually};
use storage_ownership::{
    Builder, LossReason, PinError, PinGuard, Pins, Plan, Role, StorageOwnership, Timing,
};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::support::{advisory_locks, builder, claimed, count, terminate_session};

/// Probes often, and keeps ownership however slow the machine is.
fn patient(url: &str, role: Role) -> Builder {
    let [interval, probe_timeout, window] = [50, 60_000, 120_000].map(Duration::from_millis);
    builder(url, role).timing(Timing::new(interval, probe_timeout, window).unwrap())
}

async fn own(builder: Builder) -> (StorageOwnership, Pins) {
    let ownership = builder.build().unwrap();
    let pins = ownership.pins();
    ownership.claim().await.unwrap();
    (ownership, pins)
}

async fn server() -> (Postgres, Client) {
    let postgres = Postgres::start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    (postgres, client)
}

async fn until_locks(client: &Client, locks: i64) {
    eventually("the number of locks", || async { advisory_locks(client).await == locks }).await;
}

/// Waits until the only owner has passed that many more probes.
async fn survives_probes(client: &Client, ownership: &StorageOwnership, probes: i64) {
    let beat = async || -> i64 {
        client.query_one("SELECT beat FROM ownership.beat", &[]).await.unwrap().get(0)
    };
    let enough = beat().await + probes;
    eventually("probes", || async { !ownership.is_active() || beat().await >= enough }).await;
    assert!(ownership.is_active(), "{}", ownership.lost().await);
}

async fn pin_many(pins: &Pins, ids: usize) -> Vec<PinGuard> {
    let mut guards = Vec::new();
    for id in 0..ids {
        guards.push(pins.pin(&id.to_string()).await.unwrap());
    }
    guards
}

async fn assert_exclusion(first: &Pins, second: &Pins, cleanup: &Pins) {
    let (one, other) = (first.pin("a").await.unwrap(), second.pin("a").await.unwrap());
    let error = cleanup.try_take("a").await.unwrap_err();
    assert_eq!(error.to_string(), r#"content "a" of root "media" is pinned"#);
    drop(cleanup.try_take("A").await.unwrap());

    drop(one);
    // Drops are served before requests, so this comes after it.
    drop(first.pin("b").await.unwrap());
    assert!(matches!(cleanup.try_take("a").await, Err(PinError::Pinned { .. })));

    drop(other);
    let taken = eventually("the id", || async { cleanup.try_take("a").await.ok() }).await;
    assert!(matches!(first.pin("a").await, Err(PinError::Taken { .. })));
    assert!(matches!(cleanup.try_take("a").await, Err(PinError::Pinned { .. })));
    drop(taken);
    drop(eventually("a pin", || async { first.pin("a").await.ok() }).await);
}

#[tokio::test]
async fn pins_and_cleanup_exclude_each_other_between_sessions() {
    let postgres = Postgres::start().await.unwrap();
    let (_reader, first) = own(patient(&postgres.url(), Role::Reader)).await;
    let (_writer, second) = own(patient(&postgres.url(), Role::Writer)).await;
    let (_worker, cleanup) = own(patient(&postgres.url(), Role::Worker)).await;
    assert_exclusion(&first, &second, &cleanup).await;
}

#[tokio::test]
async fn pins_and_cleanup_exclude_each_other_between_tasks_of_one_session() {
    let postgres = Postgres::start().await.unwrap();
    let (ownership, pins) = own(patient(&postgres.url(), Role::Standalone)).await;
    assert_exclusion(&pins, &pins.clone(), &ownership.pins()).await;
}

#[tokio::test]
async fn guards_of_one_id_share_one_lock_on_the_owners_session() {
    let (postgres, client) = server().await;
    let (ownership, pins) = own(patient(&postgres.url(), Role::Reader)).await;
    let before = advisory_locks(&client).await;
    let guards = [pins.pin("a").await.unwrap(), pins.pin("a").await.unwrap()];
    survives_probes(&client, &ownership, 3).await;
    assert_eq!(advisory_locks(&client).await, before + 1);
    let backends = "(SELECT DISTINCT backend FROM ownership.advisory_lock) b";
    assert_eq!(count(&client, backends).await, 1);

    drop(guards);
    until_locks(&client, before).await;
    survives_probes(&client, &ownership, 3).await;
}

#[tokio::test]
async fn pin_holds_only_its_own_roots_id_and_no_barrier_of_that_name() {
    let postgres = Postgres::start().await.unwrap();
    let (_reader, pins) = own(patient(&postgres.url(), Role::Reader)).await;
    let (_other, other_root) = own(StorageOwnership::builder(&postgres.url(), "other")).await;
    for id in ["writer", "it's \"é\"; --"] {
        let _pin = pins.pin(id).await.unwrap();
        drop(other_root.try_take(id).await.unwrap());
        let writer = patient(&postgres.url(), Role::Writer).build().unwrap();
        writer.try_claim().await.unwrap();
        writer.close().await.unwrap();
    }
}

#[tokio::test]
async fn pins_need_their_barrier_a_valid_id_and_an_active_owner() {
    let (postgres, client) = server().await;
    let reader = patient(&postgres.url(), Role::Reader).build().unwrap();
    let pins = reader.pins();
    assert!(matches!(pins.pin("a").await, Err(PinError::NotActive { .. })));
    reader.claim().await.unwrap();
    assert!(pins.try_take("a").await.unwrap_err().to_string().contains("maintenance barrier"));
    for id in ["", "a\0", &"a".repeat(201)] {
        assert!(matches!(pins.pin(id).await, Err(PinError::Name(_))));
    }

    let _outlives_the_owner = pins.pin("a").await.unwrap();
    reader.close().await.unwrap();
    assert_eq!(advisory_locks(&client).await, 0);
    assert!(matches!(pins.pin("a").await, Err(PinError::NotActive { .. })));

    let plan = Plan::new().exclusive("indexer");
    let (_indexer, pins) = own(patient(&postgres.url(), Role::Reader).plan(plan)).await;
    assert!(pins.pin("a").await.unwrap_err().to_string().contains("content-pin barrier"));
}

#[tokio::test]
async fn pins_vanish_with_the_session_and_waiting_calls_fail() {
    let (postgres, client) = server().await;
    let proxy = Proxy::start(&postgres).await.unwrap();
    let (_reader, pins) = own(patient(&proxy.url(), Role::Reader)).await;
    let (_worker, cleanup) = own(patient(&postgres.url(), Role::Worker)).await;
    let _pin = pins.pin("a").await.unwrap();

    proxy.cut();
    let waiting = tokio::spawn(async move { pins.pin("b").await });
    terminate_session(&client, 1).await;
    drop(cleanup.try_take("a").await.unwrap());
    proxy.reset();
    assert!(waiting.await.unwrap().is_err());
}

#[tokio::test]
async fn call_cancelled_after_the_server_granted_it_leaks_nothing() {
    for take in [false, true] {
        let (postgres, client) = server().await;
        let proxy = Proxy::start(&postgres).await.unwrap();
        let (ownership, pins) = own(patient(&proxy.url(), Role::Worker).pin_limit(1)).await;
        let before = advisory_locks(&client).await;
        proxy.drop_replies();
        tokio::select! {
            _ = async { if take { pins.try_take("a").await } else { pins.pin("a").await } } => {
                panic!("the call ended without a reply");
            }
            () = until_locks(&client, before + 1) => {}
        }
        proxy.heal();
        until_locks(&client, before).await;
        drop(pins.pin("b").await.unwrap());
        survives_probes(&client, &ownership, 2).await;
    }
}

#[tokio::test]
async fn flood_of_calls_holds_up_no_probe_and_cancelling_it_leaks_nothing() {
    let (postgres, client) = server().await;
    let proxy = Proxy::start(&postgres).await.unwrap();
    let (ownership, pins) = own(patient(&proxy.url(), Role::Reader)).await;
    let before = advisory_locks(&client).await;

    // Counted, not timed: a probe behind the flood would come after all of it.
    proxy.delay(Duration::from_millis(50));
    let mut flood = JoinSet::new();
    for id in 0..1000 {
        let pins = pins.clone();
        flood.spawn(async move { pins.pin(&id.to_string()).await.unwrap() });
    }
    eventually("the flood", || async { advisory_locks(&client).await > before }).await;
    survives_probes(&client, &ownership, 5).await;
    let served = advisory_locks(&client).await - before;
    assert!(served < 300, "{served} pins went ahead of 5 probes");

    flood.shutdown().await;
    proxy.heal();
    drop(pins.pin("last").await.unwrap());
    until_locks(&client, before).await;
}

#[tokio::test]
async fn flood_that_never_needs_the_server_holds_up_no_probe() {
    let (postgres, client) = server().await;
    let (ownership, pins) = own(patient(&postgres.url(), Role::Reader)).await;
    let _held = pins.pin("hot").await.unwrap();
    let mut flood = JoinSet::new();
    for pins in vec![pins; 100] {
        flood.spawn(async move {
            loop {
                drop(pins.pin("hot").await.unwrap());
            }
        });
    }
    survives_probes(&client, &ownership, 5).await;
    assert!(flood.try_join_next().is_none());
}

#[tokio::test]
async fn pin_past_the_limit_is_refused_and_ownership_is_kept() {
    let (postgres, client) = server().await;
    let default = patient(&postgres.url(), Role::Worker);
    for (builder, limit) in [(default.clone(), 1000), (default.pin_limit(2), 2)] {
        let (ownership, pins) = own(builder).await;
        let mut guards = pin_many(&pins, limit).await;
        let error = pins.pin("more").await.unwrap_err().to_string();
        assert!(error.starts_with(&format!("{limit} ids of root \"media\" are pinned")), "{error}");
        assert!(matches!(pins.try_take("more").await, Err(PinError::Limit { .. })));
        drop(pins.pin("0").await.unwrap());
        survives_probes(&client, &ownership, 2).await;

        guards.pop();
        drop(pins.pin("more").await.unwrap());
        ownership.close().await.unwrap();
    }
}

#[tokio::test]
async fn probe_notices_a_pin_that_the_session_no_longer_holds() {
    let (postgres, client) = server().await;
    let (ownership, pins) = own(patient(&postgres.url(), Role::Reader)).await;
    let barriers = "CREATE TABLE barrier AS SELECT key FROM ownership.advisory_lock";
    client.batch_execute(barriers).await.unwrap();
    // Only the session can give a lock back, so a trigger on its beat does it.
    let unlock_pins = "
        CREATE FUNCTION unlock_pins() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_unlock_shared(key), pg_advisory_unlock_shared(key)
            FROM (SELECT key FROM ownership.advisory_lock EXCEPT TABLE public.barrier) pin;
            RETURN NULL;
        END $$;
        CREATE TRIGGER unlock_pins AFTER UPDATE ON ownership.beat EXECUTE FUNCTION unlock_pins()";
    client.batch_execute(unlock_pins).await.unwrap();
    survives_probes(&client, &ownership, 3).await;

    let _pin = pins.pin("a").await.unwrap();
    eventually("the loss", || async { !ownership.is_active() }).await;
    assert!(matches!(ownership.lost().await, LossReason::LockMissing));
}

async fn small_server() -> (Postgres, Client) {
    let small = Postgres::builder().setting("max_locks_per_transaction", "10");
    let postgres = small.setting("max_connections", "10").start().await.unwrap();
    let client = postgres.connect().await.unwrap();
    (postgres, client)
}

async fn fill_lock_table(client: &Client) {
    let fill = "SELECT count(pg_advisory_lock(n)) FROM generate_series(1, 1000000) n";
    assert_eq!(client.batch_execute(fill).await.unwrap_err().code().unwrap().code(), "53200");
}

#[tokio::test]
async fn pin_that_meets_a_full_lock_table_is_refused_and_leaks_nothing() {
    let (postgres, client) = small_server().await;
    let [interval, probe_timeout, window] = [300, 60, 600].map(Duration::from_secs);
    let no_probe = Timing::new(interval, probe_timeout, window).unwrap();
    let (ownership, pins) = own(builder(&postgres.url(), Role::Reader).timing(no_probe)).await;
    let (before, _held) = (advisory_locks(&client).await, pins.pin("held").await.unwrap());

    fill_lock_table(&client).await;
    let mut guards = Vec::new();
    let error = loop {
        match pins.pin(&guards.len().to_string()).await {
            Ok(guard) => guards.push(guard),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, PinError::Database { .. }), "{error}");
    assert!(error.to_string().contains("max_locks_per_transaction"), "{error}");

    client.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
    drop(guards);
    drop(pins.pin("after").await.unwrap());
    until_locks(&client, before + 1).await;
    assert!(ownership.is_active());
}

/// A beat is a write, and every write needs a slot for the lock on its transaction's id.
#[tokio::test]
async fn probe_that_meets_a_full_lock_table_is_a_loss_that_names_the_cause() {
    let (postgres, client) = small_server().await;
    let (ownership, _) = own(patient(&postgres.url(), Role::Reader)).await;
    eventually("the loss", || async {
        fill_lock_table(&client).await;
        !ownership.is_active()
    })
    .await;
    assert!(ownership.lost().await.to_string().contains("max_locks_per_transaction"));
}

#[tokio::test]
async fn pin_does_not_put_off_the_end_of_a_silent_owners_session() {
    let postgres = Postgres::start().await.unwrap();
    let (client, proxy) =
        (postgres.connect().await.unwrap(), Proxy::start(&postgres).await.unwrap());
    let [interval, probe_timeout, window] = [6000, 1900, 8000].map(Duration::from_millis);
    let timing = Timing::new(interval, probe_timeout, window).unwrap();
    let reader = builder(&proxy.url(), Role::Reader).timing(timing);

    // Neither gets as far as a probe. The first to claim is the last to make a request.
    let first = claimed(reader.clone()).await;
    tokio::time::sleep(interval / 5).await;
    let _second = claimed(reader).await;
    tokio::time::sleep(interval / 5).await;
    let _pin = first.pins().pin("late").await.unwrap();
    proxy.cut();

    let lost = "SELECT min(token) FROM ownership.status WHERE state = 'lost'";
    let read = || async { client.query_one(lost, &[]).await.unwrap().get::<_, Option<i64>>(0) };
    assert_eq!(eventually("a session to end", read).await, 1);
}
