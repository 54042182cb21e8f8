//! Uses a docker password as the kubelet and Flux would, to show that it works.

use reqwest::{Method, header::ACCEPT};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Http,
    acr::{
        scope, {self},
    },
    claims::Claims,
    explain::{
        Call, GRANT_A_ROLE, {self},
    },
    http::Reply,
    privilege::PULL_ACTIONS,
};
use crate::{
    config::Host,
    rules::{problem::Problem, secret::credential::USERNAME},
};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// One repository, signed in to. The password goes to `server` and nowhere else.
pub struct Repository<'a> {
    http: &'a Http,
    server: &'a Host,
    name: &'a str,
    bearer: SecretString,
}

impl<'a> Repository<'a> {
    /// `name` must be a valid repository name, as a parsed image's is.
    pub async fn open(
        http: &'a Http,
        server: &'a Host,
        name: &'a str,
        password: &SecretString,
    ) -> Result<Self, Problem> {
        Self::open_as(http, server, name, (USERNAME, password), PULL_ACTIONS).await
    }

    pub async fn open_as(
        http: &'a Http,
        server: &'a Host,
        name: &'a str,
        (username, password): (&str, &SecretString),
        actions: &str,
    ) -> Result<Self, Problem> {
        let request = http
            .client
            .get(format!("https://{server}/oauth2/token"))
            .query(&[("service", &**server), ("scope", &scope(name, actions))])
            .basic_auth(username, Some(password.expose_secret()));
        let bearer = acr::token_in(&http.send(request).await?, "access_token", Call::Token)?.secret;
        Ok(Self {
            http,
            server,
            name,
            bearer,
        })
    }

    /// ACR signs a caller in with fewer actions than it asked for, and says so only in the token.
    pub fn is_known_to_lack(&self, action: &str) -> bool {
        let claims = Claims::of(&self.bearer);
        claims
            .actions_on(self.name)
            .is_some_and(|actions| !actions.contains(&action))
    }

    /// Fetches the manifest of a tag or digest, and returns its digest.
    pub async fn manifest(&self, reference: &str) -> Result<String, Problem> {
        let missing = format!("has no tag or digest {reference}");
        let reply = self
            .get(&format!("manifests/{reference}"), "pull", &missing)
            .await?;
        Ok(reply
            .header("docker-content-digest")
            .unwrap_or(reference)
            .into())
    }

    /// The first page of tags.
    pub async fn tags(&self) -> Result<Vec<String>, Problem> {
        let body = self
            .get("tags/list", "list the tags of", "does not exist")
            .await?
            .json();
        let tags = body["tags"].as_array().into_iter().flatten();
        Ok(tags.filter_map(|tag| Some(tag.as_str()?.into())).collect())
    }

    /// Deletes a manifest, and with it every tag that it has.
    pub async fn delete(&self, digest: &str) -> Result<(), Problem> {
        self.send(
            Method::DELETE,
            &format!("manifests/{digest}"),
            "delete from",
            "has lost it already",
        )
        .await
        .map(drop)
    }

    async fn get(&self, path: &str, verb: &str, missing: &str) -> Result<Reply, Problem> {
        self.send(Method::GET, path, verb, missing).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        verb: &str,
        missing: &str,
    ) -> Result<Reply, Problem> {
        let (http, server, name) = (self.http, self.server, self.name);
        let request = http
            .client
            .request(method, format!("https://{server}/v2/{name}/{path}"))
            .header(ACCEPT, MANIFEST_TYPES)
            .bearer_auth(self.bearer.expose_secret());
        let reply = http.send(request).await?;
        let sentence = match reply.status.as_u16() {
            200 | 202 => return Ok(reply),
            401 | 403 => Some(format!(
                "The credential cannot {verb} {name} on {server}: that repository is not in \
                 `repositories`, or the identity has no role for it. {GRANT_A_ROLE}."
            )),
            404 => Some(format!(
                "{server}/{name} {missing}. Check the spelling, or push it."
            )),
            _ => None,
        };
        Err(explain::registry(&reply, sentence))
    }
}
