//! What a cluster pulls: one summary for each workload, and what Flux and Argo CD read.

mod object;
mod own_secrets;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{Pod, ServiceAccount},
};
use kube::{
    Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Serialize;

use self::object::Object;
use super::flux::{self, FluxObject};
use crate::{
    config::Host,
    k8s::{api, pods},
    rules::admission::{account::Account, exemption::Exemption},
};

/// The field names are part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[display("{namespace}/{}/{name}", kind.to_ascii_lowercase())]
pub struct WorkloadId {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// An image of a workload. Pods that are alike share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageUse {
    pub image: String,
    pub stage: Stage,
    /// Whether it lists pullkey's Secret.
    pub has_reference: bool,
    /// The other pull Secrets that it lists.
    pub own_secrets: Vec<String>,
    /// Whether those are known to have no login for the image's registry.
    pub lacks_own_login: bool,
    /// Whether it lacks the reference, and the webhook would not add it even after an opt-in.
    pub is_never_patched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Template,
    Pending,
    Running,
}

/// An object with which Flux or Argo CD reads a registry.
#[derive(Debug)]
pub struct Reader {
    pub id: WorkloadId,
    pub server: Host,
    /// A repository, or a prefix such as `charts/*` where the object names only that.
    pub pattern: String,
    pub has_own_credential: bool,
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub workloads: BTreeMap<WorkloadId, BTreeSet<ImageUse>>,
    pub flux: Vec<Reader>,
    pub argocd: Vec<Reader>,
    /// Why a kind could not be read. Whatever rests on its absence is then unsure.
    pub gaps: Vec<api::Error>,
}

pub struct InventoryQuery<'a> {
    /// `None` means all of them.
    pub namespace: Option<&'a str>,
    /// The name of pullkey's Secret.
    pub secret: &'a str,
    pub own_namespace: &'a str,
    /// Hears of each kind as its reading begins.
    pub progress: &'a dyn Fn(&str),
}

/// What an account gives to its pods.
#[derive(Default)]
struct Inheritance {
    pull_secrets: Vec<String>,
    is_exempt: bool,
}

struct Collector<'a> {
    query: &'a InventoryQuery<'a>,
    /// By namespace and name.
    accounts: HashMap<(String, String), Inheritance>,
    /// The workload that a Job belongs to, by the Job's namespace and name.
    jobs: HashMap<(String, String), WorkloadId>,
    inventory: Inventory,
}

impl InventoryQuery<'_> {
    /// Fails only if the pods cannot be read.
    pub async fn read(&self, client: &Client) -> api::Result<Inventory> {
        let mut collector = Collector::new(self);
        (self.progress)("Reading the ServiceAccounts");
        let accounts = api::within(client, self.namespace);
        let note = |account| {
            collector.add_account(&account);
            None::<()>
        };
        let mut results = vec![
            api::list(&accounts, ListParams::default(), note)
                .await
                .map(drop),
        ];
        // Jobs come before their pods, which are filed under the Job's CronJob.
        for kind in [
            ApiResource::erase::<Deployment>(&()),
            ApiResource::erase::<StatefulSet>(&()),
            ApiResource::erase::<DaemonSet>(&()),
            ApiResource::erase::<CronJob>(&()),
            ApiResource::erase::<Job>(&()),
        ] {
            results.push(collector.read(client, &kind, ListParams::default()).await);
        }
        let live = ListParams::default().fields(pods::NOT_ENDED);
        collector
            .read(client, &ApiResource::erase::<Pod>(&()), live)
            .await?;

        (self.progress)("Reading the objects of Flux and Argo CD");
        let mut inventory = collector.inventory;
        let (flux, argocd) = tokio::join!(
            flux::read(client, self.namespace),
            self.applications(client)
        );
        let of_flux = |object| Reader::of_flux(object, self.secret);
        results
            .push(flux.map(|found| inventory.flux.extend(found.into_iter().filter_map(of_flux))));
        results.push(argocd.map(|found| inventory.argocd = found));
        own_secrets::check(client, &mut inventory).await;
        inventory.gaps = results.into_iter().filter_map(Result::err).collect();
        Ok(inventory)
    }

    async fn applications(&self, client: &Client) -> api::Result<Vec<Reader>> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
            "argoproj.io",
            "v1alpha1",
            "Application",
        ));
        let applications = api::dynamic_within(client, self.namespace, &kind);
        let sources = |application| Some(Reader::of_application(&application));
        match api::list(&applications, ListParams::default(), sources).await {
            Ok(found) => Ok(found.into_iter().flatten().collect()),
            // RBAC answers before it is known whether the kind exists.
            Err(_) if !api::serves_group(client, &kind.group).await? => Ok(Vec::new()),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

impl<'a> Collector<'a> {
    fn new(query: &'a InventoryQuery<'a>) -> Self {
        Self {
            query,
            accounts: HashMap::new(),
            jobs: HashMap::new(),
            inventory: Inventory::default(),
        }
    }

    async fn read(
        &mut self,
        client: &Client,
        kind: &ApiResource,
        params: ListParams,
    ) -> api::Result<()> {
        let (objects, progress) = (
            api::dynamic_within(client, self.query.namespace, kind),
            self.query.progress,
        );
        progress(&format!("Reading the {}s", kind.kind));
        let mut count = 0_usize;
        let add = |object| {
            count += 1;
            if count.is_multiple_of(1000) {
                progress(&format!("Reading the {}s: {count}", kind.kind));
            }
            self.add(&kind.kind, &object);
            None::<()>
        };
        api::list_as(&objects, params, add).await.map(drop)
    }

    fn add_account(&mut self, found: &ServiceAccount) {
        let account = Account::of(found, self.query.secret);
        let listed = found.image_pull_secrets.iter().flatten();
        let inheritance = Inheritance {
            pull_secrets: listed.map(|entry| entry.name.clone()).collect(),
            is_exempt: Exemption::of_account(&account).is_some(),
        };
        self.accounts.insert(
            (found.namespace().unwrap_or_default(), found.name_any()),
            inheritance,
        );
    }

    fn add(&mut self, kind: &str, object: &Object) {
        if object.has_ended() {
            return;
        }
        let (namespace, pod) = (&object.metadata.namespace, object.pod());
        let stage = match kind {
            "Pod" if object.is_running() => Stage::Running,
            "Pod" => Stage::Pending,
            _ => Stage::Template,
        };
        let account = self
            .accounts
            .get(&(namespace.clone(), pod.spec.account().into()));
        let mut listed: Vec<_> = pod.spec.pull_secrets().collect();
        // A pod has what it inherits already. A template inherits only if it has no list of its own.
        if stage == Stage::Template && listed.is_empty() {
            listed.extend(
                account
                    .iter()
                    .flat_map(|account| &account.pull_secrets)
                    .map(String::as_str),
            );
        }
        let has_reference = listed.contains(&self.query.secret);
        let own_secrets = listed.into_iter().filter(|name| *name != self.query.secret);
        let own_secrets: Vec<_> = own_secrets.map(String::from).collect();
        let is_account_exempt = account.is_some_and(|account| account.is_exempt);
        let exemption =
            Exemption::of_namespace(namespace, self.query.own_namespace).or(pod.exemption());
        let uses = pod.spec.images().map(|image| ImageUse {
            image: image.into(),
            stage,
            has_reference,
            own_secrets: own_secrets.clone(),
            lacks_own_login: false,
            is_never_patched: !has_reference && (exemption.is_some() || is_account_exempt),
        });
        let id = self.workload_of(kind, object);
        self.inventory.workloads.entry(id).or_default().extend(uses);
    }

    fn workload_of(&mut self, kind: &str, object: &Object) -> WorkloadId {
        let (namespace, name) = (&object.metadata.namespace, &object.metadata.name);
        let id = |(kind, name): (&str, &str)| WorkloadId {
            namespace: namespace.clone(),
            kind: kind.into(),
            name: name.into(),
        };
        match (kind, object.controller()) {
            ("Job", Some(owner @ ("CronJob", _))) => {
                self.jobs
                    .insert((namespace.clone(), name.clone()), id(owner));
                id(owner)
            }
            ("Pod", Some(owner @ ("Job", job))) => {
                let known = self.jobs.get(&(namespace.clone(), job.into()));
                known.cloned().unwrap_or_else(|| id(owner))
            }
            ("Pod", Some(owner)) => id(owner),
            _ => id((kind, name)),
        }
    }
}

impl ImageUse {
    /// Whether another Secret than pullkey's serves it, or may.
    pub fn has_own_credential(&self) -> bool {
        !self.own_secrets.is_empty() && !self.lacks_own_login
    }
}

impl Reader {
    fn of_flux(object: FluxObject, secret: &str) -> Option<Self> {
        let pattern = match &*object.path {
            "" => "*".into(),
            path if object.kind == flux::HELM => format!("{path}/*"),
            path => path.into(),
        };
        Some(Self {
            server: object.host.parse().ok()?,
            pattern,
            has_own_credential: object.has_provider
                || object.secret.is_some_and(|name| name != secret),
            id: WorkloadId {
                namespace: object.namespace,
                kind: object.kind.into(),
                name: object.name,
            },
        })
    }

    fn of_application(application: &DynamicObject) -> Vec<Self> {
        let spec = &application.data["spec"];
        let sources = spec["sources"]
            .as_array()
            .into_iter()
            .flatten()
            .chain(spec.get("source"));
        let of_source = |source: &serde_json::Value| {
            let url = source["repoURL"].as_str()?.trim_end_matches('/');
            let address = match url.strip_prefix("oci://") {
                Some(address) => address.into(),
                None => format!("{url}/{}", source["chart"].as_str()?),
            };
            let (host, repository) = address.split_once('/')?;
            Some(Self {
                id: WorkloadId {
                    namespace: application.namespace()?,
                    kind: "Application".into(),
                    name: application.name_any(),
                },
                server: host.parse().ok()?,
                pattern: repository.into(),
                has_own_credential: false,
            })
        };
        sources.filter_map(of_source).collect()
    }
}

impl Inventory {
    pub fn uses(&self) -> impl Iterator<Item = (&WorkloadId, &ImageUse)> {
        let workloads = self.workloads.iter();
        workloads.flat_map(|(id, uses)| uses.iter().map(move |one| (id, one)))
    }

    /// `objects` is a list in YAML, in the order of reading. pullkey is in `pullkey-system`.
    #[cfg(test)]
    pub fn example(objects: &str) -> Self {
        let query = InventoryQuery {
            namespace: None,
            secret: "acr-pull",
            own_namespace: "pullkey-system",
            progress: &|_| {},
        };
        let mut collector = Collector::new(&query);
        for object in crate::tools::finding::object::<Vec<serde_json::Value>>(objects) {
            let dynamic = || serde_json::from_value(object.clone()).unwrap();
            match object["kind"].as_str().unwrap() {
                "ServiceAccount" => collector.add_account(&serde_json::from_value(object).unwrap()),
                "Application" => collector
                    .inventory
                    .argocd
                    .extend(Reader::of_application(&dynamic())),
                flux::HELM => {
                    let found = FluxObject::of(flux::HELM, &dynamic()).unwrap();
                    collector
                        .inventory
                        .flux
                        .extend(Reader::of_flux(found, "acr-pull"));
                }
                kind => collector.add(kind, &serde_json::from_value(object.clone()).unwrap()),
            }
        }
        collector.inventory
    }
}
