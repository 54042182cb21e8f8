//! Pods that are failing to pull, and those that will when they next have to.

use std::collections::BTreeMap;

use super::Scope;
use crate::{
    rules::stuck::{cause::Cause, pod::Workload},
    tools::findings::{
        Finding, Status, and_more,
        pods::{LINK, Stuck},
    },
};

const MAX_LINES: usize = 10;
const MAX_TRIED: usize = 5;

/// Images whose cause lies with the registry, so that trying them tells more.
pub fn worth_trying(scope: &Scope, pods: &[Workload]) -> Vec<String> {
    let mut images: Vec<_> = stuck(scope, pods, &[])
        .into_iter()
        .filter(|one| may_have_passed(one.cause))
        .map(|one| one.image)
        .collect();
    images.sort();
    images.dedup();
    images.truncate(MAX_TRIED);
    images
}

/// The kubelet's last attempt may be five minutes old.
fn may_have_passed(cause: Cause) -> bool {
    matches!(cause, Cause::TokenRefused | Cause::NoRole)
}

/// `fetched` are the images that the Secret's credential has just opened.
pub fn stuck(scope: &Scope, pods: &[Workload], fetched: &[String]) -> Vec<Stuck> {
    let judge = |pod: &Workload| {
        let (cause, image) = scope.diagnose(pod, scope.account(&pod.account).as_ref())?;
        let has_passed = may_have_passed(cause) && fetched.iter().any(|one| one == image);
        let cause = if has_passed { Cause::BackOff } else { cause };
        Some(Stuck::because(
            (cause, image),
            pod,
            scope,
            &scope.question.cluster,
        ))
    };
    pods.iter().filter_map(judge).collect()
}

/// Those that run from the node's cache, or pull by other means.
pub fn at_risk(scope: &Scope, pods: &[Workload]) -> Vec<Stuck> {
    let judge = |pod: &Workload| {
        let account = scope.account(&pod.account);
        let mut obstacles = pod
            .images
            .iter()
            .filter_map(|image| Some((scope.obstacle(pod, account.as_ref(), image)?, &**image)));
        let found =
            obstacles.find(|(cause, _)| matches!(cause, Cause::NoReference | Cause::NotCovered))?;
        Some(Stuck::because(found, pod, scope, &scope.question.cluster))
    };
    pods.iter()
        .filter(|pod| pod.failures.is_empty())
        .filter_map(judge)
        .collect()
}

/// A finding for each image and fix, failures first. `count` is how many pods were looked at.
pub fn judge(stuck: &[Stuck], at_risk: &[Stuck], count: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (pods, status, harm) in [
        (stuck, Status::Failed, "cannot pull"),
        (at_risk, Status::Warning, "may fail at the next pull of"),
    ] {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for pod in pods {
            alike
                .entry((pod.cause, &pod.image, &pod.message))
                .or_default()
                .push(&pod.name);
        }
        findings.extend(alike.into_iter().map(|((_, image, message), names)| {
            let others = and_more(names.len() - 1);
            status.on(
                LINK,
                format!("Pod {}{others} {harm} {image}. {message}", names[0]),
            )
        }));
    }
    if findings.is_empty() {
        findings.push(Status::Ok.on(
            LINK,
            format!("No pod is failing to pull. Pods checked: {count}."),
        ));
    } else if let more @ 1.. = findings.len().saturating_sub(MAX_LINES) {
        findings.truncate(MAX_LINES);
        findings.push(Status::Warning.on(
            LINK,
            format!("{more} more are left out. `-o json` has every pod that is failing."),
        ));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        rules::{
            admission::account::ENFORCE_MOUNTABLE,
            stuck::{pod::tests as example, symptom::Symptom},
        },
        tools::doctor::with_scope,
    };

    const IMAGE: &str = "a.azurecr.io/api";

    fn findings(accounts: &str, pods: &[Workload], fetched: &[String]) -> Vec<Finding> {
        with_scope(accounts, |scope| {
            judge(
                &stuck(&scope, pods, fetched),
                &at_risk(&scope, pods),
                pods.len(),
            )
        })
    }

    #[test]
    fn a_pod_that_is_failing_is_a_failure_whoever_is_at_fault() {
        let opted_out = json!({"labels": {"pullkey/inject": "disabled"}});
        for (image, patch, status, words) in [
            (
                IMAGE,
                json!({}),
                Status::Failed,
                "rollout restart deployment/web",
            ),
            (
                "quay.io/api",
                json!({}),
                Status::Failed,
                "does not serve quay.io",
            ),
            (
                IMAGE,
                json!({"metadata": opted_out}),
                Status::Failed,
                "Remove pullkey/inject=disabled",
            ),
            (
                IMAGE,
                example::owned("v1", "Node", "one"),
                Status::Failed,
                "static pod",
            ),
            (
                IMAGE,
                json!({"status": null}),
                Status::Warning,
                "admitted without acr-pull",
            ),
            (
                IMAGE,
                json!({"status": null, "metadata": opted_out}),
                Status::Ok,
                "checked: 1",
            ),
            (
                "quay.io/api",
                json!({"status": null}),
                Status::Ok,
                "checked: 1",
            ),
        ] {
            findings("[]", &[example::stuck(image, &patch)], &[])[0].assert(status, words);
        }
    }

    #[test]
    fn a_refusal_that_no_longer_holds_is_not_blamed_on_the_role() {
        let mut pods = [example::stuck(
            IMAGE,
            &json!({"spec": {"imagePullSecrets": [{"name": "acr-pull"}]}}),
        )];
        pods[0].failures[0].symptom = Some(Symptom::Denied);
        assert_eq!(
            with_scope("[]", |scope| worth_trying(&scope, &pods)),
            [IMAGE]
        );
        findings("[]", &pods, &[])[0].assert(Status::Failed, "role");
        findings("[]", &pods, &[IMAGE.into()])[0].assert(Status::Failed, "tries again");
    }

    #[test]
    fn a_long_list_is_cut_short_and_keeps_its_failures() {
        let pod = |index| {
            let mut pod = example::stuck(IMAGE, &example::owned("apps/v1", "StatefulSet", "web"));
            pod.name = format!("web-{index}");
            pod.failures.retain(|_| index == 9);
            pod
        };
        let findings = findings("[]", &(0..30).map(pod).collect::<Vec<_>>(), &[]);
        findings[0].assert(Status::Failed, "web-9");
        findings[MAX_LINES].assert(Status::Warning, "20 more");
    }

    #[test]
    fn an_account_that_limits_secrets_is_fixed_before_its_pod_is_recreated() {
        for (listed, words) in [("x", "List acr-pull in"), ("acr-pull", "rollout restart")] {
            let accounts = format!(
                "[{{metadata: {{name: default, annotations: {{{ENFORCE_MOUNTABLE}: 'true'}}}}, \
                 imagePullSecrets: [{{name: {listed}}}]}}]"
            );
            findings(&accounts, &[example::stuck(IMAGE, &json!({}))], &[])[0]
                .assert(Status::Failed, words);
        }
    }
}
