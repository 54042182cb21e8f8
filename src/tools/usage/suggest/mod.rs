//! The smallest readable `registries` that covers what runs today.

mod entry;
mod registry;
mod template;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::{entry::Entry, registry::RegistryPlan};
use super::{ImageAccess, UsageQuery};
use crate::{
    config::{Host, Settings, opt_in_selector, pattern},
    rules::access::{
        grants::{self, OptIn},
        image::Image,
    },
    tools::cluster::namespaces::{Labels, Namespaces},
};

/// The repositories, and for Flux the prefixes, that each namespace uses on one registry.
type Needs = BTreeMap<String, BTreeSet<String>>;

pub struct Suggestion {
    /// A values file, to go on top of the others.
    pub values: String,
    /// By namespace. A namespace that is served already loses its images if it gets these late.
    pub team_labels: BTreeMap<String, Labels>,
    /// By namespace. One that gets these early is served by the old grants.
    pub opt_in_labels: BTreeMap<String, Labels>,
    /// The cluster's namespaces, with those labels.
    pub namespaces: Namespaces,
    /// Whether a grant goes by a namespace's name, which cannot be locked.
    pub goes_by_name: bool,
}

impl UsageQuery<'_> {
    pub fn suggest(&self) -> Suggestion {
        let settings = self.settings();
        let mut needs = self.needs();
        let mut suggestion = Suggestion {
            values: String::new(),
            team_labels: BTreeMap::new(),
            opt_in_labels: BTreeMap::new(),
            namespaces: self.namespaces.clone(),
            goes_by_name: false,
        };
        for on_registry in needs.values_mut() {
            on_registry.retain(|name, _| suggestion.opt_in(name, settings).is_some());
        }
        // A registry that nothing uses may still have entries to keep.
        for entry in &settings.registries {
            needs.entry(entry.server.clone()).or_default();
        }
        let mut plans = Vec::new();
        for (server, needs) in needs {
            let plan = RegistryPlan::new(server, needs, settings, &suggestion.namespaces);
            if let Some(template) = &plan.template {
                suggestion.goes_by_name |= template.key.is_none();
                let unlabelled = template
                    .teams
                    .iter()
                    .filter(|(name, _)| template.unlabelled.contains(*name));
                for ((name, team), key) in unlabelled.zip(template.key.iter().cycle()) {
                    label(
                        [&mut suggestion.team_labels, &mut suggestion.namespaces],
                        name,
                        key,
                        team,
                    );
                }
            }
            plans.push(plan);
        }
        let entries = plans
            .into_iter()
            .flat_map(|plan| plan.entries(settings, &suggestion.namespaces));
        suggestion.values = values_file(&entries.collect::<Vec<_>>(), settings);
        suggestion
    }

    /// What has no other credential, or has the policy's today, and is something that a grant can serve.
    fn needs(&self) -> BTreeMap<Host, Needs> {
        let (mut needs, opt_ins) = (BTreeMap::<_, Needs>::new(), self.opt_ins());
        let mut need = |namespace: &String, host: &str, name: &str| {
            let server = host.parse::<Host>().ok().filter(|server| **server == *host);
            let is_valid = !pattern::is_template(name) && pattern::check(name).is_ok();
            if let Some(server) =
                server.filter(|_| is_valid && grants::is_azure(host, Some(self.settings())))
            {
                let of_namespace = needs.entry(server).or_default().entry(namespace.clone());
                of_namespace.or_default().insert(name.into());
            }
        };
        for (id, usage) in self
            .inventory
            .uses()
            .filter(|(_, usage)| !usage.is_never_patched)
        {
            let access = opt_ins
                .get(&*id.namespace)
                .map(|opt_in| ImageAccess::of(usage, opt_in));
            let is_needed = access == Some(ImageAccess::Granted) || !usage.has_own_credential();
            if let Some(image) = Image::parse(&usage.image).filter(|_| is_needed) {
                need(&id.namespace, image.host, image.repository);
            }
        }
        for reader in self
            .inventory
            .flux
            .iter()
            .filter(|reader| !reader.has_own_credential)
        {
            need(&reader.id.namespace, &reader.server, &reader.pattern);
        }
        needs
    }
}

impl Suggestion {
    /// `None` if the namespace has opted out, or no label would bring it in.
    fn opt_in(&mut self, name: &str, settings: &Settings) -> Option<()> {
        let labels = self.namespaces.get(name)?;
        if OptIn::of(settings, name, labels) == OptIn::Disabled {
            return None;
        }
        for missing in grants::missing_labels(&settings.namespace_selector, labels)? {
            let (key, value) = missing.split_once('=')?;
            label(
                [&mut self.opt_in_labels, &mut self.namespaces],
                name,
                key,
                value,
            );
        }
        Some(())
    }
}

fn label(lists: [&mut Namespaces; 2], namespace: &str, key: &str, value: &str) {
    for list in lists {
        let labels = list.entry(namespace.into()).or_default();
        labels.insert(key.into(), value.into());
    }
}

fn values_file(entries: &[Entry], settings: &Settings) -> String {
    let mut lines = vec![
        if entries.is_empty() {
            "registries: []"
        } else {
            "registries:"
        }
        .to_owned(),
    ];
    lines.extend(entries.iter().flat_map(Entry::lines));
    // The entries are written for the namespaces that this selects, so it goes with them.
    let selector = &settings.namespace_selector;
    if opt_in_selector(&Value::Null).as_ref() != Some(selector) {
        lines.push(format!("namespaceSelector: {}", entry::selector(selector)));
    }
    lines.join("\n")
}
