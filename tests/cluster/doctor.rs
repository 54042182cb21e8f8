//! `pullkey doctor`: each link is broken in turn, and must be named.

use anyhow::{Context, Result, ensure};
use lab::{
    Command, Lab, Namespace, Setup,
    azure::{LOOK_ALIKE_SUFFIX, Mode},
    eventually, idle_pod, kubectl, pod, pull_secrets, pullkey, unique,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::examples::define_flux_kinds;

pub fn location(setup: &Setup) -> String {
    format!("{}/{}", setup.pullkey.namespace.name, setup.pullkey.name)
}

/// Runs with `-o json`, and requires an exit code that agrees with `ok`, and no token.
pub async fn report(lab: &Lab, command: Command) -> Result<Value> {
    let output = command.arg("--output=json").output().await?;
    assert_eq!(lab.azure.leak_in(&output.text()), None);
    let report: Value = serde_json::from_str(&output.stdout).with_context(|| output.text())?;
    assert_eq!(
        output.code,
        Some(i32::from(report["ok"] != true)),
        "{report}"
    );
    Ok(report)
}

/// The kubeconfig of a new user who has one of Kubernetes' own roles in this namespace alone.
pub async fn tenant(namespace: &Namespace, role: &str) -> Result<NamedTempFile> {
    let user = unique("tenant");
    let binding = [
        "create",
        "rolebinding",
        &user,
        "--clusterrole",
        role,
        "--user",
        &user,
    ];
    namespace.kubectl(&binding).run().await?;
    let may = || {
        namespace
            .kubectl(&["auth", "can-i", "get", "pods", "--as", &user])
            .run()
    };
    eventually("the role applies", may).await?;
    let mut config = kubectl(&["config", "view", "--flatten", "--minify", "--output=json"])
        .json()
        .await?;
    config["users"][0]["user"]["as"] = user.into();
    config["contexts"][0]["context"]["namespace"] = namespace.name.clone().into();
    let file = NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    Ok(file)
}

fn links<'a>(report: &'a Value, status: &str) -> Vec<&'a str> {
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["status"] == status);
    findings
        .map(|finding| finding["link"].as_str().unwrap())
        .collect()
}

struct Doctor<'a> {
    lab: &'a Lab,
    setup: &'a Setup,
    namespace: &'a Namespace,
}

impl Doctor<'_> {
    fn command(&self, args: &[&str]) -> Command {
        pullkey(&[
            "doctor",
            "-n",
            &self.namespace.name,
            "--installation",
            &location(self.setup),
        ])
        .args(args)
    }

    /// Waits until `link` has this status and these words, and returns its message.
    async fn says(&self, args: &[&str], link: &str, status: &str, words: &str) -> Result<String> {
        eventually(&format!("{link} is {status} with {words:?}"), || async {
            let report = report(self.lab, self.command(args)).await?;
            let mut findings = report["findings"].as_array().unwrap().iter();
            let message = findings.find_map(|finding| {
                let message = finding["message"].as_str()?;
                (finding["link"] == link && finding["status"] == status && message.contains(words))
                    .then_some(message)
            });
            let message = message.with_context(|| format!("{report:#}"))?;
            assert_eq!(report["ok"], links(&report, "failed").is_empty());
            Ok(message.to_owned())
        })
        .await
    }

    async fn blames(&self, args: &[&str], link: &str, words: &str) -> Result<String> {
        self.says(args, link, "failed", words).await
    }

    async fn finds_every_link_sound(&self) -> Result<()> {
        let command = || {
            self.command(&["--strict", "--image", &self.setup.image])
                .run()
        };
        let text = eventually("every link holds", command).await?;
        ensure!(
            text.ends_with("No link is broken.\n") && !text.contains('\x1b'),
            "{text}"
        );
        Ok(())
    }
}

/// Runs the fix that a message ends with.
async fn follow(message: &str) -> Result<String> {
    let (_, command) = message.split_once("Run: ").context("it has no command")?;
    Command::new("bash", &["-o", "pipefail", "-c", command])
        .run()
        .await
}

#[tokio::test]
async fn each_broken_link_in_a_namespace_is_named() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let host = &setup.registry.host;
    let grant = json!({"server": host, "namespaces": ["test-*"], "repositories": ["shop/api"]});
    setup
        .pullkey
        .install(json!({"registries": [grant]}))
        .await?;
    let secret = &setup.pullkey.secret_name();
    let namespace = &lab.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };

    let early = namespace.create_pod(&pod(&setup.image)).await?;
    follow(&doctor.blames(&[], "opt-in", "do not match").await?).await?;
    let fix = doctor.blames(&[], "pods", "was admitted without").await?;
    doctor.says(&[], "admission", "ok", secret).await?;
    follow(&fix).await?;
    namespace.running(&early).await?;
    doctor.finds_every_link_sound().await?;
    let named = ["--pod", early.metadata.name.as_deref().unwrap()];
    doctor.says(&named, "manifest", "ok", "sha256:").await?;

    let elsewhere = format!("{}{LOOK_ALIKE_SUFFIX}", unique("other"));
    for (image, link, words) in [
        (
            format!("{}/shop/api:1", host.to_uppercase()),
            "image",
            "Write the host as",
        ),
        (
            format!("{host}:443/shop/api:1"),
            "image",
            "Write the host as",
        ),
        (
            format!("{host}/shop/web:1"),
            "image",
            "Add shop/web to `repositories`",
        ),
        (format!("{elsewhere}/shop/api:1"), "image", "not granted"),
        (
            format!("{host}/shop/api:2"),
            "manifest",
            "has no tag or digest 2",
        ),
    ] {
        doctor.blames(&["--image", &image], link, words).await?;
    }
    assert_eq!(lab.azure.calls_to(&elsewhere).len(), 0);

    define_flux_kinds().await?;
    let mut source = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "OCIRepository",
        "metadata": {"name": "manifests"},
        "spec": {"url": format!("oci://{host}/shop/api"), "interval": "5m"},
    });
    eventually("Flux's kinds are served", || namespace.apply(&source)).await?;
    doctor
        .blames(&[], "flux", "OCIRepository manifests")
        .await?;
    source["spec"]["serviceAccountName"] = "default".into();
    namespace.apply(&source).await?;
    doctor.finds_every_link_sound().await?;

    let opt_out = [
        "label",
        "serviceaccount",
        "default",
        "pullkey/inject=disabled",
    ];
    namespace.kubectl(&opt_out).run().await?;
    doctor.blames(&[], "account", "left alone").await?;

    setup.registry.switch_to(Mode::Abac);
    doctor
        .blames(&[], "credential", "no longer accepts")
        .await?;

    let namespace = &setup.pullkey.opted_in_namespace_like("other").await?;
    Doctor {
        lab,
        setup,
        namespace,
    }
    .blames(&[], "grant", "No entry")
    .await?;

    let namespace = &lab.namespace().await?;
    namespace
        .create_pull_secret(secret, &json!({"auths": {}}))
        .await?;
    namespace.label(setup.pullkey.opt_in_labels()).await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    doctor.blames(&[], "secret", "is not pullkey's").await?;
    doctor.blames(&[], "admission", "pullkey: ").await?;
    Ok(())
}

#[tokio::test]
async fn each_broken_link_of_the_installation_is_named() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let (name, secret) = (&setup.pullkey.name, &setup.pullkey.secret_name());
    let namespace = &setup.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    let own = |args: &[&str]| setup.pullkey.namespace.kubectl(args).run();
    doctor.finds_every_link_sound().await?;

    // The account lists the Secret by now, and must not hide a webhook that is out of reach.
    own(&["delete", "service", name]).await?;
    doctor.blames(&[], "service", "is missing").await?;
    setup.pullkey.scale(0).await?;
    doctor.blames(&[], "replicas", "0 of 0").await?;
    doctor.blames(&[], "leader", "nothing is renewed").await?;
    doctor
        .blames(&[], "admission", "cannot reach the webhook")
        .await?;

    let edit = json!({"stringData": {".dockerconfigjson": "{\"auths\": {}}"}}).to_string();
    namespace
        .kubectl(&["patch", "secret", secret, "--patch", &edit])
        .run()
        .await?;
    doctor.blames(&[], "secret", "has no entry").await?;
    namespace
        .kubectl(&["delete", "secret", secret])
        .run()
        .await?;
    doctor.blames(&[], "secret", "does not exist").await?;

    let list = json!({"imagePullSecrets": [{"name": secret}]}).to_string();
    own(&["patch", "serviceaccount", name, "--patch", &list]).await?;
    doctor.blames(&[], "own image", "cannot start").await?;

    let registration = &format!("mutatingwebhookconfiguration/{name}");
    let set = async |mut webhook: Value| {
        webhook["name"] = "pods.admission.pullkey".into();
        own(&[
            "patch",
            registration,
            "--patch",
            &json!({"webhooks": [webhook]}).to_string(),
        ])
        .await
    };
    let another_ca = k8s_openapi::ByteString(lab.ca()?.into());
    set(json!({"clientConfig": {"caBundle": another_ca}})).await?;
    doctor.blames(&[], "certificate", "does not vouch").await?;
    set(json!({"clientConfig": {"caBundle": null}, "failurePolicy": "Fail"})).await?;
    doctor.blames(&[], "certificate", "no current CA").await?;
    doctor
        .blames(&[], "admission", "New pods are refused")
        .await?;
    own(&["delete", registration]).await?;
    doctor.blames(&[], "registration", "is missing").await?;
    let found = report(lab, pullkey(&["doctor", "-n", &namespace.name])).await?;
    assert_eq!(found["installation"], location(setup));

    let nowhere = [
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        "default/pullkey",
    ];
    let report = report(lab, pullkey(&nowhere)).await?;
    assert_eq!(links(&report, "failed").first(), Some(&"installation"));
    Ok(())
}

#[tokio::test]
async fn the_dry_run_passes_strict_namespaces_and_other_refusals_are_not_blamed() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.shared().await?;
    let namespace = &setup.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    namespace
        .label(json!({"pod-security.kubernetes.io/enforce": "restricted"}))
        .await?;
    let quota = async |name: &str, hard: &str| {
        namespace
            .kubectl(&["create", "quota", name, "--hard", hard])
            .run()
            .await
    };
    quota("compute", "requests.cpu=1,limits.memory=1Gi").await?;
    doctor.finds_every_link_sound().await?;
    assert_eq!(
        namespace
            .kubectl(&["get", "pods", "--output=name"])
            .run()
            .await?,
        ""
    );

    quota("full", "pods=0").await?;
    doctor
        .says(&[], "admission", "notChecked", "exceeded quota")
        .await?;
    doctor.command(&[]).run().await?;
    Ok(())
}

#[tokio::test]
async fn a_tenant_gets_a_useful_walk_and_cannot_steer_anybody_elses() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.shared().await?;
    let namespace = &setup.namespace().await?;
    Doctor {
        lab,
        setup,
        namespace,
    }
    .finds_every_link_sound()
    .await?;

    let walk = |config: &NamedTempFile| {
        pullkey(&["doctor", "--image", &setup.image, "--kubeconfig"]).arg(config.path())
    };
    let editor = tenant(namespace, "edit").await?;
    let seen = report(lab, walk(&editor)).await?;
    let mut sound = links(&seen, "ok");
    // Flux's kinds come and go with other tests.
    sound.retain(|&link| link != "flux");
    assert_eq!(
        sound,
        [
            "secret",
            "account",
            "admission",
            "pods",
            "credential",
            "image",
            "manifest",
            "tags"
        ],
        "{seen:#}"
    );
    assert_eq!(
        links(&seen, "notChecked")[..2],
        ["installation", "replicas"]
    );
    assert_eq!(seen["ok"], true);
    assert_eq!(
        report(lab, walk(&editor).arg("--strict")).await?["ok"],
        false
    );

    let seen = report(lab, walk(&tenant(namespace, "view").await?)).await?;
    for link in ["secret", "admission", "credential", "manifest"] {
        assert!(links(&seen, "notChecked").contains(&link), "{seen:#}");
    }

    let elsewhere = format!("{}{LOOK_ALIKE_SUFFIX}", setup.registry.host);
    namespace
        .apply(&json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "pullkey", "labels": {"app.kubernetes.io/name": "pullkey"}},
            "data": {"config.yaml": json!({"registries": [{"server": elsewhere}]}).to_string()},
        }))
        .await?;
    let lure = namespace
        .create_pod(&idle_pod(&format!("{elsewhere}/shop/api:1")))
        .await?;
    assert_eq!(pull_secrets(&lure), ["acr-pull"]);
    let args = [
        "doctor",
        "-n",
        &namespace.name,
        "--pod",
        lure.metadata.name.as_deref().unwrap(),
    ];
    let seen = report(lab, pullkey(&args)).await?;
    assert_eq!(seen["installation"], location(setup));
    assert!(links(&seen, "notChecked").contains(&"manifest"), "{seen:#}");
    assert_eq!(lab.azure.calls_to(&elsewhere).len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_question_that_cannot_be_asked_exits_with_2() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.namespace().await?;
    for (args, words) in [
        (&["-n", "no-such-namespace"][..], "does not exist"),
        (&["-n", &namespace.name, "--pod", "absent"], "not found"),
        (&["-n", "a/b"], "lower-case"),
        (&["--image", "api:1"], "with its registry"),
        (&["--installation", "pullkey"], "pullkey-system/pullkey"),
        (&["--context", "absent"], "kubeconfig"),
    ] {
        let output = pullkey(&["doctor"]).args(args).output().await?;
        assert_eq!((output.code, &*output.stdout), (Some(2), ""), "{args:?}");
        assert!(output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn bash_accepts_the_completions() -> Result<()> {
    let script =
        "source <(pullkey completions bash); COMP_WORDS=(pullkey doctor --po); COMP_CWORD=2
                  _pullkey pullkey --po doctor; echo \"${COMPREPLY[@]}\"";
    assert_eq!(
        Command::new("bash", &["-c", script]).run().await?,
        "--pod\n"
    );
    Ok(())
}
