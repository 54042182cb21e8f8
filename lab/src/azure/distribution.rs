//! `/v2/`: ACR's own rules, in front of a real registry that trusts the stand-in's key.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    body::Body,
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    net::UnixStream,
    process::{Child, Command},
    sync::OnceCell,
};

use super::{
    Azure, RegistryRecord,
    acr::{self, AUTHENTICATION_REQUIRED},
    acr_token::{ISSUER, Rights, Scope},
    claims_of,
    http::{Request, json_reply},
    lag::Lag,
};

pub(super) async fn answer(azure: &Azure, host: &str, request: &Request) -> Result<Response> {
    let needed = needed_scope(request);
    let Some(token) = backend_token(azure, host, request, needed.as_ref())? else {
        return Ok(challenge(request, needed.as_ref()));
    };
    let is_lagging = |registry: &RegistryRecord| !registry.lag.is_over();
    if request.method == Method::GET
        && request.path().contains("/manifests/")
        && azure.directory().registry(host).is_some_and(is_lagging)
    {
        return Ok(acr::error(
            StatusCode::NOT_FOUND,
            "MANIFEST_UNKNOWN",
            "manifest unknown",
        ));
    }
    let cell = azure
        .0
        .backends
        .0
        .lock()
        .entry(host.to_owned())
        .or_default()
        .clone();
    let backend = cell.get_or_try_init(|| Backend::start(azure, host)).await?;
    let response = backend.forward(request, &token).await?;
    if let (Some(scope), Some((_, reference))) =
        (&needed, request.path().rsplit_once("/manifests/"))
        && let Some(registry) = azure.directory().registries.get_mut(host)
    {
        keep_count(registry, &scope.name, reference, &response);
    }
    Ok(if response.status() == StatusCode::UNAUTHORIZED {
        challenge(request, needed.as_ref())
    } else {
        response
    })
}

/// A repository is in the catalog for as long as it has a manifest.
fn keep_count(registry: &mut RegistryRecord, name: &str, reference: &str, response: &Response) {
    let pushed = response
        .headers()
        .get("docker-content-digest")
        .and_then(|digest| digest.to_str().ok());
    if let (StatusCode::CREATED, Some(digest)) = (response.status(), pushed) {
        registry.manifests.insert((name.into(), digest.into()));
        registry.catalog.insert(name.into());
        registry.lag = Lag::new(registry.switches.replica_lag);
    } else if response.status() == StatusCode::ACCEPTED {
        registry.manifests.remove(&(name.into(), reference.into()));
        if !registry
            .manifests
            .iter()
            .any(|(repository, _)| repository == name)
        {
            registry.catalog.remove(name);
        }
    }
}

fn needed_scope(request: &Request) -> Option<Scope> {
    let path = request.path().strip_prefix("/v2/")?;

    if let Some(repository) = path.strip_suffix("/tags/list") {
        return Scope::parse(&format!("repository:{repository}:metadata_read"));
    }
    let (repository, _) = ["/manifests/", "/blobs/", "/referrers/"]
        .iter()
        .find_map(|kind| path.rsplit_once(kind))?;
    let actions = match request.method {
        Method::GET | Method::HEAD => "pull",
        Method::DELETE => "delete",
        _ => "pull,push",
    };
    Scope::parse(&format!("repository:{repository}:{actions}"))
}

/// The token to show the real registry, which is the caller's own wherever that registry can judge it.
///
/// It cannot see expiry to the second, invalidation, `metadata_read`, a wildcard or absent claims.
fn backend_token(
    azure: &Azure,
    host: &str,
    request: &Request,
    needed: Option<&Scope>,
) -> Result<Option<String>> {
    let Some(bearer) = request.bearer() else {
        return Ok(None);
    };
    let held = azure
        .directory()
        .registry(host)
        .and_then(|registry| registry.token(bearer).cloned());
    let Some(Rights::Scopes(held)) = held.map(|token| token.rights) else {
        return Ok(None);
    };
    let Some(needed) = needed else {
        return Ok(Some(bearer.to_owned()));
    };

    let mut claims = claims_of(bearer)?;
    let lists_tags = needed.actions == ["metadata_read"];
    if !lists_tags && !claims["access"].is_null() && held.iter().all(|scope| scope.name != "*") {
        return Ok(Some(bearer.to_owned()));
    }
    if !needed
        .actions
        .iter()
        .all(|action| held.iter().any(|scope| scope.allows(needed, action)))
    {
        return Ok(None);
    }
    let actions = if lists_tags {
        vec!["pull".to_owned()]
    } else {
        needed.actions.clone()
    };
    claims["access"] = json!([Scope {
        actions,
        ..needed.clone()
    }]);
    azure.0.signer.sign(&claims).map(Some)
}

pub(super) fn challenge(request: &Request, needed: Option<&Scope>) -> Response {
    let host = &request.host;
    let scope = needed.map(|scope| {
        format!(
            r#",scope="{}:{}:{}""#,
            scope.kind,
            scope.name,
            scope.actions.join(",")
        )
    });
    let challenge = format!(
        r#"Bearer realm="https://{host}/oauth2/token",service="{host}"{}"#,
        scope.unwrap_or_default()
    );
    let detail: Option<Vec<_>> = needed.map(|scope| {
        scope
            .actions
            .iter()
            .map(|action| json!({"Type": scope.kind, "Name": scope.name, "Action": action}))
            .collect()
    });
    let body = json!({"errors": [{"code": "UNAUTHORIZED", "message": AUTHENTICATION_REQUIRED, "detail": detail}]});
    let headers = [
        ("www-authenticate", challenge.as_str()),
        ("docker-distribution-api-version", "registry/2.0"),
    ];
    (headers, json_reply(StatusCode::UNAUTHORIZED, &body)).into_response()
}

/// One real registry for each login server, started when it is first used.
#[derive(Default)]
pub(super) struct Backends(Mutex<HashMap<String, Arc<OnceCell<Backend>>>>);

struct Backend {
    client: reqwest::Client,
    _process: Child,
    _directory: TempDir,
}

impl Backend {
    async fn start(azure: &Azure, host: &str) -> Result<Self> {
        let directory = TempDir::with_prefix("registry-")?;
        let [config, socket, keys, log, storage] =
            ["config.yaml", "socket", "keys.pem", "log", "storage"]
                .map(|name| directory.path().join(name));
        let realm = format!("https://{host}/oauth2/token");
        let settings = json!({
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "storage": {"filesystem": {"rootdirectory": storage}, "delete": {"enabled": true}},
            "http": {"net": "unix", "addr": socket, "relativeurls": true},
            "auth": {"token": {"realm": realm, "service": host, "issuer": ISSUER, "rootcertbundle": keys}},
        });
        fs::write(&config, settings.to_string())?;
        fs::write(&keys, azure.0.signer.certificate.pem())?;
        let mut process = Command::new("docker-registry")
            .arg("serve")
            .arg(&config)
            .stdout(std::process::Stdio::null())
            .stderr(fs::File::create(&log)?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start docker-registry")?;
        while UnixStream::connect(&socket).await.is_err() {
            anyhow::ensure!(
                process.try_wait()?.is_none(),
                "docker-registry stopped: {}",
                fs::read_to_string(&log)?
            );
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let client = reqwest::Client::builder()
            .unix_socket(socket)
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self {
            client,
            _process: process,
            _directory: directory,
        })
    }

    async fn forward(&self, request: &Request, token: &str) -> Result<Response> {
        let mut headers = request.headers.clone();
        headers.remove(header::TRANSFER_ENCODING);
        headers.insert(
            header::AUTHORIZATION,
            HeaderValue::try_from(format!("Bearer {token}"))?,
        );
        let reply = self
            .client
            .request(
                request.method.clone(),
                format!("http://{}{}", request.host, request.uri),
            )
            .headers(headers)
            .body(request.body.clone())
            .send()
            .await?;
        Ok(axum::http::Response::from(reply).map(Body::new))
    }
}
