//! Reviews as the API server sends them, and other people's admission policies.

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};

use crate::{Metrics, Namespace, eventually, kubectl, names::guid, unique};

/// An `AdmissionReview` of a core object, for [`crate::Replica::review`].
pub fn review(operation: &str, namespace: &str, object: &Value) -> Value {
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": guid(),
            "kind": {"group": "", "version": "v1", "kind": object["kind"]},
            "operation": operation,
            "namespace": namespace,
            "object": object,
        },
    })
}

/// The JSON Patch in the answer to a review, or `null`. An answer that does not allow is an error.
pub fn patch_in(answer: &Value) -> Result<Value> {
    let response = &answer["response"];
    ensure!(response["allowed"] == true, "not allowed: {answer}");
    match response["patch"].as_str() {
        Some(patch) => Ok(serde_json::from_slice(&BASE64.decode(patch)?)?),
        None => Ok(Value::Null),
    }
}

/// A `ValidatingAdmissionPolicy` that applies to one namespace.
pub struct Policy {
    pub name: String,
}

impl Namespace {
    /// Refuses each `operation` on a core `resource` for which the CEL expression `when` holds.
    /// `message` is CEL too. Returns once the `kubectl` arguments in `probe` are refused in a dry run.
    pub async fn refuse(
        &self,
        (operation, resource): (&str, &str),
        when: &str,
        message: &str,
        probe: &[&str],
    ) -> Result<Policy> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
        let constraints = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
            "resourceRules": [rule],
        });
        let validation = json!({"expression": format!("!({when})"), "messageExpression": message});
        self.enforce(constraints, validation, probe).await
    }

    /// Refuses the creation of that webhook registration, as AKS Automatic does with any.
    pub async fn refuse_registration(&self, name: &str) -> Result<Policy> {
        let (group, resource) = (
            "admissionregistration.k8s.io",
            "mutatingwebhookconfigurations",
        );
        let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource], "resourceNames": [name]});
        let registration = json!({"apiVersion": format!("{group}/v1"), "kind": "MutatingWebhookConfiguration", "metadata": {"name": name}});
        let files = crate::Scratch::new()?;
        let probe = [
            "create",
            "--filename",
            &files.write("probe.json", registration.to_string())?,
        ];
        self.enforce(
            json!({"resourceRules": [rule]}),
            json!({"expression": "false"}),
            &probe,
        )
        .await
    }

    async fn enforce(
        &self,
        constraints: Value,
        validation: Value,
        probe: &[&str],
    ) -> Result<Policy> {
        let name = unique("policy");
        let object = |kind, spec| {
            let api_version = "admissionregistration.k8s.io/v1";
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
        };
        let policy = json!({"matchConstraints": constraints, "validations": [validation]});
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        let items = [
            object("ValidatingAdmissionPolicy", policy),
            object("ValidatingAdmissionPolicyBinding", binding),
        ];
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}))
            .await?;
        eventually("the policy is in force", || async {
            let refusal = self
                .kubectl(probe)
                .arg("--dry-run=server")
                .failure()
                .await?;
            ensure!(refusal.contains(&name), "{refusal}");
            Ok(())
        })
        .await?;
        Ok(Policy { name })
    }

    /// Refuses every update of one account, with the message `frozen`.
    pub async fn freeze_account(&self, name: &str) -> Result<Policy> {
        let when = format!("request.name == {}", json!(name));
        let probe = ["label", "serviceaccount", name, "probe=1"];
        self.refuse(("UPDATE", "serviceaccounts"), &when, "'frozen'", &probe)
            .await
    }
}

impl Policy {
    /// How many requests it has refused, by the API server's own count.
    pub async fn refusals(&self) -> Result<u64> {
        let text = kubectl(&["get", "--raw", "/metrics"]).run().await?;
        Ok(Metrics { text }.count(
            "apiserver_validating_admission_policy_check_total",
            &[("policy", &self.name), ("enforcement_action", "deny")],
        ))
    }

    pub async fn remove(self) -> Result<()> {
        let kinds = "validatingadmissionpolicybinding,validatingadmissionpolicy";
        kubectl(&["delete", kinds, &self.name]).run().await?;
        Ok(())
    }
}
