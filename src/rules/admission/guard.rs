//! Keeps an image that a namespace is not granted from starting out of the node's cache.
//!
//! A node starts any image that it has, by name or by id, and asks for no credential. With the pull
//! policy `Always` it asks the registry first, so a pod with a credential of its own still runs.

use std::sync::Arc;

use json_patch::{AddOperation, PatchOperation};

use super::{
    Verdict, VerdictReason,
    images::{ImageName, MAX_IMAGES, PodImage},
};
use crate::{
    config::{Effect, Grant, Recipients, Registry, Settings},
    rules::access::{grants, image, scope},
};

/// What a review does to a pod's images.
#[derive(Debug, Default)]
pub struct ImageChange {
    /// Those of a new pod or a new ephemeral container, whose pull policy can still be set.
    pub added: Vec<PodImage>,
    /// Those of containers that move to another repository, and have to keep their pull policy.
    pub moved: Vec<PodImage>,
    /// Whether the pod is too large for these lists to be complete.
    pub is_incomplete: bool,
}

/// The guard of one opted-in namespace.
#[derive(Clone, Copy)]
pub struct Guard<'a> {
    pub settings: &'a Settings,
    pub grants: &'a [Arc<Grant>],
}

/// What the guard does about a review.
#[derive(Debug)]
pub enum Ruling {
    Pass,
    SetAlways {
        patch: Vec<PatchOperation>,
        warning: String,
    },
    Refuse(String),
}

/// Whether the guard is on, and some namespace could lack part of a configured ACR host.
pub fn is_needed(settings: &Settings) -> bool {
    let gives_everybody_all = |entry: &Registry| {
        matches!(entry.recipients, Recipients::All)
            && matches!(&entry.effect, Effect::Grant(grant) if grant.rights.patterns().is_none())
    };
    settings.guard_cached_images && acr_entries(settings).any(|entry| !gives_everybody_all(entry))
}

fn acr_entries(settings: &Settings) -> impl Iterator<Item = &Registry> {
    let entries = settings.registries.iter();
    entries.filter(|entry| grants::is_azure(&entry.server, Some(settings)))
}

impl Guard<'_> {
    pub fn rule_on(self, change: &ImageChange) -> Ruling {
        let could_start = |image: &&PodImage| !image.always_pulls && self.guards(&image.name);
        if change.is_incomplete && self.lacks_anything() {
            return Ruling::Refuse(format!(
                "pullkey cannot check the images of a pod this large. Keep to {MAX_IMAGES} \
                 containers, init containers, ephemeral containers and volumes of each kind"
            ));
        }
        if let Some(PodImage { name, .. }) = change.moved.iter().find(could_start) {
            return Ruling::Refuse(format!(
                "{name} is not granted to this namespace, and this container could start it from \
                 the node's cache. Have the image granted, or replace the pod with one that has a pull Secret for it"
            ));
        }
        let guarded: Vec<_> = change.added.iter().filter(could_start).collect();
        let Some(PodImage { name, .. }) = guarded.first() else {
            return Ruling::Pass;
        };
        let always = |image: &&PodImage| {
            PatchOperation::Add(AddOperation {
                path: image.pull_policy_path(),
                value: "Always".into(),
            })
        };
        Ruling::SetAlways {
            patch: guarded.iter().map(always).collect(),
            warning: format!(
                "the pull policy of {name} is now Always, because an image that is not granted \
                 may not start from the node's cache"
            ),
        }
    }

    fn guards(self, name: &ImageName) -> bool {
        let ImageName::Named { host, repository } = name else {
            // An id does not say whose image it is.
            return self.lacks_anything();
        };
        match grants::meant_for(self.grants, host) {
            Some(grant) => !scope::matches(&grant.rights, repository.as_deref().unwrap_or("")),
            None => acr_entries(self.settings)
                .any(|entry| entry.server.eq_ignore_ascii_case(image::without_port(host))),
        }
    }

    fn lacks_anything(self) -> bool {
        acr_entries(self.settings).any(|entry| {
            let grant = grants::meant_for(self.grants, &entry.server);
            grant.is_none_or(|grant| grant.rights.patterns().is_some())
        })
    }
}

impl Ruling {
    /// `verdict` is the answer that the review would get without the guard.
    pub fn applied_to(self, mut verdict: Verdict) -> Verdict {
        match self {
            Self::Pass => verdict,
            Self::SetAlways { patch, warning } => {
                verdict.patch.get_or_insert_default().extend(patch);
                verdict.warn(&warning)
            }
            Self::Refuse(why) => Verdict {
                refusal: Some(why),
                ..Verdict::skip(VerdictReason::Guarded)
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::INJECT,
        rules::{access::grants::OptIn, admission::images::ImageList},
    };

    const TEAMS: &str = "{registries: [
        {server: a.azurecr.io, namespaces: [sandbox], deny: true},
        {server: a.azurecr.io, namespaces: [platform]},
        {server: a.azurecr.io, repositories: ['{namespace}/*']},
        {server: vendor.example, namespaces: [platform], identity: vendor}],
      identities: {vendor: {type: static, username: a, passwordFile: b}}}";

    fn rule_on(namespace: &str, change: &ImageChange) -> Ruling {
        let settings = Settings::example(TEAMS);
        let opt_in = OptIn::of(
            &settings,
            namespace,
            &[(INJECT.into(), "enabled".into())].into(),
        );
        let guard = Guard {
            settings: &settings,
            grants: opt_in.grants(),
        };
        guard.rule_on(change)
    }

    fn images(text: &str, policy: &str) -> Vec<PodImage> {
        vec![PodImage::new(ImageList::Containers, 0, text, Some(policy))]
    }

    #[test]
    fn only_an_image_that_could_be_another_teams_is_guarded() {
        let hex = "ab".repeat(32);
        for (namespace, text, is_guarded) in [
            ("shop", "a.azurecr.io/shop/api:1", false),
            ("shop", "a.azurecr.io/bank/api:1", true),
            ("shop", "A.AzureCR.io:443/bank/api", true),
            ("shop", "A.AzureCR.io:443/shop/api", false),
            ("shop", "a.azurecr.io/shop/../bank/api", true),
            ("shop", "a.azurecr.io/shopping/api", true),
            ("shop", "b.azurecr.io/bank/api", false),
            ("shop", "vendor.example/tool", false),
            ("shop", "nginx", false),
            ("shop", "sha256:ab", true),
            ("shop", "sha256:stable", false),
            ("shop", &hex, true),
            ("shop", &hex[1..], false),
            ("sandbox", "a.azurecr.io/sandbox/api", true),
            ("sandbox", "sha256:ab", true),
            ("platform", "a.azurecr.io/bank/api", false),
            ("platform", "sha256:ab", false),
        ] {
            for policy in ["Never", "IfNotPresent", "Always"] {
                let acts = is_guarded && policy != "Always";
                let (mut new, mut update) = (ImageChange::default(), ImageChange::default());
                (new.added, update.moved) = (images(text, policy), images(text, policy));
                match (rule_on(namespace, &new), rule_on(namespace, &update)) {
                    (Ruling::SetAlways { .. }, Ruling::Refuse(_)) if acts => {}
                    (Ruling::Pass, Ruling::Pass) if !acts => {}
                    other => panic!("{namespace}, {text}, {policy}: {other:?}"),
                }
            }
        }
    }

    #[test]
    fn a_pod_too_large_to_check_is_refused_only_where_something_is_not_granted() {
        let change = ImageChange {
            is_incomplete: true,
            ..ImageChange::default()
        };
        assert!(matches!(rule_on("shop", &change), Ruling::Refuse(_)));
        assert!(matches!(rule_on("platform", &change), Ruling::Pass));
    }

    #[test]
    fn it_is_not_needed_where_everybody_has_every_registry_whole() {
        for (yaml, expected) in [
            ("registries: [{server: a.azurecr.io}]", false),
            (
                "{registries: [{server: a.azurecr.io}, {server: hub.example, identity: hub, namespaces: [a]}],
                  identities: {hub: {type: static, username: a, passwordFile: b}}}",
                false,
            ),
            ("registries: [{server: a.azurecr.io, namespaces: [a]}]", true),
            ("registries: [{server: a.azurecr.io, repositories: [a]}]", true),
            (
                "{registries: [{server: a.azurecr.io, repositories: [a]}], guardCachedImages: false}",
                false,
            ),
        ] {
            assert_eq!(is_needed(&Settings::example(yaml)), expected, "{yaml}");
        }
    }
}
