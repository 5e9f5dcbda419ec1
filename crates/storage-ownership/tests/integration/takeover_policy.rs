//! Who waits for a lost term.

use std::time::Duration;

use ownership_testkit::{Postgres, Proxy, eventually};
use storage_ownership::{
    FenceError, Obstacle, Role, StorageOwnership, Takeover, Term, Timing, fence,
};

use crate::support::{advisory_locks, builder, count, terminate_session};

/// An owner that will believe in its term for an hour after the server has dropped its session.
async fn unaware_owner(postgres: &Postgres, takeover: Takeover) -> (StorageOwnership, Term, Proxy) {
    let hour = Duration::from_secs(3600);
    let timing = Timing::new(hour, hour, 3 * hour).unwrap();
    let proxy = Proxy::start(postgres).await.unwrap();
    let owner = builder(&proxy.url(), Role::Writer).timing(timing).takeover(takeover);
    let owner = owner.build().unwrap();
    let term = owner.claim().await.unwrap();
    proxy.cut();
    terminate_session(&postgres.connect().await.unwrap(), term.token()).await;
    (owner, term, proxy)
}

async fn assert_waits_for_token_one(claimant: &StorageOwnership) {
    let waiting = eventually("the claim to wait", || async {
        match claimant.waiting_for() {
            Some(Obstacle::LostTerm { holder, .. }) => holder.token,
            _ => None,
        }
    });
    tokio::select! {
        claimed = claimant.claim() => panic!("the claim did not wait: {claimed:?}"),
        token = waiting => assert_eq!(token, 1),
    }
    claimant.close().await.unwrap();
}

#[tokio::test]
async fn immediate_takeover_needs_both_sides_to_have_chosen_it() {
    for (old, new) in [(Takeover::Safe, Takeover::Immediate), (Takeover::Immediate, Takeover::Safe)]
    {
        let postgres = Postgres::start().await.unwrap();
        let (owner, _, _proxy) = unaware_owner(&postgres, old).await;
        let successor = builder(&postgres.url(), Role::Writer).takeover(new).build().unwrap();
        assert_waits_for_token_one(&successor).await;

        let client = postgres.connect().await.unwrap();
        assert!(owner.is_active());
        assert_eq!(count(&client, "ownership.open_term WHERE revoked IS NULL").await, 1);
        assert_eq!(advisory_locks(&client).await, 0);
    }
}

#[tokio::test]
async fn immediate_takeover_shuts_the_fence_and_a_later_safe_claim_still_waits() {
    let postgres = Postgres::start().await.unwrap();
    let (owner, old, _proxy) = unaware_owner(&postgres, Takeover::Immediate).await;
    let writer = builder(&postgres.url(), Role::Writer);

    let successor = writer.clone().takeover(Takeover::Immediate).build().unwrap();
    let new = successor.claim().await.unwrap();
    assert_eq!(new.token(), 2);
    assert!(owner.is_active());

    let mut client = postgres.connect().await.unwrap();
    let refusal = fence(&client.transaction().await.unwrap(), old.sequencer()).await.unwrap_err();
    assert!(matches!(refusal, FenceError::Stale { .. }));
    assert_eq!(refusal.to_string(), r#"token 1 of root "media" is stale: the current token is 2"#);
    let transaction = client.transaction().await.unwrap();
    fence(&transaction, new.sequencer()).await.unwrap();
    transaction.commit().await.unwrap();

    successor.close().await.unwrap();
    assert_waits_for_token_one(&writer.build().unwrap()).await;
}
