//! The links from a namespace's opt-in to its images.

use anyhow::Result;
use lab::{
    Lab,
    azure::{Endpoint, Fault, LOOK_ALIKE_SUFFIX, Mode},
    eventually, pod, unique,
};
use serde_json::json;

use super::{Doctor, follow, report, tenant};
use crate::{check::assert_says, examples::define_flux_kinds};

#[tokio::test]
async fn each_broken_link_in_a_namespace_is_named() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let host = &setup.registry.host;
    let grant = json!({"server": host, "namespaces": ["test-*"], "repositories": ["shop/api", "shop/gone"]});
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

    namespace
        .stuck(
            &namespace
                .deploy("Deployment", "early", &pod(&setup.image))
                .await?,
        )
        .await?;
    follow(&doctor.blames(&[], "opt-in", "do not match").await?).await?;
    let fix = doctor.blames(&[], "pods", "admitted without").await?;
    doctor.says(&[], "admission", "ok", secret).await?;
    follow(&fix).await?;
    doctor.finds_every_link_sound().await?;
    let late = namespace.create_pod(&pod(&setup.image)).await?;
    let named = ["--pod", late.metadata.name.as_deref().unwrap()];
    doctor.says(&named, "manifest", "ok", "sha256:").await?;
    doctor
        .says(&["--pod", "deploy/early"], "manifest", "ok", "sha256:")
        .await?;
    doctor
        .says(&["--pod", "deploy/early"], "pods", "ok", "checked: 1")
        .await?;

    an_ungranted_repository_is_not_blamed_on_the_role(&doctor).await?;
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
            "not shop/web: grant this with `addRepositories`",
        ),
        (format!("{elsewhere}/shop/api:1"), "image", "not granted"),
        (
            format!("{host}/shop/api:2"),
            "manifest",
            "has no tag or digest 2",
        ),
        (format!("{host}/shop/gone:1"), "tags", "does not exist"),
    ] {
        doctor.blames(&["--image", &image], link, words).await?;
    }
    assert_eq!(lab.azure.calls_to(&elsewhere).len(), 0);

    a_flux_object_needs_a_credential(&doctor).await?;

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

async fn an_ungranted_repository_is_not_blamed_on_the_role(doctor: &Doctor<'_>) -> Result<()> {
    let (lab, namespace, host) = (doctor.lab, doctor.namespace, &doctor.setup.registry.host);
    let ungranted = format!("{host}/shop/web:1");
    let warnings = namespace.try_pod(&pod(&ungranted)).await?.warnings.concat();
    assert_says(&warnings, &["shop/web is not granted", "`addRepositories`"]);
    let editor = tenant(namespace, "edit").await?;
    let as_tenant =
        lab::pullkey(&["doctor", "--image", &ungranted, "--kubeconfig"]).arg(editor.path());
    let seen = report(lab, as_tenant).await?.to_string();
    assert_says(
        &seen,
        &["not shop/web: check the namespace's labels, or grant this with `addRepositories`"],
    );
    assert!(
        !seen.contains("`repositories`") && !seen.contains("AcrPull"),
        "{seen}"
    );

    Ok(())
}

async fn a_flux_object_needs_a_credential(doctor: &Doctor<'_>) -> Result<()> {
    let (namespace, host) = (doctor.namespace, &doctor.setup.registry.host);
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
    let lacks_probes = "object.spec.containers.exists(c, !has(c.livenessProbe) || !has(c.readinessProbe) || c.livenessProbe == c.readinessProbe)";
    namespace
        .refuse(
            ("CREATE", "pods"),
            lacks_probes,
            "'no probes'",
            &["run", "probe", "--image=a"],
        )
        .await?;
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
async fn a_registry_that_fails_breaks_a_link_but_a_firewall_that_refuses_this_machine_does_not()
-> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.setup(json!({})).await?;
    let namespace = &setup.namespace().await?;
    let doctor = Doctor {
        lab,
        setup,
        namespace,
    };
    doctor.finds_every_link_sound().await?;

    setup
        .registry
        .fail_at(&[Endpoint::Login, Endpoint::Content], &Fault::Firewall);
    let image = ["--image", &setup.image];
    for (link, words) in [("manifest", "this machine"), ("tags", "this machine")] {
        doctor.says(&image, link, "notChecked", words).await?;
    }
    doctor
        .says(&image, "credential", "warning", "firewall")
        .await?;
    doctor.command(&image).run().await?;

    setup
        .registry
        .fail_at(&[Endpoint::Login], &Fault::Unavailable);
    doctor.blames(&image, "credential", "HTTP 503").await?;
    Ok(())
}
