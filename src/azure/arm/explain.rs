//! ARM's refusals as sentences.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use reqwest::{Method, StatusCode};
use secrecy::SecretString;
use serde_json::Value;

use super::Call;
use crate::{
    azure::{
        claims::Claims,
        explain::{guid, with_status},
        http::Reply,
    },
    rules::problem::{Kind, Problem, printable},
};

pub const TOKEN_EXPIRED: &str = "ExpiredAuthenticationToken";
pub const TOKEN_FORBIDDEN: &str = "an Azure policy forbids registry tokens. Have the registry exempted \
    from it. Or put pullkey's image where the nodes can pull it by themselves, and pass --image";
const CONFLICT: &str = "Conflict";
const REPLICATING: [&str; 2] = ["PrincipalNotFound", "ParentResourceNotFound"];

pub fn refusal(call: &Call, reply: &Reply) -> Problem {
    let body = reply.json();
    let is_code = |code: &&str| code.len() <= 80 && code.chars().all(|c| c.is_ascii_alphanumeric());
    let code = match body["error"]["code"].as_str().filter(is_code) {
        // A concurrent write to one identity has been seen with several codes.
        _ if reply.status == StatusCode::CONFLICT
            && call.url.path().contains("/federatedIdentityCredentials/") =>
        {
            Some(CONFLICT)
        }
        code => code,
    };
    let sentence = code
        .filter(|_| reply.status.is_client_error() && reply.status != StatusCode::TOO_MANY_REQUESTS)
        .map(|code| {
            format!(
                "Cannot {}: {}.{}",
                call.purpose,
                cause(call, code),
                quoted(&body)
            )
        });
    let problem = with_status(reply, sentence);
    Problem {
        code: code.map(Into::into).or(problem.code),
        correlation_id: guid(reply.header("x-ms-correlation-request-id")),
        ..problem
    }
}

/// ARM's own words, which name the policy or the right, less anything that looks like a token.
fn quoted(body: &Value) -> String {
    let words = body["error"]["message"]
        .as_str()
        .unwrap_or_default()
        .split_whitespace();
    let words: Vec<_> = words.filter(|word| !word.contains("eyJ")).collect();
    if words.is_empty() {
        String::new()
    } else {
        format!(" ARM says: {:.700}", printable(&words.join(" ")))
    }
}

/// If the user's sign-in may read but not write, because it had no second factor.
pub fn lack_of_mfa(
    call: &Call,
    reply: &Reply,
    token: &SecretString,
    scope: &str,
) -> Option<String> {
    let challenge = reply
        .header("www-authenticate")
        .filter(|_| reply.status == StatusCode::UNAUTHORIZED)?;
    let (claims, _) = challenge.split_once("claims=\"")?.1.split_once('"')?;
    BASE64_STANDARD_NO_PAD
        .decode(claims.trim_end_matches('='))
        .ok()?;
    let tenant = guid(Claims::of(token).text("tid"))?;
    Some(format!(
        "Cannot {}: Azure lets you change things only after multi-factor authentication. Run:\n\n  \
         az logout\n  az login --tenant={tenant} --scope={scope} --claims-challenge={claims}\n\nThat needs version 2.76 of the Azure CLI, or a later one.",
        call.purpose
    ))
}

/// An operation that was accepted, and then failed.
pub fn failure(call: &Call, state: &Value) -> Problem {
    Kind::Refused.because(format!(
        "Cannot {}: the operation failed.{}",
        call.purpose,
        quoted(state)
    ))
}

fn cause(call: &Call, code: &str) -> &'static str {
    let parts_of_a_token = ["/tokens/", "/scopeMaps/", "/generateCredentials"];
    let is_of_a_token = parts_of_a_token
        .iter()
        .any(|part| call.url.path().contains(part));
    match code {
        "AuthorizationFailed" if call.method == Method::GET => {
            "you may not read it. Ask for the Reader role"
        }
        "AuthorizationFailed" if is_of_a_token => {
            "you lack the right. A token takes Container Registry Contributor and Data Access \
             Configuration Administrator. With --image, none is needed"
        }
        "AuthorizationFailed" => {
            "you lack the right. Making an identity takes Managed Identity Contributor, and \
             assigning a role takes Role Based Access Control Administrator or Owner. `--emit az` \
             and `--emit terraform` print the plan for somebody who has them"
        }
        "InvalidAuthenticationTokenTenant" => {
            "the subscription is in another tenant. Pass --tenant"
        }
        "InvalidAuthenticationToken" | TOKEN_EXPIRED => {
            "the token from `az` is not valid. Run `az login`"
        }
        "SubscriptionNotFound" => "there is no such subscription. `az account list` shows yours",
        "ResourceGroupNotFound" => "there is no such resource group. Check the name, or create it",
        "ResourceNotFound" => "it does not exist. Check the name",
        "MissingSubscriptionRegistration" => {
            "the subscription has not registered the provider. Run `az provider register \
             --namespace Microsoft.ManagedIdentity`"
        }
        "RequestDisallowedByPolicy" if is_of_a_token => TOKEN_FORBIDDEN,
        "RequestDisallowedByPolicy" | "RequestDisallowedByAzure" => {
            "an Azure policy forbids it. If it is about the region, pass --location. Otherwise make an \
             identity that complies, and pass its --identity-name and --resource-group"
        }
        "ScopeLocked" => "a resource lock forbids it",
        CONFLICT => "another change is under way",
        _ if REPLICATING.contains(&code) => "Azure is still replicating the identity",
        _ => "ARM refused",
    }
}

/// A success that cannot be used.
pub fn odd(call: &Call, fault: &str) -> Problem {
    Kind::Unavailable.because(format!(
        "Cannot {}: the reply {fault}. Check for a proxy that answers in ARM's place.",
        call.purpose
    ))
}

pub fn is(problem: &Problem, code: &str) -> bool {
    problem.code.as_deref() == Some(code)
}

/// Whether the same call could succeed later.
pub fn may_pass(problem: &Problem) -> bool {
    let mut passing = REPLICATING.iter().chain(&[CONFLICT, TOKEN_EXPIRED]);
    matches!(problem.kind, Kind::Throttled | Kind::Unavailable)
        || passing.any(|code| is(problem, code))
}
