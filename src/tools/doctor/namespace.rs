//! Which installation serves a namespace, and its opt-in, grant and account.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;

use super::{Question, Scope};
use crate::{
    config::{Grant, INJECT, Settings},
    k8s::api,
    rules::{
        access::grants::{Decision, OptIn, missing_labels},
        admission::{account::ENFORCE_MOUNTABLE, exemption::Exemption},
    },
    tools::{
        findings::{
            Finding, Seen, Status,
            grant::{dropped, why_nothing},
            unseen,
        },
        installation,
        installation::Installation,
    },
};

pub const OPT_IN: &str = "opt-in";
pub const GRANT: &str = "grant";
pub const ACCOUNT: &str = "account";

type Labels = BTreeMap<String, String>;

pub enum Choice<'a> {
    This(&'a Installation),
    /// The walk goes on without the configuration.
    Unknown(Finding),
    /// The walk ends.
    Nobody(Vec<Finding>),
}

/// Fails if several installations select the namespace.
pub fn choose<'a>(
    found: &'a Seen<Vec<Installation>>,
    question: &Question,
    labels: Option<&Labels>,
) -> anyhow::Result<Choice<'a>> {
    let mut found: Vec<_> = match found {
        Ok(found) => found.iter().collect(),
        Err(error) => return Ok(Choice::Unknown(unseen(installation::LINK, error))),
    };
    let names = |found: &[&Installation]| {
        let names: Vec<_> = found
            .iter()
            .map(|found| found.location.to_string())
            .collect();
        names.join(", ")
    };
    let selects = |installed: &Installation| {
        let opt_in = OptIn::of(
            installed.settings.as_ref().ok()?,
            &question.namespace,
            labels?,
        );
        Some(matches!(opt_in, OptIn::Selected(_)))
    };
    let all = names(&found);
    if found.is_empty() {
        return Ok(Choice::Nobody(vec![installation::none_found()]));
    } else if found.len() > 1 {
        let any_selects = found.iter().any(|found| selects(found) == Some(true));
        // Failing one that selects it, those that cannot be ruled out.
        found.retain(|found| selects(found) == any_selects.then_some(true));
        if any_selects && found.len() > 1 {
            bail!(
                "{} all select this namespace; choose one with --installation",
                names(&found)
            );
        }
    }
    let several = || {
        Status::NotChecked.on(
            installation::LINK,
            format!("There are several: {all}. Choose one with --installation."),
        )
    };
    Ok(match found.pop() {
        Some(only) if found.is_empty() => Choice::This(only),
        Some(_) => Choice::Unknown(several()),
        None => Choice::Nobody(vec![
            several(),
            Status::Failed.on(OPT_IN, "No installation selects this namespace. With --installation, this line has the label to set."),
        ]),
    })
}

pub fn opt_in(
    question: &Question,
    labels: Result<&Labels, &api::Error>,
    settings: Option<&Settings>,
    exemption: Option<Exemption>,
) -> Finding {
    let labels = match labels {
        Ok(labels) => labels,
        Err(error) => return unseen(OPT_IN, error),
    };
    let label = |changes: &[&str]| {
        question.command(
            &[
                &["label", "--overwrite", "namespace", &question.namespace],
                changes,
            ]
            .concat(),
        )
    };
    let inject = labels.get(INJECT).map_or("", String::as_str);
    if inject == "disabled" {
        let fix = label(&[&format!("{INJECT}=enabled")]);
        return Status::Failed.on(
            OPT_IN,
            format!("The label {INJECT}=disabled opts it out. Run: {fix}"),
        );
    }
    let Some(settings) = settings else {
        let has = if inject == "enabled" { "has" } else { "lacks" };
        return Status::NotChecked.on(
            OPT_IN,
            format!("Needs the configuration. It {has} the default label, {INJECT}=enabled."),
        );
    };
    let selector = &settings.namespace_selector;
    if OptIn::of(settings, &question.namespace, labels) == OptIn::Unselected {
        let fix =
            missing_labels(selector, labels).map_or("Label it so that they do.".into(), |wanted| {
                format!(
                    "Run: {}",
                    label(&wanted.iter().map(String::as_str).collect::<Vec<_>>())
                )
            });
        Status::Failed.on(OPT_IN, format!("Its labels do not match {selector}. {fix}"))
    } else if exemption.is_some() {
        Status::Warning.on(
            OPT_IN,
            "This namespace gets the Secret alone: its pods and accounts must list it themselves.",
        )
    } else if selector.selects_all() {
        Status::Ok.on(OPT_IN, "Every namespace is selected.")
    } else {
        Status::Ok.on(OPT_IN, format!("Its labels match {selector}."))
    }
}

pub fn grant(grants: Option<&[Arc<Grant>]>, decisions: &[Decision]) -> Vec<Finding> {
    let describe = |grant: &Arc<Grant>| match grant.rights.patterns() {
        Some(patterns) => format!(
            "{} ({}) as {}",
            grant.server,
            patterns.join(", "),
            grant.identity_name
        ),
        None => format!("{} as {}", grant.server, grant.identity_name),
    };
    match grants {
        None => vec![
            Status::NotChecked.on(GRANT, "Needs the configuration and the namespace's labels."),
        ],
        Some([]) => {
            let unmatched = "No entry of `registries` matches this namespace. Add it to one's `namespaces`, \
                or label it for one's `namespaceSelector`.";
            vec![Status::Failed.on(GRANT, why_nothing(decisions).unwrap_or(unmatched.into()))]
        }
        Some(grants) => {
            let given: Vec<_> = grants.iter().map(describe).collect();
            let given = Status::Ok.on(GRANT, format!("{}.", given.join("; ")));
            [vec![given], dropped(GRANT, decisions)].concat()
        }
    }
}

pub fn account(scope: &Scope, name: &str) -> Finding {
    if let Err(error) = scope.accounts {
        return unseen(ACCOUNT, error);
    }
    let secret = scope.secret;
    let Some(account) = scope.account(name) else {
        let message =
            format!("ServiceAccount {name} does not exist, so its pods are refused. Create it.");
        return Status::Failed.on(ACCOUNT, message);
    };
    let (status, state) = match Exemption::of_account(&account) {
        _ if account.lists_secret => (Status::Ok, format!("lists {secret}.")),
        None => (
            Status::Ok,
            format!("does not list {secret}, and need not: pods are patched one by one."),
        ),
        Some(Exemption::MountableSecrets) => (
            Status::Failed,
            format!(
                "has {ENFORCE_MOUNTABLE}, so its pods are left alone. List {secret} in its imagePullSecrets."
            ),
        ),
        Some(_) => (
            Status::Failed,
            format!(
                "has {INJECT}=disabled, so its pods are left alone. Remove that label or annotation."
            ),
        ),
    };
    status.on(ACCOUNT, format!("ServiceAccount {name} {state}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{doctor::with_scope, findings::object};

    fn selecting(name: &str, label: &str) -> Installation {
        let yaml = format!(
            "{{registries: [{{server: a.azurecr.io}}], namespaceSelector: {{matchLabels: {{{label}: x}}}}}}"
        );
        Installation::example(&format!("system/{name}"), &yaml)
    }

    #[test]
    fn the_installation_that_selects_the_namespace_is_chosen() {
        let hidden = |name| Installation {
            settings: Err(Status::NotChecked.on(installation::LINK, "")),
            ..selecting(name, "z")
        };
        for (found, expected) in [
            (vec![], "nobody"),
            (vec![selecting("one", "b")], "one"),
            (
                vec![
                    selecting("one", "b"),
                    selecting("two", "a"),
                    hidden("three"),
                ],
                "two",
            ),
            (vec![selecting("one", "b"), selecting("two", "c")], "nobody"),
            (vec![selecting("one", "b"), hidden("two")], "two"),
            (vec![hidden("one"), hidden("two")], "unknown"),
            (vec![selecting("one", "a"), selecting("two", "a")], "error"),
        ] {
            let found = Ok(found);
            let choice = with_scope("[]", |scope| {
                choose(&found, scope.question, Some(&object("a: x")))
            });
            let chosen = match &choice {
                Ok(Choice::This(installed)) => &installed.location.name,
                Ok(Choice::Unknown(_)) => "unknown",
                Ok(Choice::Nobody(_)) => "nobody",
                Err(_) => "error",
            };
            assert_eq!(chosen, expected);
        }
    }

    #[test]
    fn the_opt_in_is_judged_only_as_far_as_it_is_known() {
        let known = selecting("one", "a").settings.ok();
        for (labels, settings, patched, status, words) in [
            ("a: x", &known, true, Status::Ok, "a in (x)"),
            ("a: x", &known, false, Status::Warning, "Secret alone"),
            (
                "b: x",
                &known,
                true,
                Status::Failed,
                "kubectl label --overwrite namespace shop a=x",
            ),
            (
                "{a: x, pullkey/inject: disabled}",
                &known,
                true,
                Status::Failed,
                "opts it out",
            ),
            (
                "pullkey/inject: disabled",
                &None,
                true,
                Status::Failed,
                "opts it out",
            ),
            (
                "pullkey/inject: enabled",
                &None,
                true,
                Status::NotChecked,
                "has the default",
            ),
        ] {
            with_scope("[]", |scope| {
                opt_in(
                    scope.question,
                    Ok(&object(labels)),
                    settings.as_ref(),
                    (!patched).then_some(Exemption::SystemNamespace),
                )
            })
            .assert(status, words);
        }
    }

    #[test]
    fn an_account_fails_when_it_keeps_its_pods_from_being_patched() {
        for (metadata, status, words) in [
            ("name: web", Status::Ok, "need not"),
            ("name: other", Status::Failed, "does not exist"),
            (
                "name: web, labels: {pullkey/inject: disabled}",
                Status::Failed,
                "Remove that",
            ),
            (
                "name: web, annotations: {kubernetes.io/enforce-mountable-secrets: 'true'}",
                Status::Failed,
                "List acr-pull",
            ),
        ] {
            with_scope(&format!("[{{metadata: {{{metadata}}}}}]"), |scope| {
                account(&scope, "web")
            })
            .assert(status, words);
        }
    }
}
