//! The Secrets that pullkey writes, and how to read them back.
//!
//! This is a stored format: every later release must open what this one wrote.

pub mod access;
pub mod adoption;
pub mod argocd;
pub mod credential;
pub mod docker_config;
pub mod health;
mod observed;
pub mod plan;
pub mod records;
pub mod secret_state;

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, core::ObjectMeta};
use secrecy::ExposeSecret;

pub use self::observed::{Contents, Observed, Unpatchable};
use self::{
    access::Held,
    credential::{Credential, USERNAME},
    docker_config::Auths,
};
use super::MANAGER;
use crate::config::{ARGOCD_SECRET_TYPE, Host, MANAGED_BY, SecretMetadata};

pub const DOCKER_CONFIG_TYPE: &str = "kubernetes.io/dockerconfigjson";
pub const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";
/// The first release wrote none, so a Secret without it is anybody's, and no less intact.
const INSTALLATION: &str = "pullkey/installation";

/// What the Secrets of one name look like.
#[derive(Clone, Debug)]
pub struct Template {
    pub name: String,
    pub layout: Layout,
    pub metadata: SecretMetadata,
    /// The writer, as `NAMESPACE/NAME`.
    pub installation: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Layout {
    DockerConfig,
    ArgoCd(argocd::Form, Host),
}

/// What these credentials give, and what `secret` says that any damaged ones gave.
pub fn held(credentials: &[Credential], secret: Option<&Secret>) -> Held {
    let recorded = secret
        .into_iter()
        .flat_map(|secret| records::access(secret.annotations()));
    let whole = credentials.iter().map(|held| {
        (
            held.entry.server.clone(),
            (Some(held.entry.grant.digest), held.access.clone()),
        )
    });
    recorded
        .map(|(server, access)| (server, (None, Some(access))))
        .chain(whole)
        .collect()
}

pub fn is_ours(meta: &ObjectMeta) -> bool {
    let label = meta
        .labels
        .as_ref()
        .and_then(|labels| labels.get(MANAGED_BY));
    label.is_some_and(|label| label == MANAGER) || has_our_manager(meta)
}

fn has_our_manager(meta: &ObjectMeta) -> bool {
    let mut managers = meta.managed_fields.iter().flatten();
    managers.any(|fields| fields.manager.as_deref() == Some(MANAGER))
}

/// The last one but pullkey to have set any of the data.
fn other_manager(meta: &ObjectMeta) -> Option<&str> {
    let others = meta.managed_fields.iter().flatten().filter(|entry| {
        let owns_data = entry
            .fields_v1
            .iter()
            .any(|fields| fields.0.get("f:data").is_some());
        owns_data && entry.manager.as_deref() != Some(MANAGER)
    });
    others.max_by_key(|entry| &entry.time)?.manager.as_deref()
}

impl Template {
    /// For a reader that does not care what `secretMetadata` adds.
    pub fn plain(name: &str, layout: Layout) -> Self {
        Self {
            name: name.into(),
            layout,
            metadata: SecretMetadata::default(),
            installation: None,
        }
    }

    /// The Secret to apply: only pullkey's own fields, so that other people's survive.
    pub fn render(&self, credentials: &[Credential]) -> Secret {
        let mut secret = self.unsigned(credentials);
        let signature = self
            .installation
            .iter()
            .map(|own| (INSTALLATION.into(), own.clone()));
        secret.annotations_mut().extend(signature);
        secret
    }

    fn unsigned(&self, credentials: &[Credential]) -> Secret {
        let SecretMetadata {
            mut labels,
            mut annotations,
        } = self.metadata.clone();
        labels.insert(MANAGED_BY.into(), MANAGER.into());
        let in_docker_config = matches!(self.layout, Layout::DockerConfig);
        annotations.extend(records::write(credentials, in_docker_config));
        let data = match &self.layout {
            Layout::DockerConfig => [(DOCKER_CONFIG_KEY, docker_config::write(credentials))].into(),
            Layout::ArgoCd(form, server) => {
                labels.insert(ARGOCD_SECRET_TYPE.into(), form.secret_type().into());
                form.data(
                    server,
                    credentials
                        .first()
                        .map_or("", |held| held.password.expose_secret()),
                )
            }
        };
        let data = data
            .into_iter()
            .map(|(key, value)| (key.into(), ByteString(value.into())));
        Secret {
            metadata: ObjectMeta {
                name: Some(self.name.clone()),
                labels: Some(labels),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            type_: Some(self.secret_type().into()),
            data: Some(data.collect()),
            ..Secret::default()
        }
    }

    /// The credentials in `secret` that are still as pullkey wrote them.
    pub fn credentials(&self, secret: &Secret) -> Vec<Credential> {
        if secret.type_.as_deref() != Some(self.secret_type()) {
            return Vec::new();
        }
        let auths = auths(secret).unwrap_or_default();
        records::read(secret.annotations(), |server, path| match self.layout {
            Layout::DockerConfig => auths.login(server, path),
            Layout::ArgoCd(..) => Some((USERNAME, str::from_utf8(data(secret, "password")?).ok()?)),
        })
    }

    pub fn observe(&self, secret: &Secret) -> Observed {
        let unpatchable = if secret.immutable == Some(true) {
            Some(Unpatchable::Immutable)
        } else {
            (secret.type_.as_deref() != Some(self.secret_type())).then_some(Unpatchable::OtherType)
        };
        if !is_ours(&secret.metadata) {
            let adoptable = unpatchable.is_none() && matches!(self.layout, Layout::DockerConfig);
            // Something may read another key, so a copy of the credential there can be neither kept nor dropped.
            let has_one_key = secret.data.as_ref().is_some_and(|data| data.len() == 1);
            let auths = auths(secret).filter(|auths| adoptable && has_one_key && auths.is_whole());
            return Observed::Foreign(auths.map(|auths| auths.hosts()));
        }
        let credentials = self.credentials(secret);
        let wanted = self.unsigned(&credentials);
        let has_our_data = includes(secret.data.as_ref(), wanted.data);
        let writer = secret.annotations().get(INSTALLATION);
        Observed::Ours(Contents {
            entries: credentials.into_iter().map(|held| held.entry).collect(),
            names: records::names(secret.annotations()),
            listed_by: adoption::listed_by(secret.annotations()),
            intact: unpatchable.is_none()
                && has_our_data
                && includes(secret.metadata.labels.as_ref(), wanted.metadata.labels)
                && includes(
                    secret.metadata.annotations.as_ref(),
                    wanted.metadata.annotations,
                ),
            unpatchable,
            is_copy: !secret.managed_fields().is_empty() && !has_our_manager(&secret.metadata),
            deleted: secret.metadata.deletion_timestamp.is_some(),
            written_by: writer
                .filter(|writer| self.installation.as_ref() != Some(writer))
                .map(|writer| format!("{writer:.127}").into()),
            overwritten_by: other_manager(&secret.metadata)
                .filter(|_| !has_our_data)
                .map(Into::into),
        })
    }

    fn secret_type(&self) -> &'static str {
        match self.layout {
            Layout::DockerConfig => DOCKER_CONFIG_TYPE,
            Layout::ArgoCd(..) => "Opaque",
        }
    }
}

fn data<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

pub fn auths(secret: &Secret) -> Option<Auths> {
    Auths::parse(data(secret, DOCKER_CONFIG_KEY)?)
}

fn includes<V: PartialEq>(
    have: Option<&BTreeMap<String, V>>,
    want: Option<BTreeMap<String, V>>,
) -> bool {
    let mut want = want.into_iter().flatten();
    want.all(|(key, value)| have.and_then(|have| have.get(&key)) == Some(&value))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

    use super::{
        credential::tests::credential,
        records::{EXPIRES_AT, ROUTES},
        *,
    };
    use crate::rules::digest::{Digest, Fingerprint};

    fn template(layout: Layout) -> Template {
        Template::plain("acr-pull", layout)
    }

    fn two_entries() -> Secret {
        let credentials = [
            credential("b.azurecr.io", "g", 10),
            credential("a.azurecr.io", "g", 0),
        ];
        template(Layout::DockerConfig).render(&credentials)
    }

    fn edit_config(secret: &mut Secret, from: &str, to: &str) {
        let config = secret
            .data
            .as_mut()
            .unwrap()
            .get_mut(DOCKER_CONFIG_KEY)
            .unwrap();
        config.0 = String::from_utf8_lossy(&config.0).replace(from, to).into();
    }

    #[test]
    fn the_first_stored_format_is_written_and_read_exactly() {
        let stored: Secret = serde_json::from_str(include_str!("secret-v1.json")).unwrap();
        let credential = credential("a.azurecr.io", "g", 0);
        let template = template(Layout::DockerConfig);
        assert_eq!(template.render(std::slice::from_ref(&credential)), stored);
        let contents = Contents {
            entries: [credential.entry].into(),
            intact: true,
            ..Contents::default()
        };
        assert_eq!(template.observe(&stored), Observed::Ours(contents));
    }

    #[test]
    fn a_route_is_stored_beside_the_first_format_and_changes_none_of_it() {
        let mut credential = credential("a.azurecr.io", "g", 0);
        credential.entry.grant.route = Some(Digest::of(["route"]));
        let template = template(Layout::DockerConfig);
        let mut secret = template.render(std::slice::from_ref(&credential));
        assert_eq!(template.credentials(&secret)[0].entry, credential.entry);
        let routes = secret.annotations_mut().remove(ROUTES).unwrap();
        assert_eq!(routes, r#"{"a.azurecr.io":"6c5f88e7d5177fb2"}"#);
        assert_eq!(
            secret,
            serde_json::from_str(include_str!("secret-v1.json")).unwrap()
        );
    }

    fn beyond_the_first_format() -> [Credential; 3] {
        let mut scoped = credential("a.azurecr.io", "g", 0);
        scoped.names = ["shop/a", "shop/b", "v2/c"].map(Into::into).into();
        scoped.paths = [
            ("shop/b".into(), "token-b".into()),
            ("v2/".into(), "token-c".into()),
        ]
        .into();
        let [hub, ported] = ["docker.io", "r.example:5000"].map(|host| {
            let mut held = credential(host, "", 0);
            held.username = Some("me".into());
            held.entry.grant = Fingerprint::of_static(&held.entry.server, Some(("me", "token-0")));
            held
        });
        [scoped, hub, ported]
    }

    #[test]
    fn the_second_stored_format_is_written_and_read_exactly() {
        let (template, credentials) = (template(Layout::DockerConfig), beyond_the_first_format());

        let stored: Secret = serde_json::from_str(include_str!("secret-v2.json")).unwrap();
        assert_eq!(template.render(&credentials), stored);
        let observed = template.observe(&stored);
        assert!(observed.ours().unwrap().intact);
        for held in &credentials {
            assert_eq!(observed.entry(&held.entry.server), Some(&held.entry));
            assert_eq!(observed.names(&held.entry.server), held.names);
        }
        let config: serde_json::Value =
            serde_json::from_slice(data(&stored, DOCKER_CONFIG_KEY).unwrap()).unwrap();
        let keys = config["auths"].as_object().unwrap().iter();
        let keys: Vec<_> = keys
            .map(|(key, login)| (key.as_str(), login["auth"].is_string()))
            .collect();
        assert_eq!(
            keys,
            [
                ("a.azurecr.io", true),
                ("a.azurecr.io/shop/b", false),
                ("a.azurecr.io/v2/v2/", false),
                ("https://index.docker.io/v1/", true),
                ("r.example:5000", true)
            ]
        );
    }

    #[test]
    fn a_damaged_path_key_costs_the_entry_but_not_its_names_and_an_edited_login_shows() {
        let (template, credentials) = (template(Layout::DockerConfig), beyond_the_first_format());
        let [scoped, hub, _] = credentials.each_ref().map(|held| &held.entry);
        let mut secret = template.render(&credentials);
        edit_config(&mut secret, "token-b", "token-x");
        edit_config(&mut secret, "\"me\"", "\"you\"");
        let observed = template.observe(&secret);
        assert_eq!(observed.entry(&scoped.server), None);
        assert_eq!(observed.names(&scoped.server), credentials[0].names);
        assert!(!observed.entry(&hub.server).unwrap().grant.may_be(hub.grant));
    }

    #[test]
    fn damage_costs_only_the_entries_that_it_touches() {
        type Edit = fn(&mut Secret);
        let cases: [(Edit, usize, bool); 8] = [
            (
                |s| _ = s.labels_mut().insert("team".into(), "shop".into()),
                2,
                true,
            ),
            (|s| edit_config(s, "token-10", "token-11"), 1, false),
            (|s| edit_config(s, "\"auth\":\"", "\"auth\":\"x"), 2, false),
            (
                |s| edit_config(s, "{\"auths\":{", "{\"auths\":{\"c.io\":{},"),
                2,
                false,
            ),
            (|s| edit_config(s, "{", "["), 0, false),
            (|s| _ = s.annotations_mut().remove(EXPIRES_AT), 2, false),
            (
                |s| {
                    s.annotations_mut()
                        .values_mut()
                        .for_each(|v| *v = v.replace("T03:10", "T09:10"));
                },
                1,
                false,
            ),
            (|s| s.immutable = Some(true), 2, false),
        ];
        for (index, (edit, kept, intact)) in cases.into_iter().enumerate() {
            let mut secret = two_entries();
            edit(&mut secret);
            let observed = template(Layout::DockerConfig).observe(&secret);
            let contents = observed.ours().unwrap();
            assert_eq!(
                (contents.entries.len(), contents.intact),
                (kept, intact),
                "case {index}"
            );
        }
    }

    #[test]
    fn a_secret_is_ours_by_label_or_by_field_manager() {
        let mut secret = two_entries();
        secret.metadata.labels = None;
        edit_config(&mut secret, "\"b.azurecr.io", "\"https://B.azurecr.io/v1/");
        let hosts = ["a.azurecr.io".to_owned(), "B.azurecr.io".to_owned()];
        assert_eq!(
            template(Layout::DockerConfig).observe(&secret),
            Observed::Foreign(Some(hosts.into()))
        );
        let ours = ManagedFieldsEntry {
            manager: Some(MANAGER.into()),
            ..Default::default()
        };
        secret.metadata.managed_fields = Some(vec![ours]);
        assert!(is_ours(&secret.metadata));
    }

    #[test]
    fn argo_cd_prefixes_end_in_a_slash_and_read_back() {
        let credential = credential("a.azurecr.io", "g", 0);
        let expected = [
            ("repo-creds", "a.azurecr.io/"),
            ("repository", "a.azurecr.io"),
            ("repo-creds", "oci://a.azurecr.io/"),
        ];
        for (form, (secret_type, url)) in argocd::Form::ALL.into_iter().zip(expected) {
            let template = template(Layout::ArgoCd(form, credential.entry.server.clone()));
            let secret = template.render(std::slice::from_ref(&credential));
            assert_eq!(secret.labels()[ARGOCD_SECRET_TYPE], secret_type);
            assert_eq!(data(&secret, "url"), Some(url.as_bytes()));
            assert_eq!(template.credentials(&secret)[0].entry, credential.entry);
        }
    }

    #[test]
    fn what_is_not_wholly_understood_cannot_be_adopted() {
        let observe = |keys: &[&str], config: &str| {
            template(Layout::DockerConfig).observe(&Secret {
                type_: Some(DOCKER_CONFIG_TYPE.into()),
                data: Some(
                    keys.iter()
                        .map(|&key| (key.into(), ByteString(config.into())))
                        .collect(),
                ),
                ..Secret::default()
            })
        };
        let plain = r#"{"auths": {"a.io": {}}}"#;
        assert_eq!(
            observe(&[DOCKER_CONFIG_KEY], plain),
            Observed::Foreign(Some(["a.io".into()].into()))
        );
        assert_eq!(
            observe(&[DOCKER_CONFIG_KEY, "config.json"], plain),
            Observed::Foreign(None)
        );
        for config in [
            r#"{"Auths": {"b.io": {}}}"#,
            r#"{"auths": {"a.io": {}}, "AUTHS": {"b.io": {}}}"#,
            r#"{"auths": {"b.io": {}}, "auths": {"a.io": {}}}"#,
            r#"{"auths": {}, "credHelpers": {"b.io": "gcloud"}}"#,
            r#"{"b.io": {"auth": "bWU6cHc="}}"#,
            r#"[{"b.io": {}}]"#,
        ] {
            assert_eq!(
                observe(&[DOCKER_CONFIG_KEY], config),
                Observed::Foreign(None),
                "{config}"
            );
        }
    }

    #[test]
    fn another_installation_keeps_a_secret_while_it_exists_and_the_token_works() {
        let named = |name: &str| Template {
            installation: Some(name.into()),
            ..template(Layout::DockerConfig)
        };
        let (own, other, first_release) = (
            named("a/own"),
            named("b/other"),
            template(Layout::DockerConfig),
        );
        for (writer, exists, now, other_owner) in [
            (&other, true, 1, Some("b/other")),
            (&other, false, 1, None),
            (&other, true, 180, None),
            (&own, true, 1, None),
            (&first_release, true, 1, None),
        ] {
            let observed = own.observe(&writer.render(&[credential("a.azurecr.io", "g", 0)]));
            let contents = observed.ours().unwrap();
            assert!(contents.intact);
            assert_eq!(
                contents.other_owner(
                    |_| exists,
                    crate::rules::secret::credential::tests::minute(now)
                ),
                other_owner
            );
        }
    }
}
