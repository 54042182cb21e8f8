//! What pullkey's own account may and may not do, tried by impersonating it.

mod accounts;
mod labeller;
mod pods;
mod rights;
mod secrets;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{Request, header};
use kube::Client;
use lab::{Installation, Lab, eventually};
use serde_json::{Value, json};

const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json";
const HOST: &str = "contoso.azurecr.io";

/// A release with no replica, and a client that is its account.
struct Fenced {
    pullkey: Installation,
    client: Client,
}

/// One request of that account.
#[derive(Clone, Debug)]
#[must_use]
struct Attempt<'a> {
    method: &'a str,
    path: String,
    content_type: &'a str,
    body: Value,
    manager: &'a str,
}

impl<'a> Attempt<'a> {
    fn new(method: &'a str, path: &str, content_type: &'a str, body: Value) -> Self {
        Self {
            method,
            path: path.to_owned(),
            content_type,
            body,
            manager: "pullkey",
        }
    }

    fn get(path: &str) -> Self {
        Self::new("GET", path, JSON, Value::Null)
    }

    fn post(path: &str, body: Value) -> Self {
        Self::new("POST", path, JSON, body)
    }

    fn merge(path: &str, body: Value) -> Self {
        Self::new("PATCH", path, MERGE, body)
    }

    fn delete(path: &str) -> Self {
        Self::new("DELETE", path, JSON, json!({"dryRun": ["All"]}))
    }

    fn by(self, manager: &'a str) -> Self {
        Self { manager, ..self }
    }
}

impl Fenced {
    async fn install(lab: &Lab, values: Value) -> Result<Self> {
        let pullkey = lab.installation().await?;
        pullkey.set(&values);
        crate::chart::install_without_replicas(&pullkey).await?;
        let client = lab.client_as(&pullkey.user()).await?;
        let fenced = Self { pullkey, client };
        // Until the roles are in force, RBAC refuses everything.
        fenced
            .allows(Attempt::get("/api/v1/namespaces/default"))
            .await?;
        Ok(fenced)
    }

    async fn send(&self, attempt: &Attempt<'_>, dry_run: bool) -> Result<Value> {
        let mut url = attempt.path.clone();
        let mut body = Vec::new();
        if attempt.method != "GET" {
            let force = if attempt.content_type == APPLY {
                "&force=true"
            } else {
                ""
            };
            let dry_run = if dry_run { "&dryRun=All" } else { "" };
            url = format!("{url}?fieldManager={}{force}{dry_run}", attempt.manager);
            body = serde_json::to_vec(&attempt.body)?;
        }
        let request = Request::builder().method(attempt.method).uri(url);
        let request = request.header(header::CONTENT_TYPE, attempt.content_type);
        Ok(self.client.request(request.body(body)?).await?)
    }

    /// A policy takes a moment to apply, so this proves something only after a [`Self::refuses`].
    async fn allows(&self, attempt: Attempt<'_>) -> Result<Value> {
        eventually(&format!("this is allowed: {attempt:?}"), || {
            self.send(&attempt, false)
        })
        .await
    }

    /// The reason tells the limits apart, so that one cannot stand in for another.
    async fn refuses(&self, attempt: Attempt<'_>, reason: &str) -> Result<()> {
        eventually(
            &format!("this is refused with {reason:?}: {attempt:?}"),
            || async {
                let Err(error) = self.send(&attempt, true).await else {
                    bail!("it was allowed");
                };
                ensure!(error.to_string().contains(reason), "{error}");
                Ok(())
            },
        )
        .await
    }
}

#[tokio::test]
async fn the_policies_pass_type_checking() -> Result<()> {
    let lab = Lab::join().await?;
    let pullkey = lab.installation().await?;
    pullkey.set(&json!({
        "registries": [{"server": HOST, "identity": "teams"}],
        "adoptExisting": true,
    "repairPods": true,
        "argocd": {"namespace": pullkey.namespace.name, "registries": [{"server": HOST}]},
    }));
    crate::chart::install_without_replicas(&pullkey).await?;

    for policy in [
        "secrets",
        "accounts",
        "registration",
        "tokens",
        "lease",
        "pods",
    ] {
        let name = format!("validatingadmissionpolicy/{}-{policy}", pullkey.name);
        let checked = eventually("the policy has been checked", || async {
            let policy = lab::kubectl(&["get", &name, "--output=json"])
                .json()
                .await?;
            policy
                .pointer("/status/typeChecking")
                .cloned()
                .context("it has no status")
        });
        assert_eq!(checked.await?, json!({}), "{name}");
    }
    Ok(())
}

/// On some versions, a policy that sees a request in a brand-new namespace fails it.
#[tokio::test]
async fn other_peoples_secrets_leases_and_tokens_never_reach_the_policies() -> Result<()> {
    // The API server would also count the tokens that other tests request for an `acr-pull` account.
    let lab = Lab::exclusive().await?;
    let fenced = Fenced::install(&lab, json!({})).await?;
    let (pullkey, namespace) = (&fenced.pullkey, lab.namespace().await?);
    let looks = async |policy: &str| {
        let text = lab::kubectl(&["get", "--raw", "/metrics"]).run().await?;
        let name = format!("{}-{policy}", pullkey.name);
        anyhow::Ok(lab::Metrics { text }.count(
            "apiserver_admission_match_condition_evaluation_seconds_count",
            &[("name", &name)],
        ))
    };
    let dry_run = async |name: &str| {
        namespace
            .post("secrets?dryRun=All", &json!({"metadata": {"name": name}}))
            .await
    };
    let seen = || async {
        dry_run(&pullkey.secret_name()).await?;
        looks("secrets").await
    };
    let before = lab::until("a Secret of pullkey's name is looked at", seen, |&count| {
        count > 0
    })
    .await?;

    dry_run("theirs").await?;
    namespace.account("default").await?;
    namespace.account_token("default", "theirs").await?;
    namespace.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "theirs"}})).await?;
    assert_eq!(
        tokio::try_join!(looks("secrets"), looks("lease"), looks("tokens"))?,
        (before, 0, 0)
    );
    Ok(())
}
