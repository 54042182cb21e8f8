//! Uses the Secret's credentials as the kubelet would.
//!
//! A tenant can write both the Secret and a pod's images. So a host is contacted only if the
//! configuration grants it or, where that cannot be read, it is in one of Azure's clouds.

use super::{Scope, is_azure};
use crate::{
    azure::{Http, privilege::PROBE_REPOSITORY, registry::Repository},
    config::Rights,
    rules::{
        credential::Credential,
        image::{self, Image},
    },
    tools::findings::{Finding, Status, image::try_image},
};

pub const CREDENTIAL: &str = "credential";
pub const IMAGE: &str = "image";

pub async fn try_all(
    http: &Http,
    scope: &Scope<'_>,
    images: &[String],
    credentials: &[Credential],
) -> Vec<Finding> {
    let (mut findings, mut usable) = (Vec::new(), Vec::new());
    for held in credentials
        .iter()
        .filter(|held| scope.serves(&held.entry.server))
    {
        let finding = sign_in(http, scope, held, images).await;
        usable.push((held, finding.status != Status::NotChecked));
        findings.push(finding);
    }
    // A pod's other images are no concern of pullkey's.
    let matters = |text: &&String| {
        scope.question.image.is_some()
            || image::registry(text).is_some_and(|host| scope.serves(host) || is_azure(host))
    };
    for text in images.iter().filter(matters) {
        let image = match judge(scope, text) {
            Ok(image) => image,
            Err(finding) => {
                findings.push(finding);
                continue;
            }
        };
        match usable.iter().find(|(held, _)| *held.entry.server == *image.host) {
            Some(&(held, answers)) => {
                findings.push(Status::Ok.on(IMAGE, format!("The kubelet would use {} for {text}.", scope.secret)));
                if answers {
                    findings.extend(try_image(http, &held.entry.server, &image, &held.password).await);
                } else {
                    let why = format!("Needs {} to let this machine sign in.", image.host);
                    findings.extend(["manifest", "tags"].map(|link| Status::NotChecked.on(link, &why)));
                }
            }
            None if credentials.is_empty() => {}
            None => findings.push(Status::Failed.on(IMAGE, format!(
                "Secret {} has no entry for {}. It is not granted, or pullkey has no token for it.",
                scope.secret, image.host
            ))),
        }
    }
    findings
}

async fn sign_in(http: &Http, scope: &Scope<'_>, held: &Credential, images: &[String]) -> Finding {
    let server = &held.entry.server;
    let repository = match scope.grant_for(server).map(|grant| &grant.rights) {
        Some(Rights::Repositories(names)) => names.first().map(String::as_str),
        Some(Rights::PullOnly | Rights::Any) => Some(PROBE_REPOSITORY),
        None => images
            .iter()
            .filter_map(|text| Image::parse(text))
            .find(|image| *image.host == **server)
            .map(|image| image.repository),
    };
    match Repository::open(
        http,
        server,
        repository.unwrap_or(PROBE_REPOSITORY),
        &held.password,
    )
    .await
    {
        Ok(_) => Status::Ok.on(CREDENTIAL, format!("{server} accepts it.")),
        Err(problem) => {
            // This machine may be shut out where the nodes are not, and a scope may be unknown.
            let is_verdict = repository.is_some()
                && problem
                    .code
                    .as_ref()
                    .is_some_and(|code| code.starts_with("HTTP 401"));
            let status = if is_verdict {
                Status::Failed
            } else {
                Status::NotChecked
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
    let proper = image::without_port(host).to_ascii_lowercase();
    if !scope.serves(host) {
        return Err(match scope.grants {
            Some(_) => failed(format!(
                "{host} is not granted to this namespace. Add it to `registries` in pullkey's configuration."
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
    match scope.grant_for(host).map(|grant| &grant.rights) {
        Some(Rights::Repositories(names)) if !names.iter().any(|name| name == image.repository) => {
            Err(failed(format!(
                "this namespace's token covers only {}. Add {} to `repositories`.",
                names.join(", "),
                image.repository
            )))
        }
        _ => Ok(image),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::doctor::with_scope;

    #[test]
    fn an_image_is_tried_only_if_the_credential_is_for_it() {
        for (text, known, fault) in [
            ("a.azurecr.io/any:1", true, None),
            ("b.azurecr.io/api:1", true, None),
            ("c.azurecr.io/api:1", false, None),
            (
                "b.azurecr.io/web:1",
                true,
                Some((Status::Failed, "Add web to `repositories`")),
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
                judge(
                    &Scope {
                        grants: scope.grants.filter(|_| known),
                        ..scope
                    },
                    text,
                )
            });
            match fault {
                Some((status, words)) => judged.unwrap_err().assert(status, words),
                None => assert!(judged.is_ok(), "{judged:?}"),
            }
        }
    }
}
