//! Secrets of pullkey's that no installation keeps any more, such as those of a former `secretName`.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt, api::ListParams};

use super::installation::Installation;
use crate::{
    config::{ARGOCD_SECRET_TYPE, Grant, Host},
    k8s::{api, pods, secrets},
    rules::{
        secret::{DOCKER_CONFIG_TYPE, adoption, argocd::Form, record::EXPIRES_AT},
        stuck::pod::Workload,
    },
};

#[derive(Clone)]
pub struct Leftover {
    pub namespace: String,
    pub name: String,
    /// For one of Argo CD's: the name of the installation that wrote it, and its registry.
    pub origin: Option<(String, Host)>,
    /// The pods that list it, as far as the caller can see.
    pub pods: Vec<String>,
}

/// The names of the pods that list each Secret, by its namespace and name.
#[derive(Default)]
pub struct SecretUsers(HashMap<(String, String), Vec<String>>);

impl SecretUsers {
    pub fn add(&mut self, pod: &Workload) {
        for secret in BTreeSet::from_iter(&pod.pull_secrets) {
            let key = (pod.namespace.clone(), secret.clone());
            self.0.entry(key).or_default().push(pod.name.clone());
        }
    }

    /// As far as the caller can see.
    async fn read(client: &Client, only: Option<&str>) -> Self {
        let (all, mut users) = (api::within(client, only), Self::default());
        let note = |pod: &Workload| {
            users.add(pod);
            false
        };
        pods::list(&all, ListParams::default(), note).await.ok();
        users
    }
}

/// `installed` has to be every installation in the cluster.
pub async fn find(
    client: &Client,
    only: Option<&str>,
    installed: &[Installation],
) -> api::Result<Vec<Leftover>> {
    let keep = |secret| Leftover::candidate(&secret);
    let candidates = api::list(&api::within(client, only), secrets::ours(), keep).await?;
    Ok(among(client, only, candidates, installed, None).await)
}

/// Like [`find`], for a caller who has listed pullkey's Secrets already, and perhaps the pods.
pub async fn among(
    client: &Client,
    only: Option<&str>,
    mut left: Vec<Leftover>,
    installed: &[Installation],
    users: Option<SecretUsers>,
) -> Vec<Leftover> {
    left.retain(|one| !one.is_kept(installed));
    let SecretUsers(mut users) = match users {
        None if !left.is_empty() => SecretUsers::read(client, only).await,
        known => known.unwrap_or_default(),
    };
    for one in &mut left {
        let key = (one.namespace.clone(), one.name.clone());
        one.pods = users.remove(&key).unwrap_or_default();
    }
    left
}

/// Whether an installation keeps this Secret of Argo CD's, or may.
pub fn is_kept_for_argocd(namespace: &str, name: &str, installed: &[Installation]) -> bool {
    let mut configurations = installed
        .iter()
        .flat_map(|one| one.configurations().map(move |settings| (one, settings)));
    configurations.any(|(one, settings)| {
        let Ok(settings) = settings else {
            return true;
        };
        let mut here = settings
            .argocd
            .iter()
            .filter(|argocd| argocd.namespace == namespace);
        here.any(|argocd| {
            let is_it = |grant: &Grant, form: &Form| {
                form.secret_name(&one.location.name, &grant.server) == name
            };
            let forms = Form::wanted_by(argocd);
            argocd
                .registries
                .iter()
                .any(|grant| forms.iter().any(|form| is_it(grant, form)))
        })
    })
}

impl Leftover {
    /// One of pullkey's Secrets, if it would be a leftover where no installation keeps it.
    pub fn candidate(secret: &Secret) -> Option<Self> {
        let name = secret.name_any();
        let origin = if secret.labels().contains_key(ARGOCD_SECRET_TYPE) {
            let url = str::from_utf8(&secret.data.as_ref()?.get("url")?.0).ok()?;
            let server: Host = url.parse().ok()?;
            let writer = Form::ALL
                .iter()
                .find_map(|form| name.strip_suffix(&form.secret_name("", &server)))?;
            Some((writer.into(), server))
        } else {
            let notes = secret.annotations();
            // Clean-up leaves an adopted Secret empty, for the ServiceAccounts that listed it before.
            let is_done =
                !notes.contains_key(EXPIRES_AT) && adoption::listed_by(notes).next().is_some();
            if is_done || secret.type_.as_deref() != Some(DOCKER_CONFIG_TYPE) {
                return None;
            }
            None
        };
        Some(Self {
            namespace: secret.namespace()?,
            name,
            origin,
            pods: Vec::new(),
        })
    }

    fn is_kept(&self, installed: &[Installation]) -> bool {
        if self.origin.is_some() {
            return is_kept_for_argocd(&self.namespace, &self.name, installed);
        }
        let mut configurations = installed.iter().flat_map(Installation::configurations);
        configurations.any(|settings| {
            settings
                .as_ref()
                .map_or(true, |settings| settings.secret_name == self.name)
        })
    }
}
