//! Tidies up after the backstop, the policy that gives a pod the reference before the webhook is asked.
//!
//! The policy knows less than the webhook. So a pod that the webhook sees ends up exactly as it would
//! have without the policy, and only one from an outage keeps the marker.

use json_patch::{PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};

use super::{Verdict, VerdictReason, patch::PullSecrets};

/// An annotation with the names of the installations whose backstop has acted, separated by commas.
pub const MARKER: &str = "pullkey/backstop";
/// Room for a dozen installations. A tenant can write a longer one, which is not kept.
const MAX_MARKER: usize = 1024;

/// The marker of a pod on which this installation's backstop has acted.
#[derive(Debug)]
pub struct Marker {
    /// What is left without our name.
    others: String,
}

impl Marker {
    pub fn of(annotation: &str, installation: &str) -> Option<Self> {
        let names = annotation.split(',');
        names.clone().find(|name| *name == installation)?;
        let is_kept = |name: &&str| *name != installation && annotation.len() <= MAX_MARKER;
        let others = names.filter(is_kept).collect::<Vec<_>>().join(",");
        Some(Self { others })
    }

    /// `verdict` is the webhook's own answer to the pod with this `list`.
    pub fn applied_to(&self, mut verdict: Verdict, list: &PullSecrets) -> Verdict {
        match &mut verdict.patch {
            Some(patch) => patch.push(self.removal()),
            // Without the facts, a reference too many is the lesser harm.
            None if verdict.reason == VerdictReason::LookupFailed => {
                verdict.undoing = vec![self.removal()];
                verdict.warnings.clear();
            }
            None => verdict.undoing = [list.remove(), vec![self.removal()]].concat(),
        }
        verdict
    }

    fn removal(&self) -> PatchOperation {
        let path = PointerBuf::from_tokens(["metadata", "annotations", MARKER]);
        match &*self.others {
            "" => PatchOperation::Remove(RemoveOperation { path }),
            others => PatchOperation::Replace(ReplaceOperation {
                path,
                value: others.into(),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::admission::patch::IN_POD;

    #[test]
    fn the_marker_goes_and_the_reference_too_where_it_is_known_to_be_unwanted() {
        let list = PullSecrets::new(IN_POD, &[Some("own"), Some("acr-pull")], "acr-pull");
        for (marker, verdict, marker_left, references_left) in [
            (
                "pullkey",
                Verdict::patch(VerdictReason::Ok, Vec::new()),
                None,
                2,
            ),
            (
                "pullkey",
                Verdict::skip(VerdictReason::LookupFailed),
                None,
                2,
            ),
            ("pullkey", Verdict::skip(VerdictReason::OptedOut), None, 1),
            (
                "a,pullkey,b",
                Verdict::skip(VerdictReason::ForeignSecret),
                Some("a,b"),
                1,
            ),
        ] {
            let mut pod = json!({
                "metadata": {"annotations": {MARKER: marker}},
                "spec": {"imagePullSecrets": [{"name": "own"}, {"name": "acr-pull"}]},
            });
            let verdict = Marker::of(marker, "pullkey")
                .unwrap()
                .applied_to(verdict, &list);
            json_patch::patch(&mut pod, &verdict.operations().cloned().collect::<Vec<_>>())
                .unwrap();
            assert_eq!(pod["metadata"]["annotations"][MARKER].as_str(), marker_left);
            assert_eq!(
                pod["spec"]["imagePullSecrets"].as_array().unwrap().len(),
                references_left
            );
        }
        assert!(Marker::of("pullkey-two", "pullkey").is_none());
    }
}
