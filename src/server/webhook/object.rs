//! The few fields of a reviewed pod or account that pullkey reads.
//!
//! A review that cannot be read is allowed, and so escapes the guard. Nothing that the API server
//! accepts may therefore fail here: a list that is too long is cut, and says so.

use std::collections::HashMap;

use serde::{Deserialize, de::IgnoredAny};

use super::shapes::{List, Map};
use crate::{
    config::syntax,
    rules::admission::{
        AccountChange,
        account::{Exclusion, Intent, Marks, NewName},
        backstop::Marker,
        exemption::Exemption,
        guard::ImageChange,
        images::{ImageList, ImageName, MAX_IMAGES, PodImage},
        patch::{IN_ACCOUNT, IN_POD, Location, PullSecrets},
        pod::Pod,
    },
};

const MAX_REFERENCES: usize = 16_384;

type References = Option<List<Reference, MAX_REFERENCES>>;
/// Its items are objects, or a patch could not set their pull policy.
type PodList<T> = Option<List<Map<T>, MAX_IMAGES>>;

/// A pod or an account.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    metadata: Option<Map<Metadata>>,
    spec: Option<Map<PodSpec>>,
    image_pull_secrets: References,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    labels: Option<Keys>,
    annotations: Option<Map<Keys>>,
}

#[derive(Default, Deserialize)]
struct Keys {
    #[serde(rename = "pullkey/inject")]
    inject: Option<String>,
    #[serde(rename = "azure.workload.identity/client-id")]
    azure: Option<IgnoredAny>,
    #[serde(rename = "eks.amazonaws.com/role-arn")]
    aws: Option<IgnoredAny>,
    #[serde(rename = "iam.gke.io/gcp-service-account")]
    gke: Option<IgnoredAny>,
    #[serde(rename = "gcp.auth.fluxcd.io/workload-identity-provider")]
    google: Option<IgnoredAny>,
    #[serde(rename = "argocd.argoproj.io/tracking-id")]
    argocd: Option<IgnoredAny>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
    #[serde(rename = "pullkey/backstop")]
    backstop: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    service_account_name: Option<String>,
    image_pull_secrets: References,
    containers: PodList<Container>,
    init_containers: PodList<Container>,
    ephemeral_containers: PodList<Container>,
    volumes: PodList<Volume>,
}

#[derive(Deserialize)]
struct Reference {
    name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: Option<String>,
    image: Option<String>,
    image_pull_policy: Option<String>,
}

#[derive(Deserialize)]
struct Volume {
    image: Option<Map<ImageVolume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageVolume {
    reference: Option<String>,
    pull_policy: Option<String>,
}

/// Each of these gives `None` for an object that no API server would send.
impl Object {
    pub fn into_pod(self, secret: &str, installation: &str) -> Option<Pod> {
        let (metadata, Map(spec)) = (self.metadata.unwrap_or_default().0, self.spec?);
        let account = spec.service_account_name.as_deref();
        let account = account.filter(|name| !name.is_empty()).unwrap_or("default");
        let is_mirror = metadata
            .annotations()
            .is_some_and(|keys| keys.mirror.is_some());
        let marker = metadata
            .annotations()
            .and_then(|keys| keys.backstop.as_deref());
        let containers = spec.containers().filter_map(|slot| slot.image());
        syntax::is_object_name(account).then(|| Pod {
            pull_secrets: pull_secrets(IN_POD, &spec.image_pull_secrets, secret),
            account: account.into(),
            exemption: Exemption::of_pod(is_mirror, metadata.marks()),
            backstop: marker.and_then(|text| Marker::of(text, installation)),
            images: ImageChange {
                added: containers.chain(spec.volume_images()).collect(),
                moved: Vec::new(),
                is_incomplete: spec.is_cut(),
            },
        })
    }

    /// A pod's volumes cannot change, and the only containers that it can gain are ephemeral ones.
    pub fn into_pod_update(self, old: Option<Self>) -> Option<ImageChange> {
        let (Map(new), Map(old)) = (self.spec?, old?.spec?);
        let mut change = ImageChange {
            is_incomplete: new.is_cut(),
            ..ImageChange::default()
        };
        let by_name = old.containers().map(|was| (was.key(), was.container));
        let by_name: HashMap<_, _> = by_name.collect();
        for slot in new.containers() {
            match by_name.get(&slot.key()) {
                None if slot.list == ImageList::EphemeralContainers => {
                    change.added.extend(slot.image());
                }
                Some(was) if slot.container.stays_in_repository_of(was) => {}
                _ => change.moved.extend(slot.image()),
            }
        }
        Some(change)
    }

    pub fn into_account(
        self,
        old: Option<Self>,
        intent: Intent,
        secret: &str,
    ) -> Option<AccountChange> {
        if self.image_pull_secrets.iter().any(|list| list.is_cut) {
            return None;
        }
        let (exclusion, before) = (self.exclusion(secret), old.map(|old| old.exclusion(secret)));
        let metadata = self.metadata.unwrap_or_default().0;
        let name = metadata.name.filter(|name| syntax::is_object_name(name));
        let prefix = metadata
            .generate_name
            .map(|prefix| NewName::Prefix(format!("{prefix:.253}")));
        let new_name = name.clone().map(NewName::Given).or(prefix);
        Some(AccountChange {
            created_as: new_name.filter(|_| before.is_none()),
            name: name.unwrap_or_default(),
            pull_secrets: pull_secrets(IN_ACCOUNT, &self.image_pull_secrets, secret),
            exclusion,
            newly_excluded: exclusion.is_some() && before == Some(None),
            intent,
        })
    }

    fn exclusion(&self, secret: &str) -> Option<Exclusion> {
        let listed = pull_secrets(IN_ACCOUNT, &self.image_pull_secrets, secret);
        let marks = self.metadata.as_ref()?.0.marks();
        marks.exclusion(listed.has_only_others())
    }
}

impl Metadata {
    fn annotations(&self) -> Option<&Keys> {
        self.annotations.as_ref().map(|Map(keys)| keys)
    }

    fn marks(&self) -> Marks<'_> {
        let (labels, annotations) = (self.labels.as_ref(), self.annotations());
        let has_identity = |keys: &Keys| {
            keys.azure
                .or(keys.aws)
                .or(keys.gke)
                .or(keys.google)
                .is_some()
        };
        Marks {
            label: labels.and_then(|keys| keys.inject.as_deref()),
            annotation: annotations.and_then(|keys| keys.inject.as_deref()),
            is_federated: annotations.is_some_and(has_identity),
            is_tracked: annotations.is_some_and(|keys| keys.argocd.is_some()),
        }
    }
}

/// A container, and where the pod has it.
struct Slot<'a> {
    list: ImageList,
    index: usize,
    container: &'a Container,
}

impl<'a> Slot<'a> {
    fn key(&self) -> (ImageList, Option<&'a str>) {
        (self.list, self.container.name.as_deref())
    }

    fn image(&self) -> Option<PodImage> {
        let policy = self.container.image_pull_policy.as_deref();
        let text = self.container.image.as_deref()?;
        Some(PodImage::new(self.list, self.index, text, policy))
    }
}

impl Container {
    fn stays_in_repository_of(&self, old: &Self) -> bool {
        let name = |container: &Self| ImageName::of(container.image.as_deref().unwrap_or_default());
        self.image == old.image || name(self).is_same_repository(&name(old))
    }
}

impl PodSpec {
    fn container_lists(&self) -> [(ImageList, &PodList<Container>); 3] {
        [
            (ImageList::Containers, &self.containers),
            (ImageList::InitContainers, &self.init_containers),
            (ImageList::EphemeralContainers, &self.ephemeral_containers),
        ]
    }

    fn containers(&self) -> impl Iterator<Item = Slot<'_>> {
        self.container_lists()
            .into_iter()
            .flat_map(|(list, containers)| {
                items(containers.as_ref())
                    .enumerate()
                    .map(move |(index, Map(container))| Slot {
                        list,
                        index,
                        container,
                    })
            })
    }

    fn volume_images(&self) -> impl Iterator<Item = PodImage> {
        items(self.volumes.as_ref())
            .enumerate()
            .filter_map(|(index, Map(volume))| {
                let Map(image) = volume.image.as_ref()?;
                let (text, policy) = (image.reference.as_deref()?, image.pull_policy.as_deref());
                Some(PodImage::new(ImageList::Volumes, index, text, policy))
            })
    }

    fn is_cut(&self) -> bool {
        let mut lists = self
            .container_lists()
            .into_iter()
            .flat_map(|(_, list)| list);
        lists.any(|list| list.is_cut) || self.volumes.iter().any(|list| list.is_cut)
    }
}

fn pull_secrets(location: Location, list: &References, secret: &str) -> PullSecrets {
    let names: Vec<_> = items(list.as_ref())
        .map(|entry| entry.name.as_deref())
        .collect();
    PullSecrets::new(location, &names, secret)
}

fn items<T, const MOST: usize>(list: Option<&List<T, MOST>>) -> impl Iterator<Item = &T> {
    list.into_iter().flat_map(|list| &list.items)
}
