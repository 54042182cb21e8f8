//! Uses the Secret's credentials as the kubelet would.
//!
//! A tenant can write both the Secret and a pod's images. So a host is contacted only if the
//! configuration grants it or, where that cannot be read, it is in one of Azure's clouds.

use super::Scope;
use crate::{
    azure::{Http, registry::Repository},
    config::syntax::is_loose_repository,
    rules::{
        access::{
            grants::{how_to_gain_host, how_to_gain_repository, is_azure},
            image,
            image::Image,
            scope::{PROBE, matches, samples},
        },
        secret::credential::Credential,
    },
    tools::findings::{Finding, Status, grant::UNKNOWN_PASSWORD, image::try_image},
};

pub const CREDENTIAL: &str = "credential";
pub const IMAGE: &str = "image";

/// Also returns the images whose manifests could be fetched.
pub async fn try_all(
    http: &Http,
    scope: &Scope<'_>,
    images: &[String],
    credentials: &[Credential],
) -> (Vec<Finding>, Vec<String>) {
    let (mut findings, mut usable, mut fetched) = (Vec::new(), Vec::new(), Vec::new());
    for held in credentials.iter().filter(|held| scope.serves(&held.server)) {
        let finding = sign_in(http, scope, held, images).await;
        usable.push((held, matches!(finding.status, Status::Ok | Status::Failed)));
        findings.push(finding);
    }
    // A pod's other images are no concern of pullkey's.
    let matters = |text: &&String| {
        scope.question.image.is_some()
            || image::registry(text)
                .is_some_and(|host| scope.serves(host) || is_azure(host, scope.settings))
    };
    for text in images.iter().filter(matters) {
        let image = match judge(scope, text) {
            Ok(image) => image,
            Err(finding) => {
                findings.push(finding);
                continue;
            }
        };
        let Some(&(held, answers)) = usable.iter().find(|(held, _)| *held.server == *image.host)
        else {
            let message = format!(
                "Secret {} has no entry for {}. It is not granted, or pullkey has no token for it.",
                scope.secret, image.host
            );
            findings.extend((!credentials.is_empty()).then(|| Status::Failed.on(IMAGE, message)));
            continue;
        };
        let message = format!("The kubelet would use {} for {text}.", scope.secret);
        findings.push(Status::Ok.on(IMAGE, message));
        if answers {
            let password = held.password_for(image.repository);
            let tried = try_image(http, &held.server, &image, password).await;
            let manifest = tried
                .first()
                .filter(|manifest| manifest.status == Status::Ok);
            fetched.extend(manifest.map(|_| text.clone()));
            findings.extend(tried);
        } else {
            let why = if held.is_static() {
                "A static password is not tried.".into()
            } else {
                format!("Needs {} to let this machine sign in.", image.host)
            };
            findings.extend(["manifest", "tags"].map(|link| Status::NotChecked.on(link, &why)));
        }
    }
    (findings, fetched)
}

async fn sign_in(http: &Http, scope: &Scope<'_>, held: &Credential, images: &[String]) -> Finding {
    let server = &held.server;
    if held.is_static() {
        return Status::NotChecked.on(
            CREDENTIAL,
            format!("{server} is not contacted. {UNKNOWN_PASSWORD}"),
        );
    }
    let repository = held
        .names
        .first()
        .cloned()
        .filter(|name| is_loose_repository(name))
        .or_else(|| match scope.rights_for(server) {
            Some(rights) => Some(samples(&rights).into_iter().next().unwrap_or(PROBE.into())),
            None => images
                .iter()
                .filter_map(|text| Image::parse(text))
                .find(|image| *image.host == **server)
                .map(|image| image.repository.into()),
        });
    let name = repository.as_deref().unwrap_or(PROBE);
    match Repository::open(http, server, name, held.password_for(name)).await {
        Ok(_) => Status::Ok.on(CREDENTIAL, format!("{server} accepts it.")),
        Err(problem) => {
            let status = match problem.code {
                // Only the lack of an answer may be this machine's fault alone.
                None => Status::NotChecked,
                // A firewall may admit the nodes, and a guessed scope may be the wrong one.
                Some(_)
                    if problem.has_status(403)
                        || (repository.is_none() && problem.has_status(401)) =>
                {
                    Status::Warning
                }
                Some(_) => Status::Failed,
            };
            status.on_problem(CREDENTIAL, &problem)
        }
    }
}

/// The image, if nothing in its name keeps the credential from working.
fn judge<'a>(scope: &Scope, text: &'a str) -> Result<Image<'a>, Finding> {
    let failed = |why: String| Status::Failed.on(IMAGE, format!("{text}: {why}"));
    let image = Image::parse(text).ok_or_else(|| {
        failed("not a valid reference. Its repository must be in lower case.".into())
    })?;
    let host = image.host;
    let proper = scope.spelling(host);
    if !scope.serves(host) {
        return Err(match scope.grants {
            Some(_) => failed(format!(
                "{host} is not granted to this namespace: {}.",
                how_to_gain_host(host, scope.settings)
            )),
            None => Status::NotChecked.on(
                IMAGE,
                format!("{host} is not known to be Azure's, so it is not contacted."),
            ),
        });
    } else if host != proper {
        return Err(failed(format!(
            "the kubelet matches capitals and ports exactly, and will not use the credential. Write the host as {proper}."
        )));
    }
    match scope.rights_for(host) { Some(rights) if !matches(&rights, image.repository) => Err(failed(format!(
            "this namespace's token covers only {}, and not {}: {}.",
            rights.patterns().unwrap_or_default().join(", "), image.repository, how_to_gain_repository(host, scope.settings)))),
        _ if scope.leaves_out(&image) => Err(Status::Warning.on(IMAGE, format!(
            "{text} is granted, but {} does not cover it yet. The leader adds it within seconds once a pod names it, or when the catalog lists it.", scope.secret))),
        _ => Ok(image),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{rules::stuck::cause::Facts, tools::doctor::with_scope};

    #[test]
    fn an_image_is_tried_only_if_the_credential_is_for_it() {
        for (text, known, fault) in [
            ("a.azurecr.io/any:1", true, None),
            ("b.azurecr.io/api:1", true, None),
            ("c.azurecr.io/api:1", false, None),
            (
                "b.azurecr.io/web:1",
                true,
                Some((Status::Failed, "not web: add it to `repositories`")),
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
            let judged = with_scope("[]", |scope| {
                let facts = Facts {
                    grants: scope.grants.filter(|_| known),
                    ..scope.facts
                };
                judge(&Scope { facts, ..scope }, text)
            });
            match fault {
                Some((status, words)) => judged.unwrap_err().assert(status, words),
                None => assert!(judged.is_ok(), "{judged:?}"),
            }
        }
    }
}
