//! Turns the file into settings, or says which key is wrong and what to write instead.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ARGOCD_SECRET_TYPE, Cloud, DEFAULT_SECRET_NAME, Environment, Error, MANAGED_BY, SecretMetadata,
    Settings, cloud,
    entries::{Place, Resolver},
    file::{
        File, {self},
    },
    identity, recipients, syntax,
};

const DEFAULT_RENEW_EVERY: Duration = Duration::from_mins(30);
/// The name travels in a field manager, which Kubernetes limits to 128 characters.
const MAX_SECRET_NAME: usize = 100;

pub fn settings(file: File, servers: &[String], env: &Environment) -> Result<Settings, Error> {
    let mut resolver = Resolver {
        env,
        custom_cloud: file.cloud.map(custom_cloud).transpose()?,
        identities: BTreeMap::new(),
        registry_identities: Vec::new(),
        grants: Vec::new(),
    };
    for (name, raw) in file.identities.unwrap_or_default() {
        let identity = identity::validate(&name, raw, env)?;
        resolver.identities.insert(name, identity);
    }

    let from_flags = servers.iter().map(|server| {
        let entry = file::Registry {
            server: server.clone(),
            ..Default::default()
        };
        (Place::Flag, entry)
    });
    let mut registries = Vec::new();
    for (place, entry) in Place::number("registries", file.registries).chain(from_flags) {
        registries.push(resolver.registry(place, entry, &registries)?);
    }
    let argocd = file.argocd.map(|raw| resolver.argocd(raw)).transpose()?;

    Ok(Settings {
        registries,
        registry_identities: resolver.registry_identities,
        grants: resolver.grants,
        renew_every: file
            .renew_every
            .as_deref()
            .map_or(Ok(DEFAULT_RENEW_EVERY), renew_every)?,
        secret_name: file
            .secret_name
            .map_or(Ok(DEFAULT_SECRET_NAME.into()), secret_name)?,
        namespace_selector: recipients::opt_in(file.namespace_selector)
            .map_err(|why| Error::new("namespaceSelector", why))?,
        inject_service_accounts: file.inject_service_accounts.unwrap_or(true),
        adopt_existing: file.adopt_existing.unwrap_or(false),
        repair_pods: file.repair_pods.unwrap_or(false),
        guard_cached_images: file.guard_cached_images.unwrap_or(true),
        secret_metadata: secret_metadata(file.secret_metadata.unwrap_or_default())?,
        argocd: argocd.filter(|argocd| !argocd.registries.is_empty()),
    })
}

fn custom_cloud(raw: file::Cloud) -> Result<Cloud, Error> {
    let suffix = raw
        .registry_suffix
        .trim()
        .trim_start_matches('.')
        .to_ascii_lowercase();
    if !(suffix.contains('.') && syntax::is_dns_name(&suffix)) {
        let advice =
            "must be the domain that the cloud's login servers end in, such as .azurecr.example";
        return Err(Error::new("cloud.registrySuffix", advice));
    }
    let authority = cloud::authority(&raw.authority_host)
        .map_err(|why| Error::new("cloud.authorityHost", why))?;
    Ok(Cloud::custom(&suffix, authority, raw.registry_audience))
}

fn renew_every(text: &str) -> Result<Duration, Error> {
    humantime::parse_duration(text.trim())
        .ok()
        .filter(|period| (Duration::from_secs(1)..=Duration::from_hours(24)).contains(period))
        .ok_or_else(|| {
            let advice = format!("{text:?} is not a duration from 1s to 24h, such as 30m");
            Error::new("renewEvery", advice)
        })
}

fn secret_name(name: String) -> Result<String, Error> {
    if name.len() <= MAX_SECRET_NAME && syntax::is_object_name(&name) {
        return Ok(name);
    }
    let advice = format!(
        "{name:?} is not a Secret's name: up to {MAX_SECRET_NAME} lower-case letters, digits, `-` and `.`"
    );
    Err(Error::new("secretName", advice))
}

fn secret_metadata(metadata: SecretMetadata) -> Result<SecretMetadata, Error> {
    let labels = metadata
        .labels
        .iter()
        .map(|(key, value)| ("labels", key, Some(value)));
    let annotations = metadata
        .annotations
        .keys()
        .map(|key| ("annotations", key, None));
    for (map, key, value) in labels.chain(annotations) {
        let error = |advice| Error::new(format!("secretMetadata.{map}"), advice);
        recipients::check_label(key, value.into_iter()).map_err(error)?;
        if key == MANAGED_BY || key == ARGOCD_SECRET_TYPE || key.starts_with("pullkey/") {
            return Err(error(format!("{key} is pullkey's to set; remove it")));
        }
    }
    Ok(metadata)
}
