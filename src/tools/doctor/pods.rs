//! Pods that were admitted without the reference, or whose repository the Secret has lost.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Scope;
use crate::{
    config::INJECT,
    k8s::api,
    rules::{
        account::{ENFORCE_MOUNTABLE, Exclusion},
        exemption::Exemption,
        image::{self, Image},
    },
    tools::findings::{Finding, Status, unseen},
};

pub const LINK: &str = "pods";
const MAX_LINES: usize = 10;

/// All that is kept of a pod.
pub struct Workload {
    name: String,
    pub account: String,
    pub images: Vec<String>,
    pub pull_secrets: Vec<String>,
    owner: Owner,
    /// By its own metadata.
    exemption: Option<Exemption>,
    failing_to_pull: bool,
}

enum Owner {
    Deployment(String),
    /// Keeps a number of pods. A restart would not replace a stuck pod of them all.
    Set,
    /// Nobody, or one that may not replace a deleted pod, such as a Job.
    Other,
}

impl Workload {
    pub fn of(pod: Pod) -> Self {
        let [label, annotation] =
            [pod.labels(), pod.annotations()].map(|map| map.get(INJECT).map(String::as_str));
        let is_mirror = pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "Node");
        let exemption = Exemption::of_pod(is_mirror, Exclusion::of(label, annotation, false));
        let (name, owner) = (pod.name_any(), Owner::of(&pod));
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());

        let containers = spec
            .containers
            .into_iter()
            .chain(spec.init_containers.into_iter().flatten());
        let mut images: Vec<_> = containers
            .map(|container| container.image)
            .chain(
                spec.ephemeral_containers
                    .into_iter()
                    .flatten()
                    .map(|container| container.image),
            )
            .chain(
                spec.volumes
                    .into_iter()
                    .flatten()
                    .map(|volume| volume.image?.reference),
            )
            .flatten()
            .collect();
        images.sort();
        images.dedup();
        let statuses = [
            status.container_statuses,
            status.init_container_statuses,
            status.ephemeral_container_statuses,
        ];
        let failing_to_pull = statuses
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|container| container.state?.waiting?.reason)
            .any(|reason| reason == "ErrImagePull" || reason == "ImagePullBackOff");
        Self {
            name,
            account: spec
                .service_account_name
                .unwrap_or_else(|| "default".into()),
            images,
            pull_secrets: spec
                .image_pull_secrets
                .into_iter()
                .flatten()
                .map(|entry| entry.name)
                .collect(),
            owner,
            exemption,
            failing_to_pull,
        }
    }

    fn lacks_reference(&self, scope: &Scope) -> bool {
        let mut hosts = self.images.iter().filter_map(|text| image::registry(text));
        hosts.any(|host| scope.serves(host))
            && !self.pull_secrets.iter().any(|name| name == scope.secret)
    }

    /// What keeps it from pulling, and the fix.
    fn fault(&self, scope: &Scope) -> Option<(String, String)> {
        let secret = scope.secret;
        if self.lacks_reference(scope) {
            let fix = match self.exemption(scope) {
                Some(_) if !self.failing_to_pull => return None,
                Some(fix) => fix,
                None => format!(
                    "A pod's list cannot change, so recreate it. {}",
                    self.recreate(scope)
                ),
            };
            return Some((fix, format!("was admitted without {secret}")));
        }
        let mut images = self.images.iter().filter_map(|text| Image::parse(text));
        let Image {
            host, repository, ..
        } = images.find(|image| scope.leaves_out(image))?;
        Some((
            format!(
                "A repository is added when a new pod names it, so recreate it. {}",
                self.recreate(scope)
            ),
            format!("needs {host}/{repository}, which is granted but not covered by {secret}"),
        ))
    }

    /// Why pullkey would leave a new pod like this one alone, as the fix for that.
    fn exemption(&self, scope: &Scope) -> Option<String> {
        Some(
            match self.exemption.or(scope.exemption_of(&self.account))? {
                Exemption::MirrorPod => {
                    "A static pod cannot use a Secret. Give the node a credential.".into()
                }
                _ if scope.exemption.is_some() => {
                    "Add it to the manifest's imagePullSecrets.".into()
                }
                Exemption::MountableSecrets => format!(
                    "Its account has {ENFORCE_MOUNTABLE}: list {} in the imagePullSecrets of \
                 ServiceAccount {}, and then recreate it.",
                    scope.secret, self.account
                ),
                _ => format!(
                    "Remove {INJECT}=disabled from the pod or its account, and recreate it."
                ),
            },
        )
    }

    /// Gives a command only where something is sure to replace the pod.
    fn recreate(&self, scope: &Scope) -> String {
        let run = |args: &[&str]| format!("Run: {}", scope.question.command_inside(args));
        match &self.owner {
        Owner::Deployment(name) => run(&["rollout", "restart", &format!("deployment/{name}")]),
        Owner::Set => run(&["delete", &format!("pod/{}", self.name)]),
        Owner::Other => "Nothing is sure to replace it once deleted, so start it again from its manifest, or from whatever made it.".into(),}
    }
}

impl Owner {
    fn of(pod: &Pod) -> Self {
        let controller = pod
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true));
        let Some(owner) = controller else {
            return Self::Other;
        };
        let deployment = || {
            let hash = pod.labels().get("pod-template-hash")?;
            Some(Self::Deployment(
                owner.name.strip_suffix(hash)?.strip_suffix('-')?.into(),
            ))
        };
        match &*owner.kind {
            "ReplicaSet" => deployment().unwrap_or(Self::Set),
            "StatefulSet" | "DaemonSet" | "ReplicationController" => Self::Set,
            _ => Self::Other,
        }
    }
}

/// A finding for each fix, failures first. A pod that pulls by other means is only a warning.
pub fn judge(scope: &Scope, pods: Result<&[Workload], &api::Error>) -> Vec<Finding> {
    let pods = match pods {
        Ok(pods) => pods,
        Err(error) => return vec![unseen(LINK, error)],
    };
    let secret = scope.secret;
    let mut by_fix = BTreeMap::<_, Vec<&Workload>>::new();
    for pod in pods {
        if let Some(fault) = pod.fault(scope) {
            by_fix.entry(fault).or_default().push(pod);
        }
    }
    let finding = |((fix, cause), pods): ((String, String), Vec<&Workload>)| {
        let stuck = pods.iter().find(|pod| pod.failing_to_pull);
        let (status, harm) = match stuck {
            Some(_) => (Status::Failed, "cannot pull"),
            None => (Status::Warning, "may fail at the next pull"),
        };
        let name = &stuck.or(pods.first())?.name;
        let others = match pods.len() {
            1 => String::new(),
            count => format!(", like {} more,", count - 1),
        };
        Some(status.on(
            LINK,
            format!("Pod {name}{others} {cause}, and {harm}. {fix}"),
        ))
    };
    let mut findings: Vec<_> = by_fix.into_iter().filter_map(finding).collect();
    findings.sort_by_key(|finding| finding.status != Status::Failed);
    if findings.is_empty() {
        let message = format!(
            "None that needs {secret} lacks it, of {} looked at.",
            pods.len()
        );
        findings.push(Status::Ok.on(LINK, message));
    } else if let more @ 1.. = findings.len().saturating_sub(MAX_LINES) {
        findings.truncate(MAX_LINES);
        findings
            .push(Status::Warning.on(LINK, format!("{more} more will show once these are fixed.")));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{doctor::with_scope, findings::object};

    fn pod(metadata: &str, host: &str, secret: &str, reason: &str) -> Workload {
        Workload::of(object(&format!(
            "{{metadata: {{name: web-1, {metadata}}}, \
              spec: {{initContainers: [{{image: {host}/api}}], imagePullSecrets: [{{name: {secret}}}]}}, \
              status: {{initContainerStatuses: [{{state: {{waiting: {{reason: {reason}}}}}}}]}}}}"
        )))
    }

    #[test]
    fn a_pod_without_the_reference_gets_the_fix_that_suits_its_owner() {
        let owned = |kind, name| {
            format!(
                "labels: {{pod-template-hash: abc}}, ownerReferences: [{{controller: true, kind: {kind}, name: '{name}'}}]"
            )
        };
        let opted_out = "labels: {pullkey/inject: disabled}";
        let (granted, stuck) = ("a.azurecr.io", "ImagePullBackOff");
        for (pod, status, words) in [
            (pod("", granted, "acr-pull", stuck), Status::Ok, "of 1"),
            (pod("", "quay.io", "x", stuck), Status::Ok, "of 1"),
            (pod(opted_out, granted, "x", "Starting"), Status::Ok, "of 1"),
            (
                pod(opted_out, granted, "x", stuck),
                Status::Failed,
                "Remove pullkey/inject=disabled",
            ),
            (
                pod("", granted, "x", "Starting"),
                Status::Warning,
                "from its manifest",
            ),
            (
                pod(&owned("Job", "web"), granted, "x", stuck),
                Status::Failed,
                "from its manifest",
            ),
            (
                pod(&owned("ReplicaSet", "web-abc"), granted, "x", stuck),
                Status::Failed,
                "rollout restart deployment/web",
            ),
            (
                pod(&owned("ReplicaSet", "$(id); x-abc"), granted, "x", stuck),
                Status::Failed,
                "restart 'deployment/$(id); x'",
            ),
            (
                pod(&owned("StatefulSet", "web"), granted, "x", stuck),
                Status::Failed,
                "delete pod/web-1",
            ),
            (
                pod(&owned("Node", "one"), granted, "x", stuck),
                Status::Failed,
                "static pod",
            ),
        ] {
            with_scope("[]", |scope| judge(&scope, Ok(&[pod])))[0].assert(status, words);
        }
    }

    #[test]
    fn a_long_list_is_cut_short_and_keeps_its_failures() {
        let pods: Vec<_> = (0..30)
            .map(|index| Workload {
                name: format!("web-{index}"),
                failing_to_pull: index == 9,
                owner: Owner::Set,
                ..pod("", "a.azurecr.io", "x", "Starting")
            })
            .collect();
        let findings = with_scope("[]", |scope| judge(&scope, Ok(&pods)));
        findings[0].assert(Status::Failed, "web-9");
        findings[MAX_LINES].assert(Status::Warning, "20 more");
    }

    #[test]
    fn an_account_that_limits_secrets_is_fixed_before_its_pod_is_recreated() {
        for (listed, words) in [("x", "list acr-pull in"), ("acr-pull", "so recreate it")] {
            let accounts = format!(
                "[{{metadata: {{name: default, annotations: {{{ENFORCE_MOUNTABLE}: 'true'}}}}, \
                   imagePullSecrets: [{{name: {listed}}}]}}]"
            );
            let pods = [pod("", "a.azurecr.io", "x", "ErrImagePull")];
            with_scope(&accounts, |scope| judge(&scope, Ok(&pods)))[0]
                .assert(Status::Failed, words);
        }
    }
}
