//! `pullkey cleanup`

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::ResourceExt;
use lab::{
    Command, Lab, Namespace, Setup, account, eventually, pull_secrets, pullkey, unique, until,
};
use serde_json::{Value, json};

use crate::{
    doctor::{report, tenant},
    drift::helm_upgrade,
};

/// An installation of another test that is being removed makes it refuse for a moment.
async fn run(lab: &Lab, command: impl Fn() -> Command) -> Result<Value> {
    eventually("cleanup runs", || report(lab, command())).await
}

async fn refuses(command: impl Fn() -> Command, words: &str) -> Result<()> {
    let refusal = |output: &lab::Output| output.code == Some(2) && output.stderr.contains(words);
    until("cleanup refuses", || command().output(), refusal)
        .await
        .map(drop)
}

fn outcomes<'a>(report: &'a Value, namespace: &Namespace) -> Vec<&'a str> {
    let items = report["items"].as_array().unwrap().iter();
    let items = items.filter(|item| item["namespace"] == namespace.name);
    items
        .map(|item| item["outcome"].as_str().unwrap())
        .collect()
}

async fn names(namespace: &Namespace, kind: &str) -> Result<String> {
    namespace
        .kubectl(&["get", kind, "--output=name"])
        .run()
        .await
}

/// Without force, as Helm 4 applies.
async fn declare_account(namespace: &Namespace, secrets: &[&str]) -> Result<ServiceAccount> {
    let apply = namespace.kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=owner",
        "--filename=-",
    ]);
    apply
        .stdin(account("web", secrets).to_string())
        .run()
        .await?;
    namespace.account("web").await
}

#[tokio::test]
async fn what_an_uninstall_leaves_is_removed_and_nothing_else() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (argocd, charts) = (lab.namespace().await?, setup.tenant.registry());
    charts.grant(&setup.identity, lab::azure::Role::AcrPull);
    let registries = json!([{"server": setup.registry.host}, {"server": charts.host}]);
    setup
        .pullkey
        .install(json!({"argocd": {"namespace": argocd.name, "registries": registries, "bareHost": true}}))
        .await?;
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    let (shop, frozen) = (setup.namespace().await?, setup.namespace().await?);
    declare_account(&shop, &["own"]).await?;
    let web = shop.account_lists("web", &["own", secret]).await?;
    let default = shop.account_lists("default", &[secret]).await?;
    frozen.account_lists("default", &[secret]).await?;
    let freeze = frozen.freeze_account("default").await?;
    let foreign = lab.namespace().await?;
    let theirs = foreign
        .create_pull_secret(secret, &json!({"auths": {}}))
        .await?;
    let their_account = declare_account(&foreign, &[secret]).await?;
    until(
        "Argo CD has its Secrets",
        || names(&argocd, "secrets"),
        |names| names.lines().count() == 6,
    )
    .await?;

    let cleanup = || {
        pullkey(&[
            "cleanup",
            "--secret-name",
            secret,
            "--name",
            name,
            "--registry",
            &charts.host,
        ])
    };
    refuses(|| cleanup().arg("--yes"), "and would put it back").await?;
    let editor = tenant(&shop, "edit").await?;
    refuses(
        || {
            cleanup()
                .args(&["--yes", "--kubeconfig"])
                .arg(editor.path())
        },
        "cannot tell whether",
    )
    .await?;
    setup.pullkey.uninstall().await?;
    until(
        "the replicas are gone",
        || names(&setup.pullkey.namespace, "pods"),
        String::is_empty,
    )
    .await?;

    refuses(cleanup, "no terminal").await?;
    let plan = run(lab, || cleanup().arg("--dry-run")).await?;
    assert_eq!(outcomes(&plan, &shop), ["planned"]);
    assert_eq!(plan["items"].as_array().unwrap().len(), 9, "{plan:#}");
    assert_eq!(shop.account("web").await?, web);
    setup.secret(&shop).await?;

    let done = run(lab, || cleanup().arg("--yes")).await?;
    assert_eq!(done["ok"], false);
    assert_eq!(outcomes(&done, &frozen), ["emptied"], "{done:#}");
    assert!(done.to_string().contains("denied request: frozen"));
    assert_eq!(
        frozen.pull_secret(secret).await?.config,
        json!({"auths": {}})
    );
    for (namespace, kind) in [
        (&shop, "secrets"),
        (&argocd, "secrets"),
        (&setup.pullkey.namespace, "leases"),
    ] {
        assert_eq!(names(namespace, kind).await?, "", "{done:#}");
    }
    for (before, list) in [(web, &["own"][..]), (default, &[])] {
        let after = shop.account(&before.name_any()).await?;
        assert_eq!(pull_secrets(&after), list);
        assert_eq!(after.managed_fields(), before.managed_fields());
    }
    assert_eq!(
        pull_secrets(&declare_account(&shop, &["next"]).await?),
        ["next"]
    );
    assert_eq!(
        foreign.pull_secret(secret).await?.version(),
        theirs.version()
    );
    assert_eq!(foreign.account("web").await?, their_account);

    freeze.remove().await?;
    eventually("a second run finishes the job", || {
        cleanup().arg("--yes").run()
    })
    .await?;
    assert_eq!(names(&frozen, "secrets").await?, "");
    assert_eq!(run(lab, cleanup).await?, json!({"ok": true, "items": []}));
    Ok(())
}

#[tokio::test]
async fn a_former_secret_name_is_cleared_beside_a_running_installation_and_the_last_after_it()
-> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let (name, old, new) = (
        &setup.pullkey.name,
        &setup.pullkey.secret_name(),
        &unique("pull"),
    );
    let shop = setup.namespace().await?;
    declare_account(&shop, &["own"]).await?;
    shop.account_lists("web", &["own", old]).await?;
    setup.pullkey.upgrade(json!({"secretName": new})).await?;
    shop.account_lists("web", &["own", old, new]).await?;

    let cleanup =
        |secret: &str| pullkey(&["cleanup", "--yes", "--name", name, "--secret-name", secret]);
    let done = run(lab, || cleanup(old)).await?;
    ensure!(
        done["ok"] == true && done["items"].as_array().unwrap().len() == 1,
        "{done:#}"
    );
    assert_eq!(names(&shop, "secrets").await?, format!("secret/{new}\n"));
    assert_eq!(pull_secrets(&shop.account("web").await?), ["own", new]);
    assert_eq!(
        pull_secrets(&declare_account(&shop, &["next"]).await?),
        ["next", new]
    );

    let certificate = format!("{name}-tls");
    assert_eq!(
        run(lab, || cleanup(&certificate)).await?["items"],
        json!([])
    );
    helm_can_change_an_accounts_list_after_a_cleanup(lab, setup).await
}

async fn helm_can_change_an_accounts_list_after_a_cleanup(lab: &Lab, setup: &Setup) -> Result<()> {
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    let shop = setup.namespace().await?;
    helm_upgrade("helm", &shop, &account("web", &["own"])).await?;
    shop.account_lists("web", &["own", secret]).await?;
    setup.pullkey.uninstall().await?;

    let cleanup = || pullkey(&["cleanup", "--yes", "--name", name, "--secret-name", secret]);
    assert_eq!(outcomes(&run(lab, cleanup).await?, &shop), ["removed"]);
    assert_eq!(pull_secrets(&shop.account("web").await?), ["own"]);
    helm_upgrade("helm", &shop, &account("web", &["next"])).await?;
    assert_eq!(pull_secrets(&shop.account("web").await?), ["next"]);
    Ok(())
}
