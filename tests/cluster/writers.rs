//! Several writers: replicas with different tokens, stale caches, and two configurations in a row.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Secret, ServiceAccount},
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use lab::{
    Lab, Namespace, PullSecret, Setup, account,
    azure::{Endpoint, Fault, Registry},
    clock_passes, crane, eventually, idle_pod, patch_in, pull_secrets, review, until,
};
use serde_json::json;

const WRITES: &str = "pullkey_secret_writes_total";

/// Adds a registry whose tokens last ten seconds, for namespaces called `brief-*` alone.
fn add_brief_registry(setup: &Setup) -> Registry {
    let brief = setup.another_registry();
    brief.set_token_lifetime(Duration::from_secs(10));
    setup.pullkey.set(&json!({"registries": [
        {"server": setup.registry.host, "namespaces": ["test-*"]},
        {"server": brief.host, "namespaces": ["brief-*"]},
    ]}));
    brief
}

/// pullkey depends on this, and Kubernetes does not document it.
#[tokio::test]
async fn an_apply_at_version_1_creates_an_absent_secret_and_never_changes_a_present_one()
-> Result<()> {
    let lab = Lab::join().await?;
    let namespace = lab.namespace().await?;
    let secrets = namespace.api::<Secret>();
    let apply = async |version: &str, value: &str| {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "pinned", "resourceVersion": version},
            "stringData": {"key": value},
        });
        let params = PatchParams::apply("test").force();
        secrets
            .patch("pinned", &params, &Patch::Apply(secret))
            .await
    };
    let conflicts = |result| matches!(result, Err(kube::Error::Api(status)) if status.code == 409);

    let created = apply("1", "first").await?.resource_version().unwrap();
    assert!(conflicts(apply("1", "second").await));
    apply(&created, "second").await?;
    assert!(conflicts(apply(&created, "third").await));
    Ok(())
}

#[tokio::test]
async fn with_no_leader_the_webhook_writes_what_a_pod_needs_and_no_more() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let lease = serde_json::from_value(json!({
        "metadata": {"name": setup.pullkey.name},
        "spec": {
            "holderIdentity": "the-test",
            "leaseDurationSeconds": 3600,
            "renewTime": MicroTime(Timestamp::now()),
        },
    }))?;
    let leases = setup.pullkey.namespace.api::<Lease>();
    leases.create(&PostParams::default(), &lease).await?;
    let brief = add_brief_registry(&setup);
    setup.pullkey.install(json!({"replicaCount": 2})).await?;
    setup.pullkey.settled().await?;
    let labels = [("registry", &*setup.registry.host), ("result", "ok")];
    until(
        "each replica has a token",
        || async {
            Ok(setup
                .pullkey
                .metrics()
                .await?
                .count("pullkey_token_requests_total", &labels))
        },
        |&tokens| tokens == 2,
    )
    .await?;

    let namespace = lab.namespace().await?;
    a_dry_run_gets_the_patch_and_writes_nothing(&setup, &namespace).await?;
    two_hundred_pods_cost_a_write_per_replica_and_no_call_to_azure(&setup, &namespace).await?;
    neither_replica_prefers_its_own_token(&setup, &namespace).await?;
    a_deleted_secret_is_back_only_when_an_account_needs_it(&setup, &namespace).await?;
    an_expired_entry_is_replaced_for_a_pod(&setup, &brief).await
}

async fn a_dry_run_gets_the_patch_and_writes_nothing(
    setup: &Setup,
    namespace: &Namespace,
) -> Result<()> {
    let (name, pod) = (setup.pullkey.secret_name(), idle_pod(&setup.image));
    namespace.account("default").await?;
    setup.opt_in(namespace).await?;
    let reply = until(
        "a dry run is patched",
        || namespace.try_pod(&pod),
        |reply| pull_secrets(&reply.body) == [&*name],
    );
    assert_eq!(reply.await?.warnings, [""; 0]);
    let new_account = account("new", &[]);
    let reply = until(
        "an account's dry run is patched",
        || namespace.create("serviceaccounts?dryRun=All", &new_account),
        |reply| pull_secrets(&reply.body) == [&*name],
    );
    assert_eq!(reply.await?.warnings, [""; 0]);
    namespace
        .secret_stays_away(&name, setup.pullkey.has_no_leader())
        .await
}

async fn two_hundred_pods_cost_a_write_per_replica_and_no_call_to_azure(
    setup: &Setup,
    namespace: &Namespace,
) -> Result<()> {
    let name = setup.pullkey.secret_name();
    let calls = || [Endpoint::Exchange, Endpoint::Token].map(|at| setup.registry.calls(at).len());
    let before = calls();

    let pods = (0..200).map(|_| async { namespace.create_pod(&idle_pod(&setup.image)).await });
    let pods = try_join_all(pods).await?;
    let missed = pods.iter().filter(|pod| pull_secrets(pod) != [&*name]);
    assert_eq!(missed.count(), 0);

    setup.secret(namespace).await?;
    for replica in setup.pullkey.replicas().await? {
        assert!(replica.metrics().await?.count(WRITES, &[]) <= 1);
    }
    assert_eq!(calls(), before);
    Ok(())
}

async fn neither_replica_prefers_its_own_token(setup: &Setup, namespace: &Namespace) -> Result<()> {
    let secret = setup.secret(namespace).await?;
    let request = review("CREATE", &namespace.name, &idle_pod(&setup.image));
    for replica in setup.pullkey.replicas().await? {
        assert!(patch_in(&replica.review(&request).await?)?.is_array());
    }
    namespace
        .secret_stays(&secret, setup.pullkey.has_no_leader())
        .await
}

async fn a_deleted_secret_is_back_only_when_an_account_needs_it(
    setup: &Setup,
    namespace: &Namespace,
) -> Result<()> {
    let name = setup.pullkey.secret_name();
    let secrets = namespace.api::<Secret>();
    secrets.delete(&name, &DeleteParams::default()).await?;
    namespace
        .secret_stays_away(&name, setup.pullkey.has_no_leader())
        .await?;

    until(
        "an update of the account is patched",
        || namespace.merge::<ServiceAccount>("default", json!({})),
        |account| pull_secrets(account) == [&*name],
    )
    .await?;
    assert!(namespace.has_secret(&name).await?);
    Ok(())
}

async fn an_expired_entry_is_replaced_for_a_pod(setup: &Setup, brief: &Registry) -> Result<()> {
    let namespace = setup.pullkey.opted_in_namespace_like("brief").await?;
    let secret_after_a_pod = || async {
        let reply = namespace.create("pods", &idle_pod("busybox")).await?;
        ensure!(reply.warnings.is_empty(), "{:?}", reply.warnings);
        namespace.pull_secret(&setup.pullkey.secret_name()).await
    };
    let old = eventually("a pod is served in time", secret_after_a_pod).await?;
    clock_passes(old.expires_at()?).await?;
    let new = eventually("a pod is served in time", secret_after_a_pod).await?;
    assert_ne!(new.password(&brief.host)?, old.password(&brief.host)?);
    Ok(())
}

/// A replica that may list these resources but not watch them hears of no change after its start.
async fn install_unable_to_watch(lab: &Lab, setup: &Setup, resources: &[&str]) -> Result<()> {
    let pullkey = &setup.pullkey;
    pullkey.install(json!({"replicaCount": 0})).await?;
    let roles = Api::<ClusterRole>::all(lab.client.clone());
    let mut role = roles.get(&pullkey.name).await?;
    for rule in role.rules.iter_mut().flatten() {
        if rule
            .resources
            .iter()
            .flatten()
            .any(|name| resources.contains(&name.as_str()))
        {
            rule.verbs.retain(|verb| verb != "watch");
        }
    }
    roles
        .replace(&pullkey.name, &PostParams::default(), &role)
        .await?;
    pullkey.scale(1).await
}

#[tokio::test]
async fn a_namespace_or_an_account_that_the_cache_lacks_is_read_live() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    install_unable_to_watch(&lab, &setup, &["namespaces", "serviceaccounts"]).await?;
    let (namespace, mut pod) = (setup.namespace().await?, idle_pod(&setup.image));

    let patched = namespace.create_pod(&pod).await?;
    assert_eq!(pull_secrets(&patched), [setup.pullkey.secret_name()]);
    let opted_out = json!({"metadata": {"name": "own", "labels": {"pullkey/inject": "disabled"}}});
    namespace.create("serviceaccounts", &opted_out).await?;
    pod["metadata"]["name"] = "second".into();
    pod["spec"]["serviceAccountName"] = "own".into();
    assert_eq!(pull_secrets(&namespace.create_pod(&pod).await?), [""; 0]);

    let metrics = setup.pullkey.metrics().await?;
    for resource in ["namespace", "serviceaccount"] {
        assert!(metrics.count("pullkey_live_reads_total", &[("resource", resource)]) > 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_reason_not_to_patch_that_has_just_gone_strands_no_pod() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (namespace, name) = (setup.namespace().await?, setup.pullkey.secret_name());
    let inject = |value: Option<&str>| json!({"metadata": {"name": "own", "labels": {"pullkey/inject": value}}});
    namespace
        .create("serviceaccounts", &inject(Some("disabled")))
        .await?;
    namespace.create_foreign_secret(&name).await?;
    install_unable_to_watch(&lab, &setup, &["serviceaccounts", "secrets"]).await?;

    namespace
        .merge::<ServiceAccount>("own", inject(None))
        .await?;
    namespace
        .api::<Secret>()
        .delete(&name, &DeleteParams::default())
        .await?;
    let mut pod = lab::pod(&setup.image);
    pod["spec"]["serviceAccountName"] = "own".into();
    let pod = namespace.create_pod(&pod).await?;
    assert_eq!(pull_secrets(&pod), [name]);
    namespace.running(&pod).await?;
    Ok(())
}

/// Puts somebody else's Secret in the place of ours, in one write.
async fn take_over(namespace: &Namespace, name: &str) -> Result<PullSecret> {
    let theirs = serde_json::from_value(json!({
        "metadata": {"name": name, "managedFields": [{}]},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": r#"{"auths": {}}"#},
    }))?;
    let secrets = namespace.api::<Secret>();
    PullSecret::parse(
        secrets
            .replace(name, &PostParams::default(), &theirs)
            .await?,
    )
}

#[tokio::test]
async fn a_replica_whose_cache_is_behind_never_overwrites_or_deletes_a_newer_secret() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let brief = add_brief_registry(&setup);
    install_unable_to_watch(&lab, &setup, &["secrets"]).await?;
    let name = setup.pullkey.secret_name();

    let believed_absent = async {
        let namespace = lab.namespace().await?;
        let theirs = namespace.create_foreign_secret(&name).await?;
        setup.opt_in(&namespace).await?;
        namespace
            .secret_stays(&theirs, namespace.event("ForeignSecret"))
            .await
    };
    let believed_due = async {
        let namespace = setup.pullkey.opted_in_namespace_like("brief").await?;
        setup.pullkey.secret_for(&namespace, &brief.host).await?;
        let theirs = take_over(&namespace, &name).await?;
        namespace
            .secret_stays(&theirs, namespace.event("ForeignSecret"))
            .await
    };
    let believed_left_over = async {
        let namespace = setup.served_namespace().await?;
        let default = namespace.account("default").await?;
        let theirs = take_over(&namespace, &name).await?;
        namespace
            .label(json!({"pullkey/inject": "disabled"}))
            .await?;
        namespace
            .account_stays(&default, setup.served_namespace())
            .await?;
        namespace
            .secret_stays(&theirs, setup.served_namespace())
            .await
    };
    tokio::try_join!(believed_absent, believed_due, believed_left_over)?;
    let metrics = setup.pullkey.metrics().await?;
    // A Secret that memory has is read before it is written, so only the first was a conflict.
    assert!(metrics.count(WRITES, &[("result", "conflict")]) >= 1);
    Ok(())
}

#[tokio::test]
async fn a_delete_names_the_version_that_it_was_decided_on() -> Result<()> {
    let lab = Lab::join().await?;
    let namespace = lab.shared().await?.served_namespace().await?;
    let unguarded = "!has(request.options.preconditions)";
    let probe = ["delete", "secret", "acr-pull"];
    let policy = namespace
        .refuse(("DELETE", "secrets"), unguarded, "'unguarded'", &probe)
        .await?;

    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    namespace.secret_goes("acr-pull").await?;
    policy.remove().await
}

#[tokio::test]
async fn a_rollout_replaces_or_drops_each_token_that_is_wider_than_its_new_grant() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let (failing, withdrawn) = (setup.another_registry(), setup.another_registry());
    let (host, name) = (&setup.registry.host, setup.pullkey.secret_name());
    let other_image = lab.push(&setup.registry, "bank/api:1").await?;
    let wide = [host, &failing.host, &withdrawn.host].map(|host| json!({"server": host}));
    setup.pullkey.install(json!({"registries": wide})).await?;
    let kept = setup.pullkey.opted_in_namespace_like("kept").await?;
    let dropped = setup.served_namespace().await?;
    let secret = || kept.pull_secret(&name);
    let old = until("every entry is there", secret, |old| old.hosts().len() == 3).await?;

    failing.fail(&Fault::Unavailable);
    let narrow = [host, &failing.host].map(
        |host| json!({"server": host, "namespaces": ["kept-*"], "repositories": ["shop/api"]}),
    );
    setup.pullkey.upgrade(json!({"registries": narrow})).await?;

    let new = until("one new entry is left", secret, |new| {
        new.hosts() == [host] && new.password(host).ok() != old.password(host).ok()
    })
    .await?;
    assert_eq!(new.uid(), old.uid());
    let fetch = |image| crane(&["manifest", image]).docker_config(&new.config);
    fetch(&setup.image).run().await?;
    let refusal = fetch(&other_image).failure().await?;
    assert!(refusal.contains("UNAUTHORIZED"), "{refusal}");

    dropped.secret_goes(&name).await?;
    assert_eq!(pull_secrets(&dropped.account("default").await?), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_dead_leader_whose_clock_was_ahead_is_replaced() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let spec = json!({"holderIdentity": "gone", "leaseDurationSeconds": 15, "renewTime": "2099-01-01T00:00:00.000000Z"});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": setup.pullkey.name}, "spec": spec});
    setup.pullkey.namespace.apply(&lease).await?;
    setup.pullkey.install(json!({})).await?;
    setup.pullkey.leader().await.map(drop)
}
