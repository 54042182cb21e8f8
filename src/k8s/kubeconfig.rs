//! Where the cluster is and how to sign in, with errors that quote no credential.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, Kubeconfig, KubeconfigError},
};
use secrecy::ExposeSecret;

use super::certificate::certificates;
use crate::config::proxy::{self, Proxy};

/// The file at `path`, or else what kubectl would read.
pub fn find(path: Option<&Path>) -> Result<Kubeconfig> {
    if let Some(path) = path {
        return read(path);
    }
    let listed = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let paths: Vec<PathBuf> = match listed {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube").join("config"))),
    };
    // As kubectl, pass over a file that is not there.
    let mut found = paths
        .iter()
        .filter(|path| path.try_exists().unwrap_or(true));
    let first = found.next().with_context(|| {
        let paths: Vec<_> = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        format!(
            "there is no kubeconfig at {}; set KUBECONFIG, or pass --kubeconfig",
            paths.join(" or ")
        )
    })?;
    found.try_fold(read(first)?, |merged, path| Ok(merged.merge(read(path)?)?))
}

fn read(path: &Path) -> Result<Kubeconfig> {
    let read = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser quotes the lines around the fault, which may hold a token.
        KubeconfigError::Parse(_) => anyhow!("it is not valid; `kubectl config view` says where"),
        error => error.into(),
    });
    read.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// With neither argument, a pod's own account stands in for the kubeconfig.
pub fn config(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let of_file =
        find(path).and_then(|file| select(file, context).context("cannot use the kubeconfig"));
    match of_file {
        Err(error) if path.is_none() && context.is_none() => {
            Config::incluster().map_err(|_| error.context("found no cluster"))
        }
        result => result,
    }
}

/// kube's own loader reads `NO_PROXY` too, and refuses some that kubectl takes.
fn select(file: Kubeconfig, context: Option<&str>) -> Result<Config> {
    let name = context
        .or(file.current_context.as_deref())
        .filter(|name| !name.is_empty());
    let name = name.context("it has no current context; pass --context")?;
    let context = file
        .contexts
        .iter()
        .find(|one| one.name == name)
        .and_then(|one| one.context.clone());
    let context = context.with_context(|| format!("it has no context {name}"))?;
    let cluster = file
        .clusters
        .into_iter()
        .find(|one| one.name == context.cluster)
        .and_then(|one| one.cluster);
    let cluster = cluster.with_context(|| format!("it has no cluster {}", context.cluster))?;
    let user = file
        .auth_infos
        .into_iter()
        .find(|one| Some(&one.name) == context.user.as_ref());

    let server = cluster
        .server
        .as_deref()
        .context("its cluster has no server")?;
    let scheme = if server.contains("://") {
        ""
    } else {
        "https://"
    };
    let mut config = Config::new(
        format!("{scheme}{server}")
            .parse()
            .context("its cluster's server is not a URL")?,
    );
    config.auth_info = tidy(user.and_then(|user| user.auth_info).unwrap_or_default());
    if let Some(exec) = config
        .auth_info
        .exec
        .as_mut()
        .filter(|exec| exec.provide_cluster_info)
    {
        exec.cluster = Some((&cluster).try_into()?);
    }
    if let Some(namespace) = context.namespace.filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    if let Some(pem) = pem(
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.as_deref(),
    )? {
        let roots = certificates(&pem).map_err(|why| anyhow!("its CA {why}"))?;
        config.root_cert = Some(roots.iter().map(|root| root.to_vec()).collect());
    }
    let (host, port) = (
        config.cluster_url.host().unwrap_or_default(),
        config.cluster_url.port_u16().unwrap_or(443),
    );
    config.proxy_url = match cluster.proxy_url.filter(|own| !own.is_empty()) {
        Some(own) => Some(proxy::address(&own)?),
        None => Proxy::of_process(&proxy::VARIABLES)?
            .filter(|proxy| proxy.serves(host, port))
            .map(|proxy| proxy.address),
    };
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.filter(|name| !name.is_empty());
    Ok(config)
}

/// kube would send an empty token, and the line end of a token's file.
fn tidy(mut user: AuthInfo) -> AuthInfo {
    user.token.take_if(|token| token.expose_secret().is_empty());
    user.token_file.take_if(|path| path.is_empty());
    let written = user
        .token_file
        .as_ref()
        .and_then(|path| fs::read_to_string(path).ok());
    if let Some(token) = written.filter(|token| token.trim() != token) {
        (user.token, user.token_file) = (Some(token.trim().into()), None);
    }
    user
}

/// A certificate or a key, which a kubeconfig gives in base64 or as a path.
pub fn pem(data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>> {
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        let bytes = BASE64_STANDARD.decode(data.replace(['\r', '\n'], ""));
        return bytes
            .map(Some)
            .map_err(|_| anyhow!("a certificate or key in it is not base64"));
    }
    let read = |path| fs::read(path).with_context(|| format!("cannot read {path}"));
    path.filter(|path| !path.is_empty()).map(read).transpose()
}
