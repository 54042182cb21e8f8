//! Argo CD's Secrets that an upgrade leaves behind. The new release has no right to delete them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::DeleteParams};

use crate::{
    config::Host,
    k8s::api,
    rules::secret::{argocd::Form, is_ours},
    tools::{
        access::sources::Policy,
        cluster::installation::Location,
        step::{Action, Step},
    },
};

pub struct SurplusSecret {
    namespace: String,
    name: String,
    form: Form,
    server: Host,
}

impl SurplusSecret {
    /// Those that exist for a registry of one of the `known` policies, and that `wanted` does not keep.
    pub async fn find<'a>(
        client: &Client,
        location: &Location,
        known: impl Iterator<Item = &'a Policy>,
        wanted: &Policy,
    ) -> Result<Vec<Self>> {
        let mut candidates = BTreeMap::new();
        for policy in known {
            candidates.extend(Self::by_name(location, policy, |_| true));
        }
        let forms = wanted.settings.argocd.as_ref().map(Form::wanted_by);
        for (key, _) in Self::by_name(location, wanted, |form| {
            forms.is_some_and(|all| all.contains(form))
        }) {
            candidates.remove(&key);
        }
        let mut found = Vec::new();
        for ((namespace, name), candidate) in candidates {
            let live = api::get::<Secret>(client, &namespace, &name).await;
            let live = live.with_context(|| format!("cannot read Secret {namespace}/{name}"))?;
            found.extend(
                live.filter(|live| is_ours(&live.metadata))
                    .and(Some(candidate)),
            );
        }
        Ok(found)
    }

    fn by_name(
        location: &Location,
        policy: &Policy,
        has_form: impl Fn(&Form) -> bool,
    ) -> BTreeMap<(String, String), Self> {
        let mut all = BTreeMap::new();
        let Some(argocd) = &policy.settings.argocd else {
            return all;
        };
        for grant in &argocd.registries {
            for form in Form::ALL.into_iter().filter(&has_form) {
                let secret = Self {
                    namespace: argocd.namespace.clone(),
                    name: form.secret_name(&location.name, &grant.server),
                    form,
                    server: grant.server.clone(),
                };
                all.insert((secret.namespace.clone(), secret.name.clone()), secret);
            }
        }
        all
    }

    pub fn step(&self) -> Step {
        let step = Action::Remove.on(
            "Argo CD Secret",
            format!("{}/{}", self.namespace, self.name),
        );
        match self.form {
            Form::HelmRoot => step.with(format!(
                "an Application whose repoURL is {} with no path needs it, and argocd.bareHost: true keeps it",
                self.server
            )),
            Form::Helm | Form::Oci => step,
        }
    }

    pub async fn delete(&self, client: &Client) -> Result<()> {
        let Self {
            namespace, name, ..
        } = self;
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        let deletion = api::call(secrets.delete_opt(name, &DeleteParams::default())).await;
        deletion.with_context(|| format!("cannot delete Secret {namespace}/{name}"))?;
        Ok(())
    }
}
