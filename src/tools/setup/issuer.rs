//! Whether Entra could verify the cluster's tokens. It fetches the issuer's keys from the internet.

use std::net::IpAddr;

use serde_json::Value;
use url::{Host, Url};

use crate::azure::Http;

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const PRIVATE_DOMAINS: [&str; 7] = [
    "local",
    "localhost",
    "svc",
    "default",
    "internal",
    "lan",
    "arpa",
];

/// Follows the path that Entra will, with no credential. `Err` completes "the issuer …".
///
/// `own_keys` is the key set that the API server signs with, if it could be read.
pub async fn check(http: &Http, issuer: &str, own_keys: Option<&Value>) -> Result<(), String> {
    let discovery = format!("{}{DISCOVERY_PATH}", issuer.trim_end_matches('/'));
    let document = fetch(http, public(&discovery)?).await?;
    let keys = fetch(http, key_address(issuer, &document)?).await?;
    judge_keys(&keys, own_keys)
}

async fn fetch(http: &Http, url: Url) -> Result<Value, String> {
    match http.send(http.client.get(url.clone())).await {
        Ok(reply) if reply.status.is_success() => Ok(reply.json()),
        Ok(reply) => Err(format!("is not published: {url} answers {}", reply.status)),
        Err(problem) => Err(format!(
            "does not answer: {}",
            problem.message.trim_end_matches('.')
        )),
    }
}

fn public(address: &str) -> Result<Url, &'static str> {
    let url = Url::parse(address)
        .ok()
        .filter(|url| url.scheme() == "https");
    let url = url.ok_or("is not an HTTPS address")?;
    let is_private = match url.host() {
        Some(Host::Domain(name)) => name
            .trim_end_matches('.')
            .rsplit_once('.')
            .is_none_or(|(_, last)| PRIVATE_DOMAINS.contains(&last)),
        Some(Host::Ipv4(ip)) => is_private(ip.into()),
        Some(Host::Ipv6(ip)) => is_private(ip.to_canonical()),
        None => true,
    };
    if is_private {
        Err("has a private address")
    } else {
        Ok(url)
    }
}

fn is_private(ip: IpAddr) -> bool {
    ip.is_loopback()
        || ip.is_unspecified()
        || match ip {
            IpAddr::V4(ip) => {
                ip.is_private() || ip.is_link_local() || matches!(ip.octets(), [100, 64..128, ..])
            }
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        }
}

fn key_address(issuer: &str, document: &Value) -> Result<Url, String> {
    if document["issuer"] != issuer {
        let published = &document["issuer"];
        return Err(format!(
            "calls itself {published}, and the two must match to the last slash"
        ));
    }
    public(document["jwks_uri"].as_str().unwrap_or_default())
        .map_err(|why| format!("has a jwks_uri that {why}"))
}

fn judge_keys(published: &Value, own: Option<&Value>) -> Result<(), String> {
    let moduli = |set: &Value| -> Vec<Value> {
        let keys = set["keys"].as_array().into_iter().flatten();
        keys.filter_map(|key| key.get("n").cloned()).collect()
    };
    let published = moduli(published);
    if published.is_empty() {
        Err("publishes no RSA key, and Entra takes only RS256".into())
    } else if own.is_some_and(|own| !moduli(own).iter().any(|key| published.contains(key))) {
        Err("publishes none of the keys that this cluster signs with".into())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn addresses_that_only_the_cluster_knows_are_not_public() {
        for address in [
            "https://kubernetes.default.svc.cluster.local",
            "https://kubernetes.default.svc",
            "https://api:6443",
            "https://10.0.0.1",
            "https://100.64.0.1",
            "https://[fd00::1]",
            "http://oidc.example.com",
            "kubernetes/serviceaccount",
        ] {
            assert!(public(address).is_err(), "{address}");
        }
        assert!(public("https://oidc.example.com/a/").is_ok());
    }

    #[test]
    fn the_document_must_name_the_issuer_and_public_keys() {
        let issuer = "https://oidc.example.com/";
        let address = |issuer_shown: &str, keys: &str| {
            key_address(issuer, &json!({ "issuer": issuer_shown, "jwks_uri": keys }))
        };
        assert!(address(issuer, "https://oidc.example.com/keys").is_ok());
        assert!(
            address("https://oidc.example.com", "https://oidc.example.com/keys")
                .unwrap_err()
                .contains("slash")
        );
        assert!(
            address(issuer, "https://10.0.0.1:6443/keys")
                .unwrap_err()
                .contains("private")
        );
    }

    #[test]
    fn the_published_keys_must_be_rsa_and_the_clusters_own() {
        let set = |modulus| json!({ "keys": [{ "kty": "RSA", "n": modulus }] });
        assert_eq!(judge_keys(&set("a"), Some(&set("a"))), Ok(()));
        assert!(
            judge_keys(&set("a"), Some(&set("b")))
                .unwrap_err()
                .contains("none of the keys")
        );
        assert!(
            judge_keys(&json!({ "keys": [{ "kty": "EC" }] }), None)
                .unwrap_err()
                .contains("RS256")
        );
    }
}
