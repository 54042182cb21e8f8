//! Whether the API server would accept the webhook's certificate.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{server::registration_of, state::Judgement};
use crate::{
    k8s::certificate::{
        Pair, {self},
    },
    rules::time::later,
    tools::{
        cluster::{policy::NamespacePolicy, server::ServerState},
        finding::{Link, Status},
    },
};

const NOTICE: Duration = Duration::from_hours(7 * 24);
const NO_AUTHORITY: &str = "The registration's caBundle holds no current CA. A running replica puts it there: \
    read its log, and stop whatever else writes that field.";

pub fn check(state: &ServerState, _: Option<&NamespacePolicy>) -> Judgement {
    let webhook = registration_of(state)?
        .pod_webhook()
        .ok_or("Needs the registration.")?;
    let bundle = webhook.client_config.ca_bundle.as_ref();
    let bundle = bundle.map_or(&[][..], |bundle| &bundle.0);
    let authorities = certificate::certificates(bundle).unwrap_or_default();
    let is_current = |authority| certificate::expiry(authority) > Some(state.now);
    let expiry = if authorities.iter().any(is_current) {
        trusted_until(state, state.tls.as_ref()?.as_ref(), bundle)
    } else {
        Err(NO_AUTHORITY.into())
    };
    let trusted = |at| format!("Trusted by the registration, until {at}.");
    let (status, message) = match expiry {
        Ok(at) if at < later(state.now, NOTICE) => (Status::Warning, trusted(at)),
        Ok(at) => (Status::Ok, trusted(at)),
        Err(fault) => (Status::Failed, fault),
    };
    Ok(vec![status.on(Link::Certificate, message)])
}

fn trusted_until(
    state: &ServerState,
    secret: Option<&Secret>,
    bundle: &[u8],
) -> Result<Timestamp, String> {
    let location = state.location();
    let name = format!("Secret {}/{}", location.namespace, state.tls_name);
    let part = |key| Some(&secret?.data.as_ref()?.get(key)?.0);
    let Some((chain, key)) = part("tls.crt").zip(part("tls.key")) else {
        let advice = "Read the log of pullkey, or of whatever issues it.";
        return Err(format!("{name} is missing or incomplete. {advice}"));
    };
    let refused = format!("The API server would refuse {name}");
    let pair = Pair::parse(chain, key, Some(bundle), state.now)
        .map_err(|why| format!("{refused}: {why}. Replace it; a built-in one can be deleted."))?;
    let host = certificate::service_host(&location.name, &location.namespace);
    if !pair.is_for(&host) {
        return Err(format!(
            "{refused}: the certificate is not valid for {host}. Issue it for that name."
        ));
    }
    Ok(pair.expires_at)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;
    use crate::{
        rules::admission::registration::POD_WEBHOOK,
        tools::{cluster::installation::Installation, finding::object},
    };

    #[test]
    fn a_certificate_must_be_for_the_services_name() {
        let installation =
            Installation::example("system/pullkey", "registries: [{server: a.azurecr.io}]");
        let now = Timestamp::now();
        for (host, status, words) in [
            ("pullkey.system.svc", Status::Ok, "Trusted"),
            (
                "pullkey.other.svc",
                Status::Failed,
                "not valid for pullkey.system.svc",
            ),
        ] {
            let issued = certificate::issue(host, now, 2 * NOTICE).unwrap();
            let bytes = |pem: &str| ByteString(pem.into());
            let webhook = json!({"name": POD_WEBHOOK, "clientConfig": {"caBundle": bytes(&issued.authority)}});
            let data = json!({"tls.crt": bytes(&issued.certificate), "tls.key": bytes(issued.key.expose_secret())});
            let state = ServerState {
                registration: Ok(Some(object(&format!("webhooks: [{webhook}]")))),
                tls: Ok(Some(object(&format!("data: {data}")))),
                now,
                ..ServerState::example(&installation)
            };
            check(&state, None).unwrap()[0].assert(status, words);
        }
    }
}
