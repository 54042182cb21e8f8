//! Reads what a plan depends on, from Azure and the cluster. Nothing here changes anything.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{
    Federation, IdentityChoice, SetupRequest, issuer, names,
    observed::{FoundIdentity, ManagedIdentity, Observed},
    service_principal::{self, PrincipalFiles},
};
use crate::{
    azure::{
        Http, acr,
        arm::{
            Arm, Cluster, IDENTITIES, Ids, Registry, RegistryName, ResourceId, Subscription,
            search::{at_most_one, chosen, in_each},
        },
        claims::Claims,
    },
    config::{Cloud, Identity, Proof, Rights, credentials::CredentialsFile, syntax},
    k8s::{api, connect},
    rules::problem::Kind,
    tools::values_file::Values,
};

pub struct Discovery<'a> {
    http: &'a Http,
    arm: &'a Arm,
    cloud: &'a Cloud,
    request: &'a SetupRequest,
    subscriptions: Vec<Subscription>,
    tenant: String,
    pub registry: Registry,
}

impl<'a> Discovery<'a> {
    /// Finds the registry.
    pub async fn begin(http: &'a Http, arm: &'a Arm, request: &'a SetupRequest) -> Result<Self> {
        let cloud = &arm.cloud.cloud;
        if let RegistryName::Server(host) = &request.registry {
            ensure!(
                cloud.hosts(host),
                "{host} is not in the cloud that `az` is set to, whose registries end in {}; check \
                 the name, or run `az cloud set --name CLOUD` and `az login`",
                cloud.registry_suffix
            );
        }
        let subscriptions = arm.subscriptions().await?;
        let searched = chosen(&subscriptions, request.subscription.as_deref())?;
        let registry = arm.find_registry(&searched, &request.registry).await?;
        let home = searched
            .iter()
            .find(|subscription| subscription.id == registry.id.subscription);
        let home =
            home.context("the registry's id names another subscription than --subscription does")?;
        Ok(Self {
            http,
            arm,
            cloud,
            request,
            tenant: home.tenant_id.clone(),
            subscriptions,
            registry,
        })
    }

    /// Finds the identity, and the roles that it has. A `cluster` that is an error matters only
    /// to an identity that has to ask it.
    pub async fn finish(self, cluster: Result<kube::Config>, values: &Values) -> Result<Observed> {
        let identity = match &self.request.identity {
            IdentityChoice::Federated(federation) => {
                self.managed(federation, cluster, values).await?
            }
            IdentityChoice::ServicePrincipal(file) => self.service_principal(file).await?,
            IdentityChoice::Kubelet(name) => self.kubelet(name.as_deref(), cluster).await?,
        };
        let mut observed = Observed {
            cloud: self.cloud.clone(),
            tenant: self.tenant,
            registry: self.registry,
            identity,
            assignments: Vec::new(),
        };
        if let Some(ids) = observed.ids() {
            let scope = observed.registry.id.to_string();
            observed.assignments = self.arm.assignments(&scope, &ids.object_id).await?;
        }
        Ok(observed)
    }

    async fn managed(
        &self,
        federation: &Federation,
        cluster: Result<kube::Config>,
        values: &Values,
    ) -> Result<FoundIdentity> {
        let (issuer, own_keys) = match &federation.issuer {
            Some(issuer) => (issuer.clone(), None),
            None => read_issuer(cluster?).await?,
        };
        if !federation.skip_issuer_check
            && let Err(why) = issuer::check(self.http, &issuer, own_keys.as_ref()).await
        {
            bail!(Kind::Refused.because(format!(
                "Entra could not verify this cluster's tokens, because its issuer {issuer:?} {why}. \
                 Nothing was changed.\n\nPublish the issuer (on AKS: `az aks update -g GROUP -n CLUSTER --enable-oidc-issuer`), \
                 or pass --skip-issuer-check if only this machine cannot reach it. {}",
                service_principal::offer(&self.registry)
            )));
        }

        let id = self.identity_id(federation, &issuer, values).await?;
        let found = self.arm.identity(&id).await?;
        let credentials = match found {
            Some(_) => self.arm.credentials(&id).await?,
            None => Vec::new(),
        };
        Ok(FoundIdentity::Managed(ManagedIdentity {
            id,
            is_tagged: found.as_ref().is_some_and(|found| found.is_tagged),
            ids: found.map(|found| found.ids),
            issuer,
            credentials,
        }))
    }

    /// That of the identity which this cluster has, whoever made it and whatever they called the
    /// cluster. Failing one, the id that a new one gets.
    async fn identity_id(
        &self,
        federation: &Federation,
        issuer: &str,
        values: &Values,
    ) -> Result<ResourceId> {
        let (team, group) = (
            federation.team.as_deref(),
            federation.resource_group.as_ref(),
        );
        let default_name = || names::identity(federation.cluster_name.as_deref(), issuer, team);
        let new = ResourceId {
            kind: IDENTITIES,
            name: federation
                .identity_name
                .clone()
                .unwrap_or_else(default_name),
            group: group.unwrap_or(&self.registry.id.group).clone(),
            subscription: self.registry.id.subscription.clone(),
        };
        let is_named = federation.identity_name.is_some() || federation.cluster_name.is_some();
        if is_named && group.is_some() {
            return Ok(new);
        }
        // A run for another registry may have made it in another group.
        let mut found = self.arm.resources(&new.subscription, IDENTITIES).await?;
        found.retain(|one| {
            let is_it = if is_named {
                one.name.eq_ignore_ascii_case(&new.name)
            } else {
                names::is_identity(&one.name, issuer, team)
            };
            is_it && group.is_none_or(|group| one.group.eq_ignore_ascii_case(group))
        });
        if found.len() > 1 {
            let mut in_use = Vec::new();
            for id in &found {
                let managed = self.arm.identity(id).await?;
                let is_in_values = managed.is_some_and(|managed| {
                    values.uses(&json!({ "clientId": managed.ids.client_id }))
                });
                in_use.extend(is_in_values.then(|| id.clone()));
            }
            found = if in_use.is_empty() { found } else { in_use };
        }
        let advice = "pass --identity-name and --resource-group";
        Ok(at_most_one(found, ToString::to_string, advice)?.unwrap_or(new))
    }

    /// Its own token tells its object id, so no right in Microsoft Graph is needed.
    async fn service_principal(&self, path: &Path) -> Result<FoundIdentity> {
        let offer = || service_principal::offer(&self.registry);
        ensure!(
            path.exists(),
            "{} does not exist. {}",
            path.display(),
            offer()
        );
        let file = CredentialsFile::read(path).map_err(|why| anyhow!(why))?;
        let identity = Identity::CredentialsFile {
            path: path.into(),
            certificate: None,
            authority: None,
        };
        let token = acr::sign_in(self.http, self.cloud, &identity).await?;
        let claims = Claims::of(&token);
        let id = |claim| {
            let id = claims.text(claim).and_then(|id| syntax::guid(id).ok());
            id.with_context(|| format!("the service principal's token has no {claim} claim"))
        };
        ensure!(
            id("tid")? == self.tenant,
            "the service principal is in tenant {}, so it cannot have a role in the registry's, {}. {}",
            file.principal.tenant,
            self.tenant,
            offer()
        );

        // The registry also knows of roles that are custom, or held through a group.
        let assessment = async {
            let server = &self.registry.login_server;
            let refresh = acr::exchange(self.http, server, &token).await?;
            acr::assess(self.http, server, &Rights::PullOnly, &refresh, None).await
        };
        Ok(FoundIdentity::ServicePrincipal {
            ids: Ids {
                client_id: file.principal.client_id,
                object_id: id("oid")?,
            },
            files: PrincipalFiles {
                credentials: path.into(),
                certificate: match file.proof {
                    Some(Proof::CertificateFile(path)) => Some(path),
                    _ => None,
                },
            },
            can_write: assessment
                .await
                .is_err_and(|problem| problem.kind == Kind::Withheld),
        })
    }

    async fn kubelet(
        &self,
        given: Option<&str>,
        cluster: Result<kube::Config>,
    ) -> Result<FoundIdentity> {
        let wanted = match given {
            Some(name) => name.to_owned(),
            None => cluster?.cluster_url.host().unwrap_or_default().to_owned(),
        };
        let is_wanted = |cluster: &Cluster| {
            let mut names = cluster.hosts.iter().chain([&cluster.id.name]);
            cluster.id.is(&wanted) || names.any(|name| name.eq_ignore_ascii_case(&wanted))
        };
        // --subscription settles a name that several have, but the cluster need not share the registry's.
        let preferred = chosen(&self.subscriptions, self.request.subscription.as_deref())?;
        let others = self
            .subscriptions
            .iter()
            .filter(|one| !preferred.iter().any(|chosen| chosen.id == one.id));
        let others: Vec<_> = others.cloned().collect();
        let (mut clusters, mut unread) = in_each(&preferred, |id| self.arm.clusters(id)).await?;
        clusters.retain(is_wanted);
        if clusters.is_empty() && !others.is_empty() {
            (clusters, unread) = in_each(&others, |id| self.arm.clusters(id)).await?;
            clusters.retain(is_wanted);
        }
        let advice = "pass its name or resource id: --kubelet-identity CLUSTER";
        let cluster =
            at_most_one(clusters, |cluster| cluster.id.to_string(), advice)?.ok_or_else(|| {
                Kind::Refused.because(format!(
                    "No AKS cluster that you can see is {wanted:?}; {advice}.{unread}"
                ))
            })?;
        let (id, ids) = cluster.kubelet.ok_or_else(|| {
            Kind::Refused.because(format!(
                "{} has no kubelet identity, because it uses a service principal. Leave out --kubelet-identity.",
                cluster.id.name
            ))
        })?;
        Ok(FoundIdentity::Kubelet { id, ids })
    }
}

/// The issuer of the cluster's tokens, and the keys that sign them.
async fn read_issuer(config: kube::Config) -> Result<(String, Option<Value>)> {
    let client = connect::client(config, &[])?;
    let get = async |path: &str| -> Result<Value> {
        let request = axum::http::Request::get(path).body(Vec::new())?;
        api::call(client.request(request))
            .await
            .map_err(|error| anyhow!("{error}"))
    };
    let unknown = "cannot read the cluster's OIDC issuer; check the kubeconfig, or pass --issuer";
    let document = get(issuer::DISCOVERY_PATH).await.context(unknown)?;
    let issuer = document["issuer"].as_str().context(unknown)?;
    Ok((issuer.into(), get("/openid/v1/jwks").await.ok()))
}
