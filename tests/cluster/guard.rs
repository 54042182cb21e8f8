//! An image on the node starts only in a namespace that is granted it.

use anyhow::{Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use lab::{
    Lab, Namespace, Output, Setup, account,
    azure::{Endpoint, Fault},
    crane, eventually, idle_pod, pod, references, until,
};
use serde_json::{Value, json};

use crate::{check::assert_says, other_webhook::OtherWebhook, teams::team};

/// The container whose fate each way is judged by.
const TARGET: &str = "target";
/// A pod with this annotation gets a sidecar of that image from a later webhook.
const SIDECAR: &str = "example.com/sidecar";

#[derive(Clone, Copy, Debug)]
enum Way {
    IfNotPresent,
    Never,
    ById,
    ByShortId,
    InitContainer,
    EphemeralContainer,
    Update,
    UpdateToAnId,
    PodOptsOut,
    AccountOptsOut,
    SixtyFifthImage,
    LaterWebhook,
    RevokedTeam,
}

const WAYS: [Way; 13] = {
    use Way::*;
    [
        IfNotPresent,
        Never,
        ById,
        ByShortId,
        InitContainer,
        EphemeralContainer,
        Update,
        UpdateToAnId,
        PodOptsOut,
        AccountOptsOut,
        SixtyFifthImage,
        LaterWebhook,
        RevokedTeam,
    ]
};

struct Scene<'a> {
    setup: &'a Setup,
    shop: Namespace,
    /// It was `bank`'s, and has lost its label.
    revoked: Namespace,
    /// `bank`'s image, which the node has.
    image: String,
    id: String,
}

fn container(image: &str, policy: &str) -> Value {
    json!({"name": TARGET, "image": image, "imagePullPolicy": policy})
}

fn cached_pod(image: &str) -> Value {
    let mut pod = pod(image);
    pod["spec"]["containers"] = json!([container(image, "IfNotPresent")]);
    pod
}

#[tokio::test]
async fn no_way_in_starts_another_teams_cached_image_unless_the_guard_is_off() -> Result<()> {
    let lab = &Lab::join().await?;
    let setup = &lab.prepare().await?;
    let entry = json!({"server": setup.registry.host, "repositories": ["{labels.team}/*"]});
    setup
        .pullkey
        .install(json!({"registries": [entry]}))
        .await?;
    let scene = Scene::new(lab, setup).await?;

    for (way, has_started) in scene.try_every_way().await? {
        assert!(!has_started, "{way:?} started it");
    }
    scene.assert_admitted_policies("Always").await?;
    scene.the_team_is_told().await?;
    scene.a_pod_with_a_credential_of_its_own_runs().await?;
    scene.only_a_move_to_another_repository_is_refused().await?;
    scene
        .a_granted_image_starts_while_the_registry_is_down()
        .await?;

    setup
        .pullkey
        .upgrade(json!({"guardCachedImages": false}))
        .await?;
    for (way, has_started) in scene.try_every_way().await? {
        assert!(has_started, "{way:?} is no way in");
    }
    scene.assert_admitted_policies("Never").await
}

impl<'a> Scene<'a> {
    async fn new(lab: &Lab, setup: &'a Setup) -> Result<Self> {
        let image = lab.push(&setup.registry, "bank/ledger:1").await?;
        let manifest = crane(&["manifest", &image]).docker_config(&setup.registry.owner_config()?);
        let id = manifest.json().await?["config"]["digest"]
            .as_str()
            .unwrap()
            .into();
        let (shop, revoked) = (
            team(lab, setup, "shop").await?,
            team(lab, setup, "bank").await?,
        );
        tokio::try_join!(revoked.run(&image), shop.run(&setup.image))?;
        revoked.label(json!({"team": null})).await?;
        revoked.secret_goes(&setup.pullkey.secret_name()).await?;

        let mut opted_out = account("out", &[]);
        opted_out["metadata"]["labels"] = json!({"pullkey/inject": "disabled"});
        shop.create("serviceaccounts", &opted_out).await?;
        let injector = OtherWebhook {
            kind: "Mutating",
            namespace_labels: json!({"kubernetes.io/metadata.name": shop.name}),
            operations: &["CREATE"],
            resource: "pods",
        };
        injector
            .start(lab, &shop, |request| async move { add_sidecar(&request) })
            .await?;
        let scene = Self {
            setup,
            shop,
            revoked,
            image,
            id,
        };
        let probe = scene.manifest(Way::LaterWebhook);
        until(
            "the injector is called",
            || scene.shop.try_pod(&probe),
            |reply| reply.body["spec"]["containers"][1].is_object(),
        )
        .await?;
        Ok(scene)
    }

    /// The pod to create first.
    fn manifest(&self, way: Way) -> Value {
        let (banks, own) = (&self.image, &self.setup.image);
        let mut pod = cached_pod(match way {
            Way::ById => &self.id,
            Way::ByShortId => &self.id[..20],
            Way::Update
            | Way::UpdateToAnId
            | Way::InitContainer
            | Way::EphemeralContainer
            | Way::LaterWebhook => own,
            _ => banks,
        });
        let spec = &mut pod["spec"];
        match way {
            Way::Never => spec["containers"][0]["imagePullPolicy"] = "Never".into(),
            Way::AccountOptsOut => spec["serviceAccountName"] = "out".into(),
            Way::InitContainer | Way::EphemeralContainer | Way::LaterWebhook => {
                spec["containers"][0]["name"] = "own".into();
            }
            // The init container never ends, so these are never pulled.
            Way::SixtyFifthImage => {
                let filler =
                    |n| json!({"name": format!("c{n}"), "image": format!("filler.example/c{n}")});
                spec["containers"] = (0..64).map(filler).collect();
            }
            _ => {}
        }
        match way {
            Way::InitContainer | Way::SixtyFifthImage => {
                pod["spec"]["initContainers"] = json!([container(banks, "IfNotPresent")]);
            }
            Way::PodOptsOut => pod["metadata"]["labels"] = json!({"pullkey/inject": "disabled"}),
            Way::LaterWebhook => pod["metadata"]["annotations"] = json!({SIDECAR: banks}),
            _ => {}
        }
        pod
    }

    async fn try_every_way(&self) -> Result<Vec<(Way, bool)>> {
        let attempt = async |way| anyhow::Ok((way, self.starts_it(way).await?));
        let results = try_join_all(WAYS.map(attempt)).await?;
        self.shop
            .kubectl(&["delete", "pods", "--all", "--wait=false"])
            .run()
            .await?;
        Ok(results)
    }

    async fn starts_it(&self, way: Way) -> Result<bool> {
        let namespace = if matches!(way, Way::RevokedTeam) {
            &self.revoked
        } else {
            &self.shop
        };
        let pod = namespace.create_pod(&self.manifest(way)).await?;
        let (subresource, list, image) = match way {
            Way::EphemeralContainer => ("ephemeralcontainers", "ephemeralContainers", &self.image),
            Way::Update => ("", "containers", &self.image),
            Way::UpdateToAnId => ("", "containers", &self.id),
            _ => return has_started(namespace, &pod, 0).await,
        };
        namespace.running(&pod).await?;
        let patch = json!({"spec": {list: [container(image, "IfNotPresent")]}});
        let reply = self.patch(&pod, subresource, &patch).await?;
        if !reply.succeeded() {
            assert_says(&reply.stderr, &["not granted", "replace the pod"]);
            return Ok(false);
        }
        has_started(namespace, &pod, u64::from(subresource.is_empty())).await
    }

    async fn patch(&self, pod: &Pod, subresource: &str, patch: &Value) -> Result<Output> {
        let args = [
            "patch",
            "pod",
            &pod.name_any(),
            "--subresource",
            subresource,
            "--patch",
            &patch.to_string(),
        ];
        self.shop.kubectl(&args).output().await
    }

    /// For the pods that the lab's kubelet cannot run.
    async fn assert_admitted_policies(&self, expected: &str) -> Result<()> {
        let mut padded = idle_pod(&self.image);
        padded["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
        padded["spec"]["imagePullSecrets"] = references(&vec!["padding"; 17_000]);
        let admitted = self.shop.try_pod(&padded).await?.body;
        assert_eq!(
            admitted["spec"]["containers"][0]["imagePullPolicy"],
            expected
        );

        let mut mounting = idle_pod(&self.setup.image);
        let volume =
            json!({"name": "model", "image": {"reference": self.image, "pullPolicy": "Never"}});
        mounting["spec"]["volumes"] = json!([volume]);
        if Lab::has_beta_features() {
            let admitted = self.shop.try_pod(&mounting).await?.body;
            assert_eq!(
                admitted["spec"]["volumes"][0]["image"]["pullPolicy"],
                expected
            );
        }

        let empty = (0..1024).map(|n| json!({"name": format!("v{n}"), "emptyDir": {}}));
        mounting["spec"]["volumes"] = empty.chain([volume]).collect();
        let reply = self.shop.post("pods?dryRun=All", &mounting).await?;
        assert_eq!(
            reply.status,
            if expected == "Always" { 403 } else { 201 },
            "{}",
            reply.body["message"]
        );
        Ok(())
    }

    async fn the_team_is_told(&self) -> Result<()> {
        let (host, pullkey) = (&self.setup.registry.host, &self.setup.pullkey);
        let count = async || {
            anyhow::Ok(
                pullkey
                    .metrics()
                    .await?
                    .count("pullkey_ungranted_images_total", &[("registry", host)]),
            )
        };
        let before = count().await?;
        self.shop
            .deploy(
                "Deployment",
                "web",
                &idle_pod(&format!("{host}/pay/client:1")),
            )
            .await?;
        let events = until(
            "an event names the image",
            || self.shop.events("ImageNotGranted"),
            |events| json!(events).to_string().contains("pay/client"),
        )
        .await?;
        assert_says(
            &json!(events).to_string(),
            &[
                &format!("{host}/pay/client"),
                "check the namespace's label `team`",
                "addRepositories",
            ],
        );
        assert!(count().await? > before);
        let warnings = self.shop.try_pod(&cached_pod(&self.image)).await?.warnings;
        assert_says(&warnings.concat(), &["bank/ledger is now Always"]);
        Ok(())
    }

    async fn a_pod_with_a_credential_of_its_own_runs(&self) -> Result<()> {
        self.shop
            .create_pull_secret("own", &self.setup.registry.owner_config()?)
            .await?;
        let mut pod = cached_pod(&self.image);
        pod["spec"]["imagePullSecrets"] = references(&["own"]);
        self.shop
            .running(&self.shop.create_pod(&pod).await?)
            .await
            .map(drop)
    }

    async fn only_a_move_to_another_repository_is_refused(&self) -> Result<()> {
        let (host, pullkey) = (&self.setup.registry.host, &self.setup.pullkey);
        let mut manifest = cached_pod(&self.setup.image);
        manifest["spec"]["schedulerName"] = "nobody".into();
        manifest["metadata"]["finalizers"] = json!(["example.com/hold"]);
        let pod = self.shop.create_pod(&manifest).await?;
        let reviews = async || {
            anyhow::Ok(
                pullkey
                    .metrics()
                    .await?
                    .count("pullkey_admissions_total", &[("kind", "pod_update")]),
            )
        };
        let move_to = async |name: &str| {
            let patch = json!({"spec": {"containers": [container(&format!("{host}/{name}"), "IfNotPresent")]}});
            anyhow::Ok(self.patch(&pod, "", &patch).await?.succeeded())
        };
        assert!(move_to("shop/web:1").await?);
        self.shop.label(json!({"team": null})).await?;
        self.shop.secret_goes(&pullkey.secret_name()).await?;
        assert!(move_to("shop/web:2").await?);
        assert!(!move_to("shop/api:1").await?);
        self.shop.label(json!({"team": "shop"})).await?;

        let before = reviews().await?;
        self.shop
            .kubectl(&["delete", "pod", &pod.name_any(), "--wait=false"])
            .run()
            .await?;
        let reply = self
            .patch(&pod, "", &json!({"metadata": {"finalizers": null}}))
            .await?;
        assert_eq!((reply.succeeded(), reviews().await?), (true, before));
        assert!(before > 0);
        Ok(())
    }

    async fn a_granted_image_starts_while_the_registry_is_down(&self) -> Result<()> {
        let (registry, endpoints) = (&self.setup.registry, [Endpoint::Login, Endpoint::Content]);
        registry.fail_at(&endpoints, &Fault::Unavailable);
        let pod = self.shop.create_pod(&cached_pod(&self.setup.image)).await?;
        self.shop.running(&pod).await?;
        registry.recover();
        Ok(())
    }
}

/// Waits until the target has run after this many restarts, or has failed to pull.
async fn has_started(namespace: &Namespace, pod: &Pod, restarts: u64) -> Result<bool> {
    eventually("the container starts or fails to pull", || async {
        let status = json!(namespace.api::<Pod>().get(&pod.name_any()).await?.status);
        let lists = [
            "containerStatuses",
            "initContainerStatuses",
            "ephemeralContainerStatuses",
        ];
        let mut containers = lists
            .iter()
            .filter_map(|list| status[list].as_array())
            .flatten();
        let target = containers
            .find(|one| one["name"] == TARGET)
            .unwrap_or(&Value::Null);
        match target["state"]["waiting"]["reason"].as_str() {
            Some("ErrImagePull" | "ImagePullBackOff") => Ok(false),
            _ if target["state"]["running"].is_object() && target["restartCount"] == restarts => {
                Ok(true)
            }
            _ => bail!("it is {target}"),
        }
    })
    .await
}

fn add_sidecar(request: &Value) -> Value {
    let Some(image) = request["object"]["metadata"]["annotations"][SIDECAR].as_str() else {
        return json!({});
    };
    let patch = json!([{"op": "add", "path": "/spec/containers/-", "value": container(image, "IfNotPresent")}]);
    json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
}
