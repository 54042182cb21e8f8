//! Whether an installation is whole and running: its configuration, registration, replicas, rights, leader and Service.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::state::{Judgement, NotChecked};
use crate::{
    rules::{
        admission::{guard, registration::Registration},
        time::later,
    },
    tools::{
        cluster::{
            backstop::{Backstop, TURNED_OFF},
            installation::Location,
            policy::NamespacePolicy,
            server::ServerState,
        },
        finding::{Finding, Link, Status},
    },
};

const RESTORE: &str =
    "`pullkey install` with your values restores it, and so does an upgrade with Helm.";
const NO_BACKSTOP: &str = "This cluster could give new pods the Secret even while no replica answers, but the \
    policy for that, or its binding, is missing. `pullkey install` with your values adds it. If you use \
    `helm template`, set backstop: true.";
/// Several times the Lease's length, since this machine's clock may differ from the leader's.
const LEASE_SILENCE: Duration = Duration::from_mins(1);

pub fn not_installed() -> Finding {
    let message = "pullkey is not installed in this cluster. Check the context, or run `pullkey setup --registry NAME --install`.";
    Status::Failed.on(Link::Installation, message)
}

/// For an installation whose `secret` has the same name as that of the one at `rival`.
pub fn rivalry(rival: &Location, secret: &str) -> Finding {
    let message = format!(
        "{rival} also keeps Secrets named {secret}. In a namespace that both serve, only the first \
         to write counts. Give each its own secretName."
    );
    Status::Warning.on(Link::Installation, message)
}

pub(super) fn list(locations: &[&Location]) -> String {
    let names: Vec<_> = locations.iter().map(ToString::to_string).collect();
    names.join(", ")
}

#[expect(clippy::unnecessary_wraps, reason = "every check has this type")]
pub(super) fn configuration(state: &ServerState, policy: Option<&NamespacePolicy>) -> Judgement {
    let (installation, location) = (state.installation, state.location());
    let secret = match &installation.settings {
        Ok(settings) => &settings.secret_name,
        Err(finding) => return Ok(vec![finding.clone()]),
    };
    let found = Status::Ok.on(
        Link::Installation,
        format!("{location} keeps the Secret {secret}."),
    );
    let mut findings = vec![installation.caveat().cloned().unwrap_or(found)];
    findings.extend(state.rival.iter().map(|rival| rivalry(rival, secret)));
    if let Some(policy) = policy.filter(|policy| !policy.tied.is_empty()) {
        let all = list(&policy.tied);
        let message = format!(
            "{all} all select this namespace. Only the first is examined here: choose another with --installation."
        );
        findings.push(Status::Warning.on(Link::Installation, message));
    }
    Ok(findings)
}

pub(super) fn registration_of<'a>(state: &'a ServerState) -> Result<Registration<'a>, NotChecked> {
    Ok(Registration {
        object: state.registration.as_ref()?.as_ref(),
        service: (&state.location().name, &state.location().namespace),
    })
}

pub(super) fn registration(state: &ServerState, policy: Option<&NamespacePolicy>) -> Judgement {
    let patched = policy.filter(|policy| policy.is_selected() && policy.exemption().is_none());
    let labels = patched.and_then(|policy| policy.labels);
    let registration = registration_of(state)?;
    let needs_guard = state
        .installation
        .settings
        .as_ref()
        .is_ok_and(guard::is_needed);
    let (status, words) = match registration.covers_pods(labels) {
        Ok(_) if needs_guard && !registration.has_guard() => (
            Status::Warning,
            format!(
                "does not cover a change of a pod's images, so one can start from the node's cache. {RESTORE}"
            ),
        ),
        Ok(webhook) => {
            let on_failure = webhook.failure_policy.as_deref().unwrap_or("Fail");
            (
                Status::Ok,
                format!("covers new pods, with failurePolicy {on_failure}."),
            )
        }
        Err(why) => (Status::Failed, format!("{why}. {RESTORE}")),
    };
    let message = format!(
        "MutatingWebhookConfiguration {} {words}",
        state.location().name
    );
    Ok(vec![status.on(Link::Registration, message)])
}

pub(super) fn replicas(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let deployment = state.deployment.as_ref()?.as_ref();
    Ok(vec![judge_replicas(deployment, state.location())])
}

pub fn judge_replicas(deployment: Option<&Deployment>, location: &Location) -> Finding {
    let Some(deployment) = deployment else {
        let message = format!("Deployment {location} is missing. {RESTORE}");
        return Status::Failed.on(Link::Replicas, message);
    };
    let wanted = deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .unwrap_or(1);
    let status = deployment.status.clone().unwrap_or_default();
    let ready = status.ready_replicas.unwrap_or(0);
    let look = "Look at its pods' status and logs.";
    let (status, advice) = match ready {
        0 if wanted == 0 => (
            Status::Failed,
            "Scale it up, or run `pullkey install` with your values.",
        ),
        0 => (Status::Failed, look),
        _ if ready < wanted => (Status::Warning, look),
        _ if status.updated_replicas < status.replicas => (
            Status::Warning,
            "A rollout has not finished, so some may have an older configuration.",
        ),
        _ => (Status::Ok, ""),
    };
    let message = format!("Deployment {location} has {ready} of {wanted} ready. {advice}");
    status.on(Link::Replicas, message.trim_end())
}

pub(super) fn rights(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let missing = state
        .missing_rights
        .as_ref()
        .ok_or("Needs the configuration.")?;
    let (status, words) = match &missing.as_ref()?[..] {
        [] => (Status::Ok, "has the rights that it needs.".into()),
        missing => {
            let advice = "`pullkey install` with your values restores its roles, and so does an upgrade with Helm.";
            (
                Status::Failed,
                format!("may not {}. {advice}", missing.join("; ")),
            )
        }
    };
    let message = format!("ServiceAccount {} {words}", state.location());
    Ok(vec![status.on(Link::Rights, message)])
}

pub(super) fn leader(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let holder = state.lease.as_ref()?.as_ref().and_then(|lease| {
        let spec = lease.spec.as_ref()?;
        let is_held = later(spec.renew_time.as_ref()?.0, LEASE_SILENCE) > state.now;
        let holder = spec.holder_identity.as_ref();
        holder.filter(|holder| is_held && !holder.is_empty())
    });
    let (location, advice) = (state.location(), "If one is running, read its log.");
    let (status, message) = match holder {
        Some(holder) => (Status::Ok, format!("{holder} renews the Secrets.")),
        None => (
            Status::Failed,
            format!("No replica holds Lease {location}, so nothing is renewed. {advice}"),
        ),
    };
    Ok(vec![status.on(Link::Leader, message)])
}

pub(super) fn service(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let (status, words) = if *state.has_endpoints.as_ref()? {
        (Status::Ok, "leads to a ready replica.".into())
    } else {
        (
            Status::Failed,
            format!("is missing, or leads to no ready replica. If one is ready, {RESTORE}"),
        )
    };
    let message = format!("Service {} {words}", state.location());
    Ok(vec![status.on(Link::Service, message)])
}

pub(super) fn backstop(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let settings = state.installation.settings.as_ref();
    let serves_pods = !settings
        .map_err(|_| "Needs the configuration.")?
        .registries
        .is_empty();
    let mut registration = state.registration.as_ref()?.iter();
    let is_turned_off = registration.any(|one| one.annotations().contains_key(TURNED_OFF));
    let (status, message) = match state.backstop.as_ref()? {
        Backstop::Installed => (
            Status::Ok,
            "New pods get the Secret even while no replica answers.",
        ),
        Backstop::Impossible => (
            Status::Ok,
            "This cluster has no MutatingAdmissionPolicy API, so it cannot have one.",
        ),
        Backstop::Missing if !serves_pods => {
            (Status::Ok, "No pod is granted anything, so none is needed.")
        }
        Backstop::Missing if is_turned_off => (
            Status::Ok,
            "This cluster could have one, but the values say backstop: false.",
        ),
        Backstop::Missing => (Status::Warning, NO_BACKSTOP),
    };
    Ok(vec![status.on(Link::Backstop, message)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        rules::time::minute,
        tools::{cluster::installation::Installation, finding::object},
    };

    #[test]
    fn a_lease_counts_only_while_it_is_held_and_renewed() {
        let installation =
            Installation::example("system/pullkey", "registries: [{server: a.azurecr.io}]");
        for (holder, at, status) in [
            ("a", 0, Status::Ok),
            ("a", 2, Status::Failed),
            ("", 0, Status::Failed),
        ] {
            let lease = format!(
                "spec: {{holderIdentity: '{holder}', renewTime: '1970-01-01T00:00:00.000000Z'}}"
            );
            let state = ServerState {
                lease: Ok(Some(object(&lease))),
                now: minute(at),
                ..ServerState::example(&installation)
            };
            leader(&state, None).unwrap()[0].assert(status, "");
        }
    }

    #[test]
    fn replicas_are_judged_by_how_many_are_ready_and_current() {
        let location = "system/pullkey".parse().unwrap();
        for (wanted, state, status, words) in [
            (2, "readyReplicas: 2", Status::Ok, "2 of 2"),
            (2, "readyReplicas: 1", Status::Warning, "1 of 2"),
            (
                2,
                "readyReplicas: 2, replicas: 3, updatedReplicas: 1",
                Status::Warning,
                "rollout",
            ),
            (2, "", Status::Failed, "logs"),
            (0, "", Status::Failed, "Scale it up"),
        ] {
            let deployment = object(&format!(
                "{{spec: {{replicas: {wanted}}}, status: {{{state}}}}}"
            ));
            judge_replicas(Some(&deployment), &location).assert(status, words);
        }
        judge_replicas(None, &location).assert(Status::Failed, "missing");
    }
}
