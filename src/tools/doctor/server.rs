//! The links that belong to the installation: its replicas, registration and certificate.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    admissionregistration::v1::MutatingWebhookConfiguration,
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{Secret, ServiceAccount},
};

use crate::{
    k8s::{certificate, certificate::Pair},
    rules::{admission::account::Account, time::later},
    tools::{
        findings::{Finding, Seen, Status, identities, image_token, rights, unseen},
        installation,
        installation::{Installation, Location, REPLICAS, RESTORE},
        registration,
    },
};

pub const LEADER: &str = "leader";
pub const SERVICE: &str = "service";

pub const CERTIFICATE: &str = "certificate";
const OWN_IMAGE: &str = image_token::LINK;
pub const LINKS: [&str; 8] = [
    REPLICAS,
    rights::LINK,
    identities::LINK,
    LEADER,
    SERVICE,
    registration::LINK,
    CERTIFICATE,
    OWN_IMAGE,
];

/// Several times the Lease's length, since this machine's clock may differ from the leader's.
const LEASE_SILENCE: Duration = Duration::from_mins(1);
const CERTIFICATE_NOTICE: Duration = Duration::from_hours(7 * 24);

pub struct Server {
    pub deployment: Seen<Option<Deployment>>,
    pub account: Seen<Option<ServiceAccount>>,
    pub lease: Seen<Option<Lease>>,
    pub has_endpoints: Seen<bool>,
    pub registration: Seen<Option<MutatingWebhookConfiguration>>,
    pub tls_name: String,
    pub tls: Seen<Option<Secret>>,
}

/// `Err` is a finding that ended the check early.
type Judged = Result<Finding, Finding>;

impl Server {
    /// `labels` are those of a namespace whose pods the webhook should be called for.
    pub fn judge(
        &self,
        installed: &Installation,
        labels: Option<&BTreeMap<String, String>>,
        now: Timestamp,
    ) -> [Finding; 7] {
        let Installation {
            location, settings, ..
        } = installed;
        let secret = settings
            .as_ref()
            .ok()
            .map(|settings| &*settings.secret_name);
        let found = |secret: &str| {
            Status::Ok.on(
                installation::LINK,
                format!("{location} keeps the Secret {secret}."),
            )
        };
        [
            settings
                .as_ref()
                .map(|settings| {
                    installed
                        .caveat()
                        .cloned()
                        .unwrap_or_else(|| found(&settings.secret_name))
                })
                .map_err(Clone::clone),
            Ok(installation::replicas(&self.deployment, location)),
            leader(&self.lease, location, now),
            service(&self.has_endpoints, location),
            Ok(registration::judge(&self.registration, location, labels)),
            self.certificate(location, now),
            own_image(&self.deployment, &self.account, secret),
        ]
        .map(either)
    }

    fn certificate(&self, location: &Location, now: Timestamp) -> Judged {
        let failed = |message: String| Status::Failed.on(CERTIFICATE, message);
        let webhook = registration::of(seen(CERTIFICATE, &self.registration)?.as_ref(), location)
            .pod_webhook();
        let webhook =
            webhook.ok_or_else(|| Status::NotChecked.on(CERTIFICATE, "Needs the registration."))?;
        let bundle = webhook
            .client_config
            .ca_bundle
            .as_ref()
            .map_or(&[][..], |bundle| &bundle.0);
        let authorities = certificate::certificates(bundle).unwrap_or_default();
        if !authorities
            .iter()
            .any(|authority| certificate::expiry(authority) > Some(now))
        {
            return Err(failed(
                "The registration's caBundle holds no current CA. A running replica puts it there: \
                 read its log, and stop whatever else writes that field."
                    .into(),
            ));
        }
        let name = format!("Secret {}/{}", location.namespace, self.tls_name);
        let secret = seen(CERTIFICATE, &self.tls)?.as_ref();
        let part = |key| Some(&secret?.data.as_ref()?.get(key)?.0);
        let (chain, key) = part("tls.crt").zip(part("tls.key")).ok_or_else(|| {
            failed(format!("{name} is missing or incomplete. Read the log of pullkey, or of whatever issues it."))
        })?;
        let pair = Pair::parse(chain, key, Some(bundle), now).map_err(|why| {
            failed(format!("The API server would refuse {name}: {why}. Replace it; a built-in one can be deleted."))
        })?;
        let host = certificate::service_host(&location.name, &location.namespace);
        if !pair.is_for(&host) {
            return Err(failed(format!(
                "The API server would refuse {name}: the certificate is not valid for {host}. Issue it for that name."
            )));
        }
        let expires_at = pair.expires_at;
        let status = if expires_at < later(now, CERTIFICATE_NOTICE) {
            Status::Warning
        } else {
            Status::Ok
        };
        Ok(status.on(
            CERTIFICATE,
            format!("Trusted by the registration, until {expires_at}."),
        ))
    }
}

fn either(judged: Judged) -> Finding {
    judged.unwrap_or_else(|finding| finding)
}

fn seen<'a, T>(link: &'static str, fact: &'a Seen<T>) -> Result<&'a T, Finding> {
    fact.as_ref().map_err(|error| unseen(link, error))
}

fn leader(lease: &Seen<Option<Lease>>, location: &Location, now: Timestamp) -> Judged {
    let holder = seen(LEADER, lease)?.as_ref().and_then(|lease| {
        let spec = lease.spec.as_ref()?;
        let is_held = later(spec.renew_time.as_ref()?.0, LEASE_SILENCE) > now;
        spec.holder_identity
            .as_ref()
            .filter(|holder| is_held && !holder.is_empty())
    });
    Ok(match holder {
        Some(holder) => Status::Ok.on(LEADER, format!("{holder} renews the Secrets.")),
        None => Status::Failed.on(LEADER, format!(
            "No replica holds Lease {location}, so nothing is renewed. If one is running, read its log."
        )),
    })
}

fn service(has_endpoints: &Seen<bool>, location: &Location) -> Judged {
    Ok(if *seen(SERVICE, has_endpoints)? {
        Status::Ok.on(
            SERVICE,
            format!("Service {location} leads to a ready replica."),
        )
    } else {
        Status::Failed.on(SERVICE, format!(
            "Service {location} is missing, or leads to no ready replica. If one is ready, {RESTORE}"
        ))
    })
}

fn own_image(
    deployment: &Seen<Option<Deployment>>,
    account: &Seen<Option<ServiceAccount>>,
    secret: Option<&str>,
) -> Judged {
    let pod = seen(OWN_IMAGE, deployment)?
        .as_ref()
        .and_then(|found| found.spec.as_ref()?.template.spec.as_ref());
    let (pod, secret) = pod.zip(secret).ok_or_else(|| {
        Status::NotChecked.on(OWN_IMAGE, "Needs the Deployment and its configuration.")
    })?;
    let depends = match pod.image_pull_secrets.as_deref().unwrap_or_default() {
        [] => seen(OWN_IMAGE, account)?
            .iter()
            .any(|account| Account::of(account, secret).lists_secret),
        listed => listed.iter().any(|entry| entry.name == secret),
    };
    Ok(if depends {
        Status::Failed.on(OWN_IMAGE, format!(
            "pullkey's own pods pull with {secret}. Once that expires, pullkey cannot start to renew \
             it. Let the nodes pull its image, or give it another Secret in imagePullSecrets."
        ))
    } else {
        Status::Ok.on(
            OWN_IMAGE,
            format!("pullkey's own pods do not pull with {secret}."),
        )
    })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;
    use crate::{
        rules::{admission::registration::POD_WEBHOOK, time::minute},
        tools::findings::object,
    };

    fn location() -> Location {
        "system/pullkey".parse().unwrap()
    }

    #[test]
    fn a_lease_counts_only_while_it_is_held_and_renewed() {
        for (holder, at, status) in [
            ("a", 0, Status::Ok),
            ("a", 2, Status::Failed),
            ("", 0, Status::Failed),
        ] {
            let lease = format!(
                "spec: {{holderIdentity: '{holder}', renewTime: '1970-01-01T00:00:00.000000Z'}}"
            );
            either(leader(&Ok(Some(object(&lease))), &location(), minute(at))).assert(status, "");
        }
    }

    #[test]
    fn a_certificate_must_be_for_the_services_name() {
        let now = Timestamp::now();
        for (host, status, words) in [
            ("pullkey.system.svc", Status::Ok, "Trusted"),
            (
                "pullkey.other.svc",
                Status::Failed,
                "not valid for pullkey.system.svc",
            ),
        ] {
            let issued = certificate::issue(host, now, 2 * CERTIFICATE_NOTICE).unwrap();
            let bytes = |pem: &str| ByteString(pem.into());
            let webhook = json!({"name": POD_WEBHOOK, "clientConfig": {"caBundle": bytes(&issued.authority)}});
            let data = json!({"tls.crt": bytes(&issued.certificate), "tls.key": bytes(issued.key.expose_secret())});
            let server = Server {
                deployment: Ok(None),
                account: Ok(None),
                lease: Ok(None),
                has_endpoints: Ok(true),
                registration: Ok(Some(object(&format!("webhooks: [{webhook}]")))),
                tls_name: "pullkey-tls".into(),
                tls: Ok(Some(object(&format!("data: {data}")))),
            };
            either(server.certificate(&location(), now)).assert(status, words);
        }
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
            let deployment = object(&format!(
                "spec: {{template: {{spec: {{imagePullSecrets: [{in_pod}]}}}}}}"
            ));
            let account = object(&format!("imagePullSecrets: [{in_account}]"));
            either(own_image(
                &Ok(Some(deployment)),
                &Ok(Some(account)),
                Some("acr-pull"),
            ))
            .assert(status, "acr-pull");
        }
    }
}
