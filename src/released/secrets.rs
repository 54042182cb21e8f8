use std::{collections::BTreeMap, fs};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use tempfile::TempDir;

use super::read;
use crate::{
    config::{Effect, Environment, Grant, Settings},
    rules::{
        account::Binding,
        argocd::Form,
        secret::{Layout, Template, is_ours},
    },
    server::{broker::Requester, harness::Harness, tls::built_in},
};

/// What the release read from its files and from the cluster.
const APPLICATION: &str = "742bb41a-5981-4ce4-adfd-95b462cd5a2b";
const TENANT: &str = "7e4b2536-decc-4cf0-82f9-bf74139472a5";
const NAMESPACE_UID: &str = "8eb2db34-52d8-480c-bf57-ad6abf0c2cb4";
const BOUND_CLIENT: &str = "ff05de34-1b1c-493c-9da1-b6ac7eee6d57";

/// The released configuration, with credential files that nothing signs in with.
struct Release {
    server: Harness,
    _files: TempDir,
}

impl Release {
    fn new() -> Self {
        let files = TempDir::new().unwrap();
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
        let certificate = rcgen::CertificateParams::default().self_signed(&key);
        let credentials = json!({"appId": APPLICATION, "tenant": TENANT, "password": "any"});
        for (name, text) in [
            ("token", "any".into()),
            ("password", "any".into()),
            ("sp.pem", key.serialize_pem() + &certificate.unwrap().pem()),
            ("sp.json", credentials.to_string()),
        ] {
            fs::write(files.path().join(name), text).unwrap();
        }
        let config = read("secrets-config.json").replace("FILES", files.path().to_str().unwrap());
        let settings = Settings::parse(&config, &[], &Environment::default()).unwrap();
        Self {
            server: Harness::with(settings),
            _files: files,
        }
    }

    /// Requires that `stored` is read whole, is of today's `access`, and would be written the same.
    fn assert_current(&self, stored: &Secret, layout: Layout, grant: &Grant) {
        let template = Template {
            name: stored.name_any(),
            layout,
            metadata: self.server.context.settings.secret_metadata.clone(),
            installation: None,
        };
        let binding = Binding {
            client_id: BOUND_CLIENT.into(),
            tenant: None,
        };
        let requester = Requester {
            namespace: "any",
            uid: NAMESPACE_UID,
            binding: Some(&binding),
        };
        let offer = self
            .server
            .broker
            .offer(grant, &[], requester, Timestamp::MIN);

        let observed = template.observe(stored);
        let contents = observed.ours().unwrap();
        assert!(contents.intact, "{}", grant.identity_name);
        assert_eq!(
            contents.entries[0].grant.digest, offer.grant.digest,
            "{}",
            grant.identity_name
        );
        assert!(contents.entries[0].grant.may_be(offer.grant));
        let mut written = template.render(&template.credentials(stored));
        written.metadata.namespace = stored.namespace();
        let mut expected = stored.clone();
        // The one change to what was released: with a name, the Secret served a chart's dependencies.
        expected.data.as_mut().unwrap().remove("name");
        assert_eq!(written, expected);
    }
}

#[tokio::test]
async fn the_pull_secret_of_each_identity_is_read_and_keeps_its_digest() {
    let release = Release::new();
    let stored: BTreeMap<String, Secret> =
        serde_json::from_str(&read("pull-secrets.json")).unwrap();
    assert_eq!(
        release.server.context.settings.registries.len(),
        stored.len()
    );
    for entry in &release.server.context.settings.registries {
        let Effect::Grant(grant) = &entry.effect else {
            panic!("{entry:?}")
        };
        release.assert_current(&stored[&grant.identity_name], Layout::DockerConfig, grant);
    }
}

#[tokio::test]
async fn argo_cds_secrets_are_found_by_name_and_read() {
    let release = Release::new();
    let stored: Vec<Secret> = serde_json::from_str(&read("argocd-secrets.json")).unwrap();
    let grant = &release
        .server
        .context
        .settings
        .argocd
        .as_ref()
        .unwrap()
        .registries[0];
    for form in Form::ALL {
        let name = form.secret_name(&release.server.context.settings.secret_name, &grant.server);
        let secret = stored.iter().find(|secret| secret.name_any() == name);
        release.assert_current(
            secret.unwrap(),
            Layout::ArgoCd(form, grant.server.clone()),
            grant,
        );
    }
}

#[test]
fn the_certificate_secret_is_served() {
    let stored: Secret = serde_json::from_str(&read("certificate-secret.json")).unwrap();
    assert!(is_ours(&stored.metadata));
    let while_valid = "2027-01-01T00:00:00Z".parse().unwrap();
    assert!(built_in::open(&stored, "pullkey.pullkey-system.svc", while_valid).is_some());
}
