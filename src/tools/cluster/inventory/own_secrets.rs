//! Whether the other pull Secrets of a workload have a login for its image's registry.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use wildmatch::WildMatch;

use super::{ImageUse, Inventory};
use crate::{
    config::{DOCKER_HUB, syntax},
    k8s::api,
    rules::{access::image, secret::auths},
};

const CONCURRENCY: usize = 16;

/// Marks each use whose own Secrets are all known to lack one. Only their hosts are kept.
pub async fn check(client: &Client, inventory: &mut Inventory) {
    // An image on Docker Hub never counts as lacking a credential, so its Secrets are left unread.
    let matters = |usage: &ImageUse| image::host(&usage.image) != DOCKER_HUB;
    let uses = inventory.uses().filter(|(_, usage)| matters(usage));
    let names = uses.flat_map(|(id, usage)| {
        usage
            .own_secrets
            .iter()
            .map(|name| (id.namespace.clone(), name.clone()))
    });
    let read = async |(namespace, name): (String, String)| {
        let hosts = hosts(client, &namespace, &name).await;
        ((namespace, name), hosts)
    };
    let reads = stream::iter(names.collect::<BTreeSet<_>>()).map(read);
    let known: BTreeMap<_, _> = reads.buffer_unordered(CONCURRENCY).collect().await;

    for (id, uses) in &mut inventory.workloads {
        let judge = |mut usage: ImageUse| {
            let lacks_login = |name: &String| {
                let hosts = known.get(&(id.namespace.clone(), name.clone()));
                let serves =
                    |host: &String| WildMatch::new(host).matches(image::host(&usage.image));
                hosts
                    .and_then(Option::as_ref)
                    .is_some_and(|hosts| !hosts.iter().any(serves))
            };
            usage.lacks_own_login = matters(&usage) && usage.own_secrets.iter().all(lacks_login);
            usage
        };
        *uses = std::mem::take(uses).into_iter().map(judge).collect();
    }
}

/// `None` if the caller may not read the Secret, or it is in a form that pullkey does not know.
async fn hosts(client: &Client, namespace: &str, name: &str) -> Option<Box<[String]>> {
    if !syntax::is_object_name(name) {
        return Some(Box::default());
    }
    match api::get::<Secret>(client, namespace, name).await.ok()? {
        None => Some(Box::default()),
        Some(secret) => {
            let logins = auths(&secret)?;
            logins.is_whole().then(|| logins.hosts())
        }
    }
}
