//! Which installation answers for a namespace, and what its configuration says about it.

use std::sync::Arc;

use super::{
    installation::{Installation, Location},
    namespaces::Labels,
};
use crate::{
    config::{ArgoCd, Grant, Settings},
    rules::{
        access::{
            grants::{
                Decision, OptIn, {self},
            },
            image,
        },
        admission::exemption::Exemption,
        stuck::pod::Workload,
    },
};

pub struct NamespacePolicy<'a> {
    pub name: &'a str,
    /// `None` if the namespace cannot be read.
    pub labels: Option<&'a Labels>,
    /// `None` if the user may not see it, or if it could be any of several.
    pub installation: Option<&'a Installation>,
    /// The installations that fit equally well, if there are several. The first is the one in use.
    pub tied: Vec<&'a Location>,
    /// `None` unless both the labels and the configuration are known.
    pub opt_in: Option<OptIn>,
    pub decisions: Vec<Decision>,
}

impl<'a> NamespacePolicy<'a> {
    /// Takes the installation that selects the namespace. Failing that, or among several, it takes
    /// one that serves Argo CD there, one whose registry the `pods` are failing to pull from, and
    /// then one that cannot be ruled out.
    pub fn choose(
        name: &'a str,
        labels: Option<&'a Labels>,
        installations: &'a [Installation],
        pods: &[Workload],
    ) -> Self {
        let fit = |policy: &Self| {
            let is_named = pods.iter().any(|pod| policy.is_named_by(pod));
            (
                policy.is_selected(),
                policy.argocd().is_some(),
                is_named,
                policy.opt_in.is_none(),
            )
        };
        let mut candidates: Vec<_> = installations
            .iter()
            .map(|installation| Self::under(Some(installation), name, labels))
            .collect();
        let best = candidates.iter().map(fit).max();
        candidates.retain(|candidate| Some(fit(candidate)) == best);
        let mut tied: Vec<_> = candidates
            .iter()
            .filter_map(|candidate| Some(&candidate.installation?.location))
            .collect();
        if tied.len() == 1 {
            tied.clear();
        }
        let first = candidates.into_iter().next();
        let chosen = first.filter(|first| tied.is_empty() || first.opt_in.is_some());
        Self {
            tied,
            ..chosen.unwrap_or_else(|| Self::under(None, name, labels))
        }
    }

    pub fn under(
        installation: Option<&'a Installation>,
        name: &'a str,
        labels: Option<&'a Labels>,
    ) -> Self {
        let settings = installation.and_then(|found| found.settings.as_ref().ok());
        let explain = |(settings, labels)| OptIn::explained(settings, name, labels);
        let (opt_in, decisions) = settings.zip(labels).map(explain).unzip();
        Self {
            name,
            labels,
            installation,
            tied: Vec::new(),
            opt_in,
            decisions: decisions.unwrap_or_default(),
        }
    }

    pub fn settings(&self) -> Option<&'a Settings> {
        self.installation?.settings.as_ref().ok()
    }

    /// What Argo CD is granted, if this is its namespace.
    pub fn argocd(&self) -> Option<&'a ArgoCd> {
        let argocd = self.settings()?.argocd.as_ref();
        argocd.filter(|argocd| argocd.namespace == self.name)
    }

    /// Whether Argo CD's Secrets are all that the namespace is owed.
    pub fn is_for_argocd_alone(&self) -> bool {
        self.argocd().is_some() && self.is_out()
    }

    pub fn grants(&self) -> Option<&[Arc<Grant>]> {
        self.opt_in.as_ref().map(OptIn::grants)
    }

    pub fn is_selected(&self) -> bool {
        matches!(self.opt_in, Some(OptIn::Selected(_)))
    }

    /// Whether it is known not to have opted in.
    pub fn is_out(&self) -> bool {
        match self.opt_in {
            Some(_) => !self.is_selected(),
            None => self.labels.is_some_and(grants::is_disabled),
        }
    }

    /// Whether there are several installations, and nothing ties the namespace to any one of them.
    pub fn is_undecided(&self) -> bool {
        !self.tied.is_empty() && !self.is_selected() && self.argocd().is_none()
    }

    /// Why none of its pods is patched, if none is.
    pub fn exemption(&self) -> Option<Exemption> {
        let own = self.installation.map(|found| &*found.location.namespace);
        Exemption::of_namespace(self.name, own.unwrap_or_default())
    }

    /// Whether the pod is failing to pull from one of the installation's registries.
    pub fn is_named_by(&self, pod: &Workload) -> bool {
        let configured = self.settings().map_or(&[][..], |settings| &settings.grants);
        let mut hosts = pod
            .failures
            .iter()
            .map(|failure| image::host(&failure.image));
        hosts.any(|host| grants::meant_for(configured, host).is_some())
    }

    /// Whether `host` is granted or, with no configuration to go by, is in one of Azure's clouds.
    ///
    /// A tenant can write both the Secret and a pod's images, so no other host is ever contacted.
    pub fn serves(&self, host: &str) -> bool {
        match self.grants() {
            Some(granted) => grants::meant_for(granted, host).is_some(),
            None => grants::is_azure(host, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        rules::stuck::pod::tests::stuck,
        tools::finding::{Link, Status, object},
    };

    #[test]
    fn one_rule_chooses_the_installation_of_a_namespace() {
        let selecting = |name: &str, label: &str| {
            let selector = format!("namespaceSelector: {{matchLabels: {{{label}: x}}}}");
            let yaml = format!("{{registries: [{{server: {name}.azurecr.io}}], {selector}}}");
            Installation::example(&format!("system/{name}"), &yaml)
        };
        let hidden = |name| Installation {
            settings: Err(Status::NotChecked.on(Link::Installation, "")),
            ..selecting(name, "z")
        };
        let both = |one, two| vec![selecting("one", one), selecting("two", two)];
        let labels = object("a: x");
        for (found, failing_host, expected, tied) in [
            (vec![], "", None, 0),
            (vec![selecting("one", "b")], "", Some("one"), 0),
            (both("b", "a"), "one", Some("two"), 0),
            (both("a", "a"), "two", Some("two"), 0),
            (both("a", "a"), "", Some("one"), 2),
            (both("b", "c"), "two", Some("two"), 0),
            (both("b", "c"), "", Some("one"), 2),
            (
                vec![selecting("one", "b"), hidden("two")],
                "",
                Some("two"),
                0,
            ),
            (vec![hidden("one"), hidden("two")], "", None, 2),
        ] {
            let pod = stuck(&format!("{failing_host}.azurecr.io/api"), &json!({}));
            let policy = NamespacePolicy::choose("shop", Some(&labels), &found, &[pod]);
            let chosen = policy.installation.map(|one| &*one.location.name);
            assert_eq!((chosen, policy.tied.len()), (expected, tied));
        }
    }
}
