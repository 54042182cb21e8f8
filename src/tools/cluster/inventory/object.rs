//! The few fields that say what a pod or a workload pulls. Reading no others makes a long list
//! several times quicker than with Kubernetes' full types.

use serde::{Deserialize, de::IgnoredAny};

use crate::rules::admission::{account::Marks, exemption::Exemption};

/// A pod, or anything that has a template of one.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Keys,
    annotations: Keys,
    owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Default, Deserialize)]
struct Keys {
    #[serde(rename = "pullkey/inject")]
    inject: Option<String>,
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<String>,
}

#[derive(Clone, Deserialize)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
    image_pull_secrets: Vec<Reference>,
    service_account_name: Option<String>,
    #[serde(alias = "jobTemplate")]
    template: Option<Box<Object>>,
}

#[derive(Clone, Deserialize)]
struct Container {
    #[serde(alias = "reference")]
    image: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Volume {
    image: Option<Container>,
}

#[derive(Clone, Deserialize)]
struct Reference {
    name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Deserialize)]
struct Condition {
    r#type: ConditionType,
    status: String,
}

#[derive(Clone, Deserialize)]
enum ConditionType {
    /// A Job has ended.
    #[serde(alias = "Failed")]
    Complete,
    #[serde(other)]
    Other,
}

impl Object {
    /// Whether it will never pull again.
    pub fn has_ended(&self) -> bool {
        let ends =
            |one: &Condition| matches!(one.r#type, ConditionType::Complete) && one.status == "True";
        self.metadata.deletion_timestamp.is_some()
            || matches!(self.status.phase.as_deref(), Some("Succeeded" | "Failed"))
            || self.status.conditions.iter().any(ends)
    }

    pub fn is_running(&self) -> bool {
        self.status.phase.as_deref() == Some("Running")
    }

    /// Itself, or its innermost template.
    pub fn pod(&self) -> &Self {
        self.spec.template.as_deref().map_or(self, Self::pod)
    }

    /// The kind and the name of what controls it. A Deployment stands for its ReplicaSets.
    pub fn controller(&self) -> Option<(&str, &str)> {
        let mut owners = self.metadata.owner_references.iter();
        let owner = owners.find(|owner| owner.controller == Some(true) && owner.kind != "Node")?;
        let deployment = || {
            let hash = self.metadata.labels.template_hash.as_ref()?;
            let name = owner.name.strip_suffix(hash)?.strip_suffix('-')?;
            (owner.kind == "ReplicaSet").then_some(("Deployment", name))
        };
        Some(deployment().unwrap_or((&owner.kind, &owner.name)))
    }

    /// By a pod's own metadata.
    pub fn exemption(&self) -> Option<Exemption> {
        let Metadata {
            labels,
            annotations,
            owner_references,
            ..
        } = &self.metadata;
        let marks = Marks {
            label: labels.inject.as_deref(),
            annotation: annotations.inject.as_deref(),
            ..Marks::default()
        };
        Exemption::of_pod(
            owner_references.iter().any(|owner| owner.kind == "Node"),
            marks,
        )
    }
}

impl Spec {
    /// Ephemeral containers are left out, since none is ever started twice.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        let volumes = self
            .volumes
            .iter()
            .filter_map(|volume| volume.image.as_ref());
        let all = self
            .containers
            .iter()
            .chain(&self.init_containers)
            .chain(volumes);
        all.filter_map(|one| one.image.as_deref())
    }

    pub fn pull_secrets(&self) -> impl Iterator<Item = &str> {
        self.image_pull_secrets
            .iter()
            .filter_map(|one| one.name.as_deref())
    }

    pub fn account(&self) -> &str {
        self.service_account_name.as_deref().unwrap_or("default")
    }
}
