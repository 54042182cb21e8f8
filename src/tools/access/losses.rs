//! The workloads that a change of access would leave without an image.

use std::collections::{BTreeMap, BTreeSet};

use kube::Client;

use super::{AccessQuery, AccessReport, Difference, Holding};
use crate::{
    rules::{
        access::{grants, policy::Change, scope},
        problem::printable,
    },
    tools::{
        cluster::inventory::{Inventory, InventoryQuery, Reader},
        finding::{Finding, Link, Status, sentence},
    },
};

const MAX_LINES: usize = 20;

impl AccessQuery<'_> {
    /// Adds a finding for each to `report`, which is this query's answer.
    pub async fn add_losses(&self, client: &Client, report: &mut AccessReport) {
        let before = self.against.and_then(|before| before.policy);
        let Some(before) = before.filter(|_| report.changes.iter().any(may_take_away)) else {
            return;
        };
        let query = InventoryQuery {
            namespace: self.only,
            secret: &before.settings.secret_name,
            own_namespace: before.location.as_ref().map_or("", |own| &own.namespace),
            progress: &|_| {},
        };
        let inventory = query.read(client).await;
        let unseen = match &inventory {
            Ok(inventory) => inventory.gaps.first(),
            Err(error) => Some(error),
        };
        report.findings.extend(
            inventory
                .iter()
                .flat_map(|inventory| losses(&report.changes, inventory)),
        );
        report.findings.extend(unseen.map(|error| {
            let message = format!(
                "Whether this breaks a workload was not checked in full: {}",
                sentence(error)
            );
            Status::NotChecked.on(Link::Workloads, message)
        }));
    }
}

fn may_take_away(one: &Difference) -> bool {
    one.change != Change::Gained && !one.is_of_newcomer()
}

pub(super) fn losses(changes: &[Difference], inventory: &Inventory) -> Vec<Finding> {
    let mut by_holder = BTreeMap::<_, Vec<_>>::new();
    for one in changes.iter().filter(|one| may_take_away(one)) {
        // Argo CD's credentials serve the Applications of every namespace.
        let holder = one
            .namespace
            .split_once(':')
            .map_or(Some(&*one.namespace), |_| None);
        by_holder.entry(holder).or_default().push(one);
    }
    let is_lost = |holder, covers: &dyn Fn(&Holding) -> bool| {
        let mut changes = by_holder.get(&holder).into_iter().flatten();
        changes.any(|one| one.old.iter().any(covers) && !one.new.iter().any(covers))
    };
    let mut lost = BTreeSet::new();
    for (id, usage) in inventory
        .uses()
        .filter(|(_, usage)| !usage.is_never_patched)
    {
        let covers = |holding: &Holding| grants::covers(&holding.grant, &usage.image);
        if is_lost(Some(&*id.namespace), &covers) {
            lost.insert((
                id,
                format!("{:.600}", usage.image),
                usage.has_own_credential(),
            ));
        }
    }
    let flux = inventory
        .flux
        .iter()
        .map(|reader| (Some(&*reader.id.namespace), reader));
    for (holder, reader) in flux.chain(inventory.argocd.iter().map(|reader| (None, reader))) {
        let Reader {
            id,
            server,
            pattern,
            ..
        } = reader;
        let covers = |Holding { grant, .. }: &Holding| {
            let reaches = |given: &String| scope::overlap(given, pattern);
            grant.server == *server
                && grant
                    .rights
                    .patterns()
                    .is_none_or(|all| all.iter().any(reaches))
        };
        if !reader.has_own_credential && is_lost(holder, &covers) {
            lost.insert((id, format!("{server}/{pattern:.600}"), false));
        }
    }
    let mut lines: Vec<_> = lost
        .iter()
        .take(MAX_LINES)
        .map(|(id, image, has_own_secret)| {
            let then = if *has_own_secret {
                "Its next pull fails, unless its other pull Secret serves that."
            } else {
                "Its next pull fails."
            };
            format!("{id} loses {image}. {then}")
        })
        .collect();
    if let more @ 1.. = lost.len().saturating_sub(MAX_LINES) {
        lines.push(format!("{more} more lose an image. `pullkey usage --values` with the new values lists the workloads."));
    }
    lines
        .iter()
        .map(|line| Status::Warning.on(Link::Workloads, printable(line)))
        .collect()
}
