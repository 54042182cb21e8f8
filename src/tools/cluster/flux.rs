//! The objects with which Flux polls a registry.

use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use crate::{config::unaliased, k8s::api};

pub const HELM: &str = "HelmRepository";
/// Group, kind and plural.
const KINDS: [(&str, &str, &str); 3] = [
    (
        "image.toolkit.fluxcd.io",
        "ImageRepository",
        "imagerepositories",
    ),
    (
        "source.toolkit.fluxcd.io",
        "OCIRepository",
        "ocirepositories",
    ),
    ("source.toolkit.fluxcd.io", HELM, "helmrepositories"),
];

pub struct FluxObject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub host: String,
    /// What follows the host in its address.
    pub path: String,
    pub secret: Option<String>,
    /// Whether it names a provider that signs in by itself.
    pub has_provider: bool,
    pub account: Option<String>,
    pub ready: bool,
}

impl FluxObject {
    /// `None` unless it polls a registry.
    pub fn of(kind: &'static str, object: &DynamicObject) -> Option<Self> {
        let spec = &object.data["spec"];
        let address = spec["image"]
            .as_str()
            .or_else(|| spec["url"].as_str()?.strip_prefix("oci://"))?;
        let (host, path) = address.split_once('/').unwrap_or((address, ""));
        let mut conditions = object.data["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        (spec["suspend"] != true).then_some(Self {
            kind,
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            host: unaliased(host).into(),
            path: path.trim_end_matches('/').into(),
            secret: spec["secretRef"]["name"].as_str().map(Into::into),
            has_provider: spec["provider"]
                .as_str()
                .is_some_and(|provider| provider != "generic"),
            account: spec["serviceAccountName"]
                .as_str()
                .filter(|_| kind != HELM)
                .map(Into::into),
            ready: conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
        })
    }
}

/// In one namespace, or in all of them.
pub async fn read(client: &Client, namespace: Option<&str>) -> api::Result<Vec<FluxObject>> {
    let groups = api::call(client.list_api_groups()).await?.groups;
    let mut all = Vec::new();
    for (group, kind, plural) in KINDS {
        let served = groups.iter().filter(|served| served.name == group);
        // A group's versions do not all have each of its kinds.
        for version in served.flat_map(|served| &served.versions) {
            let gvk = GroupVersionKind::gvk(group, &version.version, kind);
            let resource = ApiResource::from_gvk_with_plural(&gvk, plural);
            let objects = api::dynamic_within(client, namespace, &resource);
            let summarise = |object| FluxObject::of(kind, &object);
            match api::list(&objects, ListParams::default(), summarise).await {
                Err(error) if error.is_not_found() => {}
                found => {
                    all.extend(found?);
                    break;
                }
            }
        }
    }
    Ok(all)
}
