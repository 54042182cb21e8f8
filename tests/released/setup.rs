//! What a released `setup` made is found again, by the names that follow from its inputs.

use std::path::Path;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use super::{parse, read};
use crate::{
    azure::arm::{Mode, ResourceId, Role, Slot},
    rules::{admission::account::BINDING_ACCOUNT, secret::is_ours},
    tools::{
        cluster::image_password,
        install::embedded,
        setup::{cluster, names, own_image::Stored, plan::principal_in_values},
        values_file::{Values, ValuesFile},
    },
};

/// The inputs of three runs, and what they left in Azure and in the cluster.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Made {
    cluster_name: String,
    cluster_id: String,
    issuer: String,
    namespace: String,
    release: String,
    service_principal_client_id: String,
    identities: Vec<Identity>,
    assignments: Vec<Assignment>,
    token: String,
    secrets: Vec<Secret>,
}

#[derive(Deserialize)]
struct Identity {
    team: Option<String>,
    name: String,
    credential: String,
    subject: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Assignment {
    name: String,
    registry: ResourceId,
    role: String,
    object_id: String,
}

fn made() -> Made {
    parse("9d43437/setup.json")
}

fn values() -> Values {
    let text = read("9d43437/setup-values.yaml");
    let file = ValuesFile::parse(Path::new("values.yaml"), Some(text));
    file.unwrap().values
}

impl Made {
    fn installation(&self) -> String {
        values().installation(&self.release)
    }

    /// It has to count as setup's, and not as the server's.
    #[track_caller]
    fn secret(&self, name: &str) -> &Secret {
        let found = self.secrets.iter().find(|one| one.name_any() == name);
        let secret = found.unwrap_or_else(|| panic!("setup made no Secret {name}"));
        assert!(cluster::is_setups(secret) && !is_ours(&secret.metadata));
        secret
    }
}

#[test]
fn each_identity_and_its_federated_credential_keep_their_names() {
    let made = made();
    let (issuer, installation) = (&made.issuer, made.installation());
    assert_eq!(made.identities.len(), 2);
    for identity in &made.identities {
        let team = identity.team.as_deref();
        let (namespace, account) = match team {
            Some(team) => (team, BINDING_ACCOUNT),
            None => (&*made.namespace, &*installation),
        };
        let subject = names::subject(namespace, account);
        assert_eq!(
            names::identity(&made.cluster_name, issuer, team),
            identity.name
        );
        assert_eq!(subject, identity.subject);
        assert_eq!(
            names::credential(namespace, issuer, &subject),
            identity.credential
        );
    }
}

#[test]
fn each_role_assignment_keeps_its_name() {
    let assignments = made().assignments;
    assert_eq!(assignments.len(), 4);
    for held in assignments {
        let role = match &*held.role {
            "AcrPull" => Role::puller(Mode::Legacy),
            "RepositoryReader" => Role::puller(Mode::Abac),
            "CatalogLister" => Role::CATALOG_LISTER,
            other => panic!("{other}"),
        };
        assert_eq!(
            names::assignment(&held.registry, role, &held.object_id),
            held.name
        );
    }
}

#[test]
fn the_image_its_token_and_the_tokens_password_are_found() {
    let made = made();
    let installation = made.installation();
    assert!(embedded::is_own_tag(values().text("/image/tag").unwrap()));
    let token = names::image_token(&made.cluster_id, &made.namespace, &installation);
    assert_eq!(token, made.token);

    let (secret, host) = (
        made.secret(&image_password::secret_name(&installation)),
        "contoso.azurecr.io",
    );
    let stored = Stored::read(secret, &host.parse().unwrap(), &token).unwrap();
    let config = &secret.data.as_ref().unwrap()[".dockerconfigjson"];
    let config: Value = serde_json::from_slice(&config.0).unwrap();
    assert_eq!(
        stored.password.expose_secret(),
        config["auths"][host]["password"]
    );
    assert_eq!(stored.slot, Slot::Password1);
    assert_eq!(
        stored.expires_at.to_string(),
        secret.annotations()["pullkey/password-expires-at"]
    );
}

#[test]
fn a_service_principals_secret_is_found_with_both_of_its_files() {
    let made = made();
    let name = names::credentials_secret(&made.installation(), &made.service_principal_client_id);
    let files = made.secret(&name).data.as_ref().unwrap();
    let identity = principal_in_values(&name, true);
    for reference in ["credentialsRef", "certificateRef"] {
        let key = identity[reference]["key"].as_str().unwrap();
        assert!(files.contains_key(key), "{key}");
        let in_values = format!("/identities/fabrikam/{reference}/key");
        assert_eq!(values().text(&in_values), Some(key));
    }
}

#[test]
fn the_note_that_setup_installed_the_release_is_found() {
    let made = made();
    let note = made.secret(&cluster::claim_name(&made.installation()));
    assert!(note.data.as_ref().unwrap().contains_key("note"));
}
