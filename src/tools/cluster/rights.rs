//! Whether pullkey's own account may do what its configuration asks of it.

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{Api, Client, api::PostParams};

use super::installation::Location;
use crate::{
    config::Settings,
    k8s::api,
    rules::{admission::account::BINDING_ACCOUNT, secret::argocd::Form},
};

const ON_SECRETS: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

struct Need<'a> {
    verbs: &'static [&'static str],
    /// As `kubectl auth can-i` writes it: `RESOURCE[.GROUP][/SUBRESOURCE]`.
    resource: &'static str,
    name: Option<String>,
    namespace: Option<&'a str>,
}

/// What the account of the installation at `own` may not do, such as `list, watch namespaces`.
pub async fn missing(
    client: &Client,
    own: &Location,
    settings: &Settings,
) -> api::Result<Vec<String>> {
    let needs = needs(own, settings);
    let missing = try_join_all(needs.iter().map(|need| need.missing(client, own))).await?;
    Ok(missing.into_iter().flatten().collect())
}

fn needs<'a>(Location { namespace, name }: &'a Location, settings: &'a Settings) -> Vec<Need<'a>> {
    let (namespace, name) = (namespace.as_str(), name.as_str());
    let need = |verbs, resource, name: Option<&str>, namespace| Need {
        verbs,
        resource,
        name: name.map(Into::into),
        namespace,
    };
    let mut needs = vec![
        need(&["get", "list", "watch"], "namespaces", None, None),
        need(
            &["get", "list", "watch", "patch"],
            "serviceaccounts",
            None,
            None,
        ),
        need(ON_SECRETS, "secrets", Some(&settings.secret_name), None),
        need(
            &["get", "watch", "patch"],
            "mutatingwebhookconfigurations.admissionregistration.k8s.io",
            Some(name),
            None,
        ),
        need(&["create"], "events.events.k8s.io", None, None),
        need(
            &["get", "patch"],
            "leases.coordination.k8s.io",
            Some(name),
            Some(namespace),
        ),
    ];
    if settings
        .registry_identities
        .iter()
        .any(|login| login.is_per_namespace())
    {
        needs.push(need(
            &["create"],
            "serviceaccounts/token",
            Some(BINDING_ACCOUNT),
            None,
        ));
    }
    if settings.repair_pods {
        needs.push(need(&["list", "watch", "delete"], "pods", None, None));
    } else if settings.has_prefix() {
        needs.push(need(&["list", "watch"], "pods", None, None));
    }
    if let Some(argocd) = &settings.argocd {
        // One role covers them all.
        let secret = argocd
            .registries
            .first()
            .map(|grant| Form::Oci.secret_name(name, &grant.server));
        needs.push(need(
            ON_SECRETS,
            "secrets",
            secret.as_deref(),
            Some(&argocd.namespace),
        ));
    }
    needs
}

impl Need<'_> {
    async fn missing(&self, client: &Client, own: &Location) -> api::Result<Option<String>> {
        let answers =
            try_join_all(self.verbs.iter().map(|verb| self.is_met(client, own, verb))).await?;
        let refused = self.verbs.iter().zip(answers).filter(|(_, is_met)| !is_met);
        let verbs: Vec<_> = refused.map(|(verb, _)| *verb).collect();
        let resource = self.resource.split('.').next().unwrap_or_default();
        let name = self
            .name
            .as_ref()
            .map(|name| format!(" named {name}"))
            .unwrap_or_default();
        Ok((!verbs.is_empty()).then(|| format!("{} {resource}{name}", verbs.join(", "))))
    }

    async fn is_met(
        &self,
        client: &Client,
        Location { namespace, name }: &Location,
        verb: &str,
    ) -> api::Result<bool> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let groups = [
            "authenticated",
            "serviceaccounts",
            &format!("serviceaccounts:{namespace}"),
        ];
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{name}")),
                groups: Some(groups.map(|group| format!("system:{group}")).into()),
                resource_attributes: Some(ResourceAttributes {
                    verb: Some(verb.into()),
                    group: Some(group.into()),
                    resource: Some(resource.into()),
                    subresource: Some(subresource.into()),
                    name: self.name.clone(),
                    namespace: self.namespace.map(Into::into),
                    ..ResourceAttributes::default()
                }),
                ..SubjectAccessReviewSpec::default()
            },
            ..SubjectAccessReview::default()
        };
        let answer =
            api::call(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_have_to_be_watched_only_for_a_prefix_in_registries() {
        for (yaml, expected) in [
            (
                "registries: [{server: a.azurecr.io, repositories: [shop/api]}]",
                &[][..],
            ),
            (
                "argocd: {namespace: argocd, registries: [{server: a.azurecr.io, repositories: [shop/*]}]}",
                &[],
            ),
            (
                "registries: [{server: a.azurecr.io, repositories: [shop/*]}]",
                &["list", "watch"],
            ),
            (
                "registries: [{server: a.azurecr.io, addRepositories: [base/*]}, {server: a.azurecr.io, repositories: [api]}]",
                &["list", "watch"],
            ),
        ] {
            let settings = Settings::example(yaml);
            let location = "system/pullkey".parse().unwrap();
            let needs = needs(&location, &settings);
            let on_pods = needs.iter().find(|need| need.resource == "pods");
            assert_eq!(
                on_pods.map_or(&[][..], |need| need.verbs),
                expected,
                "{yaml}"
            );
        }
    }
}
