//! The few fields of an `AdmissionReview` that pullkey reads, and its answer.
//!
//! Everything else is skipped unparsed, so a field from a later Kubernetes cannot be harmed.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use super::{object::Object, shapes::Map};
use crate::{
    config::syntax,
    rules::admission::{
        AccountChange, Verdict, VerdictReason, account::Intent, guard::ImageChange, pod::Pod,
    },
};

const V1: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";
/// The API server sends a UUID. Like all that is kept of a review, it has to be small.
const MAX_UID: usize = 256;
const USUAL_IMAGES: usize = 64;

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
    PodUpdate(ImageChange),
    Account(AccountChange),
}

impl Review {
    /// `None` if there is no `uid` to answer to. The names are those of our Secret and of this installation.
    pub fn parse(body: &[u8], secret: &str, installation: &str) -> Option<Self> {
        let (uid, request) = if let Ok(Map::<Envelope>(whole)) = serde_json::from_slice(body) {
            let Map(mut request) = whole.request;
            let is_known = whole.api_version == V1 && whole.kind == KIND;
            (
                std::mem::take(&mut request.uid),
                if is_known {
                    request.understand(secret, installation)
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
            Ok(ReviewedObject::PodUpdate(_)) => "pod_update",
            Ok(ReviewedObject::Account(_)) => "serviceaccount",
            Err(_) => "other",
        }
    }

    /// Whether what is kept of it is more than the usual few kilobytes.
    pub fn is_large(&self) -> bool {
        match self.request.as_ref().map(|request| &request.object) {
            Ok(ReviewedObject::Pod(Pod { images, .. }) | ReviewedObject::PodUpdate(images)) => {
                images.added.len() + images.moved.len() > USUAL_IMAGES
            }
            Ok(ReviewedObject::Account(_)) | Err(_) => false,
        }
    }

    pub fn answer(&self, verdict: &Verdict) -> Vec<u8> {
        let operations: Vec<_> = verdict.operations().collect();
        let patch = (!operations.is_empty())
            .then(|| serde_json::to_vec(&operations).ok())
            .flatten();
        let answer = Answer {
            api_version: V1,
            kind: KIND,
            response: Response {
                uid: &self.uid,
                allowed: verdict.refusal.is_none(),
                status: verdict.refusal.as_deref().map(|message| Refusal {
                    code: 403,
                    reason: "Forbidden",
                    message,
                }),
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
    status: Option<Refusal<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Refusal<'a> {
    code: u16,
    reason: &'static str,
    message: &'a str,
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
    old_object: Option<Map<Object>>,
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

impl RawRequest {
    fn understand(self, secret: &str, installation: &str) -> Result<ReviewRequest, VerdictReason> {
        let new = self.object.ok_or(VerdictReason::Malformed);
        let (new, old) = (new.map(|Map(new)| new), self.old_object.map(|Map(old)| old));
        let is_core = self.kind.group.is_empty() && self.kind.version == "v1";
        let sub_resource = self.sub_resource.as_deref().unwrap_or_default();
        let object = match (&*self.kind.kind, &*self.operation, sub_resource) {
            _ if !is_core => return Err(VerdictReason::Unsupported),
            ("Pod", "CREATE", "") => new?.into_pod(secret, installation).map(ReviewedObject::Pod),
            ("Pod", "UPDATE", "" | "ephemeralcontainers") => {
                new?.into_pod_update(old).map(ReviewedObject::PodUpdate)
            }
            ("ServiceAccount", "CREATE" | "UPDATE", "") => {
                let manager = self.options.unwrap_or_default().field_manager;
                let intent = Intent::of(manager.as_deref(), secret);
                new?.into_account(old, intent, secret)
                    .map(ReviewedObject::Account)
            }
            _ => return Err(VerdictReason::Unsupported),
        };
        // Names end up in the paths of live reads.
        let namespace = self.namespace.filter(|name| syntax::is_dns_label(name));
        let (namespace, object) = namespace.zip(object).ok_or(VerdictReason::Malformed)?;
        Ok(ReviewRequest {
            namespace,
            dry_run: self.dry_run.unwrap_or(false),
            object,
        })
    }
}
