//! `HTTPS_PROXY` and `NO_PROXY`, read as kubectl reads them, for Azure and the API server alike.

use std::env;

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

pub const VARIABLES: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.0/8", "::1"];

/// It does not quote the address, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "the proxy must be an address such as http://proxy.example:3128, or one with https:// or socks5://"
)]
pub struct BadAddress;

/// It has no `Debug`, for the same reason.
pub struct Proxy {
    pub address: Uri,
    no_proxy: String,
}

impl Proxy {
    /// The one in the first of these variables that is set.
    pub fn of_process(variables: &[&str]) -> Result<Option<Self>, BadAddress> {
        let no_proxy = first_set(&["NO_PROXY", "no_proxy"]).unwrap_or_default();
        let address = first_set(variables).as_deref().map(address).transpose()?;
        Ok(address.map(|address| Self { address, no_proxy }))
    }

    pub fn serves(&self, host: &str, port: u16) -> bool {
        // The matcher knows neither `*.domain` nor a port, and its `*` leaves addresses out.
        let port = format!(":{port}");
        let entries = self.no_proxy.split(',').map(|entry| {
            let entry = entry.trim();
            let entry = entry.strip_suffix(&port).unwrap_or(entry);
            if entry == "*" {
                host
            } else {
                entry.trim_start_matches('*')
            }
            .trim_matches(['[', ']'])
        });
        let exempt = entries.chain(LOOPBACK).collect::<Vec<_>>().join(",");
        let matcher = Matcher::builder()
            .all(self.address.to_string())
            .no(exempt)
            .build();
        Uri::try_from(format!("https://{host}"))
            .is_ok_and(|target| matcher.intercept(&target).is_some())
    }
}

pub fn address(text: &str) -> Result<Uri, BadAddress> {
    let (scheme, rest) = text
        .trim()
        .split_once("://")
        .unwrap_or(("http", text.trim()));
    let scheme = match &*scheme.to_ascii_lowercase() {
        "http" => "http",
        "https" => "https",
        // kubectl lets the proxy look names up, with either.
        "socks5" | "socks5h" => "socks5h",
        _ => return Err(BadAddress),
    };
    format!("{scheme}://{rest}").parse().map_err(|_| BadAddress)
}

fn first_set(variables: &[&str]) -> Option<String> {
    let mut values = variables.iter().filter_map(|name| env::var(name).ok());
    values.find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (no_proxy, host, is_proxied) in [
            ("", "a.azurecr.io", true),
            ("other.example,", "a.azurecr.io", true),
            (",, azurecr.io ,", "a.azurecr.io", false),
            (".AzureCR.io", "a.azurecr.io", false),
            ("*.azurecr.io", "a.azurecr.io", false),
            ("cr.io", "a.azurecr.io", true),
            ("a.azurecr.io:443", "a.azurecr.io", false),
            ("a.azurecr.io:8443", "a.azurecr.io", true),
            ("<local>,10.*,10.0.0.0/8", "10.1.2.3", false),
            ("10.0.0.0/16", "10.1.2.3", true),
            ("[fd00::1]:443", "[fd00::1]", false),
            ("*", "10.1.2.3", false),
            ("", "127.0.0.1", false),
            ("", "localhost", false),
        ] {
            let proxy = Proxy {
                address: address("proxy:3128").unwrap(),
                no_proxy: no_proxy.into(),
            };
            assert_eq!(proxy.serves(host, 443), is_proxied, "{no_proxy} {host}");
        }
    }
}
