//! Where the cluster is and how to sign in.
//!
//! kube parses and merges the files. Its loader is not used, because as of kube 5.3 it:
//!
//! - falls back to the pod's own cluster when a kubeconfig is broken;
//! - quotes the lines around a syntax error, which may hold a token;
//! - fails on files that kubectl takes, with a server that has no scheme, base64 on several lines,
//!   an empty `tls-server-name`, or a token file that ends in a line break;
//! - ignores `NO_PROXY` without its proxy features, and with them refuses a trailing comma.

use std::{
    env, fs,
    io::ErrorKind,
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
use crate::config::proxy::{
    Proxy, {self},
};

/// A pod's own account stands in only when no kubeconfig was asked for or found.
pub fn config(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    Search::of_process(path).config(context, || Config::incluster().ok())
}

/// Where to look for a kubeconfig.
enum Search {
    /// The file of `--kubeconfig`.
    Flag(PathBuf),
    /// The files of `KUBECONFIG`, which are merged.
    Variable(Vec<PathBuf>),
    /// `~/.kube/config`, if there is a home directory.
    Home(Option<PathBuf>),
}

impl Search {
    fn of_process(flag: Option<&Path>) -> Self {
        let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        match (flag, variable) {
            (Some(path), _) => Self::Flag(path.into()),
            (None, Some(paths)) => Self::Variable(env::split_paths(&paths).collect()),
            (None, None) => {
                Self::Home(env::home_dir().map(|home| home.join(".kube").join("config")))
            }
        }
    }

    fn config(
        &self,
        context: Option<&str>,
        of_pod: impl FnOnce() -> Option<Config>,
    ) -> Result<Config> {
        // A kubeconfig that cannot be used must stop the command. It names some cluster, and
        // `cleanup` or `repair` would otherwise act on the pod's.
        if context.is_none()
            && !self.is_asked_for_or_found()
            && let Some(config) = of_pod()
        {
            return Ok(config);
        }
        let file = self.read().context("found no cluster")?;
        select(file, context).context("cannot use the kubeconfig")
    }

    /// Whether the user has named a file, or has anything at the usual path, even a broken link.
    fn is_asked_for_or_found(&self) -> bool {
        let is_absent = |path: &PathBuf| {
            path.symlink_metadata().is_err_and(|error| {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            })
        };
        !matches!(self, Self::Home(path) if path.iter().all(is_absent))
    }

    fn read(&self) -> Result<Kubeconfig> {
        let paths = match self {
            Self::Flag(path) => return read(path),
            Self::Variable(paths) => paths.as_slice(),
            Self::Home(path) => path.as_slice(),
        };
        // kubectl also passes over a file that is not there.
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
}

fn read(path: &Path) -> Result<Kubeconfig> {
    let read = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser quotes the lines around the fault, which may hold a token.
        KubeconfigError::Parse(_) => anyhow!("it is not valid; `kubectl config view` says where"),
        error => error.into(),
    });
    read.with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}

/// The cluster and the user of `context`, or else of the file's current context.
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
    config.auth_info = with_usable_token(user.and_then(|user| user.auth_info).unwrap_or_default());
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

/// Drops an empty token and trims a token file's text, as kubectl does. kube would send both as they are.
fn with_usable_token(mut user: AuthInfo) -> AuthInfo {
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

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_CLUSTER: &str = "https://own.test/";
    const WITHOUT_CURRENT_CONTEXT: &str = "contexts: [{name: a, context: {cluster: a}}]\n\
        clusters: [{name: a, cluster: {server: 'https://other.test', proxy-url: 'http://proxy.test'}}]\n";

    /// The server that a process in a pod would use.
    fn server_in_pod(search: &Search, context: Option<&str>) -> Result<String> {
        let of_pod = || Some(Config::new(OWN_CLUSTER.parse().unwrap()));
        Ok(search.config(context, of_pod)?.cluster_url.to_string())
    }

    #[test]
    fn a_kubeconfig_that_cannot_be_used_never_selects_the_pods_cluster() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = || file.path().to_owned();
        for (text, words) in [
            ("users: [}", "is not valid"),
            ("", "no current context"),
            (WITHOUT_CURRENT_CONTEXT, "no current context"),
            ("current-context: a", "no context a"),
            (
                "{current-context: a, contexts: [{name: a, context: {cluster: b}}]}",
                "no cluster b",
            ),
        ] {
            fs::write(&file, text).unwrap();
            for search in [
                Search::Flag(path()),
                Search::Variable(vec![path()]),
                Search::Home(Some(path())),
            ] {
                let error = format!("{:#}", server_in_pod(&search, None).unwrap_err());
                assert!(error.contains(words), "{text}: {error}");
            }
        }
    }

    #[test]
    fn the_pods_account_stands_in_only_when_no_kubeconfig_is_asked_for_or_found() {
        let home = tempfile::tempdir().unwrap();
        let path = || home.path().join("config");
        let usual = Search::Home(Some(path()));
        assert_eq!(server_in_pod(&usual, None).unwrap(), OWN_CLUSTER);
        assert_eq!(
            server_in_pod(&Search::Home(None), None).unwrap(),
            OWN_CLUSTER
        );
        assert!(server_in_pod(&usual, Some("a")).is_err());
        assert!(server_in_pod(&Search::Flag(path()), None).is_err());
        assert!(server_in_pod(&Search::Variable(vec![path()]), None).is_err());

        fs::write(
            path(),
            format!("{WITHOUT_CURRENT_CONTEXT}current-context: a"),
        )
        .unwrap();
        assert_eq!(server_in_pod(&usual, None).unwrap(), "https://other.test/");
    }

    #[cfg(unix)]
    #[test]
    fn a_broken_link_at_the_usual_path_counts_as_a_kubeconfig() {
        let home = tempfile::tempdir().unwrap();
        let link = home.path().join("config");
        std::os::unix::fs::symlink("unmounted", &link).unwrap();
        assert!(server_in_pod(&Search::Home(Some(link)), None).is_err());
    }
}
