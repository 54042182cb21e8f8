//! Why the pods that the leader watches cannot pull, from memory.

use std::collections::BTreeMap;

use super::Cache;
use crate::{
    clock,
    rules::{
        access::grants::OptIn,
        stuck::{
            cause::{Cause, Facts},
            pod::Workload,
        },
    },
    server::context::SecretId,
};

impl Cache {
    /// `None` if its namespace is going or gone.
    pub fn cause_of(&self, pod: &Workload) -> Option<Cause> {
        let (context, namespace) = (&self.context, &pod.namespace);
        let target = self.target_of(&SecretId::Namespace(namespace.as_str().into()))?;
        let (opt_in, observed) = (&target.namespace.opt_in, target.observed());
        let facts = Facts {
            settings: Some(&context.settings),
            is_out: !matches!(opt_in, OptIn::Selected(_)),
            grants: Some(opt_in.grants()),
            exemption: context.exemption_of(namespace),
            bound: target.binding.is_some(),
            secret: &context.settings.secret_name,
            sees_secret: true,
            observed: observed.as_deref(),
            recorded: &BTreeMap::new(),
            now: clock::now(),
        };
        let account = self.known_account(namespace, &pod.account);
        Some(facts.diagnose(pod, account.as_ref())?.0)
    }

    /// One for each such pod. It is empty on a replica that does not watch pods.
    pub fn causes(&self) -> Vec<Cause> {
        let pods = self.pods.lock().upgrade();
        let failing = pods.map(|pods| pods.failing()).unwrap_or_default();
        failing
            .iter()
            .filter_map(|pod| self.cause_of(pod))
            .collect()
    }
}
