//! A change of configuration harms nobody, even while it is half done.

use anyhow::{Result, ensure};
use lab::{
    A_WHILE, Lab, Namespace, Setup, azure::Role, eventually, pod, pull_secrets, pullkey,
    throughout, until,
};
use serde_json::{Value, json};

use crate::{
    check::assert_says,
    doctor::{follow, location, report},
    pods::{unnamed_pod, warned},
};

fn granting(setup: &Setup, globs: &[&str]) -> Value {
    json!({"registries": [{"server": setup.registry.host, "namespaces": globs}]})
}

/// Waits until there are `count`, oldest first.
async fn changes_of_access(namespace: &Namespace, count: usize) -> Result<Vec<String>> {
    let mut events = until(
        "each change is told",
        || namespace.events("AccessChanged"),
        |events| events.len() == count,
    )
    .await?;
    events.sort_by_key(|event| event.event_time.clone());
    Ok(events
        .into_iter()
        .filter_map(|event| event.message)
        .collect())
}

#[tokio::test]
async fn a_late_grant_heals_the_pods_and_each_change_of_access_is_told_once() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = &lab.prepare().await?;
    let host = &setup.registry.host;
    setup.pullkey.install(granting(setup, &["test-*"])).await?;
    let late = &setup.pullkey.opted_in_namespace_like("late").await?;
    warned(late, &unnamed_pod(&setup.image), "is not granted").await?;
    let early = late
        .stuck(&late.create_pod(&pod(&setup.image)).await?)
        .await?;
    assert_eq!(pull_secrets(&late.account("default").await?), [""; 0]);

    setup
        .pullkey
        .upgrade(granting(setup, &["test-*", "late-*"]))
        .await?;
    late.running(&early).await?;
    let narrower = json!([{"server": host, "repositories": ["shop/api"]}]);
    setup
        .pullkey
        .upgrade(json!({"registries": narrower, "renewEvery": "2s"}))
        .await?;
    changes_of_access(late, 1).await?;
    setup.renewal(late, &setup.secret(late).await?).await?;
    late.label(json!({"pullkey/inject": "disabled"})).await?;

    let told = changes_of_access(late, 2).await?;
    // A new Secret has no event.
    let rights = [
        "the whole registry as default",
        "shop/api as default",
        "nothing",
    ];
    let expected: Vec<_> = rights
        .windows(2)
        .map(|pair| format!("{host}: was {}; is now {}.", pair[0], pair[1]))
        .collect();
    assert_eq!(told, expected);
    let logs = setup.pullkey.logs().await?;
    assert_eq!(
        [&told[0], &told[1]].map(|line| logs.matches(line).count()),
        [1, 1],
        "{logs}"
    );
    Ok(())
}

#[tokio::test]
async fn a_pod_that_restarts_during_a_stalled_upgrade_keeps_its_own_configuration() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = &lab.prepare().await?;
    setup.pullkey.install(granting(setup, &["test-*"])).await?;
    let (old, late) = (
        setup.pullkey.leader().await?,
        setup.pullkey.opted_in_namespace_like("late").await?,
    );
    let mut values = granting(setup, &["test-*", "late-*"]);
    values["image"] = json!({"repository": "lab.local/absent", "pullPolicy": "Never"});
    setup.pullkey.begin_upgrade(values).await?;
    setup.pullkey.sync_files().await?;

    old.signal("SIGKILL").await?;
    let state = "--output=jsonpath={.status.containerStatuses[0]['restartCount','ready']}";
    let restarted = || {
        setup
            .pullkey
            .namespace
            .kubectl(&["get", "pod", &old.name, state])
            .run()
    };
    until("it is ready again", restarted, |state| state == "1 true").await?;
    late.secret_stays_away(&setup.pullkey.secret_name(), setup.controller_has_looked())
        .await
}

#[tokio::test]
async fn a_new_grant_holds_once_the_first_new_replica_is_ready() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (home, name) = (&setup.pullkey.namespace, &setup.pullkey.name);
    setup.pullkey.install(granting(setup, &["test-*"])).await?;
    let (old, late) = (
        setup.pullkey.leader().await?,
        setup.pullkey.opted_in_namespace_like("late").await?,
    );

    // The rollout is held at the moment that matters: the old leader, and one new replica.
    home.kubectl(&["rollout", "pause", "deployment", name])
        .run()
        .await?;
    setup
        .pullkey
        .begin_upgrade(granting(setup, &["test-*", "late-*"]))
        .await?;
    let mut first = home
        .kubectl(&["get", "deployment", name, "--output=json"])
        .json()
        .await?["spec"]["template"]
        .take();
    first["metadata"]["name"] = "first".into();
    home.create("pods", &first).await?;
    home.kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "pod/first"])
        .run()
        .await?;
    assert_says(&old.logs().await?, &["stands down"]);
    assert_eq!(setup.pullkey.leader().await?.name, "first");
    late.secret_stays(
        &setup.secret(&late).await?,
        setup.secret(&setup.namespace().await?),
    )
    .await?;
    let logs = setup.pullkey.logs().await?;
    let is_a_change = |line: &&str| line.contains(&late.name) && line.contains("AccessChanged");
    assert_eq!(logs.lines().filter(is_a_change).count(), 1, "{logs}");

    // An old replica renews again if no current one is left.
    home.kubectl(&["delete", "pod", "first"]).run().await?;
    assert_eq!(setup.pullkey.leader().await?.name, old.name);
    Ok(())
}

#[tokio::test]
async fn a_bad_credential_fails_its_own_identity_alone_and_is_said_at_once() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (home, partner, theirs) = (
        &setup.pullkey.namespace,
        setup.tenant.application(),
        setup.tenant.registry(),
    );
    theirs.grant(&partner, Role::AcrPull);
    home.put_secret("partner", &[("sp.json", b"{\"appId\": ")])
        .await?;
    let mut identities = setup.pullkey.values()["identities"].take();
    for name in ["partner", "absent"] {
        identities[name] =
            json!({"type": "servicePrincipal", "credentialsRef": {"name": name, "key": "sp.json"}});
    }
    let registries = json!([
        {"server": theirs.host, "identity": "partner", "namespaces": ["partner-*"]},
        {"server": theirs.host, "identity": "absent", "namespaces": ["nobody"]},
        {"server": setup.registry.host},
    ]);
    setup
        .pullkey
        .install(json!({"registries": registries, "identities": identities, "renewEvery": "3s"}))
        .await?;
    let (shop, team) = (
        setup.namespace().await?,
        &setup.pullkey.opted_in_namespace_like("partner").await?,
    );
    shop.run(&setup.image).await?;
    let is_failing = async |identity: &str, expected: u64| {
        let labels = [("identity", identity)];
        let value = || async {
            Ok(setup
                .pullkey
                .metrics()
                .await?
                .count("pullkey_identity_failing", &labels))
        };
        until("the metric says so", value, |value| *value == expected).await
    };
    let everybody_hears = async |words: &str| {
        is_failing("partner", 1).await?;
        for (namespace, reason) in [(home, "IdentityFailed"), (team, "CredentialUnavailable")] {
            until(
                "an event says so",
                || namespace.events(reason),
                |events| json!(events).to_string().contains(words),
            )
            .await?;
        }
        let status = || {
            report(
                lab,
                pullkey(&[
                    "status",
                    "-n",
                    &team.name,
                    "--installation",
                    &location(setup),
                ]),
            )
        };
        until("status says so", status, |seen| {
            seen["ok"] == false && seen["findings"].to_string().contains(words)
        })
        .await
    };
    everybody_hears("not valid JSON").await?;
    tokio::try_join!(is_failing("absent", 1), is_failing("default", 0))?;
    eventually("the other team's doctor finds no fault", || {
        pullkey(&["doctor", "-n", &shop.name]).run()
    })
    .await?;

    let credentials = partner.add_credentials();
    home.put_secret(
        "partner",
        &[("sp.json", credentials.to_string().as_bytes())],
    )
    .await?;
    eventually("the new file is used", || async {
        setup.pullkey.sync_files().await?;
        let secret = team.pull_secret(&setup.pullkey.secret_name()).await?;
        secret.password(&theirs.host).map(drop)
    })
    .await?;
    is_failing("partner", 0).await?;

    // The token in hand has three hours left.
    partner.expire_secret(credentials["password"].as_str().unwrap());
    everybody_hears("AADSTS7000222").await?;
    setup.pullkey.secret_for(team, &theirs.host).await.map(drop)
}

#[tokio::test]
async fn what_a_change_leaves_behind_is_named_with_the_command_that_removes_it() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let (argocd, charts, old) = (
        lab.namespace().await?,
        setup.another_registry(),
        setup.pullkey.secret_name(),
    );
    let of_argocd = |hosts: &[&String]| {
        let registries: Vec<_> = hosts.iter().map(|host| json!({"server": host})).collect();
        json!({"namespace": argocd.name, "registries": registries})
    };
    let argocd_has = |count: usize| {
        let names = || argocd.kubectl(&["get", "secrets", "--output=name"]).run();
        until("Argo CD has its Secrets", names, move |names| {
            names.lines().count() == count
        })
    };
    setup
        .pullkey
        .install(json!({"argocd": of_argocd(&[&setup.registry.host, &charts.host])}))
        .await?;
    let shop = setup.served_namespace().await?;
    let user = shop.create_pod(&pod(&setup.image)).await?;
    argocd_has(4).await?;
    // The shared installation manages the default name, so `cleanup` must see past that.
    lab.shared().await?;
    setup.pullkey.upgrade(json!({"secretName": lab::unique("pull"), "argocd": of_argocd(&[&setup.registry.host])})).await?;

    let leftovers = || async {
        let seen = report(
            lab,
            pullkey(&["status", "--installation", &location(setup)]),
        )
        .await?;
        let findings = seen["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["link"] == "leftover");
        Ok(findings
            .map(|finding| finding["message"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>())
    };
    let named = until("status names them", leftovers, |named| named.len() == 2).await?;
    assert_says(
        &named.concat(),
        &[
            &format!("{}/{old}", shop.name),
            &charts.host,
            "(and 1 more)",
            &format!(
                "First recreate the pods that list it: {}/{}",
                shop.name,
                kube::ResourceExt::name_any(&user)
            ),
        ],
    );
    for message in named {
        let command = format!("{message} --yes");
        eventually("cleanup runs", || follow(&command)).await?;
    }
    argocd_has(2).await?;
    assert!(!shop.has_secret(&old).await?);
    shop.account_lists("default", &[&setup.pullkey.secret_name()])
        .await?;
    assert_eq!(leftovers().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn the_self_test_fails_when_pods_would_not_reach_the_webhook() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    setup
        .pullkey
        .patch_pod_webhook(json!({"$patch": "delete"}))
        .await?;
    let seen = report(
        &lab,
        pullkey(&["status", "--installation", &location(&setup)]),
    )
    .await?;
    assert_eq!(
        (&seen["ok"], &seen["findings"][0]["link"]),
        (&json!(false), &json!("registration")),
        "{seen}"
    );
    setup.pullkey.restart().await?;
    setup.pullkey.logged("has no entry for pods").await?;
    throughout(A_WHILE, "the metric says so", || async {
        ensure!(
            setup
                .pullkey
                .metrics()
                .await?
                .count("pullkey_self_test_success", &[])
                == 0
        );
        Ok(())
    })
    .await
}
