//! Whether the Secret's credentials work, and whether they are the ones that an image needs.

use super::{
    grant::UNKNOWN_PASSWORD,
    state::{Judgement, Trials},
};
use crate::{
    rules::{
        access::{
            grants::{how_to_gain_host, how_to_gain_repository},
            image::{self, Image},
            scope::matches,
        },
        secret::credential::Credential,
    },
    tools::{
        cluster::{namespace::NamespaceState, registry::SignIn},
        finding::{Finding, Link, Status},
    },
};

pub(super) fn credential(state: &NamespaceState, trials: &Trials) -> Judgement {
    if trials.sign_ins.is_empty() {
        return none_tried(state, trials);
    }
    Ok(trials.sign_ins.iter().map(judge_sign_in).collect())
}

/// For each image, whether the kubelet would use the Secret, and then what the registry said.
pub(super) fn check(state: &NamespaceState, trials: &Trials) -> Judgement {
    let (mut findings, secret) = (Vec::new(), &state.secret.name);
    for text in &trials.images {
        let host = match eligible(state, text) {
            Ok(image) => image.host,
            Err(finding) => {
                findings.push(finding);
                continue;
            }
        };
        let server = host.parse().ok();
        if let Some(sign_in) = trials
            .sign_ins
            .iter()
            .find(|one| Some(&one.server) == server.as_ref())
        {
            findings.push(Status::Ok.on(
                Link::Image,
                format!("The kubelet would use {secret} for {text}."),
            ));
            let pull = trials.pulls.get(text).cloned();
            findings.extend(pull.unwrap_or_else(|| not_pulled(sign_in)));
        } else if !state.secret.credentials.is_empty() {
            let why = "It is not granted, or pullkey has no token for it.";
            findings.push(Status::Failed.on(
                Link::Image,
                format!("Secret {secret} has no entry for {host}. {why}"),
            ));
        }
    }
    if findings.is_empty() {
        return none_tried(state, trials);
    }
    Ok(findings)
}

pub(super) fn none_tried(state: &NamespaceState, trials: &Trials) -> Judgement {
    let why = if state.secret.credentials.is_empty() {
        "Needs the Secret's credential."
    } else if trials.images.is_empty() && !trials.has_subject {
        "Pass --image or --pod."
    } else {
        "Needs an image that the credential is for."
    };
    Err(why.into())
}

/// The image and its credential, if asking the registry for it can show anything.
pub fn to_try<'a>(
    state: &'a NamespaceState,
    sign_ins: &[SignIn],
    text: &'a str,
) -> Option<(Image<'a>, &'a Credential)> {
    let image = eligible(state, text).ok()?;
    let sign_in = sign_ins.iter().find(|one| *one.server == *image.host)?;
    let mut credentials = state.secret.credentials.iter();
    let held = credentials.find(|held| held.server == sign_in.server)?;
    let has_answered = matches!(judge_sign_in(sign_in).status, Status::Ok | Status::Failed);
    has_answered.then_some((image, held))
}

fn not_pulled(SignIn { server, result, .. }: &SignIn) -> Vec<Finding> {
    let why = match result {
        None => "A static password is not tried.".into(),
        Some(_) => format!("Needs {server} to let this machine sign in."),
    };
    [Link::Manifest, Link::Tags]
        .map(|link| Status::NotChecked.on(link, &why))
        .into()
}

fn judge_sign_in(sign_in: &SignIn) -> Finding {
    let server = &sign_in.server;
    let problem = match &sign_in.result {
        None => {
            let message = format!("{server} is not contacted. {UNKNOWN_PASSWORD}");
            return Status::NotChecked.on(Link::Credential, message);
        }
        Some(Ok(())) => return Status::Ok.on(Link::Credential, format!("{server} accepts it.")),
        Some(Err(problem)) => problem,
    };
    // A firewall may admit the nodes, and a guessed scope may be the wrong one.
    let may_work_elsewhere =
        problem.has_status(403) || (sign_in.is_scope_guessed && problem.has_status(401));
    let status = match problem.code {
        // Only the lack of an answer may be this machine's fault alone.
        None => Status::NotChecked,
        Some(_) if may_work_elsewhere => Status::Warning,
        Some(_) => Status::Failed,
    };
    status.on_problem(Link::Credential, problem)
}

/// The image, if nothing in its name keeps the credential from working.
fn eligible<'a>(state: &NamespaceState, text: &'a str) -> Result<Image<'a>, Finding> {
    let facts = state.facts();
    let failed = |why: String| Status::Failed.on(Link::Image, format!("{text}: {why}"));
    let image = Image::parse(text).ok_or_else(|| {
        let why = image::fault(text)
            .unwrap_or("It names no registry, such as contoso.azurecr.io or docker.io.".into());
        failed(format!("not a valid reference. {why}"))
    })?;
    let (host, repository) = (image.host, image.repository);
    let proper = facts.spelling(host);
    if !state.policy.serves(host) && facts.grants.is_none() {
        let message = format!("{host} is not known to be Azure's, so it is not contacted.");
        Err(Status::NotChecked.on(Link::Image, message))
    } else if !state.policy.serves(host) {
        let advice = how_to_gain_host(host, facts.settings);
        Err(failed(format!(
            "{host} is not granted to this namespace: {advice}."
        )))
    } else if host != proper {
        let why = "the kubelet matches capitals and ports exactly, and will not use the credential";
        Err(failed(format!("{why}. Write the host as {proper}.")))
    } else if let Some(rights) = facts
        .rights_for(host)
        .filter(|rights| !matches(rights, repository))
    {
        let covered = rights.patterns().unwrap_or_default().join(", ");
        let advice = how_to_gain_repository(host, facts.settings);
        Err(failed(format!(
            "this namespace's token covers only {covered}, and not {repository}: {advice}."
        )))
    } else if facts.leaves_out(&image) {
        let when =
            "The leader adds it within seconds once a pod names it, or when the catalog lists it.";
        let message = format!(
            "{text} is granted, but {} does not cover it yet. {when}",
            facts.secret
        );
        Err(Status::Warning.on(Link::Image, message))
    } else {
        Ok(image)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::cluster::namespace::with_example;

    #[test]
    fn an_image_is_tried_only_if_the_credential_is_for_it() {
        for (text, known, fault) in [
            ("a.azurecr.io/any:1", true, None),
            ("b.azurecr.io/api:1", true, None),
            ("c.azurecr.io/api:1", false, None),
            (
                "b.azurecr.io/web:1",
                true,
                Some((Status::Failed, "`addRepositories`")),
            ),
            (
                "A.azurecr.io/api",
                true,
                Some((Status::Failed, "host as a.azurecr.io")),
            ),
            (
                "a.azurecr.io:443/api",
                false,
                Some((Status::Failed, "host as a.azurecr.io")),
            ),
            (
                "a.azurecr.io/API",
                true,
                Some((Status::Failed, "lower case")),
            ),
            (
                "c.azurecr.io/api",
                true,
                Some((Status::Failed, "not granted")),
            ),
            (
                "a.azurecr.io.example/api",
                true,
                Some((Status::Failed, "not granted")),
            ),
            (
                "a.azurecr.io.example/api",
                false,
                Some((Status::NotChecked, "not contacted")),
            ),
        ] {
            let judged = with_example("[]", |mut state| {
                state.policy.opt_in.take_if(|_| !known);
                eligible(&state, text)
            });
            match fault {
                Some((status, words)) => judged.unwrap_err().assert(status, words),
                None => assert!(judged.is_ok(), "{judged:?}"),
            }
        }
    }
}
