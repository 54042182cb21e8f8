//! Finds the pods that are failing to pull, in one namespace or in all, and the cause of each.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    findings::{Seen, pods::Stuck},
    installation::Installation,
    namespaces::Namespaces,
    shell::Target,
};
use crate::{
    config::{DEFAULT_SECRET_NAME, Settings},
    k8s::{api, pods, secrets},
    rules::{
        access::{grants, grants::OptIn, image},
        admission::{
            account::{Account, BINDING_ACCOUNT},
            exemption::Exemption,
        },
        secret::{Layout, Template},
        stuck::{cause::Facts, pod::Workload},
    },
};

const CONCURRENCY: usize = 8;

pub struct Search<'a> {
    pub client: &'a Client,
    pub cluster: &'a Target,
    /// None, if the caller may not see them.
    pub installations: &'a [Installation],
    pub namespaces: &'a Namespaces,
}

pub struct Found {
    pub stuck: Stuck,
    pub pod: Workload,
    pub secret: String,
    /// Whether its namespace has opted in, or it names a configured registry.
    pub is_our_concern: bool,
}

/// An installation, as it stands to one namespace.
struct Server<'a> {
    settings: &'a Settings,
    opt_in: OptIn,
    exemption: Option<Exemption>,
}

impl Search<'_> {
    pub async fn find(&self, only: Option<&str>) -> Seen<Vec<Found>> {
        let is_failing = |pod: &Workload| {
            !pod.failures.is_empty() && self.namespaces.contains_key(&pod.namespace)
        };
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for pod in pods::list(
            &api::within(self.client, only),
            ListParams::default(),
            is_failing,
        )
        .await?
        {
            by_namespace
                .entry(pod.namespace.clone())
                .or_default()
                .push(pod);
        }
        let found =
            stream::iter(by_namespace).map(async |(name, pods)| self.diagnose(&name, pods).await);
        Ok(found.buffered(CONCURRENCY).concat().await)
    }

    /// `pods` are of that one namespace.
    pub async fn diagnose(&self, namespace: &str, mut pods: Vec<Workload>) -> Vec<Found> {
        let server = self.server(namespace, &pods);
        let settings = server.as_ref().map(|server| server.settings);
        let (stored, ()) = tokio::join!(
            self.secret(namespace, settings),
            pods::recall_symptoms(self.client, namespace, &mut pods)
        );
        let live = stored.as_ref().ok().and_then(Option::as_ref);
        let name = settings
            .map(|settings| settings.secret_name.clone())
            .or(live.map(Secret::name_any));
        let secret = name.as_deref().unwrap_or(DEFAULT_SECRET_NAME);
        let summarise =
            |account: ServiceAccount| Some((account.name_any(), Account::of(&account, secret)));
        let accounts = api::list(
            &Api::namespaced(self.client.clone(), namespace),
            ListParams::default(),
            summarise,
        )
        .await;
        let account = |name: &str| {
            Some(
                &accounts
                    .iter()
                    .flatten()
                    .find(|(found, _)| found == name)?
                    .1,
            )
        };
        let template = Template::plain(secret, Layout::DockerConfig);
        let observed = live.map(|live| template.inspect(live));
        let facts = Facts {
            settings,
            is_out: server.as_ref().map_or(
                self.namespaces
                    .get(namespace)
                    .is_some_and(grants::is_disabled),
                |server| !server.selects(),
            ),
            grants: server.as_ref().map(|server| server.opt_in.grants()),
            exemption: server
                .as_ref()
                .map_or(Exemption::of_namespace(namespace, ""), |server| {
                    server.exemption
                }),
            bound: accounts.is_err()
                || account(BINDING_ACCOUNT).is_some_and(|found| found.binding.is_some()),
            secret,
            sees_secret: stored.is_ok() && name.is_some(),
            observed: observed.as_ref(),
            recorded: &live
                .map(|live| template.read(live, &[]).terms())
                .unwrap_or_default(),
            now: Timestamp::now(),
        };
        let judge = |pod: Workload| {
            Some(Found {
                stuck: Stuck::of(&pod, account(&pod.account), &facts, self.cluster)?,
                is_our_concern: server
                    .as_ref()
                    .is_none_or(|server| server.selects() || server.is_named_by(&pod)),
                secret: secret.into(),
                pod,
            })
        };
        pods.into_iter().filter_map(judge).collect()
    }

    /// The one that selects the namespace, or else one whose registry its pods name, or else any.
    fn server(&self, namespace: &str, pods: &[Workload]) -> Option<Server<'_>> {
        let labels = self.namespaces.get(namespace)?;
        let servers = self.installations.iter().filter_map(|installed| {
            let settings = installed.settings.as_ref().ok()?;
            Some(Server {
                settings,
                opt_in: OptIn::of(settings, namespace, labels),
                exemption: Exemption::of_namespace(namespace, &installed.location.namespace),
            })
        });
        servers.max_by_key(|server| {
            (
                server.selects(),
                pods.iter().any(|pod| server.is_named_by(pod)),
            )
        })
    }

    /// With no configuration to name it, it is the one of ours that lasts longest.
    async fn secret(&self, namespace: &str, settings: Option<&Settings>) -> Seen<Option<Secret>> {
        let api = Api::namespaced(self.client.clone(), namespace);
        if let Some(settings) = settings {
            return api::call(api.get_opt(&settings.secret_name)).await;
        }
        secrets::longest_lasting(&api).await
    }
}

impl Server<'_> {
    fn selects(&self) -> bool {
        matches!(self.opt_in, OptIn::Selected(_))
    }

    fn is_named_by(&self, pod: &Workload) -> bool {
        let mut hosts = pod
            .failures
            .iter()
            .map(|failure| image::host(&failure.image));
        hosts.any(|host| grants::meant_for(&self.settings.grants, host).is_some())
    }
}
