use tokio::time::sleep;

use super::*;
use crate::server::harness::{Harness, ONE_REGISTRY};

const WRITE: &str = "PATCH shop/secrets/acr-pull";

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(2)
}

fn shop(yaml: &str) -> (Harness, Target) {
    let server = Harness::new(yaml);
    server.add_namespace("shop", "enabled");
    let target = server.target("shop");
    (server, target)
}

#[tokio::test(start_paused = true)]
async fn the_webhook_writes_only_what_a_pod_needs_and_the_leader_whatever_is_due() {
    for (age, by_webhook, by_leader) in [
        (Some(10), false, false),
        (Some(60), false, true),
        (Some(170), true, true),
        (None, true, true),
    ] {
        let (server, target) = shop(ONE_REGISTRY);
        age.inspect(|&age| server.add_secret("shop", age));
        server.renew();
        let state = server
            .writer
            .ensure_for_admission(&target, &[], WriteBudget::Write(soon()))
            .await;
        assert_eq!(state == SecretState::Usable, age.is_some(), "{state:?}");
        assert_eq!(
            server.calls(),
            Vec::from_iter(by_webhook.then_some(WRITE)),
            "{age:?}"
        );
        assert_eq!(server.writer.renew(&target).await.is_err(), by_leader);
        assert_eq!(
            server.calls(),
            Vec::from_iter(by_leader.then_some(WRITE)),
            "{age:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_reported_and_not_repeated_for_each_admission() {
    let (mut server, target) = shop(ONE_REGISTRY);
    server.renew();
    let admit = || {
        server
            .writer
            .ensure_for_admission(&target, &[], WriteBudget::WaitAndWrite(soon()))
    };
    for state in futures::future::join_all([admit(), admit(), admit()]).await {
        assert!(
            matches!(&state, SecretState::Absent(why) if why.contains("unplugged")),
            "{state:?}"
        );
    }
    assert_eq!(server.calls(), [WRITE]);
    assert_eq!(server.writer.counts(&server.cache).blocked, 1);

    sleep(QUIET_AFTER_FAILURE).await;
    admit().await;
    assert_eq!(server.calls(), [WRITE]);
    assert_eq!(server.events(), [EventReason::SecretWriteFailed]);
}

#[tokio::test(start_paused = true)]
async fn only_a_pod_waits_for_a_token_and_for_half_its_time_at_most() {
    type Budget = fn(Instant) -> WriteBudget;
    let (pod, account): (Budget, Budget) = (WriteBudget::WaitAndWrite, WriteBudget::Write);
    for (budget, arrives, waited, writes) in [
        (pod, 300, 300, true),
        (pod, 1500, 1000, false),
        (account, 300, 0, false),
    ] {
        let ((server, target), start) = (shop(ONE_REGISTRY), Instant::now());
        let admission = async {
            server
                .writer
                .ensure_for_admission(&target, &[], budget(soon()))
                .await;
            start.elapsed().as_millis()
        };
        let renewal = async {
            sleep(Duration::from_millis(arrives)).await;
            server.renew();
        };
        assert_eq!(tokio::join!(admission, renewal).0, waited);
        assert_eq!(server.calls(), Vec::from_iter(writes.then_some(WRITE)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_a_foreign_secret_cost_no_write() {
    let (server, target) = shop(ONE_REGISTRY);
    server.renew();
    let admit = |budget| server.writer.ensure_for_admission(&target, &[], budget);
    assert_eq!(admit(WriteBudget::DryRun).await, SecretState::Usable);
    server.add_foreign_secret("shop");
    assert_eq!(
        admit(WriteBudget::Write(soon())).await,
        SecretState::Foreign
    );
    server.writer.renew(&target).await.unwrap();
    assert_eq!(server.calls(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_cannot_be_read_back_is_never_written_over() {
    let (server, target) = shop("registries: [{server: a.azurecr.io}, {server: b.azurecr.io}]");
    let mut damaged = {
        server.add_secret("shop", 10);
        target
            .secrets
            .store
            .get("shop")
            .unwrap()
            .ours()
            .unwrap()
            .clone()
    };
    damaged.intact = false;
    target
        .secrets
        .store
        .learn("shop", 999, Observed::Ours(damaged));
    // By now, no first answer for the other registry is expected.
    sleep(Duration::from_mins(1)).await;
    server.writer.renew(&target).await.unwrap_err();
    assert_eq!(server.calls(), ["GET shop/secrets/acr-pull"]);
}
