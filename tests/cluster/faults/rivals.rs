//! Something else wants to write the same Secret.

use std::{slice::from_ref, time::Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use lab::{Lab, idle_pod, pull_secrets, pullkey};
use serde_json::json;

use super::{is_renewed, two_replicas};
use crate::{check::assert_says, doctor::location};

#[tokio::test]
async fn a_second_release_with_the_same_secret_name_harms_nothing_and_takes_over_later()
-> Result<()> {
    let lab = Lab::join().await?;
    let ((first, traffic), second) = (two_replicas(&lab).await?, lab.prepare().await?);
    let (namespace, name) = (&traffic.namespace, first.pullkey.secret_name());
    let rivalry = async {
        let selector = json!({"matchLabels": first.pullkey.opt_in_labels()});
        let registries = |glob| json!([{"server": second.registry.host, "namespaces": [glob]}]);
        // It is granted nothing here at first, and then something else.
        second.pullkey.install(json!({"secretName": name, "namespaceSelector": selector, "registries": registries("other-*")})).await?;
        second.pullkey.leader().await?;
        is_renewed(&first, namespace).await?;
        second
            .pullkey
            .upgrade(json!({"registries": registries("*")}))
            .await?;
        assert_says(
            &namespace.event("KeptByAnother").await?,
            &[&location(&first)],
        );
        is_renewed(&first, namespace).await
    };
    traffic
        .during("A second release with the same `secretName`", rivalry)
        .await?
        .unharmed()?;
    let doctor = pullkey(&[
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        &location(&second),
    ]);
    assert_says(
        &doctor.output().await?.text(),
        &[&format!("{} also keeps", location(&first))],
    );

    first.pullkey.uninstall().await?;
    second.secret(namespace).await.map(drop)
}

#[tokio::test]
async fn a_writer_that_keeps_overwriting_the_secret_is_named_and_not_fought_for_long() -> Result<()>
{
    let lab = Lab::join().await?;
    let setup = lab.setup(json!({})).await?;
    let traffic = setup.pullkey.traffic(from_ref(&setup.registry)).await?;
    let (namespace, name) = (&traffic.namespace, setup.pullkey.secret_name());
    // A token that works, as a CronJob's would.
    let config = setup.registry.owner_config()?;
    let patch = Patch::Merge(json!({"stringData": {".dockerconfigjson": config.to_string()}}));
    let params = PatchParams {
        field_manager: Some("old-cronjob".into()),
        ..PatchParams::default()
    };
    let writes = || async {
        anyhow::Ok(
            setup
                .pullkey
                .metrics()
                .await?
                .count("pullkey_secret_writes_total", &[("result", "ok")]),
        )
    };
    let (before, start) = (writes().await?, Instant::now());
    let rivalry = async {
        for _ in 0..40 {
            namespace
                .api::<Secret>()
                .patch(&name, &params, &patch)
                .await?;
            let pod = namespace.post("pods", &idle_pod(&setup.image)).await?;
            assert_eq!(pull_secrets(&pod.body), [&*name]);
        }
        Ok(())
    };
    traffic
        .during("Another writer keeps overwriting the Secret", rivalry)
        .await?
        .unharmed()?;
    assert!(writes().await? - before <= 11 + start.elapsed().as_secs() / 30);
    assert_says(
        &namespace.event("SecretWriteFailed").await?,
        &["old-cronjob"],
    );
    namespace
        .api::<Secret>()
        .patch(&name, &params, &patch)
        .await?;
    let doctor = pullkey(&[
        "doctor",
        "-n",
        &namespace.name,
        "--installation",
        &location(&setup),
    ]);
    assert_says(&doctor.failure().await?, &["old-cronjob"]);
    Ok(())
}
