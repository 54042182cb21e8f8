//! The advice for Secrets that no installation keeps.

use std::collections::BTreeMap;

use crate::tools::{
    cluster::leftovers::Leftover,
    finding::{Finding, Link, Status, and_more},
    shell::{
        Target, {self},
    },
};

/// A finding for each command that would remove some.
pub fn findings(leftovers: &[Leftover], cluster: &Target) -> Vec<Finding> {
    let mut by_flags = BTreeMap::<_, Vec<_>>::new();
    for one in leftovers {
        let flags = match &one.origin {
            Some((writer, server)) => {
                format!("{} --registry={server}", shell::flag("name", writer))
            }
            None => shell::flag("secret-name", &one.name),
        };
        by_flags.entry(flags).or_default().push(one);
    }
    let finding = |(flags, alike): (String, Vec<&Leftover>)| {
        let Leftover {
            namespace, name, ..
        } = alike[0];
        let others = and_more(alike.len() - 1);
        let mut users = alike.iter().flat_map(|one| {
            one.pods
                .iter()
                .map(|pod| format!("{}/{pod}", one.namespace))
        });
        let first = users.next().map_or_else(String::new, |pod| {
            format!(
                " First recreate the pods that list it: {pod}{}.",
                and_more(users.count())
            )
        });
        let cleanup = cluster.pullkey("cleanup");
        Status::Warning.on(Link::Leftover, format!(
            "Secret {namespace}/{name}{others} is pullkey's, but no installation renews it.{first} Run: {cleanup} {flags}"
        ))
    };
    by_flags.into_iter().map(finding).collect()
}
