//! The public side of a cluster's OIDC issuer, which AKS hosts for its clusters.

use axum::{http::StatusCode, response::Response};
use serde_json::{Value, json};

use super::{
    Azure,
    http::{Request, json_reply, not_found},
};

const DISCOVERY: &str = ".well-known/openid-configuration";
const KEYS: &str = "openid/v1/jwks";

impl Azure {
    /// Makes an issuer reachable, for Entra and everybody else. `url` ends with a slash.
    pub fn publish_issuer(&self, url: &str, key_set: Value) {
        self.directory().issuers.insert(url.to_owned(), key_set);
    }
}

pub(super) fn answer(azure: &Azure, request: &Request) -> Response {
    let url = format!("https://{}{}", request.host, request.path());
    let document = azure
        .directory()
        .issuers
        .iter()
        .find_map(|(issuer, key_set)| match url.strip_prefix(issuer)? {
            DISCOVERY => Some(json!({
                "issuer": issuer,
                "jwks_uri": format!("{issuer}{KEYS}"),
                "response_types_supported": ["id_token"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["RS256"],
            })),
            KEYS => Some(key_set.clone()),
            _ => None,
        });
    document.map_or_else(not_found, |document| json_reply(StatusCode::OK, &document))
}
