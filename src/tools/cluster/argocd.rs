//! The Secrets that an installation keeps for Argo CD, and whether Image Updater is in a namespace.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Client;

use super::installation::Location;
use crate::{
    config::{ArgoCd, Grant},
    k8s::api,
    rules::secret::{Layout, Observed, Template, argocd::Form, credential::Credential},
};

const IMAGE_UPDATER_CONFIG: &str = "argocd-image-updater-config";

pub struct ArgoCdSecret {
    pub name: String,
    pub grant: Arc<Grant>,
    /// `Ok(None)` if it does not exist.
    pub observed: api::Result<Option<Observed>>,
    pub credential: Option<Credential>,
}

/// One for each registry in each form.
pub async fn secrets(client: &Client, location: &Location, argocd: &ArgoCd) -> Vec<ArgoCdSecret> {
    let read = async |(grant, form): (&Arc<Grant>, &Form)| {
        let name = form.secret_name(&location.name, &grant.server);
        let template = Template::plain(&name, Layout::ArgoCd(*form, grant.server.clone()));
        let found = api::get::<Secret>(client, &argocd.namespace, &name).await;
        let mut live = found.iter().flatten();
        ArgoCdSecret {
            credential: live.find_map(|live| template.read(live, &[]).credentials.pop()),
            observed: found.map(|live| live.map(|live| template.inspect(&live))),
            grant: grant.clone(),
            name,
        }
    };
    let forms = |grant| {
        Form::wanted_by(argocd)
            .iter()
            .map(move |form| (grant, form))
    };
    join_all(argocd.registries.iter().flat_map(forms).map(read)).await
}

/// Image Updater's `registries.conf`, if it runs in the namespace and the user may see that.
pub async fn image_updater(client: &Client, namespace: &str) -> Option<String> {
    let found = api::get::<ConfigMap>(client, namespace, IMAGE_UPDATER_CONFIG).await;
    let mut data = found.ok()??.data.unwrap_or_default();
    Some(data.remove("registries.conf").unwrap_or_default())
}
