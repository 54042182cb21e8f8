//! Azure's refusals as sentences with a cause and a fix.
//!
//! Only codes, ids and addresses are taken from a reply, and only when they have that shape.

use std::net::IpAddr;

use reqwest::StatusCode;

use super::{claims::Claims, http::Reply};
use crate::{
    config::{Principal, syntax},
    rules::problem::{Kind, Problem},
};

/// The end of any sentence about a missing role.
pub const GRANT_A_ROLE: &str = "Assign it AcrPull (on an ABAC registry, Container Registry \
                                Repository Reader); a new role can take 10 minutes";

pub fn entra(reply: &Reply, principal: &Principal, assertion: &Claims) -> Problem {
    let body = reply.json();
    let code = body["error_codes"][0]
        .as_u64()
        .or_else(|| aadsts(body["error_description"].as_str()?));
    let refusal = code.filter(|_| is_refusal(reply.status));
    let mut problem = with_status(
        reply,
        refusal.map(|code| entra_sentence(code, principal, assertion)),
    );
    if let Some(code) = code {
        problem.code = Some(format!("AADSTS{code}"));
    }
    problem.correlation_id = guid(body["correlation_id"].as_str());
    problem
}

fn entra_sentence(code: u64, principal: &Principal, assertion: &Claims) -> String {
    let (tenant, client) = (&principal.tenant, &principal.client_id);
    let federate = |cause: &str| {
        let claim = |key| assertion.text(key).unwrap_or("(unknown)");
        format!(
            "Client {client} has {cause}. Register one with issuer {}, subject {} and audience \
             {}; a new one can take some minutes.",
            claim("iss"),
            claim("sub"),
            claim("aud")
        )
    };
    match code {
        7_000_215 => format!(
            "Entra refused the secret of client {client}. Use the secret's value, not its id, \
             and check that it was copied whole."
        ),
        7_000_222 => format!(
            "The secret of client {client} has expired. Create a new one, or move to workload identity."
        ),
        7_000_218 => format!(
            "Entra received no secret or assertion for client {client}. Check the identity's \
             credential, and that no proxy strips request bodies."
        ),
        7_000_112 => format!("Application {client} is disabled. Enable it in Entra."),
        700_016 => format!(
            "Tenant {tenant} has no client {client}. Check the tenant, and use the client id, \
             not the object id."
        ),
        90_002 => format!(
            "Entra does not know tenant {tenant}. Check the tenant id, and that the tenant is in \
             the registry's cloud."
        ),
        900_382 => {
            format!("Tenant {tenant} is in another cloud. Set authorityHost to that cloud's.")
        }
        70_011 | 500_011 => "Entra does not know the registry audience that was asked for. Check \
                             cloud.registryAudience."
            .into(),
        70_021 => federate("no federated credential that matches the token"),
        700_211 => federate("no federated credential for this issuer (a trailing slash counts)"),
        700_212 => federate("no federated credential for this audience"),
        700_213 => federate("no federated credential for this subject"),
        70_025 => federate("no federated credentials"),
        700_024 => format!(
            "The assertion of client {client} has expired or is not yet valid. Check the clock, \
             and that the token file is being rotated."
        ),
        700_027 | 7_000_274 => format!(
            "Entra could not verify the signature of client {client}. With a certificate, register it \
             on the application, and check that the key is its own. With a cluster's token, have \
             the issuer publish its current keys."
        ),
        90_061 | 50_166 | 501_661 => format!(
            "Entra could not fetch the discovery document of issuer {}. Make it and its jwks_uri \
             reachable from the internet, or use a service principal.",
            assertion.text("iss").unwrap_or("(unknown)")
        ),
        _ => format!(
            "Entra refused client {client}. Look the code up at \
             https://login.microsoftonline.com/error?code={code} ."
        ),
    }
}

pub fn metadata(reply: &Reply) -> Problem {
    let body = reply.json();
    let sentence = match reply.status.as_u16() {
        400 if body["error"] == "invalid_resource" => Some(
            "The instance metadata service does not know the registry audience. Check \
             cloud.registryAudience.",
        ),
        400 => Some(
            "The managed identity is not attached to this machine, or there are several and none \
             was named. Check clientId, objectId or resourceId.",
        ),
        _ => None,
    };
    let mut problem = with_status(reply, sentence.map(Into::into));
    if matches!(reply.status.as_u16(), 404 | 410) {
        problem.message =
            "The instance metadata service is updating. This usually passes within 70 s.".into();
    }
    problem
}

/// What was being asked of a registry.
#[derive(Clone, Copy)]
pub enum Call {
    Exchange,
    Token,
}

pub fn acr(reply: &Reply, call: Call) -> Problem {
    let host = &reply.host;
    let sentence = match (reply.status.as_u16(), call) {
        (401 | 403, Call::Exchange) => Some(format!(
            "{host} refused the identity: it has no role there, is in another tenant, or asked \
             for an audience that the registry has turned off. {GRANT_A_ROLE}."
        )),
        (401 | 403, Call::Token) => Some(format!(
            "{host} no longer accepts the token: it has expired, or the registry was switched to \
             ABAC. The next renewal replaces it."
        )),
        (400, Call::Token) => Some(format!(
            "{host} refused the scope. Check `repositories`, or list fewer of them in one entry."
        )),
        _ => None,
    };
    registry(reply, sentence)
}

/// A registry's refusal, in the words of `sentence` unless it came from the firewall.
pub fn registry(reply: &Reply, sentence: Option<String>) -> Problem {
    let body = reply.json();
    let error = &body["errors"][0];
    let message = error["message"].as_str().unwrap_or_default();
    let firewall = message.contains("is not allowed access").then(|| {
        let address = message.split('\'').find_map(|part| part.parse::<IpAddr>().ok());
        format!(
            "The firewall of {} refused {}. Allow that address, or use the registry's private endpoint.",
            reply.host,
            address.map_or("this machine's address".into(), |address| address.to_string())
        )
    });
    // A web page is a proxy's refusal, and no role would help with that.
    let sentence = sentence.filter(|_| !reply.body.trim_ascii_start().starts_with(b"<"));
    let mut problem = with_status(reply, firewall.or(sentence));
    let is_code =
        |code: &&str| code.len() <= 32 && code.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    if let Some(code) = error["code"].as_str().filter(is_code) {
        problem.code = Some(format!("HTTP {} {code}", reply.status.as_u16()));
    }
    problem.correlation_id = guid(reply.header("x-ms-correlation-request-id"))
        .or_else(|| guid(message.split_whitespace().next_back()));
    problem
}

pub fn no_token(sender: &str) -> Problem {
    Kind::Unavailable.because(format!(
        "{sender} answered without a token. Check for a proxy or a portal that answers in its place."
    ))
}

pub fn azure_cli(error: &str) -> Problem {
    let problem = if error.contains("not found on PATH") {
        Kind::Misconfigured.because(
            "`az` is not installed. Install the Azure CLI and run `az login`, or set \
             AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.",
        )
    } else if error.contains("2.54.0") {
        Kind::Misconfigured.because("`az` is too old. Upgrade it to 2.54.0 or later.")
    } else {
        Kind::Refused.because(
            "`az` gave no token. Run `az login` for the registry's tenant and cloud; \
             `az account get-access-token` shows its own reason.",
        )
    };
    Problem {
        code: aadsts(error).map(|code| format!("AADSTS{code}")),
        ..problem
    }
}

/// The refusal that `sentence` explains, or else what the status alone says.
pub fn with_status(reply: &Reply, sentence: Option<String>) -> Problem {
    let Reply { host, status, .. } = reply;
    let problem = match sentence {
        Some(sentence) => Kind::Refused.because(sentence),
        None if *status == StatusCode::TOO_MANY_REQUESTS => Kind::Throttled.because(format!(
            "{host} is throttling requests. This usually passes within a minute; if not, look \
             for another client that floods it."
        )),
        None if status.is_server_error() => Kind::Unavailable.because(format!(
            "{host} is failing. This usually passes; if not, check Azure's status page."
        )),
        None if status.is_redirection() => Kind::Unavailable.because(format!(
            "{host} answered with a redirect, which is never followed with a credential. Check \
             for a proxy that answers in its place."
        )),
        None => Kind::Unavailable.because(format!(
            "{host} gave an answer that Azure does not give. Check the address, and for a proxy \
             that answers in its place."
        )),
    };
    Problem {
        code: Some(format!("HTTP {}", status.as_u16())),
        retry_after: reply.retry_after(),
        ..problem
    }
}

fn is_refusal(status: StatusCode) -> bool {
    status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
}

fn aadsts(text: &str) -> Option<u64> {
    let (_, rest) = text.split_once("AADSTS")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

pub fn guid(text: Option<&str>) -> Option<String> {
    text.filter(|text| syntax::is_guid(text)).map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use serde_json::json;

    use super::*;

    const ID: &str = "11111111-2222-3333-4444-555555555555";

    fn reply(status: u16, body: &str) -> Reply {
        Reply {
            host: "a.azurecr.io".into(),
            status: status.try_into().unwrap(),
            headers: reqwest::header::HeaderMap::new(),
            body: body.replace("$ID", ID).into(),
        }
    }

    #[test]
    fn each_known_entra_code_has_a_sentence_of_its_own() {
        let principal = Principal {
            tenant: "t".into(),
            client_id: "c".into(),
            authority: None,
        };
        let assertion = json!({ "iss": "https://issuer/", "sub": "system:serviceaccount:a:b", "aud": ["api://x"] }).into();
        let mut sentences = BTreeSet::new();
        for code in [
            7_000_215, 7_000_222, 7_000_218, 7_000_112, 700_016, 90_002, 900_382, 70_011, 70_021,
            700_211, 700_212, 700_213, 70_025, 700_024, 700_027, 90_061,
        ] {
            let body = json!({
                "error_codes": [code],
                "error_description": "Invalid secret s3~cret.\r\nTrace ID: 1",
                "correlation_id": ID,
            });
            let problem = entra(&reply(401, &body.to_string()), &principal, &assertion);
            let text = problem.to_string();
            assert!(
                text.ends_with(&format!("(AADSTS{code}, correlation id {ID})")),
                "{text}"
            );
            assert!(
                !text.contains("s3~cret") && !text.contains("Look the code up"),
                "{text}"
            );
            assert!(sentences.insert(problem.message), "{text}");
        }
        let wanted =
            "issuer https://issuer/, subject system:serviceaccount:a:b and audience api://x";
        assert_eq!(
            sentences
                .iter()
                .filter(|text| text.contains(wanted))
                .count(),
            5
        );
    }

    #[test]
    fn each_of_acrs_replies_is_explained() {
        for (status, body, kind, expected) in [
            (401, "", Kind::Refused, "Assign it AcrPull"),
            (
                401,
                r#"{"errors":[{"code":"UNAUTHORIZED","message":"x CorrelationId: $ID"}]}"#,
                Kind::Refused,
                "(HTTP 401 UNAUTHORIZED, correlation id 1111",
            ),
            (
                403,
                r#"{"errors":[{"code":"DENIED","message":"retrieving permissions failed"}]}"#,
                Kind::Refused,
                "no role",
            ),
            (
                403,
                r#"{"errors":[{"code":"DENIED","message":"client with IP \u0027192.0.2.7\u0027 is not allowed access."}]}"#,
                Kind::Refused,
                "firewall of a.azurecr.io refused 192.0.2.7",
            ),
            (
                429,
                r#"{"errors":[{"code":"TOOMANYREQUESTS","detail":{}}]}"#,
                Kind::Throttled,
                "throttling",
            ),
            (503, "<html>s3~cret</html>", Kind::Unavailable, "(HTTP 503)"),
            (
                307,
                r#"{"errors":[{"code":"s3~cret"}]}"#,
                Kind::Unavailable,
                "redirect",
            ),
        ] {
            let problem = acr(&reply(status, body), Call::Exchange);
            let text = problem.to_string();
            assert_eq!(problem.kind, kind, "{text}");
            assert!(
                text.contains(expected) && !text.contains("s3~cret"),
                "{text}"
            );
        }
    }

    #[test]
    fn retry_after_is_kept() {
        let mut throttled = reply(429, "");
        throttled.headers.insert("retry-after", 42.into());
        assert_eq!(
            acr(&throttled, Call::Token).retry_after,
            Some(Duration::from_secs(42))
        );
    }
}
