//! The few fields of an `AdmissionReview` that pullkey reads, and its answer.
//!
//! Everything else is skipped unparsed, so a field from a later Kubernetes cannot be harmed.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::shapes::{List, Map};
use crate::{
    config::syntax,
    rules::{
        access::{image, image::Image},
        admission::{
            AccountChange, Pod, Verdict, VerdictReason,
            account::{Exclusion, Intent, NewName},
            exemption::Exemption,
            patch::{IN_ACCOUNT, IN_POD, Location, PullSecrets},
        },
    },
};

const V1: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";
/// Distinct images beyond these are not looked at, since what is kept of a review has to be small.
const MAX_IMAGES: usize = 64;
/// The API server sends a UUID. Like all that is kept of a review, it has to be small.
const MAX_UID: usize = 256;

#[derive(Debug)]
pub struct Review {
    uid: String,
    pub request: Result<ReviewRequest, VerdictReason>,
}

#[derive(Debug)]
pub struct ReviewRequest {
    pub namespace: String,
    pub dry_run: bool,
    pub object: ReviewedObject,
}

#[derive(Debug)]
pub enum ReviewedObject {
    Pod(Pod),
    Account(AccountChange),
}

impl Review {
    /// `None` if there is no `uid` to answer to. `secret` is the name of our Secret.
    pub fn parse(body: &[u8], secret: &str) -> Option<Self> {
        let (uid, request) = if let Ok(Map::<Envelope>(whole)) = serde_json::from_slice(body) {
            let Map(mut request) = whole.request;
            let is_known = whole.api_version == V1 && whole.kind == KIND;
            (
                std::mem::take(&mut request.uid),
                if is_known {
                    request.understand(secret)
                } else {
                    Err(VerdictReason::Unsupported)
                },
            )
        } else {
            let bare: BareEnvelope = serde_json::from_slice(body).ok()?;
            (bare.request.uid, Err(VerdictReason::Malformed))
        };
        (uid.len() <= MAX_UID).then_some(Self { uid, request })
    }

    pub fn kind(&self) -> &'static str {
        match self.request.as_ref().map(|request| &request.object) {
            Ok(ReviewedObject::Pod(_)) => "pod",
            Ok(ReviewedObject::Account(_)) => "serviceaccount",
            Err(_) => "other",
        }
    }

    pub fn answer(&self, verdict: &Verdict) -> Vec<u8> {
        let operations = verdict
            .patch
            .as_ref()
            .filter(|operations| !operations.is_empty());
        let patch = operations.and_then(|operations| serde_json::to_vec(operations).ok());
        let answer = Answer {
            api_version: V1,
            kind: KIND,
            response: Response {
                uid: &self.uid,
                allowed: true,
                patch_type: patch.is_some().then_some("JSONPatch"),
                patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
                warnings: &verdict.warnings,
            },
        };
        // Strings and booleans always serialise.
        serde_json::to_vec(&answer).unwrap_or_default()
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    api_version: String,
    kind: String,
    request: Map<RawRequest>,
}

/// The least that can be answered.
#[derive(Deserialize)]
struct BareEnvelope {
    request: BareRequest,
}

#[derive(Deserialize)]
struct BareRequest {
    uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawRequest {
    uid: String,
    kind: GroupVersionKind,
    operation: String,
    sub_resource: Option<String>,
    namespace: Option<String>,
    dry_run: Option<bool>,
    options: Option<Options>,
    object: Option<Map<Object>>,
    old_object: Option<OldObject>,
}

#[derive(Deserialize)]
struct GroupVersionKind {
    #[serde(default)]
    group: String,
    version: String,
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

/// A pod or an account.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    metadata: Option<Metadata>,
    spec: Option<Map<PodSpec>>,
    image_pull_secrets: Option<List<Reference>>,
}

#[derive(Deserialize)]
struct OldObject {
    metadata: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    generate_name: Option<String>,
    labels: Option<Marks>,
    annotations: Option<Marks>,
}

#[derive(Default, Deserialize)]
struct Marks {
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
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    service_account_name: Option<String>,
    image_pull_secrets: Option<List<Reference>>,
    containers: Option<List<Container>>,
    init_containers: Option<List<Container>>,
    volumes: Option<List<Volume>>,
}

#[derive(Deserialize)]
struct Reference {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Container {
    image: Option<String>,
}

#[derive(Deserialize)]
struct Volume {
    image: Option<ImageVolume>,
}

#[derive(Deserialize)]
struct ImageVolume {
    reference: Option<String>,
}

impl RawRequest {
    fn understand(self, secret: &str) -> Result<ReviewRequest, VerdictReason> {
        let is_core = self.kind.group.is_empty()
            && self.kind.version == "v1"
            && self.sub_resource.is_none_or(|name| name.is_empty());
        let is_pod = match (self.kind.kind.as_str(), self.operation.as_str()) {
            // A pod's list cannot change later, and a patch on UPDATE would block every update.
            ("Pod", "CREATE") if is_core => true,
            ("ServiceAccount", "CREATE" | "UPDATE") if is_core => false,
            _ => return Err(VerdictReason::Unsupported),
        };
        // Names end up in the paths of live reads.
        let namespace = self
            .namespace
            .filter(|name| syntax::is_dns_label(name))
            .ok_or(VerdictReason::Malformed)?;
        let Map(object) = self.object.ok_or(VerdictReason::Malformed)?;
        let metadata = object.metadata.unwrap_or_default();
        let object = if is_pod {
            let Map(spec) = object.spec.ok_or(VerdictReason::Malformed)?;
            ReviewedObject::Pod(spec.into_pod(&metadata, secret)?)
        } else {
            let before = self
                .old_object
                .map(|old| old.metadata.unwrap_or_default().exclusion());
            let (exclusion, options) = (metadata.exclusion(), self.options.unwrap_or_default());
            let name = metadata.name.filter(|name| syntax::is_object_name(name));
            let prefix = metadata
                .generate_name
                .map(|prefix| NewName::Prefix(format!("{prefix:.253}")));
            ReviewedObject::Account(AccountChange {
                created_as: name
                    .clone()
                    .map(NewName::Given)
                    .or(prefix)
                    .filter(|_| before.is_none()),
                name: name.unwrap_or_default(),
                pull_secrets: pull_secrets(IN_ACCOUNT, object.image_pull_secrets, secret),
                exclusion,
                newly_excluded: exclusion.is_some() && before == Some(None),
                intent: Intent::of(options.field_manager.as_deref(), secret),
            })
        };
        Ok(ReviewRequest {
            namespace,
            dry_run: self.dry_run.unwrap_or(false),
            object,
        })
    }
}

impl Metadata {
    fn exclusion(&self) -> Option<Exclusion> {
        let (labels, annotations) = (self.labels.as_ref(), self.annotations.as_ref());
        Exclusion::of(
            labels.and_then(|labels| labels.inject.as_deref()),
            annotations.and_then(|annotations| annotations.inject.as_deref()),
            annotations.is_some_and(|marks| {
                marks
                    .azure
                    .or(marks.aws)
                    .or(marks.gke)
                    .or(marks.google)
                    .is_some()
            }),
        )
    }
}

impl PodSpec {
    fn into_pod(self, metadata: &Metadata, secret: &str) -> Result<Pod, VerdictReason> {
        let account = self
            .service_account_name
            .filter(|name| !name.is_empty())
            .unwrap_or("default".into());
        if !syntax::is_object_name(&account) {
            return Err(VerdictReason::Malformed);
        }
        let containers = items(self.containers).chain(items(self.init_containers));
        let volumes = items(self.volumes).map(|volume| volume.image?.reference);
        let images = containers.map(|container| container.image).chain(volumes);
        let (mut hosts, mut repositories) = (Vec::new(), Vec::new());
        for text in images.flatten() {
            keep(&mut hosts, Some(image::host(&text).into()));
            let image = Image::parse(&text);
            keep(
                &mut repositories,
                image.map(|image| (image.host.into(), image.repository.into())),
            );
        }
        let is_mirror = metadata
            .annotations
            .iter()
            .any(|marks| marks.mirror.is_some());
        Ok(Pod {
            pull_secrets: pull_secrets(IN_POD, self.image_pull_secrets, secret),
            account,
            exemption: Exemption::of_pod(is_mirror, metadata.exclusion()),
            hosts,
            repositories,
        })
    }
}

fn pull_secrets(location: Location, list: Option<List<Reference>>, secret: &str) -> PullSecrets {
    let names: Vec<_> = items(list).map(|reference| reference.name).collect();
    PullSecrets::new(location, &names, secret)
}

fn keep<T: PartialEq>(kept: &mut Vec<T>, item: Option<T>) {
    kept.extend(item.filter(|item| kept.len() < MAX_IMAGES && !kept.contains(item)));
}

fn items<T>(list: Option<List<T>>) -> impl Iterator<Item = T> {
    list.into_iter().flat_map(|List(items)| items)
}
