use tokio::time::timeout;

use super::*;
use crate::server::harness::{Harness, ONE_REGISTRY};

fn worker(server: &Harness) -> Arc<Worker> {
    Arc::new(Worker {
        context: server.context.clone(),
        cache: server.cache.clone(),
        writer: server.writer.clone(),
        registered: Arc::default(),
    })
}

/// The calls that the controller makes before its first retry.
async fn next_calls(server: &Harness, controller: impl Future) -> Vec<String> {
    timeout(Duration::from_millis(1), controller).await.ok();
    server.calls()
}

#[tokio::test(start_paused = true)]
async fn renewal_does_not_wait_for_the_registration_and_account_patches_do() {
    let server = Harness::new(ONE_REGISTRY);
    for (name, age) in [("due", 60), ("fresh", 1)] {
        server.add_namespace(name, "enabled");
        server.add_secret(name, age);
    }
    let worker = worker(&server);
    let mut controller = Box::pin(run(&worker));
    assert_eq!(next_calls(&server, &mut controller).await, [""; 0]);

    server.renew();
    assert_eq!(
        next_calls(&server, &mut controller).await,
        ["PATCH due/secrets/acr-pull"]
    );

    worker.registered.set(()).unwrap();
    let calls = next_calls(&server, &mut controller).await;
    assert!(
        calls.contains(&"PATCH fresh/serviceaccounts/default".into()),
        "{calls:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_token_has_only_the_namespaces_with_its_grant_surveyed() {
    let mut server = Harness::new(
        "registries: [{server: a.azurecr.io, namespaces: [a]}, {server: b.azurecr.io, namespaces: [b]}]",
    );
    // Each survey of these raises an event, once the last has been forgotten.
    for name in ["a", "b"] {
        server.add_namespace(name, "enabled");
        server.add_foreign_secret(name);
    }
    let worker = worker(&server);
    let mut controller = Box::pin(run(&worker));
    next_calls(&server, &mut controller).await;
    assert_eq!(server.events().len(), 2);

    for (forgotten, events) in [("b", 0), ("a", 1)] {
        server.context.events.forget(forgotten);
        server.renew();
        next_calls(&server, &mut controller).await;
        assert_eq!(server.events().len(), events, "{forgotten}");
    }
}

#[tokio::test(start_paused = true)]
async fn accounts_are_left_alone_in_system_namespaces_and_in_pod_only_mode() {
    for (setting, name, tasks) in [
        (true, "shop", 1),
        (true, "kube-system", 0),
        (false, "shop", 0),
    ] {
        let server = Harness::new(&format!("{ONE_REGISTRY}\ninjectServiceAccounts: {setting}"));
        server.add_namespace(name, "enabled");
        server.add_secret(name, 1);
        let worker = worker(&server);
        worker.registered.set(()).unwrap();
        assert_eq!(
            worker.survey(&SecretId::Namespace(name.into())).tasks.len(),
            tasks,
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_cleaned_up_on_the_word_of_the_cache() {
    let server = Harness::new(ONE_REGISTRY);
    server.add_namespace("shop", "disabled");
    server.add_secret("shop", 1);
    assert_eq!(
        next_calls(&server, run(&worker(&server))).await,
        ["GET shop"]
    );
}
