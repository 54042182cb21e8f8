//! Reads what a plan depends on, from Azure and the cluster. Nothing here changes anything.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, stream};
use serde_json::Value;

use super::{
    Federation, RegistryName, Request, Route, issuer, names,
    plan::{Found, Observed},
    render::commands,
};
use crate::{
    azure::{
        Http, acr,
        arm::{
            ActiveCloud, Arm, Cluster, IDENTITIES, Ids, REGISTRIES, Registry, ResourceId,
            Subscription,
        },
        claims::Claims,
    },
    config::{Cloud, Host, Identity, Proof, Rights, credentials::CredentialsFile, syntax},
    k8s::{api, connect},
    rules::problem::{Kind, Problem},
};

const CONCURRENCY: usize = 8;

/// The cluster of the current context.
pub struct Kubernetes {
    pub name: String,
    /// An error matters only to a route that needs the cluster.
    pub config: Result<kube::Config>,
}

pub struct Discovery<'a> {
    http: &'a Http,
    arm: &'a Arm<'a>,
    cloud: &'a Cloud,
    request: &'a Request,
    subscriptions: Vec<Subscription>,
    tenant: String,
    pub registry: Registry,
}

impl<'a> Discovery<'a> {
    /// Finds the registry.
    pub async fn begin(
        http: &'a Http,
        arm: &'a Arm<'a>,
        cloud: &'a Cloud,
        request: &'a Request,
    ) -> Result<Self> {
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
        let registry = find_registry(arm, &searched, &request.registry).await?;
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

    /// Finds the identity, and the roles that it has.
    pub async fn finish(self, kubernetes: Kubernetes) -> Result<Observed> {
        let found = match &self.request.route {
            Route::Federated(federation) => self.managed(federation, kubernetes).await?,
            Route::ServicePrincipal(file) => self.service_principal(file).await?,
            Route::Kubelet(cluster) => self.kubelet(cluster.as_deref(), kubernetes).await?,
        };
        let assignments = match found.ids() {
            Some(ids) => {
                self.arm
                    .assignments(&self.registry.id.to_string(), &ids.object_id)
                    .await?
            }
            None => Vec::new(),
        };
        Ok(Observed {
            cloud: self.cloud.clone(),
            tenant: self.tenant,
            registry: self.registry,
            found,
            assignments,
            own_image: None,
        })
    }

    async fn managed(&self, federation: &Federation, kubernetes: Kubernetes) -> Result<Found> {
        let (issuer, own_keys) = match &federation.issuer {
            Some(issuer) => (issuer.clone(), None),
            None => read_issuer(kubernetes.config?).await?,
        };
        if !federation.skip_issuer_check
            && let Err(why) = issuer::check(self.http, &issuer, own_keys.as_ref()).await
        {
            bail!(Kind::Refused.because(format!(
                "Entra could not verify this cluster's tokens, because its issuer {issuer:?} {why}. \
                 Nothing was changed.\n\nPublish the issuer (on AKS: `az aks update -g GROUP -n CLUSTER --enable-oidc-issuer`), \
                 or pass --skip-issuer-check if only this machine cannot reach it. {}",
                commands::service_principal_offer(&self.registry)
            )));
        }

        let name = federation.identity_name.clone().unwrap_or_else(|| {
            names::identity(&kubernetes.name, &issuer, federation.team.as_deref())
        });
        let mut id = ResourceId {
            kind: IDENTITIES,
            name,
            ..self.registry.id.clone()
        };
        if let Some(group) = &federation.resource_group {
            id.group.clone_from(group);
        } else {
            // A run for another registry may have made it in another group.
            let mut namesakes = self.arm.resources(&id.subscription, IDENTITIES).await?;
            namesakes.retain(|other| other.name.eq_ignore_ascii_case(&id.name));
            id =
                at_most_one(namesakes, ToString::to_string, "pass --resource-group")?.unwrap_or(id);
        }
        let found = self.arm.identity(&id).await?;
        // An earlier release set no tag, but nothing else gives an identity this name.
        let is_setups = found
            .as_ref()
            .is_some_and(|found| found.is_tagged || federation.identity_name.is_none());
        let ids = found.map(|found| found.ids);
        let credentials = match ids {
            Some(_) => self.arm.credentials(&id).await?,
            None => Vec::new(),
        };
        Ok(Found::Managed {
            id,
            ids,
            is_setups,
            issuer,
            credentials,
        })
    }

    /// Its own token tells its object id, so no right in Microsoft Graph is needed.
    async fn service_principal(&self, path: &Path) -> Result<Found> {
        let offer = || commands::service_principal_offer(&self.registry);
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
        Ok(Found::ServicePrincipal {
            ids: Ids {
                client_id: file.principal.client_id,
                object_id: id("oid")?,
            },
            file: path.into(),
            certificate: match file.proof {
                Some(Proof::CertificateFile(path)) => Some(path),
                _ => None,
            },
            can_write: assessment
                .await
                .is_err_and(|problem| problem.kind == Kind::Withheld),
        })
    }

    async fn kubelet(&self, given: Option<&str>, kubernetes: Kubernetes) -> Result<Found> {
        let wanted = match given {
            Some(name) => name.to_owned(),
            None => kubernetes
                .config?
                .cluster_url
                .host()
                .unwrap_or_default()
                .to_owned(),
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
        Ok(Found::Kubelet { id, ids })
    }
}

fn chosen(all: &[Subscription], wanted: Option<&str>) -> Result<Vec<Subscription>> {
    let mut chosen = all.to_vec();
    if let Some(wanted) = wanted {
        chosen.retain(|one| one.id.eq_ignore_ascii_case(wanted) || one.display_name == wanted);
    }
    ensure!(
        !chosen.is_empty(),
        "`az login` sees no subscription{} in this tenant; check `az account list`, or pass --tenant",
        wanted
            .map(|wanted| format!(" {wanted:?}"))
            .unwrap_or_default()
    );
    Ok(chosen)
}

/// Looks it up as the user of `az login`, since a login server may have a hash after the name.
pub async fn login_server(http: &Http, name: &RegistryName) -> Result<Host> {
    let cloud = ActiveCloud::of_cli().await?;
    let arm = Arm::new(http, &cloud, None, Duration::ZERO, &|_| {});
    Ok(find_registry(&arm, &arm.subscriptions().await?, name)
        .await?
        .login_server)
}

async fn find_registry(
    arm: &Arm<'_>,
    subscriptions: &[Subscription],
    wanted: &RegistryName,
) -> Result<Registry> {
    let (name, server) = match wanted {
        RegistryName::Id(id) => return Ok(arm.registry(id).await?),
        RegistryName::Name(name) => (name.as_str(), None),
        // A name has no dash, so any that follows begins the hash.
        RegistryName::Server(host) => (
            host.split(['-', '.']).next().unwrap_or_default(),
            Some(host.token_issuer()),
        ),
    };
    let mut registries = Vec::new();
    let (ids, unread) = in_each(subscriptions, |id| arm.resources(id, REGISTRIES)).await?;
    for id in ids {
        if id.name.eq_ignore_ascii_case(name) {
            registries.push(arm.registry(&id).await?);
        }
    }
    registries.retain(|registry| {
        server
            .as_ref()
            .is_none_or(|host| *host == registry.login_server)
    });
    let registry = at_most_one(
        registries,
        |registry| registry.id.to_string(),
        "pass its login server or resource id",
    )?;
    Ok(registry.ok_or_else(|| {
        Kind::Refused.because(format!(
            "Found no registry {} in {} subscription(s). Check the name and that you have the \
             Reader role on it, or pass --tenant.{unread}",
            server.as_deref().unwrap_or(name),
            subscriptions.len()
        ))
    })?)
}

/// Also says which subscriptions could not be read, if any. Fails only if none could.
async fn in_each<'s, T, F>(
    subscriptions: &'s [Subscription],
    list: impl Fn(&'s str) -> F,
) -> Result<(Vec<T>, String), Problem>
where
    F: Future<Output = Result<Vec<T>, Problem>>,
{
    let lists = stream::iter(subscriptions).map(|subscription| list(&subscription.id));
    let (mut found, mut problems) = (Vec::new(), Vec::new());
    for list in lists.buffered(CONCURRENCY).collect::<Vec<_>>().await {
        match list {
            Ok(items) => found.extend(items),
            Err(problem) => problems.push(problem),
        }
    }
    match (problems.len(), problems.into_iter().next()) {
        (_, None) => Ok((found, String::new())),
        (count, Some(first)) if count == subscriptions.len() => Err(first),
        (count, Some(first)) => Ok((found, format!(" {count} could not be read. {first}"))),
    }
}

fn at_most_one<T>(mut found: Vec<T>, id: impl Fn(&T) -> String, advice: &str) -> Result<Option<T>> {
    let ids: Vec<_> = found.iter().map(id).collect();
    ensure!(
        ids.len() <= 1,
        "several resources have that name; {advice}:\n  {}",
        ids.join("\n  ")
    );
    Ok(found.pop())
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
