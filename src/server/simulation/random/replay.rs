//! Plays the API server's history back, and checks every write and every revocation in it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{NAMESPACES, Run, policy::SamplePolicy};
use crate::server::simulation::{SECRET, TokensIn, api_server::Revision};

const REVOKED_WITHIN: Duration = Duration::from_secs(5);

/// The cluster as the history is played back.
#[derive(Default)]
pub struct Replay {
    objects: BTreeMap<[String; 3], Arc<Value>>,
    /// The Lease's holder, unless it has crashed or has another policy than the ConfigMap.
    leader: Option<(String, SamplePolicy)>,
    /// Since when each namespace has had more than that leader's policy grants.
    excess_since: BTreeMap<&'static str, Instant>,
    /// How often that has ended, which shows that the run has put it to the test.
    revocations: usize,
}

impl Replay {
    fn get(&self, key: [&str; 3]) -> Option<&Value> {
        self.objects
            .get(&key.map(Into::into))
            .map(|object| &**object)
    }

    /// Returns how many revocations it saw.
    pub(super) fn check(run: &Run) -> usize {
        let policy_of = |config: &str| {
            SamplePolicy::ALL
                .into_iter()
                .find(|policy| policy.config() == config)
                .unwrap()
        };
        let replicas = run.sim.replicas.lock().clone();
        let policies: BTreeMap<_, _> = replicas
            .iter()
            .map(|one| (one.pod(), policy_of(&one.config)))
            .collect();
        let mut replay = Self::default();
        for revision in run.sim.api.history() {
            let leader = replay
                .leader
                .take()
                .filter(|(pod, _)| run.crashes.get(pod).is_none_or(|at| *at > revision.at));
            for (namespace, since) in replay.excess_since.iter().filter(|_| leader.is_some()) {
                assert!(
                    revision.at - *since <= REVOKED_WITHIN,
                    "{namespace} kept too much under {leader:?}"
                );
            }
            if let Some(policy) = policies
                .get(&*revision.pod)
                .filter(|_| revision.key[0] == "secrets")
            {
                replay.check_write(&revision, *policy, run);
            }
            match &revision.after {
                Some(after) => replay.objects.insert(revision.key.clone(), after.clone()),
                None => replay.objects.remove(&revision.key),
            };

            let holder = replay
                .get(["leases", "pullkey-system", "pullkey"])
                .and_then(|lease| lease["spec"]["holderIdentity"].as_str());
            let current = replay
                .get(["configmaps", "pullkey-system", "pullkey"])
                .map(|map| policy_of(map["data"]["config.yaml"].as_str().unwrap()));
            let holder =
                holder.filter(|pod| run.crashes.get(*pod).is_none_or(|at| *at > revision.at));
            replay.leader = holder
                .map(|pod| (pod.into(), policies[pod]))
                .filter(|(_, policy)| Some(*policy) == current);
            if replay.leader != leader {
                replay.excess_since.clear();
            }
            replay.note_excess(revision.at);
        }
        replay.revocations
    }

    fn note_excess(&mut self, now: Instant) {
        let Some((_, policy)) = self.leader else {
            return;
        };
        for name in NAMESPACES {
            let tokens = TokensIn::of(self.get(["secrets", name, SECRET]));
            if self
                .get(["namespaces", "", name])
                .is_none_or(|namespace| policy.allows(namespace, &tokens))
            {
                self.revocations += usize::from(self.excess_since.remove(name).is_some());
            } else {
                self.excess_since.entry(name).or_insert(now);
            }
        }
    }

    /// A replica with `policy` adds nothing that it does not grant, and drops nothing that it does.
    fn check_write(&self, revision: &Revision, policy: SamplePolicy, run: &Run) {
        let name = &revision.key[1];
        if !NAMESPACES.contains(&name.as_str()) {
            return;
        }
        let [before, after] =
            [&revision.before, &revision.after].map(|secret| TokensIn::of(secret.as_deref()));
        // A write that was under way when the labels changed may go by the old ones.
        let history = run.sim.api.history().into_iter();
        let recent = history.filter(|one| {
            one.key == ["namespaces", "", name]
                && (revision.at - Duration::from_millis(50)..=revision.at).contains(&one.at)
        });
        let mut namespaces: Vec<_> = recent.filter_map(|one| one.before).collect();
        namespaces.push(self.get(["namespaces", "", name]).unwrap().clone().into());

        let writer = &revision.pod;
        let is_granted = namespaces
            .iter()
            .any(|namespace| policy.allows(namespace, &after));
        assert!(
            is_granted || before == after,
            "{writer} gave {name} too much: {:?}",
            after.names()
        );
        let record = revision
            .before
            .as_ref()
            .map(|secret| &secret["metadata"]["annotations"]["pullkey/record"]);
        let was_forged = record.and_then(Value::as_str).is_some_and(|text| {
            ["stolen", "2099", "[\"entries"]
                .iter()
                .any(|mark| text.contains(mark))
        });
        let was_too_much = namespaces
            .iter()
            .any(|namespace| !policy.allows(namespace, &before));
        let drops = after.0.is_empty() && !before.0.is_empty();
        assert!(
            !drops || was_too_much || was_forged,
            "{writer} emptied {name}, which had {:?}",
            before.names()
        );
    }
}
