//! Whether a new node could pull pullkey's own image.

use std::time::Duration;

use super::state::Judgement;
use crate::{
    rules::{admission::account::Account, time::later},
    tools::{
        cluster::{
            image_password::{
                Lookup, {self},
            },
            policy::NamespacePolicy,
            server::{ServerState, pod_template},
        },
        finding::{Finding, Link, Status},
    },
};

const NOTICE: Duration = Duration::from_hours(31 * 24);
const REMEDY: &str = "and without it a new node cannot start pullkey. `pullkey install` with your values replaces it.";

pub fn check(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let pod = state.deployment.as_ref()?.as_ref().and_then(pod_template);
    let known = pod.zip(state.installation.settings.as_ref().ok());
    let (pod, settings) = known.ok_or("Needs the Deployment and its configuration.")?;
    let (listed, renewed) = (
        pod.image_pull_secrets.as_deref().unwrap_or_default(),
        &settings.secret_name,
    );
    let lists = |name: &str| listed.iter().any(|entry| entry.name == name);
    let depends_on_itself = if listed.is_empty() {
        let mut account = state.account.as_ref()?.iter();
        account.any(|account| Account::of(account, renewed).lists_secret)
    } else {
        lists(renewed)
    };
    let finding = if depends_on_itself {
        let message = format!(
            "pullkey's own pods pull with {renewed}. Once that expires, pullkey cannot start to renew \
             it. Let the nodes pull its image, or give it another Secret in imagePullSecrets."
        );
        Status::Failed.on(Link::OwnImage, message)
    } else if lists(&image_password::secret_name(&state.location().name))
        && let Some(fault) = fault_of_password(state)
    {
        fault
    } else {
        Status::Ok.on(
            Link::OwnImage,
            format!("pullkey's own pods do not pull with {renewed}."),
        )
    };
    Ok(vec![finding])
}

fn fault_of_password(state: &ServerState) -> Option<Finding> {
    let (location, now) = (state.location(), state.now);
    let name = image_password::secret_name(&location.name);
    let name = format!("Secret {}/{name}", location.namespace);
    let secret = state.image_secret.as_ref().ok()?.as_ref();
    let (status, fault) = match (secret.and_then(image_password::expiry), state.image_lookup) {
        _ if secret.is_none() => (Status::Failed, format!("{name} is missing")),
        (Some(at), _) if at <= now => (
            Status::Failed,
            format!("The password in {name} expired at {at}"),
        ),
        (_, Some(Lookup::PasswordRefused)) => (
            Status::Failed,
            format!("The registry refuses the password in {name}"),
        ),
        (_, Some(Lookup::Missing)) => (
            Status::Failed,
            "pullkey's own image is gone from the registry".into(),
        ),
        (Some(at), _) if at < later(now, NOTICE) => (
            Status::Warning,
            format!("The password in {name} expires at {at}"),
        ),
        _ => return None,
    };
    Some(status.on(Link::OwnImage, format!("{fault}, {REMEDY}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::{cluster::installation::Installation, finding::object};

    fn judge(in_pod: &str, change: impl FnOnce(&mut ServerState)) -> Finding {
        let installation =
            Installation::example("system/pullkey", "registries: [{server: a.azurecr.io}]");
        let mut state = ServerState::example(&installation);
        let deployment = format!("spec: {{template: {{spec: {{imagePullSecrets: [{in_pod}]}}}}}}");
        state.deployment = Ok(Some(object(&deployment)));
        change(&mut state);
        check(&state, None).unwrap().remove(0)
    }

    #[test]
    fn the_own_image_depends_on_the_secret_directly_or_through_the_account() {
        let ours = "{name: acr-pull}";
        for (in_pod, in_account, status) in [
            ("", "", Status::Ok),
            (ours, "", Status::Failed),
            ("", ours, Status::Failed),
            ("{name: other}", ours, Status::Ok),
        ] {
            let account = object(&format!("imagePullSecrets: [{in_account}]"));
            judge(in_pod, |state| state.account = Ok(Some(account))).assert(status, "acr-pull");
        }
    }

    #[test]
    fn a_password_is_judged_by_its_expiry_and_by_what_the_registry_says() {
        for (expiry, lookup, status, words) in [
            ("", Lookup::Present, Status::Ok, ""),
            ("", Lookup::Unknown, Status::Ok, ""),
            (
                "",
                Lookup::PasswordRefused,
                Status::Failed,
                "refuses the password",
            ),
            ("", Lookup::Missing, Status::Failed, "is gone"),
            ("1970-06-01T00:00:00Z", Lookup::Present, Status::Ok, ""),
            (
                "1970-01-30T00:00:00Z",
                Lookup::Present,
                Status::Warning,
                "expires at",
            ),
            (
                "1970-01-01T00:00:00Z",
                Lookup::Unknown,
                Status::Failed,
                "expired at",
            ),
        ] {
            let secret =
                format!("metadata: {{annotations: {{pullkey/password-expires-at: '{expiry}'}}}}");
            judge("{name: pullkey-image}", |state| {
                (state.image_secret, state.image_lookup) =
                    (Ok(Some(object(&secret))), Some(lookup));
            })
            .assert(status, words);
        }
    }
}
