//! Turns the file into settings, or says which key is wrong and what to write instead.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    ARGOCD_SECRET_TYPE, ArgoCd, Cloud, DEFAULT_IDENTITY, DEFAULT_SECRET_NAME, Environment, Error,
    Grant, Host, Identity, MANAGED_BY, Recipients, Registry, Rights, SecretMetadata, Settings,
    cloud,
    file::{self, File},
    identity, recipients, syntax,
};

const DEFAULT_RENEW_EVERY: Duration = Duration::from_mins(30);
/// The name travels in a field manager, which Kubernetes limits to 128 characters.
const MAX_SECRET_NAME: usize = 100;

pub fn settings(file: File, servers: &[String], env: &Environment) -> Result<Settings, Error> {
    let mut catalog = Catalog {
        env,
        custom_cloud: file.cloud.map(custom_cloud).transpose()?,
        identities: BTreeMap::new(),
        grants: Vec::new(),
    };
    for (name, raw) in file.identities.unwrap_or_default() {
        let identity = identity::validate(&name, raw, env)?;
        catalog.identities.insert(name, identity);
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
        registries.push(registry(place, entry, &registries, &mut catalog)?);
    }
    let argocd = file
        .argocd
        .map(|raw| argocd(raw, &mut catalog))
        .transpose()?;
    if catalog.grants.is_empty() {
        let advice = "none is configured; list one, or pass --registry contoso.azurecr.io";
        return Err(Error::new("registries", advice));
    }

    Ok(Settings {
        registries,
        grants: catalog.grants,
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
        secret_metadata: secret_metadata(file.secret_metadata.unwrap_or_default())?,
        argocd: argocd.filter(|argocd| !argocd.registries.is_empty()),
    })
}

/// Where a registry entry was written.
#[derive(Clone, Copy)]
enum Place {
    List(&'static str, usize),
    Flag,
}

impl Place {
    fn number(
        list: &'static str,
        entries: Option<Vec<file::Registry>>,
    ) -> impl Iterator<Item = (Self, file::Registry)> {
        let entries = entries.into_iter().flatten().enumerate();
        entries.map(move |(index, entry)| (Self::List(list, index), entry))
    }

    fn key(self, key: &str) -> String {
        match self {
            Self::List(list, index) => format!("{list}[{index}].{key}"),
            Self::Flag => "--registry".into(),
        }
    }

    fn error(self, key: &str, advice: impl std::fmt::Display) -> Error {
        Error::new(self.key(key), advice)
    }
}

/// Resolves entries to accesses, handing out the same one for entries that agree.
struct Catalog<'a> {
    env: &'a Environment,
    custom_cloud: Option<Cloud>,
    identities: BTreeMap<String, Identity>,
    grants: Vec<Arc<Grant>>,
}

impl Catalog<'_> {
    fn grant(&mut self, place: Place, entry: &file::Registry) -> Result<Arc<Grant>, Error> {
        let server: Host = entry
            .server
            .parse()
            .map_err(|why| place.error("server", why))?;
        let cloud = self
            .cloud(&server)
            .map_err(|why| place.error("server", why))?;
        let identity_name = entry.identity.as_deref().unwrap_or(DEFAULT_IDENTITY);
        let rights = rights(place, entry)?;
        let same = |known: &&Arc<Grant>| {
            known.server == server && known.identity_name == identity_name && known.rights == rights
        };
        if let Some(known) = self.grants.iter().find(same) {
            return Ok(known.clone());
        }
        let grant = Arc::new(Grant {
            id: self.grants.len(),
            server,
            cloud,
            identity_name: identity_name.into(),
            identity: self.identity(place, identity_name)?,
            rights,
        });
        self.grants.push(grant.clone());
        Ok(grant)
    }

    /// An Entra token is good at every registry, so a host outside Azure must never be sent one.
    fn cloud(&self, server: &Host) -> Result<Cloud, String> {
        let mut clouds = self.custom_cloud.iter().chain(&cloud::KNOWN);
        match clouds.find(|cloud| cloud.hosts(server)) {
            Some(_) if server.split('.').nth(2) == Some("data") => Err(format!(
                "{server} is a data endpoint, which takes no credential; give the login server"
            )),
            Some(cloud) => Ok(cloud.clone()),
            None => Err(format!(
                "{server} is not an ACR login server, which ends in .azurecr.io, .azurecr.us or \
                 .azurecr.cn; `az acr show -n NAME --query loginServer` prints it. For another \
                 cloud, set `cloud`"
            )),
        }
    }

    fn identity(&self, place: Place, name: &str) -> Result<Identity, Error> {
        if let Some(identity) = self.identities.get(name) {
            return Ok(identity.clone());
        }
        if name != DEFAULT_IDENTITY {
            let advice = format!("there is no identity named {name:?}; add it under `identities`");
            return Err(place.error("identity", advice));
        }
        let advice = "there is no default identity; add `identities.default`, or set \
                      AZURE_TENANT_ID and AZURE_CLIENT_ID with AZURE_CLIENT_SECRET or \
                      AZURE_FEDERATED_TOKEN_FILE";
        let implied = self.env.implied_identity();
        identity::validate(
            name,
            implied.ok_or_else(|| place.error("identity", advice))?,
            self.env,
        )
    }
}

fn registry(
    place: Place,
    entry: file::Registry,
    earlier: &[Registry],
    catalog: &mut Catalog,
) -> Result<Registry, Error> {
    let grant = catalog.grant(place, &entry)?;
    let shadows = |above: &Registry| {
        above.grant.server == grant.server && matches!(above.recipients, Recipients::All)
    };
    if earlier.iter().any(shadows) {
        let advice = format!(
            "an earlier entry grants {} to every namespace, so this one would never be used; \
             put the narrower entry first, or remove one",
            grant.server
        );
        return Err(place.error("server", advice));
    }
    let recipients = Recipients::new(entry.namespaces, entry.namespace_selector)
        .map_err(|(key, why)| place.error(key, why))?;
    Ok(Registry { grant, recipients })
}

fn rights(place: Place, entry: &file::Registry) -> Result<Rights, Error> {
    let allow_push = entry.allow_push.unwrap_or(false);
    let Some(names) = &entry.repositories else {
        return Ok(if allow_push {
            Rights::Any
        } else {
            Rights::PullOnly
        });
    };
    if allow_push {
        let advice = "has no effect with `repositories`, whose token can only pull; remove one";
        return Err(place.error("allowPush", advice));
    }
    let names: BTreeSet<_> = names.iter().map(|name| name.trim().to_owned()).collect();
    let advice = if names.is_empty() {
        "is empty; list some, or remove the key to grant the whole registry".into()
    } else if let Some(name) = names.iter().find(|name| name.contains(['*', '?'])) {
        format!(
            "{name:?} is a wildcard, for which ACR issues a token that may pull nothing; list \
             each repository, or remove the key and use a pull-only identity"
        )
    } else if let Some(name) = names.iter().find(|name| !syntax::is_repository(name)) {
        format!("{name:?} is not a repository name such as shop/api: lower case, with no tag")
    } else if let Some(name) = names.iter().find(|name| names_a_registry(name)) {
        format!("{name:?} starts with a registry; give only the part after the first `/`")
    } else {
        return Ok(Rights::Repositories(names.into_iter().collect()));
    };
    Err(place.error("repositories", advice))
}

fn names_a_registry(repository: &str) -> bool {
    repository
        .split_once('/')
        .is_some_and(|(first, _)| cloud::KNOWN.iter().any(|cloud| cloud.hosts(first)))
}

fn argocd(raw: file::ArgoCd, catalog: &mut Catalog) -> Result<ArgoCd, Error> {
    let namespace = raw.namespace.unwrap_or("argocd".into());
    if !syntax::is_dns_label(&namespace) {
        let advice = format!("{namespace:?} is not a namespace's name");
        return Err(Error::new("argocd.namespace", advice));
    }
    let mut registries: Vec<Arc<Grant>> = Vec::new();
    for (place, entry) in Place::number("argocd.registries", raw.registries) {
        let grant = catalog.grant(place, &entry)?;
        if entry.namespaces.is_some() || entry.namespace_selector.is_some() {
            let advice =
                "Argo CD's credentials serve every project; remove the limit on namespaces";
            return Err(place.error("namespaces", advice));
        }
        if grant.is_per_namespace() {
            let advice = "a `namespace` identity cannot serve Argo CD; name one of another type";
            return Err(place.error("identity", advice));
        }
        if registries.iter().any(|known| known.server == grant.server) {
            let advice =
                "is listed twice, but Argo CD takes one credential a host; merge the entries";
            return Err(place.error("server", advice));
        }
        registries.push(grant);
    }
    Ok(ArgoCd {
        namespace,
        registries,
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
