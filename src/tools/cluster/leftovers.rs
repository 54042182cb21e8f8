//! Secrets of pullkey's that no installation keeps any more, such as those of a former `secretName`.

use std::collections::BTreeSet;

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

pub struct Leftover {
    pub namespace: String,
    pub name: String,
    /// For one of Argo CD's: the name of the installation that wrote it, and its registry.
    pub origin: Option<(String, Host)>,
    /// The pods that list it, as far as the caller can see.
    pub pods: Vec<String>,
}

/// `installed` has to be every installation in the cluster.
pub async fn find(
    client: &Client,
    only: Option<&str>,
    installed: &[Installation],
) -> api::Result<Vec<Leftover>> {
    let keep = |secret| Leftover::of(&secret, installed);
    let mut left = api::list(&api::within(client, only), secrets::ours(), keep).await?;
    let names: BTreeSet<_> = left.iter().map(|one| one.name.clone()).collect();
    if !names.is_empty() {
        let lists_one = |pod: &Workload| names.iter().any(|name| pod.lists(name));
        let users = pods::list(&api::within(client, only), ListParams::default(), lists_one)
            .await
            .unwrap_or_default();
        for one in &mut left {
            let own = users
                .iter()
                .filter(|pod| pod.namespace == one.namespace && pod.lists(&one.name));
            one.pods.extend(own.map(|pod| pod.name.clone()));
        }
    }
    Ok(left)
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
    fn of(secret: &Secret, installed: &[Installation]) -> Option<Self> {
        let (namespace, name) = (secret.namespace()?, secret.name_any());
        if secret.labels().contains_key(ARGOCD_SECRET_TYPE) {
            let url = str::from_utf8(&secret.data.as_ref()?.get("url")?.0).ok()?;
            let server: Host = url.parse().ok()?;
            let writer = Form::ALL
                .iter()
                .find_map(|form| name.strip_suffix(&form.secret_name("", &server)))?;
            let origin = Some((writer.into(), server));
            return (!is_kept_for_argocd(&namespace, &name, installed)).then_some(Self {
                namespace,
                name,
                origin,
                pods: Vec::new(),
            });
        }
        let notes = secret.annotations();
        // Clean-up leaves an adopted Secret empty, for the ServiceAccounts that listed it before.
        let is_done =
            !notes.contains_key(EXPIRES_AT) && adoption::listed_by(notes).next().is_some();
        let is_kept = installed
            .iter()
            .flat_map(Installation::configurations)
            .any(|settings| {
                settings
                    .as_ref()
                    .map_or(true, |settings| settings.secret_name == name)
            });
        let is_left = secret.type_.as_deref() == Some(DOCKER_CONFIG_TYPE) && !is_kept && !is_done;
        is_left.then_some(Self {
            namespace,
            name,
            origin: None,
            pods: Vec::new(),
        })
    }
}
