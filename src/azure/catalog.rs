//! Lists a registry's repositories. The token for this never leaves pullkey.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use super::{
    Http,
    acr::{
        Token, {self},
    },
    explain,
    http::Reply,
};
use crate::{
    config::{Host, syntax},
    rules::problem::{Kind, Problem},
};

/// Follows the reason why a listing failed.
pub const WITHOUT_IT: &str =
    "Pods still pull, but a repository that no pod has named may be left out.";
pub const MAX_NAMES: usize = 100_000;
/// ACR gives 100 names a page or more, but need not fill each.
const MAX_PAGES: usize = MAX_NAMES / 50;

/// The names so far. They are good even if the listing ends in a problem.
#[derive(Debug, Default)]
pub struct Listing {
    pub names: BTreeSet<Box<str>>,
    pub pages: usize,
}

impl Listing {
    /// Reads every page, since the order of ACR's names is not documented. Awaits `pace` before each.
    pub async fn read<F: Future>(
        &mut self,
        http: &Http,
        server: &Host,
        refresh: &Token,
        pace: impl Fn() -> F,
    ) -> Result<(), Problem> {
        let token = acr::access_token(http, server, refresh, "registry:catalog:*").await?;
        let mut next = Url::parse(&format!("https://{server}/v2/_catalog?n=1000")).ok();
        while let Some(url) = next {
            let _turn = pace().await;
            let request = http
                .client
                .get(url.clone())
                .bearer_auth(token.secret.expose_secret());
            next = self.take_in(&url, &http.send(request).await?)?;
        }
        Ok(())
    }

    /// Returns the address of the next page, if there is one.
    pub(super) fn take_in(&mut self, url: &Url, reply: &Reply) -> Result<Option<Url>, Problem> {
        #[derive(Deserialize)]
        struct Page {
            /// An empty registry has `null` here, but the key is never missing.
            #[serde(deserialize_with = "Option::deserialize")]
            repositories: Option<Vec<Box<str>>>,
        }
        let host = &reply.host;
        if !reply.status.is_success() {
            let sentence = matches!(reply.status.as_u16(), 401 | 403).then(|| {
                format!("The identity may not list the catalog of {host}. Assign it Container Registry Repository Catalog Lister.")
            });
            return Err(explain::registry(reply, sentence));
        }
        let odd =
            |fault: &str| Kind::Unavailable.because(format!("The catalog of {host} {fault}."));
        let page: Page = serde_json::from_slice(&reply.body)
            .map_err(|_| odd("has a page that cannot be read"))?;
        let before = self.names.len();
        self.pages += 1;
        for name in page
            .repositories
            .into_iter()
            .flatten()
            .filter(|name| syntax::is_oci_repository(name))
        {
            if self.names.len() == MAX_NAMES {
                return Err(odd("has more than the limit of 100,000 names"));
            }
            self.names.insert(name);
        }
        let Some(link) = reply.header("link") else {
            return Ok(None);
        };
        let target = link
            .split_once('<')
            .and_then(|(_, rest)| rest.split_once('>'));
        match target.and_then(|(target, _)| url.join(target).ok()) {
            None => Err(odd("has a link that cannot be read")),
            Some(next) if next.origin() != url.origin() => {
                Err(odd("puts its next page on another host"))
            }
            Some(_) if self.names.len() == before || self.pages == MAX_PAGES => {
                Err(odd("has pages without end"))
            }
            next => Ok(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use reqwest::{StatusCode, header::HeaderMap};
    use serde_json::json;

    use super::*;

    fn take_in(
        listing: &mut Listing,
        body: &str,
        link: Option<&str>,
    ) -> Result<Option<Url>, Problem> {
        let reply = Reply {
            host: "a.azurecr.io".into(),
            status: StatusCode::OK,
            headers: link
                .map(|link| (reqwest::header::LINK, link.parse().unwrap()))
                .into_iter()
                .collect::<HeaderMap>(),
            body: body.into(),
        };
        listing.take_in(&"https://a.azurecr.io/v2/_catalog".parse().unwrap(), &reply)
    }

    #[test]
    fn a_bad_page_ends_the_listing_and_keeps_the_names_so_far() {
        let (known, next) = (
            r#"{"repositories": ["a", "A", "b/*", "c d"]}"#,
            Some("</v2/_catalog?last=a>; rel=\"next\""),
        );
        for (body, link, fault) in [
            ("<html>", None, "cannot be read"),
            ("{}", None, "cannot be read"),
            (r#"{"repositories": [1]}"#, None, "cannot be read"),
            (known, Some("/v2/_catalog"), "a link that cannot be read"),
            (known, next, "without end"),
            (
                known,
                Some("<https://b.azurecr.io/v2/_catalog>"),
                "another host",
            ),
            (known, Some("<//a.azurecr.io.example/>"), "another host"),
            (
                known,
                Some("<http://a.azurecr.io/v2/_catalog>"),
                "another host",
            ),
        ] {
            let mut listing = Listing::default();
            assert!(take_in(&mut listing, known, next).unwrap().is_some());
            let problem = take_in(&mut listing, body, link).unwrap_err();
            assert!(problem.message.contains(fault), "{problem}");
            assert_eq!(listing.names, ["a".into()].into());
        }
    }

    #[test]
    fn a_listing_stops_at_the_limit_of_names_or_of_pages() {
        for (size, fault, kept) in [
            (1000, "limit of 100,000", MAX_NAMES),
            (1, "without end", MAX_PAGES),
        ] {
            let mut listing = Listing::default();
            let problem = (0..).find_map(|page| {
                let names: Vec<_> = (0..size).map(|n| format!("a/{page}-{n}")).collect();
                take_in(
                    &mut listing,
                    &json!({"repositories": names}).to_string(),
                    Some("</next>"),
                )
                .err()
            });
            assert!(problem.unwrap().message.contains(fault));
            assert_eq!(listing.names.len(), kept);
        }
    }
}
