//! What a released `setup` made is found again, by the names that follow from its inputs.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use super::{parse, read};
use crate::{
    azure::arm::{Mode, ResourceId, Role},
    rules::{admission::account::BINDING_ACCOUNT, secret::is_ours},
    tools::{
        cluster::image_password::{self, ImagePassword},
        install::{namespace, own_image, uninstall},
        setup::{
            names::{self, Maker},
            service_principal::PrincipalFiles,
        },
        values_file::Values,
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
    Values::parse(&read("9d43437/setup-values.yaml")).unwrap()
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
        assert!(namespace::is_own(secret) && !is_ours(&secret.metadata));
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
            names::identity(Some(&made.cluster_name), issuer, team),
            identity.name
        );
        assert!(names::is_identity(&identity.name, issuer, team));
        assert_eq!(subject, identity.subject);
        assert_eq!(
            names::credential(namespace, issuer, &subject, Maker::Either),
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
    assert!(own_image::self_built_in(&values(), &installation).is_some());
    let token = own_image::token_name(&made.cluster_id, &made.namespace, &installation);
    assert_eq!(token, made.token);

    let (secret, host) = (
        made.secret(&image_password::secret_name(&installation)),
        "contoso.azurecr.io",
    );
    let stored = ImagePassword::read(secret, &host.parse().unwrap()).unwrap();
    assert_eq!(stored.username, token);
    let config = &secret.data.as_ref().unwrap()[".dockerconfigjson"];
    let config: Value = serde_json::from_slice(&config.0).unwrap();
    assert_eq!(
        stored.password.expose_secret(),
        config["auths"][host]["password"]
    );
    assert_eq!(image_password::spare_slot(secret), Some("password2"));
    assert_eq!(
        image_password::expiry(secret).unwrap().to_string(),
        secret.annotations()["pullkey/password-expires-at"]
    );
}

#[test]
fn a_service_principals_secret_is_found_with_both_of_its_files() {
    let made = made();
    let name = names::credentials_secret(&made.installation(), &made.service_principal_client_id);
    let files = made.secret(&name).data.as_ref().unwrap();
    let identity = PrincipalFiles {
        credentials: "sp.json".into(),
        certificate: Some("sp.pem".into()),
    }
    .in_values(&name);
    for reference in ["credentialsRef", "certificateRef"] {
        let key = identity[reference]["key"].as_str().unwrap();
        assert!(files.contains_key(key), "{key}");
        let in_values = format!("/identities/fabrikam/{reference}/key");
        assert_eq!(values().text(&in_values), Some(key));
    }
}

#[test]
fn an_uninstall_looks_for_the_images_secret_and_the_note() {
    let made = made();
    let looked_for = uninstall::own_secrets(&made.installation());
    for suffix in ["-image", "-setup"] {
        made.secret(
            looked_for
                .iter()
                .find(|name| name.ends_with(suffix))
                .unwrap(),
        );
    }
}
