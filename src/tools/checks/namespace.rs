//! A namespace's opt-in, its grant, and the account that a pod runs as.

use std::sync::Arc;

use super::{
    grant::{dropped, why_nothing},
    state::{Judgement, NotChecked, Trials},
};
use crate::{
    config::{Grant, INJECT, Settings},
    rules::{
        access::grants::{is_disabled, missing_labels, template_labels},
        admission::{account::ENFORCE_MOUNTABLE, exemption::Exemption},
    },
    tools::{
        cluster::{namespace::NamespaceState, namespaces::Labels},
        finding::{Finding, Link, Status},
        shell,
    },
};

const UNSELECTED_BY_ALL: &str = "No installation selects this namespace. Name one with --installation to see the label that it needs.";
const NEVER_PATCHED: &str = "pullkey writes the Secret here, but changes no pod or ServiceAccount. List the Secret in their imagePullSecrets.";
const ARGOCD_ALONE: &str = "Argo CD's Secrets need no label. The namespace has to opt in only if its pods or Image Updater need a pull Secret.";
const UNMATCHED: &str = "No entry of `registries` matches this namespace. Add it to an entry's `namespaces`, or label it to match an entry's `namespaceSelector`.";

pub fn opt_in(state: &NamespaceState, _: Option<&Trials>) -> Judgement {
    let policy = &state.policy;
    let labels = policy
        .labels
        .ok_or("Needs the right to get the namespace.")?;
    let to_set = |labels: &[String]| {
        let (kubectl, labels) = (state.cluster.kubectl(), shell::join(labels));
        format!(
            "Run: {kubectl} label --overwrite namespace {} {labels}",
            policy.name
        )
    };
    let (status, message) = match policy
        .settings()
        .map(|settings| &settings.namespace_selector)
    {
        Some(selector) if policy.is_for_argocd_alone() => {
            let fix = missing_labels(selector, labels).map(|wanted| to_set(&wanted));
            let message = format!("{ARGOCD_ALONE} {}", fix.unwrap_or_default());
            (Status::Ok, message.trim_end().into())
        }
        _ if is_disabled(labels) => {
            let fix = to_set(&[format!("{INJECT}=enabled")]);
            (
                Status::Failed,
                format!("The label {INJECT}=disabled opts it out. {fix}"),
            )
        }
        None => {
            let has_default = labels.get(INJECT).is_some_and(|value| value == "enabled");
            let has = if has_default { "has" } else { "lacks" };
            return Err(NotChecked(format!(
                "Needs the configuration. It {has} the default label, {INJECT}=enabled."
            )));
        }
        Some(_) if policy.is_undecided() => (Status::Failed, UNSELECTED_BY_ALL.into()),
        Some(selector) if policy.is_out() => {
            let fix = missing_labels(selector, labels).map(|wanted| to_set(&wanted));
            let fix = fix.as_deref().unwrap_or("Label it so that they do.");
            (
                Status::Failed,
                format!(
                    "It has not opted in: its labels do not match {selector}.{} {fix}",
                    further_labels(policy.settings(), labels)
                ),
            )
        }
        Some(_) if policy.exemption().is_some() => (Status::Warning, NEVER_PATCHED.into()),
        Some(selector) if selector.selects_all() => {
            (Status::Ok, "Every namespace is selected.".into())
        }
        Some(selector) => (Status::Ok, format!("Its labels match {selector}.")),
    };
    Ok(vec![status.on(Link::OptIn, message)])
}

/// Opting in is not enough where a pattern is filled in from a label that the namespace lacks.
fn further_labels(settings: Option<&Settings>, labels: &Labels) -> String {
    let grants = settings.into_iter().flat_map(|settings| &settings.grants);
    let mut missing = template_labels(grants);
    missing.retain(|key| !labels.contains_key(key));
    let sentence = |key| format!(" Its grant may also need the label `{key}`.");
    missing.iter().map(sentence).collect()
}

pub fn grant(state: &NamespaceState, _: Option<&Trials>) -> Judgement {
    let policy = &state.policy;
    if policy.is_for_argocd_alone() {
        return Ok(Vec::new());
    } else if policy.is_out() {
        return Err("Needs the opt-in.".into());
    }
    let grants = policy
        .grants()
        .ok_or("Needs the configuration and the namespace's labels.")?;
    if grants.is_empty() {
        let why = why_nothing(&policy.decisions).unwrap_or(UNMATCHED.into());
        return Ok(vec![Status::Failed.on(Link::Grant, why)]);
    }
    let describe = |grant: &Arc<Grant>| {
        let (server, identity) = (&grant.server, &grant.identity_name);
        match grant.rights.patterns() {
            Some(patterns) => format!("{server} ({}) as {identity}", patterns.join(", ")),
            None => format!("{server} as {identity}"),
        }
    };
    let given: Vec<_> = grants.iter().map(describe).collect();
    let given = Status::Ok.on(Link::Grant, format!("{}.", given.join("; ")));
    Ok([vec![given], dropped(Link::Grant, &policy.decisions)].concat())
}

pub fn account(state: &NamespaceState, trials: &Trials) -> Judgement {
    state.accounts.as_ref()?;
    Ok(vec![judge_account(state, &trials.account)])
}

fn judge_account(state: &NamespaceState, name: &str) -> Finding {
    let secret = &state.secret.name;
    let Some(account) = state.account(name) else {
        let message =
            format!("ServiceAccount {name} does not exist, so its pods are refused. Create it.");
        return Status::Failed.on(Link::Account, message);
    };
    let (status, words) = match Exemption::of_account(&account) {
        _ if account.lists_secret => (Status::Ok, format!("lists {secret}.")),
        None => (
            Status::Ok,
            format!("does not list {secret}, and need not: pods are patched one by one."),
        ),
        Some(Exemption::MountableSecrets) => {
            let fix = format!("List {secret} in its imagePullSecrets.");
            (
                Status::Failed,
                format!("has {ENFORCE_MOUNTABLE}, so its pods are left alone. {fix}"),
            )
        }
        Some(_) => {
            let fix = "Remove that label or annotation.";
            (
                Status::Failed,
                format!("has {INJECT}=disabled, so its pods are left alone. {fix}"),
            )
        }
    };
    status.on(Link::Account, format!("ServiceAccount {name} {words}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{
        cluster::{installation::Installation, namespace::with_example, policy::NamespacePolicy},
        finding::object,
    };

    #[test]
    fn the_opt_in_is_judged_only_as_far_as_it_is_known() {
        let yaml =
            "{registries: [{server: a.azurecr.io}], namespaceSelector: {matchLabels: {a: x}}}";
        let installation = Installation::example("system/pullkey", yaml);
        let (known, out) = (Some(&installation), "opts it out");
        for (name, labels, installation, status, words) in [
            ("shop", "a: x", known, Status::Ok, "a in (x)"),
            ("system", "a: x", known, Status::Warning, "changes no pod"),
            (
                "shop",
                "b: x",
                known,
                Status::Failed,
                "kubectl label --overwrite namespace shop a=x",
            ),
            (
                "shop",
                "{a: x, pullkey/inject: disabled}",
                known,
                Status::Failed,
                out,
            ),
            (
                "shop",
                "pullkey/inject: disabled",
                None,
                Status::Failed,
                out,
            ),
            (
                "shop",
                "pullkey/inject: enabled",
                None,
                Status::NotChecked,
                "has the default",
            ),
        ] {
            let labels = object(labels);
            let judgement = with_example("[]", |state| {
                let policy = NamespacePolicy::under(installation, name, Some(&labels));
                opt_in(&NamespaceState { policy, ..state }, None)
            });
            let not_checked = |NotChecked(why)| vec![Status::NotChecked.on(Link::OptIn, why)];
            judgement.unwrap_or_else(not_checked)[0].assert(status, words);
        }
    }

    #[test]
    fn an_account_fails_when_it_keeps_its_pods_from_being_patched() {
        let enforcing = "name: web, annotations: {kubernetes.io/enforce-mountable-secrets: 'true'}";
        for (metadata, status, words) in [
            ("name: web", Status::Ok, "need not"),
            ("name: other", Status::Failed, "does not exist"),
            (
                "name: web, labels: {pullkey/inject: disabled}",
                Status::Failed,
                "Remove that",
            ),
            (enforcing, Status::Failed, "List acr-pull"),
        ] {
            let accounts = format!("[{{metadata: {{{metadata}}}}}]");
            with_example(&accounts, |state| judge_account(&state, "web")).assert(status, words);
        }
    }
}
