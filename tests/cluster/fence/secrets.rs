use anyhow::Result;
use lab::{Lab, Namespace, unique};
use serde_json::{Value, json};

use super::{APPLY, Attempt, Fenced, HOST};

const ARGOCD_TYPE: &str = "argocd.argoproj.io/secret-type";
const NOT_OPTED_IN: &str = "only in a namespace that has opted in";
const NOT_MANAGED: &str = "only a Secret that it manages";

fn path(namespace: &Namespace, name: &str) -> String {
    format!("/api/v1/namespaces/{}/secrets/{name}", namespace.name)
}

/// An apply of a pull Secret as pullkey writes it, after `changes` as a merge patch.
fn apply(namespace: &Namespace, name: &str, changes: &Value) -> Attempt<'static> {
    let mut secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "pullkey"}},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": json!({"auths": {unique("host"): {}}}).to_string()},
    });
    json_patch::merge(&mut secret, changes);
    Attempt::new("PATCH", &path(namespace, name), APPLY, secret)
}

fn account_token() -> Value {
    json!({
        "type": "kubernetes.io/service-account-token",
        "metadata": {"annotations": {"kubernetes.io/service-account.name": "default"}},
    })
}

#[tokio::test]
async fn by_default_it_writes_only_its_own_pull_secret() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(&lab, json!({})).await?;
    the_pull_secret_has_one_shape_but_keeps_what_others_added(&lab, &fenced).await?;
    a_foreign_secret_cannot_be_changed_or_deleted(&fenced).await
}

async fn the_pull_secret_has_one_shape_but_keeps_what_others_added(
    lab: &Lab,
    fenced: &Fenced,
) -> Result<()> {
    let (namespace, name) = (
        fenced.pullkey.opted_in_namespace().await?,
        fenced.pullkey.secret_name(),
    );
    let write = |changes| apply(&namespace, &name, &changes);
    let forbidden = [
        (json!({"stringData": {"token": "x"}}), "other data keys"),
        (
            json!({"metadata": {"labels": {ARGOCD_TYPE: "cluster"}}}),
            ARGOCD_TYPE,
        ),
        (json!({"immutable": true}), "immutable"),
    ];

    fenced
        .refuses(write(account_token()), "another type")
        .await?;
    for (changes, reason) in forbidden.clone() {
        fenced.refuses(write(changes), reason).await?;
    }
    fenced.allows(write(json!({}))).await?;
    for (changes, reason) in forbidden {
        fenced.refuses(write(changes), reason).await?;
    }

    let foreign =
        json!({"stringData": {"note": "theirs"}, "metadata": {"labels": {ARGOCD_TYPE: "x"}}});
    assert_eq!(
        lab.request("PATCH", &path(&namespace, &name), &foreign)
            .await?
            .status,
        200
    );
    let renewed = fenced.allows(write(json!({}))).await?;
    assert!(renewed["data"]["note"].is_string(), "{renewed}");
    fenced
        .refuses(
            write(json!({"stringData": {"note": "mine"}})),
            "other data keys",
        )
        .await
}

#[tokio::test]
async fn creation_follows_every_kind_of_selector_and_upkeep_does_not() -> Result<()> {
    let lab = Lab::join().await?;
    let own = unique("fence");
    let selector = json!({"matchLabels": {&own: "on"}, "matchExpressions": [
        {"key": "tier", "operator": "In", "values": ["web", "api"]},
        {"key": "stage", "operator": "NotIn", "values": ["sandbox"]},
        {"key": "example.com/team", "operator": "Exists"},
        {"key": "frozen", "operator": "DoesNotExist"},
    ]});
    let fenced = Fenced::install(&lab, json!({"namespaceSelector": selector})).await?;
    let name = fenced.pullkey.secret_name();
    let matching = json!({&own: "on", "tier": "api", "example.com/team": ""});

    for change in [
        json!({&own: null}),
        json!({&own: "off"}),
        json!({"tier": null}),
        json!({"tier": "db"}),
        json!({"stage": "sandbox"}),
        json!({"example.com/team": null}),
        json!({"frozen": ""}),
        json!({"pullkey/inject": "disabled"}),
    ] {
        let mut labels = matching.clone();
        json_patch::merge(&mut labels, &change);
        let namespace = lab.namespace_named(&unique("test"), labels).await?;
        fenced
            .refuses(apply(&namespace, &name, &json!({})), NOT_OPTED_IN)
            .await?;
    }

    let namespace = lab.namespace_named(&unique("test"), matching).await?;
    fenced.allows(apply(&namespace, &name, &json!({}))).await?;
    namespace
        .label(json!({"pullkey/inject": "disabled"}))
        .await?;
    // Without its label, the Secret is still known by its field manager.
    let unlabel = ["label", "secret", &name, "app.kubernetes.io/managed-by-"];
    namespace.kubectl(&unlabel).run().await?;
    fenced
        .allows(Attempt::delete(&path(&namespace, &name)))
        .await?;
    fenced.allows(apply(&namespace, &name, &json!({}))).await?;
    Ok(())
}

async fn a_foreign_secret_cannot_be_changed_or_deleted(fenced: &Fenced) -> Result<()> {
    let (namespace, name) = (
        fenced.pullkey.opted_in_namespace().await?,
        fenced.pullkey.secret_name(),
    );
    namespace
        .create_pull_secret(&name, &json!({"auths": {}}))
        .await?;

    fenced
        .refuses(apply(&namespace, &name, &json!({})), NOT_MANAGED)
        .await?;
    fenced
        .refuses(Attempt::delete(&path(&namespace, &name)), NOT_MANAGED)
        .await?;

    // One of pullkey's that has the wrong type has to go before it can be repaired.
    let damaged = fenced.pullkey.opted_in_namespace().await?;
    let opaque = apply(&damaged, &name, &json!({"type": "Opaque"})).body;
    assert_eq!(damaged.post("secrets", &opaque).await?.status, 201);
    fenced
        .allows(Attempt::delete(&path(&damaged, &name)))
        .await?;
    Ok(())
}

#[tokio::test]
async fn adoption_reaches_only_docker_configs_in_opted_in_namespaces() -> Result<()> {
    let lab = Lab::join().await?;
    let fenced = Fenced::install(&lab, json!({"adoptExisting": true})).await?;
    let name = fenced.pullkey.secret_name();
    let (inside, other_type) = (
        fenced.pullkey.opted_in_namespace().await?,
        fenced.pullkey.opted_in_namespace().await?,
    );
    let outside = lab.namespace().await?;
    inside
        .create_pull_secret(&name, &json!({"auths": {}}))
        .await?;
    outside
        .create_pull_secret(&name, &json!({"auths": {}}))
        .await?;
    other_type
        .put_secret(&name, &[("password", b"theirs")])
        .await?;
    let disown = |namespace| {
        Attempt::merge(
            &path(namespace, &name),
            json!({"metadata": {"ownerReferences": null}}),
        )
    };

    fenced.refuses(disown(&outside), NOT_MANAGED).await?;
    fenced.refuses(disown(&other_type), NOT_MANAGED).await?;
    fenced
        .refuses(Attempt::delete(&path(&inside, &name)), NOT_MANAGED)
        .await?;
    fenced.allows(disown(&inside)).await?;
    fenced.allows(apply(&inside, &name, &json!({}))).await?;
    Ok(())
}

#[tokio::test]
async fn the_certificate_and_argo_cds_secrets_have_fixed_shapes() -> Result<()> {
    let lab = Lab::join().await?;
    let argocd = lab.namespace().await?;
    let registries = json!([{"server": "https://Contoso.azurecr.io/"}]);
    let fenced = Fenced::install(
        &lab,
        json!({"argocd": {"namespace": argocd.name, "registries": registries, "bareHost": true}}),
    )
    .await?;
    let release = &fenced.pullkey.name;
    let credential = |kind: &str, url: &str| {
        json!({
            "type": "Opaque",
            "metadata": {"labels": {ARGOCD_TYPE: kind}},
            "stringData": {".dockerconfigjson": null, "type": "x", "url": url, "username": "u", "password": "p"},
        })
    };
    let certificate = json!({
        "type": "kubernetes.io/tls",
        "stringData": {".dockerconfigjson": null, "tls.crt": "", "tls.key": "", "ca.crt": ""},
    });

    for (namespace, name, shape) in [
        (
            &fenced.pullkey.namespace,
            format!("{release}-tls"),
            certificate,
        ),
        (
            &argocd,
            format!("{release}-{HOST}-helm"),
            credential("repo-creds", &format!("{HOST}/")),
        ),
        (
            &argocd,
            format!("{release}-{HOST}-oci"),
            credential("repo-creds", &format!("oci://{HOST}/")),
        ),
        (
            &argocd,
            format!("{release}-{HOST}-helm-root"),
            credential("repository", HOST),
        ),
    ] {
        let write = |changes| {
            let mut attempt = apply(namespace, &name, &shape);
            json_patch::merge(&mut attempt.body, &changes);
            attempt
        };
        fenced
            .refuses(write(account_token()), "another type")
            .await?;
        fenced
            .refuses(
                write(json!({"stringData": {"proxy": "x"}})),
                "other data keys",
            )
            .await?;
        fenced
            .refuses(
                write(json!({"metadata": {"labels": {ARGOCD_TYPE: "cluster"}}})),
                ARGOCD_TYPE,
            )
            .await?;
        if namespace.name == argocd.name {
            fenced
                .refuses(
                    write(json!({"stringData": {"url": "https://git.example/"}})),
                    "another URL",
                )
                .await?;
            // With a name, Argo CD would offer the credential to a chart's dependencies.
            let named = write(json!({"stringData": {"name": "x"}}));
            fenced.refuses(named, "other data keys").await?;
        }
        fenced.allows(write(json!({}))).await?;
    }
    Ok(())
}
