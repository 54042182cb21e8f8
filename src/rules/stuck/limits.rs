//! Limits on replacing pods, so that a mistake can neither loop nor flood the cluster.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::pod::{Owner, Workload};
use crate::rules::time::{later, whole_seconds};

/// Of an owner's pods that were made after its first repair, within [`OWNER_MEMORY`] of that.
/// Those that were stuck already do not count, so a large Deployment is mended whole.
pub const MAX_RELAPSES: u32 = 3;
const OWNER_MEMORY: Duration = Duration::from_hours(1);
const WINDOW: Duration = Duration::from_mins(1);
const PER_NAMESPACE: usize = 30;
const PER_CLUSTER: usize = 120;

#[derive(Default)]
pub struct RepairLimits {
    /// With the namespace of each.
    attempts: Vec<(Timestamp, String)>,
    /// By UID: the first repair, and the relapses since.
    owners: HashMap<String, (Timestamp, u32)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    Now,
    Later,
    /// Its owner keeps making pods that are stuck.
    Capped,
}

impl RepairLimits {
    /// [`Turn::Now`] counts as an attempt, whatever comes of it.
    pub fn take_turn(&mut self, pod: &Workload, now: Timestamp) -> Turn {
        self.attempts.retain(|(at, _)| later(*at, WINDOW) > now);
        let is_looping = |&(since, relapses): &(Timestamp, u32)| {
            relapses >= MAX_RELAPSES && later(since, OWNER_MEMORY) > now
        };
        let nearby = self
            .attempts
            .iter()
            .filter(|(_, namespace)| *namespace == pod.namespace);
        if self.owners.get(owner(pod)).is_some_and(is_looping) {
            Turn::Capped
        } else if self.attempts.len() >= PER_CLUSTER || nearby.count() >= PER_NAMESPACE {
            Turn::Later
        } else {
            self.attempts.push((now, pod.namespace.clone()));
            Turn::Now
        }
    }

    /// `now` is a time before the deletion.
    pub fn record_replaced(&mut self, pod: &Workload, now: Timestamp) {
        self.owners
            .retain(|_, (since, _)| later(*since, OWNER_MEMORY) > now);
        self.owners
            .entry(owner(pod).into())
            .and_modify(|(since, relapses)| *relapses += u32::from(pod.created_at >= *since))
            .or_insert((whole_seconds(now), 0));
    }
}

fn owner(pod: &Workload) -> &str {
    match &pod.owner {
        Owner::Set { uid, .. } => uid,
        _ => &pod.uid,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::{stuck::pod::tests::stuck, time::minute};

    /// How many of `count` such pods are replaced at that minute.
    fn replace(
        limits: &mut RepairLimits,
        count: usize,
        (namespace, created): (usize, i64),
        at: i64,
    ) -> usize {
        let pod = Workload {
            namespace: namespace.to_string(),
            created_at: minute(created),
            ..stuck("a", &json!({}))
        };
        let replaced = |_: &usize| {
            let is_due = limits.take_turn(&pod, minute(at)) == Turn::Now;
            if is_due {
                limits.record_replaced(&pod, minute(at));
            }
            is_due
        };
        (0..count).filter(replaced).count()
    }

    #[test]
    fn a_backlog_is_worked_off_at_a_limited_rate() {
        let mut limits = RepairLimits::default();
        for at in [1, 2] {
            let counts =
                [0, 1, 2, 3, 4].map(|namespace| replace(&mut limits, 100, (namespace, 0), at));
            assert_eq!(counts, [30, 30, 30, 30, 0]);
        }
    }

    #[test]
    fn an_owner_whose_new_pods_are_stuck_too_is_left_alone_for_an_hour() {
        let mut limits = RepairLimits::default();
        assert_eq!(replace(&mut limits, 10, (0, 0), 1), 10);
        assert_eq!(replace(&mut limits, 10, (0, 1), 2), 3);
        assert_eq!(replace(&mut limits, 10, (0, 0), 60), 0);
        assert_eq!(replace(&mut limits, 10, (0, 1), 61), 10);
    }
}
