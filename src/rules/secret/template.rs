//! Makes a Secret from credentials, and reads one back.
//!
//! This is a stored format: every later release must open what this one wrote.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, core::ObjectMeta};
use secrecy::ExposeSecret;

use super::{
    Contents, Entry, Observed, Unpatchable, adoption, argocd,
    credential::{Credential, USERNAME},
    docker_config::{
        Auths, {self},
    },
    entitlement::{Entitlement, Fit},
    migrate,
    record::{
        EXPIRES_AT, RECORD, Stored, {self},
    },
};
use crate::{
    config::{ARGOCD_SECRET_TYPE, Host, MANAGED_BY, SecretMetadata},
    rules::{
        MANAGER,
        access::{
            names::{MAX_NAMES, NameSet},
            scope,
        },
    },
};

pub const DOCKER_CONFIG_TYPE: &str = "kubernetes.io/dockerconfigjson";
pub const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";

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
    pub fn render(&self, mut credentials: Vec<Credential>) -> Secret {
        if let Layout::ArgoCd(..) = self.layout {
            // Argo CD takes one token.
            for held in &mut credentials {
                held.paths.clear();
            }
        }
        let mut secret = self.without_record(&credentials);
        let record = record::write(self.installation.as_deref(), &credentials);
        secret.annotations_mut().insert(RECORD.into(), record);
        secret
    }

    /// All that is the same in every stored format.
    fn without_record(&self, credentials: &[Credential]) -> Secret {
        let SecretMetadata {
            mut labels,
            mut annotations,
        } = self.metadata.clone();
        labels.insert(MANAGED_BY.into(), MANAGER.into());
        let earliest = credentials
            .iter()
            .map(|held| held.lifetime.expires_at)
            .min();
        annotations.extend(earliest.map(|time| (EXPIRES_AT.into(), time.to_string())));
        let data = match &self.layout {
            Layout::DockerConfig => [(DOCKER_CONFIG_KEY, docker_config::write(credentials))].into(),
            Layout::ArgoCd(form, server) => {
                labels.insert(ARGOCD_SECRET_TYPE.into(), form.secret_type().into());
                let password = credentials
                    .first()
                    .map(|held| held.password.expose_secret());
                form.data(server, password.unwrap_or_default())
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

    /// All that `secret` says, tokens included. An older format states an entry's terms only in
    /// part, and `entitlements` help to work out the rest.
    pub fn read(&self, secret: &Secret, entitlements: &[Entitlement]) -> Stored {
        let auths = auths(secret).unwrap_or_default();
        let logins = |server: &Host, path: &str| match self.layout {
            _ if secret.type_.as_deref() != Some(self.secret_type()) => None,
            Layout::DockerConfig => auths.login(server, path),
            Layout::ArgoCd(..) => Some((USERNAME, str::from_utf8(data(secret, "password")?).ok()?)),
        };
        match secret.annotations().get(RECORD) {
            Some(text) => record::read(text, &logins),
            None => migrate::read(secret.annotations(), &logins, entitlements),
        }
    }

    /// What the server keeps of `secret`, in a namespace that has these `entitlements`.
    pub fn observe(&self, secret: &Secret, entitlements: &[Entitlement]) -> Observed {
        let today = |host: &str| entitlements.iter().find(|one| one.grant.serves(host));
        if !is_ours(&secret.metadata) {
            let hosts = self.adoptable_hosts(secret);
            return Observed::Foreign(
                hosts.map(|hosts| adoption::deciding_hosts(hosts, |host| today(host).is_some())),
            );
        }
        let mut contents = self.contents(secret, entitlements, |held| {
            let today = today(&held.server)?;
            let names = held.names.iter().map(String::as_str);
            let names = names.filter(|name| scope::is_by_prefix(&today.grant.rights, name));
            Some((today.fit(held), names.take(MAX_NAMES).collect()))
        });
        if entitlements.is_empty() {
            contents.listed_by = NameSet::default();
        }
        Observed::Ours(contents)
    }

    /// For the commands, which cannot see credential files: every entry is taken to be current.
    pub fn inspect(&self, secret: &Secret) -> Observed {
        if !is_ours(&secret.metadata) {
            return Observed::Foreign(self.adoptable_hosts(secret));
        }
        Observed::Ours(self.contents(secret, &[], |held| {
            Some((
                Fit::Current,
                held.names.iter().map(String::as_str).collect(),
            ))
        }))
    }

    /// `judge` gives `None` for an entry whose host is not granted.
    fn contents(
        &self,
        secret: &Secret,
        entitlements: &[Entitlement],
        judge: impl Fn(&Credential) -> Option<(Fit, NameSet)>,
    ) -> Contents {
        let Stored {
            installation,
            credentials,
            ..
        } = self.read(secret, entitlements);
        let summarise = |held: &Credential| {
            let (fit, names) = judge(held)?;
            Some(Entry {
                server: held.server.clone(),
                lifetime: held.lifetime,
                fit,
                names,
            })
        };
        let entries: Box<[Entry]> = credentials.iter().filter_map(summarise).collect();
        let (meta, wanted) = (&secret.metadata, self.without_record(&credentials));
        let has_our_data = includes(secret.data.as_ref(), wanted.data)
            || (matches!(self.layout, Layout::DockerConfig)
                && data(secret, DOCKER_CONFIG_KEY)
                    .is_some_and(|stored| docker_config::is_older_form_of(stored, &credentials)));
        let unpatchable = self.unpatchable(secret);
        // A tenant can write these two, at any length.
        let shorten = |name: &str| format!("{name:.128}").into();
        Contents {
            has_surplus: entries.len() < credentials.len(),
            entries,
            last_expiry: credentials
                .iter()
                .map(|held| held.lifetime.expires_at)
                .max(),
            listed_by: adoption::listed_by(secret.annotations()).collect(),
            intact: unpatchable.is_none()
                && has_our_data
                && includes(meta.labels.as_ref(), wanted.metadata.labels)
                && includes(meta.annotations.as_ref(), wanted.metadata.annotations),
            unpatchable,
            is_copy: !secret.managed_fields().is_empty() && !has_our_manager(meta),
            deleted: meta.deletion_timestamp.is_some(),
            written_by: installation
                .filter(|writer| self.installation.as_ref() != Some(writer))
                .map(|writer| shorten(&writer)),
            overwritten_by: other_manager(meta).filter(|_| !has_our_data).map(shorten),
        }
    }

    /// The hosts that a foreign Secret serves, if pullkey could take it over in place.
    fn adoptable_hosts(&self, secret: &Secret) -> Option<Box<[String]>> {
        // Something may read another key, so a copy of the credential there can be neither kept nor dropped.
        let has_one_key = secret.data.as_ref().is_some_and(|data| data.len() == 1);
        let is_adoptable = matches!(self.layout, Layout::DockerConfig)
            && self.unpatchable(secret).is_none()
            && has_one_key;
        let auths = auths(secret).filter(|auths| is_adoptable && auths.is_whole())?;
        Some(auths.hosts())
    }

    fn unpatchable(&self, secret: &Secret) -> Option<Unpatchable> {
        if secret.immutable == Some(true) {
            Some(Unpatchable::Immutable)
        } else {
            (secret.type_.as_deref() != Some(self.secret_type())).then_some(Unpatchable::OtherType)
        }
    }

    fn secret_type(&self) -> &'static str {
        match self.layout {
            Layout::DockerConfig => DOCKER_CONFIG_TYPE,
            Layout::ArgoCd(..) => "Opaque",
        }
    }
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
mod tests;
