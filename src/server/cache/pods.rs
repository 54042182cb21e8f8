//! The leader's one watch of pods. It serves a prefix's names, `repairPods` and the count of stuck pods.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use crate::{
    config::Settings,
    k8s::{
        pods::NOT_ENDED,
        store::Store,
        watch::{Pace, all, mirror_some},
    },
    rules::{
        access::{image::Image, names::MAX_NAMES},
        stuck::{
            fields::Pod,
            pod::{
                Workload, {self},
            },
        },
    },
    server::context::{Change, Context, SecretId},
};

/// A tenant can make pods without end, each with thousands of containers.
const MAX_NAMES_OF_A_POD: usize = 256;
const MAX_FAILURES_OF_A_POD: usize = 16;
const MAX_NAMES_OF_A_NAMESPACE: usize = 4 * MAX_NAMES;

pub struct Pods {
    context: Arc<Context>,
    /// By `namespace/name`. A pod that names nothing of interest and is not stuck is left out.
    store: Store<PodSummary>,
    /// By namespace: the text of each repository, kept once however many pods name it.
    texts: Mutex<HashMap<String, HashSet<Arc<str>>>>,
}

#[derive(Clone, PartialEq)]
struct PodSummary {
    /// In seconds, which take a third of the room of an optional timestamp.
    created_at: i64,
    /// Each as `HOST/NAME`.
    repositories: Arc<[Arc<str>]>,
    /// Set if the pod is failing to pull.
    failing: Option<Arc<Workload>>,
}

impl Pods {
    /// Empty until [`Self::watch`] runs.
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        let (announcer, is_listed) = (context.clone(), Mutex::new(false));
        // Nothing goes by the pods until all are listed, which the store says with an empty key.
        let announce = move |key: &str| match key.split_once('/') {
            None => {
                *is_listed.lock() = true;
                announcer.announce(Change::Everything);
            }
            Some((namespace, _)) if *is_listed.lock() => {
                announcer.announce(Change::Secret(SecretId::Namespace(namespace.into())));
            }
            Some(_) => {}
        };
        Arc::new(Self {
            context: context.clone(),
            store: Store::new(announce),
            texts: Mutex::default(),
        })
    }

    /// Never returns.
    pub async fn watch(&self) {
        let Context {
            settings, client, ..
        } = &*self.context;
        let has_prefix = settings.has_prefix();
        let summarise = |live: &Pod| {
            let namespace = live.namespace().unwrap_or_default();
            let names = has_prefix.then(|| repositories(live, settings));
            let summary = PodSummary {
                created_at: live
                    .creation_timestamp()
                    .map_or(0, |time| time.0.as_second()),
                repositories: self.intern(&namespace, &names.unwrap_or_default()),
                failing: failing(live, settings),
            };
            let matters = !summary.repositories.is_empty() || summary.failing.is_some();
            (
                format!("{namespace}/{}", live.name_any()),
                matters.then_some(summary),
            )
        };
        let config = all().fields(NOT_ENDED);
        mirror_some(
            Api::all(client.clone()),
            config,
            Pace::InBatches,
            &self.store,
            summarise,
        )
        .await;
    }

    /// What the namespace's pods name, as `HOST/NAME`, newest first. `None` until all are listed.
    pub fn repositories(&self, namespace: &str) -> Option<Vec<Arc<str>>> {
        if !self.store.is_synced() {
            return None;
        }
        let dated = |pod: &PodSummary| Some((pod.created_at, pod.repositories.clone()));
        let mut pods = self.store.values(&format!("{namespace}/"), dated);
        pods.sort_by_key(|(created_at, _)| Reverse(*created_at));
        let (names, mut seen) = (
            pods.iter().flat_map(|(_, names)| names.iter()),
            HashSet::new(),
        );
        Some(names.filter(|name| seen.insert(*name)).cloned().collect())
    }

    pub fn failing(&self) -> Vec<Arc<Workload>> {
        self.store.values("", |pod| pod.failing.clone())
    }

    /// Leaves out those of `names` that would take the namespace past its limit.
    fn intern(&self, namespace: &str, names: &[String]) -> Arc<[Arc<str>]> {
        if names.is_empty() {
            return Arc::default();
        }
        let is_used = |text: &Arc<str>| Arc::strong_count(text) > 1;
        let mut namespaces = self.texts.lock();
        if namespaces.len() == namespaces.capacity() {
            namespaces.retain(|_, texts| texts.iter().any(is_used));
        }
        let texts = namespaces.entry(namespace.into()).or_default();
        if texts.len() + names.len() > texts.capacity().min(MAX_NAMES_OF_A_NAMESPACE) {
            texts.retain(is_used);
        }
        let intern = |name: &String| {
            if texts.len() < MAX_NAMES_OF_A_NAMESPACE && !texts.contains(name.as_str()) {
                texts.insert(name.as_str().into());
            }
            texts.get(name.as_str()).cloned()
        };
        names.iter().filter_map(intern).collect()
    }
}

/// Those on a registry that is granted by repository, each as `HOST/NAME`.
fn repositories(pod: &Pod, settings: &Settings) -> Vec<String> {
    let is_scoped = |image: &Image| {
        let mut grants = settings.grants.iter();
        grants.any(|grant| *grant.server == *image.host && grant.rights.patterns().is_some())
    };
    let images = pod::images(&pod.spec).filter_map(Image::parse);
    let (images, mut seen) = (images.filter(is_scoped), HashSet::new());
    images
        .filter(|image| seen.insert((image.host, image.repository)))
        .take(MAX_NAMES_OF_A_POD)
        .map(|image| format!("{}/{}", image.host, image.repository))
        .collect()
}

/// A registry's outage can make every pod fail, so only what is needed is kept.
fn failing(live: &Pod, settings: &Settings) -> Option<Arc<Workload>> {
    let mut pod = pod::is_waiting(live).then(|| Workload::of(live))?;
    pod.pull_secrets
        .retain(|name| *name == settings.secret_name);
    pod.failures.truncate(MAX_FAILURES_OF_A_POD);
    pod.images = Vec::new();
    if !(settings.repair_pods && pod.pull_secrets.is_empty()) {
        (pod.labels, pod.version) = Default::default();
    }
    (!pod.failures.is_empty()).then(|| pod.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::simulation::idle_context;

    #[tokio::test]
    async fn a_namespace_keeps_a_bounded_number_of_names_and_dead_ones_make_room() {
        let pods = Pods::new(&idle_context());
        let names =
            |pod: usize| -> Vec<_> { (0..200).map(|n| format!("a.io/{pod}-{n}")).collect() };
        let mut kept: Vec<_> = (0..30)
            .map(|pod| pods.intern("shop", &names(pod)))
            .collect();
        assert_eq!(kept.concat().len(), MAX_NAMES_OF_A_NAMESPACE);
        assert!(Arc::ptr_eq(&pods.intern("shop", &names(0))[0], &kept[0][0]));
        assert_eq!(pods.intern("bank", &names(99)).len(), 200);

        kept.remove(0);
        assert_eq!(pods.intern("shop", &names(99)).len(), 200);
    }
}
