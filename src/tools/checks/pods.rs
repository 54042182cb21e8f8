//! Pods that are failing to pull, and those that will when they next have to.

use std::collections::BTreeMap;

use super::{
    state::{Judgement, Trials},
    stuck::Stuck,
};
use crate::{
    config::Settings,
    rules::{
        access::{grants, image},
        stuck::{cause::Cause, pod::Workload},
    },
    tools::{
        cluster::{namespace::NamespaceState, policy::NamespacePolicy},
        finding::{Finding, Link, Status, and_more},
    },
};

const MAX_LINES: usize = 10;
const MAX_TRIED: usize = 5;

pub(super) fn check(state: &NamespaceState, trials: Option<&Trials>) -> Judgement {
    let count = state.pods.as_ref()?.len();
    Ok(judge(&stuck(state, trials), &at_risk(state), count))
}

/// Images whose cause lies with the registry, so that trying them tells more.
pub fn worth_trying(state: &NamespaceState) -> Vec<String> {
    let mut images: Vec<_> = stuck(state, None)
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

pub fn stuck(state: &NamespaceState, trials: Option<&Trials>) -> Vec<Stuck> {
    let judge = |pod: &Workload| {
        let stuck = Stuck::of(pod, state)?;
        let is_fetched = trials.is_some_and(|trials| trials.has_fetched(&stuck.image));
        Some(if may_have_passed(stuck.cause) && is_fetched {
            Stuck::because(Cause::BackOff, &stuck.image, pod, state)
        } else {
            stuck
        })
    };
    state.pods.iter().flatten().filter_map(judge).collect()
}

/// Pods that run only because the node has their image, or because they pull by other means.
pub fn at_risk(state: &NamespaceState) -> Vec<Stuck> {
    let facts = state.facts();
    let judge = |pod: &Workload| {
        let account = state.account(&pod.account);
        let has_own_secret = pod.pull_secrets.iter().any(|name| name != facts.secret);
        pod.images.iter().find_map(|image| {
            let cause = facts.obstacle(pod, account.as_ref(), image)?;
            // Another registry may serve anybody, or may be meant for the node's own identity.
            let needs_ours = !has_own_secret && may_be_on_our_acr(image, facts.settings);
            let is_at_risk = match cause {
                Cause::NoReference | Cause::NotCovered => true,
                Cause::HostNotGranted | Cause::RepositoryNotGranted | Cause::HostSpelling => {
                    needs_ours
                }
                Cause::NotOptedIn => needs_ours && pod.lists(facts.secret),
                _ => false,
            };
            is_at_risk.then(|| Stuck::because(cause, image, pod, state))
        })
    };
    let pods = state.pods.iter().flatten();
    pods.filter(|pod| pod.failures.is_empty())
        .filter_map(judge)
        .collect()
}

/// Whether `image` is on an ACR of `settings` or, if those are not known, on any.
fn may_be_on_our_acr(image: &str, settings: Option<&Settings>) -> bool {
    let host = image::host(image);
    grants::is_azure(host, settings)
        && settings.is_none_or(|settings| grants::meant_for(&settings.grants, host).is_some())
}

/// Whether [`at_risk`] could name `pod`, as far as `policy` tells with no further read.
pub fn may_be_at_risk(pod: &Workload, policy: &NamespacePolicy) -> bool {
    let Some((settings, granted)) = policy.settings().zip(policy.grants()) else {
        return pod
            .images
            .iter()
            .any(|image| may_be_on_our_acr(image, None));
    };
    let has_reference = pod.lists(&settings.secret_name);
    let is_exposed = |image: &String| {
        if granted.iter().any(|grant| grants::covers(grant, image)) {
            !has_reference
        } else {
            may_be_on_our_acr(image, Some(settings))
        }
    };
    (has_reference || policy.is_selected()) && pod.images.iter().any(is_exposed)
}

/// A finding for each image and fix, failures first. `count` is how many pods were looked at.
fn judge(stuck: &[Stuck], at_risk: &[Stuck], count: usize) -> Vec<Finding> {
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
                Link::Pods,
                format!("Pod {}{others} {harm} {image}. {message}", names[0]),
            )
        }));
    }
    if findings.is_empty() {
        findings.push(Status::Ok.on(
            Link::Pods,
            format!("No pod is failing to pull. Pods checked: {count}."),
        ));
    } else if let more @ 1.. = findings.len().saturating_sub(MAX_LINES) {
        findings.truncate(MAX_LINES);
        findings.push(Status::Warning.on(
            Link::Pods,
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
        tools::cluster::namespace::with_example,
    };

    const IMAGE: &str = "a.azurecr.io/api";

    fn findings(accounts: &str, pods: &[Workload], fetched: &[String]) -> Vec<Finding> {
        let pull = |image: &String| (image.clone(), vec![Status::Ok.on(Link::Manifest, "")]);
        let trials = Trials {
            pulls: fetched.iter().map(pull).collect(),
            ..Trials::example()
        };
        with_example(accounts, |mut state| {
            state.pods = Ok(pods.to_vec());
            check(&state, Some(&trials)).unwrap()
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
            with_example("[]", |state| worth_trying(&NamespaceState {
                pods: Ok(pods.to_vec()),
                ..state
            })),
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
