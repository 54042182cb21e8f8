//! From a kubeconfig or a pod's account to a client, with errors that quote no credential.

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper::Uri;
use kube::{
    Client, Config,
    client::AuthError,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// The file at `path`, or else what kubectl would read.
pub fn kubeconfig(path: Option<&Path>) -> Result<Kubeconfig> {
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
pub async fn config(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let options = KubeConfigOptions {
        context: context.map(Into::into),
        ..KubeConfigOptions::default()
    };
    let of_file = async {
        let config = Config::from_custom_kubeconfig(kubeconfig(path)?, &options).await;
        config.context("cannot use the kubeconfig")
    };
    match of_file.await {
        Err(error) if path.is_none() && context.is_none() => {
            Config::incluster().map_err(|_| error.context("found no cluster"))
        }
        result => result,
    }
}

pub fn client(mut config: Config) -> Result<Client> {
    config.proxy_url = config
        .proxy_url
        .map(|url| proxy(&url.to_string()))
        .transpose()?;
    let plugin = config
        .auth_info
        .exec
        .as_ref()
        .and_then(|exec| exec.command.clone());
    match (Client::try_from(config), plugin) {
        (Err(kube::Error::Auth(AuthError::AuthExecStart(error))), Some(plugin))
            if error.kind() == ErrorKind::NotFound =>
        {
            bail!("the kubeconfig signs in with {plugin}, which is not installed or not on PATH")
        }
        (client, _) => client.context("cannot set up the Kubernetes client"),
    }
}

/// As kubectl reads it. The error does not quote it, since it may hold a password.
fn proxy(text: &str) -> Result<Uri> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url: Uri = format!("{scheme}{text}")
        .parse()
        .context("the proxy's address is not a URL")?;
    ensure!(
        matches!(
            url.scheme_str(),
            Some("http" | "https" | "socks5" | "socks5h")
        ),
        "the proxy in HTTPS_PROXY or the kubeconfig must be http://, https:// or socks5://"
    );
    Ok(url)
}
