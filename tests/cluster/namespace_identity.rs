//! The `namespace` identity: each team binds its own, by annotating an account.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{
    A_WHILE, Lab, Namespace, PullSecret, Setup,
    azure::{Endpoint, Fault, Principal, Role},
    crane, idle_pod, kubectl, pull_secrets, throughout, until,
};
use serde_json::{Value, json};

use crate::check::assert_says;

const AUDIENCE: &str = "api://teams";
const CLIENT_ID: &str = "azure.workload.identity/client-id";
const TENANT_ID: &str = "azure.workload.identity/tenant-id";

fn subject(namespace: &Namespace) -> String {
    format!("system:serviceaccount:{}:acr-pull", namespace.name)
}

async fn annotate(namespace: &Namespace, annotations: Value) -> Result<()> {
    let metadata = json!({"name": "acr-pull", "annotations": annotations});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    namespace.apply(&account).await?;
    Ok(())
}

struct Teams {
    lab: Lab,
    setup: Setup,
}

impl Teams {
    /// A new identity that may pull, and trusts this namespace alone.
    fn identity_for(&self, namespace: &Namespace) -> Principal {
        let identity = self.setup.tenant.managed_identity();
        identity.add_federated_credential(&self.lab.issuer, &subject(namespace), AUDIENCE);
        self.setup.registry.grant(&identity, Role::AcrPull);
        identity
    }

    /// Whose token the namespace holds, if any.
    async fn holder(&self, namespace: &Namespace) -> Result<Option<String>> {
        let secret = namespace
            .api()
            .get_opt(&self.setup.pullkey.secret_name())
            .await?;
        let secret = secret.map(PullSecret::parse).transpose()?;
        Ok(secret.and_then(|secret| secret.client_id(&self.setup.registry.host)))
    }

    async fn comes_to_hold(&self, namespace: &Namespace, of: Option<&Principal>) -> Result<()> {
        let wanted = of.map(|identity| &identity.client_id);
        let what = format!("{} holds the token of {wanted:?}", namespace.name);
        until(&what, || self.holder(namespace), |id| id.as_ref() == wanted).await?;
        Ok(())
    }

    async fn gets_no_token(&self, namespace: &Namespace) -> Result<()> {
        throughout(A_WHILE, "it has no token", || async {
            namespace.create_pod(&idle_pod(&self.setup.image)).await?;
            ensure!(self.holder(namespace).await?.is_none(), "it has one");
            Ok(())
        })
        .await
    }

    async fn a_pod_from_before_the_binding_pulls_and_the_token_follows_the_annotation(
        &self,
    ) -> Result<()> {
        let (setup, team) = (&self.setup, &self.setup.namespace().await?);
        let early = team.create_pod(&lab::pod(&setup.image)).await?;
        assert_eq!(pull_secrets(&early), [setup.pullkey.secret_name()]);

        for _ in 0..2 {
            let identity = self.identity_for(team);
            annotate(team, json!({CLIENT_ID: identity.client_id})).await?;
            self.comes_to_hold(team, Some(&identity)).await?;
            team.running(&early).await?;
        }

        annotate(team, json!({})).await?;
        self.comes_to_hold(team, None).await?;

        annotate(team, json!({CLIENT_ID: "my-identity"})).await?;
        let event = team.event("FederationFailed").await?;
        assert_says(&event, &[CLIENT_ID, "is not a GUID"]);
        Ok(())
    }

    async fn naming_anothers_client_id_gives_no_token(&self) -> Result<()> {
        let (a, b) = (self.setup.namespace().await?, self.setup.namespace().await?);
        let identity = self.identity_for(&b);
        annotate(&b, json!({CLIENT_ID: identity.client_id})).await?;
        self.comes_to_hold(&b, Some(&identity)).await?;

        annotate(&a, json!({CLIENT_ID: identity.client_id})).await?;
        self.gets_no_token(&a).await?;
        let event = a.event("FederationFailed").await?;
        assert_says(&event, &[&self.lab.issuer, &subject(&a), AUDIENCE]);
        let on = a
            .events("FederationFailed")
            .await?
            .remove(0)
            .involved_object;
        assert_eq!(on.uid, a.account("acr-pull").await?.metadata.uid);
        assert!(b.events("FederationFailed").await?.is_empty());

        // Doing what the event says is all that it takes.
        identity.add_federated_credential(&self.lab.issuer, &subject(&a), AUDIENCE);
        let (of_a, of_b) = (self.setup.secret(&a).await?, self.setup.secret(&b).await?);
        assert_ne!(of_a.config, of_b.config);
        Ok(())
    }

    async fn a_new_namespace_inherits_nothing_with_an_old_name(&self) -> Result<()> {
        let mut old = self.setup.namespace().await?;
        let identity = self.identity_for(&old);
        annotate(&old, json!({CLIENT_ID: identity.client_id})).await?;
        self.comes_to_hold(&old, Some(&identity)).await?;

        identity.remove_credentials();
        old.keep();
        kubectl(&["delete", "namespace", &old.name]).run().await?;
        let labels = self.setup.pullkey.opt_in_labels();
        let new = self.lab.namespace_named(&old.name, labels).await?;
        annotate(&new, json!({CLIENT_ID: identity.client_id})).await?;
        assert_says(&new.event("FederationFailed").await?, &["AADSTS70025"]);
        self.gets_no_token(&new).await
    }
}

#[tokio::test]
async fn a_namespace_gets_the_token_of_the_identity_that_trusts_it_and_no_other() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let other_tenant = lab.azure.tenant();
    let (guest, other_registry) = (other_tenant.application(), other_tenant.registry());
    other_registry.grant(&guest, Role::AcrPull);
    other_registry.set_token_lifetime(Duration::from_secs(20));
    let values = json!({
        "identities": {"default": {"type": "namespace", "tenantId": setup.tenant.id, "audience": AUDIENCE}},
        "registries": [
            {"server": setup.registry.host, "namespaces": ["test-*"]},
            {"server": other_registry.host, "namespaces": ["guest-*"]},
        ],
    });
    setup.pullkey.install(values).await?;
    let teams = Teams { lab, setup };

    let another_tenants_token_is_renewed = async {
        let (lab, pullkey, host) = (&teams.lab, &teams.setup.pullkey, &other_registry.host);
        let team = pullkey.opted_in_namespace_like("guest").await?;
        guest.add_federated_credential(&lab.issuer, &subject(&team), AUDIENCE);
        let binding = json!({CLIENT_ID: guest.client_id, TENANT_ID: other_tenant.id});
        annotate(&team, binding).await?;
        let mut secret = pullkey.secret_for(&team, host).await?;
        for _ in 0..2 {
            secret = pullkey.renewal(&team, host, &secret).await?;
        }
        Ok(())
    };
    tokio::try_join!(
        teams.a_pod_from_before_the_binding_pulls_and_the_token_follows_the_annotation(),
        teams.naming_anothers_client_id_gives_no_token(),
        teams.a_new_namespace_inherits_nothing_with_an_old_name(),
        another_tenants_token_is_renewed,
    )?;
    let logs = teams.setup.pullkey.logs().await?;
    assert_eq!(teams.lab.azure.leak_in(&logs), None);
    Ok(())
}

#[tokio::test]
async fn a_scoped_token_is_renewed_from_its_refresh_token_while_entra_is_down() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (identity, registry) = (tenant.managed_identity(), tenant.registry());
    registry.grant(&identity, Role::AcrPull);
    let image = lab.push(&registry, "shop/api:1").await?;
    let team = server.namespace(json!({})).await?;
    lab.federate(&identity, &team.name, "acr-pull");
    annotate(&team, json!({CLIENT_ID: identity.client_id})).await?;
    let config = json!({
        "identities": {"default": {"type": "namespace", "tenantId": tenant.id}},
        "registries": [{"server": registry.host, "repositories": ["shop/api"]}],
        "renewEvery": "5s",
    });
    server.start(config).await?;
    let token = |secret: &PullSecret| secret.password(&registry.host).ok().map(str::to_owned);
    let mut secret = server
        .secret(&team, "it has a token", |new| token(new).is_some())
        .await?;

    tenant.fail(&Fault::Unavailable);
    team.event("FederationFailed").await?;
    let exchanges = registry.calls(Endpoint::Exchange).len();
    // A credential that nobody asks for is forgotten after two periods, so this goes beyond them.
    for _ in 0..3 {
        let is_new = |new: &PullSecret| token(new).is_some() && token(new) != token(&secret);
        secret = server.secret(&team, "it has a new token", is_new).await?;
    }
    assert_eq!(registry.calls(Endpoint::Exchange).len(), exchanges);
    crane(&["manifest", &image])
        .docker_config(&secret.config)
        .run()
        .await?;
    Ok(())
}
