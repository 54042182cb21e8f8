//! Programs that use only one of a Secret's tokens, and so can get less than their grant.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use lab::{Lab, azure::TOKEN_USER, crane, docker_config, eventually, pullkey, until};
use serde_json::{Value, json};

use crate::{
    argocd::fields,
    check::assert_says,
    doctor::{links, location, report},
    examples::define_flux_kinds,
};

fn messages(report: &Value, link: &str) -> String {
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["link"] == link);
    findings
        .map(|finding| finding["message"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn each_command_says_which_of_62_charts_a_reader_cannot_pull() -> Result<()> {
    let lab = &Lab::join().await?;
    let (setup, argocd) = (&lab.prepare().await?, lab.namespace().await?);
    let (registry, host) = (&setup.registry, &setup.registry.host);
    registry.list((1..=62).map(|number| format!("charts/service-{number:02}")));
    let first = lab.push(registry, "charts/service-01:1").await?;
    let last = lab.push(registry, "charts/service-62:1").await?;
    let values = |repositories: Value| {
        let entries = json!([{"server": host, "repositories": repositories}]);
        json!({"registries": entries, "argocd": {"namespace": argocd.name, "registries": entries}})
    };
    setup.pullkey.install(values(json!(["charts/*"]))).await?;
    let run = async |args: &[&str]| {
        report(
            lab,
            pullkey(args).args(&["--installation", &location(setup)]),
        )
        .await
    };
    let (of_argocd, name) = (
        ["-n", &*argocd.name],
        format!("{}-{host}-helm", setup.pullkey.name),
    );
    let pull = async |image: &str| {
        let secret = argocd.api::<Secret>().get(&name).await?;
        let config = docker_config(host, TOKEN_USER, fields(&secret)["password"]);
        crane(&["manifest", image])
            .docker_config(&config)
            .run()
            .await
    };

    eventually("Argo CD's token has the catalog's names", || pull(&first)).await?;
    pull(&last).await.unwrap_err();
    let status = [&["status", "--strict"], &of_argocd[..]].concat();
    let status = until(
        "both Secrets are there",
        || run(&status),
        |status| {
            let mut rows = status["secrets"].as_array().unwrap().iter();
            rows.all(|row| row["status"] == "warning")
        },
    )
    .await?;
    let problem = status["secrets"][0]["problem"].as_str().unwrap();
    assert_says(problem, &["Argo CD cannot pull", "charts/service-62"]);
    assert!(
        !problem.contains("service-01") && status["ok"] == false,
        "{status:#}"
    );
    for (image, is_left_out) in [(&first, false), (&last, true)] {
        let access = run(&["access", "--image", image]).await?;
        assert_eq!(
            messages(&access, "argocd").contains("cannot pull"),
            is_left_out,
            "{access:#}"
        );
        let doctor = run(&[&["doctor", "--image", image], &of_argocd[..]].concat()).await?;
        assert_eq!(
            links(&doctor, "failed"),
            Vec::from_iter(is_left_out.then_some("image")),
            "{doctor:#}"
        );
        assert_says(&messages(&doctor, "argocd"), &[&name, "charts/service-62"]);
        assert_says(&messages(&doctor, "opt-in"), &["need no label"]);
    }

    let flux = setup.namespace().await?;
    define_flux_kinds().await?;
    let secret = setup.pullkey.secret_name();
    let source = |name: &str, path: &str| {
        let spec = json!({"type": "oci", "url": format!("oci://{host}/{path}"), "secretRef": {"name": secret}});
        json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "HelmRepository", "metadata": {"name": name}, "spec": spec})
    };
    let updater = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-image-updater-config"},
        "data": {"registries.conf": format!("credentials: pullsecret:{}/{secret}", flux.name)},
    });
    for object in [
        source("all", "charts"),
        source("other", "elsewhere"),
        updater,
    ] {
        eventually("the object is accepted", || flux.apply(&object)).await?;
    }
    until(
        "it has every name",
        || setup.secret(&flux),
        |now| now.covers(host, "charts/service-62"),
    )
    .await?;
    let doctor = run(&["doctor", "-n", &flux.name]).await?;
    let of_flux = messages(&doctor, "flux");
    assert_says(
        &of_flux,
        &["HelmRepository all", "charts/service-62", "OCIRepository"],
    );
    assert!(!of_flux.contains("HelmRepository other"), "{of_flux}");
    assert_eq!(links(&doctor, "failed"), ["image updater"], "{doctor:#}");

    // The advice: what is listed by name goes first.
    setup
        .pullkey
        .upgrade(values(json!(["charts/service-62", "charts/*"])))
        .await?;
    eventually("Argo CD can pull the last chart", || async {
        pull(&last).await?;
        let access = run(&["access", "--image", &last]).await?;
        ensure!(messages(&access, "argocd").is_empty(), "{access:#}");
        Ok(())
    })
    .await
}
