//! Each cause in `docs/troubleshooting.md`, made for real in a namespace of its own.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use lab::{
    Lab, Namespace, PrivateRegistry, Setup,
    azure::{Endpoint, Fault, Mode, Registry, Role, UNRESOLVABLE_REGISTRY},
    clock_passes, eventually, pod, project, pullkey, references, unique, until,
};
use serde_json::{Value, json};

use super::{location, report, tenant};

/// The cause, words of its advice, and whether the `edit` role is enough to see it.
const CASES: [(&str, &str, bool); 23] = [
    ("noReference", "Run: kubectl", true),
    ("notCovered", "The leader adds it within seconds", true),
    ("notOptedIn", "has not opted in", false),
    (
        "exempt",
        "Remove pullkey/inject=disabled from its manifest",
        true,
    ),
    ("exempt", "ServiceAccount default has opted out", true),
    ("exempt", "enforce-mountable-secrets", true),
    ("hostSpelling", "Write the host as", true),
    ("hostNotGranted", "`registries`", false),
    ("repositoryNotGranted", "`addRepositories`", true),
    ("noIdentity", "must bring its own identity", false),
    ("foreignSecret", "is not pullkey's", false),
    ("noToken", "no token", false),
    ("expired", "has expired", true),
    ("tokenRefused", "did not accept", true),
    ("noRole", "role", true),
    ("invalidName", "lower case", true),
    ("neverPull", "policy is Never", true),
    ("notFound", "no such tag", true),
    ("firewall", "firewall", true),
    ("registryFailing", "is failing", true),
    ("unreachable", "cannot reach", true),
    ("otherRegistry", "does not serve", false),
    ("unknown", "describe pod", true),
];
/// It passes by itself, so it is made apart.
const BACK_OFF: (&str, &str, bool) = ("backOff", "tries again", true);

struct World {
    lab: Lab,
    setup: Setup,
    other: PrivateRegistry,
}

/// One case's own registry, and the namespace that alone is granted it.
struct Scene {
    registry: Registry,
    name: String,
}

impl World {
    /// Before the installation. Returns the entry for `registries` too.
    fn prepare(&self, cause: &str) -> (Scene, Value) {
        let (registry, name, identity) = (
            self.setup.tenant.registry(),
            unique("test"),
            &self.setup.identity,
        );
        let mut entry = json!({"server": registry.host, "namespaces": [name]});
        match cause {
            "notCovered" => entry["repositories"] = json!(["shop/*"]),
            "repositoryNotGranted" => entry["repositories"] = json!(["shop/web"]),
            "hostNotGranted" => entry["namespaces"] = json!(["another"]),
            "noIdentity" => entry["identity"] = "teams".into(),
            "expired" => registry.set_token_lifetime(Duration::from_secs(8)),
            "noRole" => registry.switch_to(Mode::Abac),
            _ => {}
        }
        match cause {
            "noToken" => {}
            "noRole" => registry.grant(identity, Role::RepositoryReader),
            _ => registry.grant(identity, Role::AcrPull),
        }
        (Scene { registry, name }, entry)
    }

    async fn make(
        &self,
        (cause, words, _): (&str, &str, bool),
        Scene { registry, name }: &Scene,
    ) -> Result<Namespace> {
        let (pullkey, host) = (&self.setup.pullkey, &registry.host);
        let (namespace, secret) = (
            self.lab.namespace_named(name, json!({})).await?,
            pullkey.secret_name(),
        );
        let mut manifest = pod(&match cause {
            "hostSpelling" => format!("{host}:443/shop/api:1"),
            "invalidName" => format!("{host}/shop/API:1"),
            "unreachable" => format!("{UNRESOLVABLE_REGISTRY}/shop/api:1"),
            "otherRegistry" => self.other.image.clone(),
            _ => format!("{host}/shop/api:1"),
        });
        namespace.account("default").await?;
        let mark = |verb, text| {
            namespace
                .kubectl(&[verb, "serviceaccount", "default", text])
                .run()
        };
        match (cause, words) {
            ("noReference" | "notOptedIn", _) => {
                namespace
                    .stuck(&namespace.create_pod(&manifest).await?)
                    .await?;
                if cause != "notOptedIn" {
                    self.setup.opt_in(&namespace).await?;
                }
                return Ok(namespace);
            }
            ("neverPull", _) => {
                manifest["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
            }
            ("foreignSecret", _) => _ = namespace.create_foreign_secret(&secret).await?,
            ("exempt", "ServiceAccount default has opted out") => {
                mark("label", "pullkey/inject=disabled").await?;
            }
            ("exempt", "enforce-mountable-secrets") => {
                mark("annotate", "kubernetes.io/enforce-mountable-secrets=true").await?;
            }
            ("exempt", _) => manifest["metadata"]["labels"] = json!({"pullkey/inject": "disabled"}),
            _ => {}
        }
        self.setup.opt_in(&namespace).await?;
        if !["hostNotGranted", "noIdentity", "foreignSecret", "noToken"].contains(&cause) {
            pullkey.secret_for(&namespace, host).await?;
        }
        if cause == "notCovered" {
            let probe = ["annotate", "secret", &secret, "a=b"];
            namespace
                .refuse(("UPDATE", "secrets"), "true", "'frozen'", &probe)
                .await?;
        }
        let pulls = [Endpoint::Login, Endpoint::Token, Endpoint::Content];
        match cause {
            "expired" => {
                registry.fail_at(&[Endpoint::Exchange], &Fault::Unavailable);
                clock_passes(jiff::Timestamp::now() + Duration::from_secs(9)).await?;
            }
            "tokenRefused" => registry.switch_to(Mode::Abac),
            "noRole" => registry.revoke(&self.setup.identity),
            "firewall" => registry.fail_at(&pulls, &Fault::Firewall),
            "registryFailing" => registry.fail_at(&pulls, &Fault::Unavailable),
            "unknown" => registry.fail_at(&[Endpoint::Content], &Fault::Status(418)),
            _ => {}
        }
        if !["exempt", "foreignSecret"].contains(&cause) {
            let is_patched = |reply: &lab::Reply| lab::pull_secrets(&reply.body) == [&*secret];
            until(
                "the API server knows of the label",
                || namespace.try_pod(&manifest),
                is_patched,
            )
            .await?;
        }
        namespace.create_pod(&manifest).await?;
        Ok(namespace)
    }

    async fn judge(
        &self,
        (cause, words, is_plain): (&str, &str, bool),
        namespace: &Namespace,
    ) -> Result<()> {
        let doctor = || pullkey(&["doctor", "-n", &namespace.name]);
        eventually(&format!("the doctor says {cause}"), || async {
            let seen = report(&self.lab, doctor()).await?;
            let pod = &seen["pods"][0];
            ensure!(
                pod["cause"] == cause && pod["message"].to_string().contains(words),
                "{seen:#}"
            );
            assert_eq!(seen["ok"], false);
            Ok(())
        })
        .await?;
        for role in ["edit", "view"] {
            let config = tenant(namespace, role).await?;
            let seen = report(&self.lab, doctor().arg("--kubeconfig").arg(config.path())).await?;
            let may_pass = !is_plain || role == "view";
            let said = &seen["pods"][0]["cause"];
            assert!(
                seen["ok"] == false && (said == cause || (may_pass && said == "cannotTell")),
                "{cause} {role}: {seen:#}"
            );
            for (blame, rightly) in [
                ("firewall", &["firewall"][..]),
                ("AcrPull", &["noRole", "noToken"]),
            ] {
                assert!(
                    rightly.contains(&cause) || !seen.to_string().contains(blame),
                    "{cause} {role}: {seen:#}"
                );
            }
        }
        Ok(())
    }

    /// The kubelet waits 10 s at first, which a busy machine can miss.
    async fn back_off(&self) -> Result<()> {
        for _ in 0..5 {
            let namespace = self.lab.namespace_named(&unique("late"), json!({})).await?;
            let editor = tenant(&namespace, "edit").await?;
            let mut manifest = pod(&self.setup.image);
            manifest["spec"]["imagePullSecrets"] = references(&[&self.setup.pullkey.secret_name()]);
            namespace
                .stuck(&namespace.create_pod(&manifest).await?)
                .await?;
            self.setup.opt_in(&namespace).await?;
            self.setup.secret(&namespace).await?;
            let doctor = || pullkey(&["doctor", "-n", &namespace.name]);
            let as_tenant = doctor().arg("--kubeconfig").arg(editor.path());
            let (admin, tenant) =
                tokio::try_join!(report(&self.lab, doctor()), report(&self.lab, as_tenant))?;
            if [admin, tenant]
                .iter()
                .all(|seen| seen["pods"][0]["cause"] == BACK_OFF.0 && seen["ok"] == false)
            {
                return Ok(());
            }
        }
        bail!("the doctor never said {}", BACK_OFF.0)
    }
}

#[test]
fn the_cases_are_the_documented_causes() -> Result<()> {
    let page = std::fs::read_to_string(project("docs/troubleshooting.md"))?;
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("Pods that cannot pull"))
        .unwrap();
    let documented: BTreeSet<_> = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    let made = CASES
        .iter()
        .map(|case| case.0)
        .chain([BACK_OFF.0, "cannotTell"]);
    assert_eq!(documented, made.collect());
    Ok(())
}

#[tokio::test]
async fn each_cause_is_named_and_a_tenant_is_never_given_another() -> Result<()> {
    let lab = Lab::join().await?;
    let world = &World {
        setup: lab.prepare().await?,
        other: lab.private_registry("theirs").await?,
        lab,
    };
    let (scenes, mut entries): (Vec<_>, Vec<_>) =
        CASES.iter().map(|case| world.prepare(case.0)).unzip();
    entries.push(json!({"server": world.setup.registry.host, "namespaces": ["late-*"]}));
    let mut identities = world.setup.pullkey.values()["identities"].take();
    identities["teams"] = json!({"type": "namespace", "tenantId": world.setup.tenant.id});
    // So that no account comes to list the Secret, and only the webhook gives a pod the reference.
    let values =
        json!({"registries": entries, "identities": identities, "injectServiceAccounts": false});
    world.setup.pullkey.install(values).await?;

    let play = async |(case, scene)| {
        let namespace = world.make(case, scene).await?;
        world.judge(case, &namespace).await?;
        anyhow::Ok(namespace)
    };
    let plays = stream::iter(CASES.into_iter().zip(&scenes)).map(play);
    let _namespaces: Vec<_> = plays.buffer_unordered(4).try_collect().await?;

    eventually("status counts them by cause", || async {
        let seen = report(
            &world.lab,
            pullkey(&["status", "--installation", &location(&world.setup)]),
        )
        .await?;
        for (cause, ..) in CASES {
            let count = CASES.iter().filter(|case| case.0 == cause).count();
            ensure!(
                seen["findings"]
                    .to_string()
                    .contains(&format!("\"{cause}: {count} pod")),
                "{cause}: {:#}",
                seen["findings"]
            );
        }
        Ok(())
    })
    .await?;
    world.back_off().await
}
