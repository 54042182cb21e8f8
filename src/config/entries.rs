//! Turns the entries of `registries` and `argocd` into grants, or says what is wrong with one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::Arc,
};

use super::{
    Acr, ArgoCd, Cloud, DEFAULT_IDENTITY, DOCKER_HUB, Effect, Environment, Error, Grant, Host,
    IdentitySource, Recipients, Registry, RegistryIdentity, Rights, cloud, file,
    identity::{
        Defined, {self},
    },
    pattern, syntax,
};

/// Where an entry was written.
#[derive(Clone, Copy)]
pub enum Place {
    List(&'static str, usize),
    Flag,
}

impl Place {
    pub fn number(
        list: &'static str,
        entries: Option<Vec<file::Registry>>,
    ) -> impl Iterator<Item = (Self, file::Registry)> {
        let entries = entries.into_iter().flatten().enumerate();
        entries.map(move |(index, entry)| (Self::List(list, index), entry))
    }

    fn error(self, key: &str, advice: impl Display) -> Error {
        match self {
            Self::List(list, index) => Error::new(format!("{list}[{index}].{key}"), advice),
            Self::Flag => Error::new("--registry", advice),
        }
    }

    /// Fails on the first of `keys` that is set.
    fn forbid(self, keys: &[(&str, bool)], advice: &str) -> Result<(), Error> {
        let set = keys.iter().find(|(_, is_set)| *is_set);
        set.map_or(Ok(()), |(key, _)| Err(self.error(key, advice)))
    }
}

/// Hands out the same login, and the same grant, for entries that agree.
pub struct Resolver<'a> {
    pub env: &'a Environment,
    pub custom_cloud: Option<Cloud>,
    pub identities: BTreeMap<String, Defined>,
    pub registry_identities: Vec<Arc<RegistryIdentity>>,
    pub grants: Vec<Arc<Grant>>,
}

impl Resolver<'_> {
    pub fn registry(
        &mut self,
        place: Place,
        entry: file::Registry,
        earlier: &[Registry],
    ) -> Result<Registry, Error> {
        let server: Host = entry
            .server
            .parse()
            .map_err(|why| place.error("server", why))?;
        let effect = self.effect(place, &server, &entry)?;
        let decides = |effect: &Effect| !matches!(effect, Effect::Add(_));
        // Values may repeat a login under several of Docker Hub's names.
        let repeats = |above: &Registry| {
            *server == *DOCKER_HUB
                && matches!((&above.effect, &effect), (Effect::Grant(one), Effect::Grant(other)) if one == other)
        };
        let shadows = |above: &Registry| {
            above.server == server
                && !repeats(above)
                && decides(&above.effect)
                && matches!(above.recipients, Recipients::All)
        };
        if decides(&effect) && earlier.iter().any(shadows) {
            let advice = format!(
                "an earlier entry decides {server} for every namespace, so this one would never be \
                 used; put the narrower entry first, or remove one"
            );
            return Err(place.error("server", advice));
        }
        let is_static = matches!(&effect, Effect::Grant(grant) if grant.acr().is_none());
        if is_static && entry.namespaces.is_none() && entry.namespace_selector.is_none() {
            let advice = "is missing, but a static password does not expire; name the namespaces \
                          that may have it, or write [\"*\"] for all";
            return Err(place.error("namespaces", advice));
        }
        let recipients = Recipients::new(entry.namespaces, entry.namespace_selector)
            .map_err(|(key, why)| place.error(key, why))?;
        Ok(Registry {
            server,
            recipients,
            effect,
        })
    }

    fn effect(
        &mut self,
        place: Place,
        server: &Host,
        entry: &file::Registry,
    ) -> Result<Effect, Error> {
        let granting = [
            ("identity", entry.identity.is_some()),
            ("repositories", entry.repositories.is_some()),
            ("allowPush", entry.allow_push == Some(true)),
        ];
        if entry.deny == Some(true) {
            let keys = [
                &granting[..],
                &[("addRepositories", entry.add_repositories.is_some())],
            ];
            place.forbid(
                &keys.concat(),
                "cannot stand beside `deny`, which gives nothing; remove one",
            )?;
            Ok(Effect::Deny)
        } else if let Some(added) = &entry.add_repositories {
            let advice = "cannot stand beside `addRepositories`, which adds to another entry under \
                          that entry's identity; remove one";
            place.forbid(&granting, advice)?;
            self.cloud(server)
                .map_err(|why| place.error("server", why))?;
            patterns(added)
                .map(Effect::Add)
                .map_err(|why| place.error("addRepositories", why))
        } else {
            self.grant(place, server, entry).map(Effect::Grant)
        }
    }

    fn grant(
        &mut self,
        place: Place,
        server: &Host,
        entry: &file::Registry,
    ) -> Result<Arc<Grant>, Error> {
        let login = self.login(
            place,
            server,
            entry.identity.as_deref().unwrap_or(DEFAULT_IDENTITY),
        )?;
        let allow_push = entry.allow_push == Some(true);
        let rights = match &entry.repositories {
            _ if login.acr().is_none() => {
                let keys = [
                    ("repositories", entry.repositories.is_some()),
                    ("allowPush", allow_push),
                ];
                let advice = "has no effect on a static identity, whose password is copied as it is; \
                              remove it, and limit the account at its registry";
                place.forbid(&keys, advice)?;
                Rights::Any
            }
            Some(listed) => {
                let advice =
                    "has no effect with `repositories`, whose token can only pull; remove one";
                place.forbid(&[("allowPush", allow_push)], advice)?;
                Rights::Repositories(
                    patterns(listed).map_err(|why| place.error("repositories", why))?,
                )
            }
            None if allow_push => Rights::Any,
            None => Rights::PullOnly,
        };
        let grant = Arc::new(Grant {
            identity: login,
            rights,
            from_templates: Box::default(),
        });
        if let Some(known) = self.grants.iter().find(|known| **known == grant) {
            return Ok(known.clone());
        }
        self.grants.push(grant.clone());
        Ok(grant)
    }

    fn login(
        &mut self,
        place: Place,
        server: &Host,
        name: &str,
    ) -> Result<Arc<RegistryIdentity>, Error> {
        let same =
            |known: &&Arc<RegistryIdentity>| known.server == *server && known.identity_name == name;
        if let Some(known) = self.registry_identities.iter().find(same) {
            return Ok(known.clone());
        }
        let cloud = self.cloud(server).map_err(|why| place.error("server", why));
        let source = match self.identities.get(name).cloned() {
            Some(Defined::Static(login)) => IdentitySource::Static(login),
            Some(Defined::Azure(identity)) => IdentitySource::Acr(Acr {
                cloud: cloud?,
                identity,
            }),
            None if name == DEFAULT_IDENTITY => IdentitySource::Acr(Acr {
                cloud: cloud?,
                identity: self.implied(place)?,
            }),
            None => return Err(place.error("identity", self.unknown_identity(name))),
        };
        let login = Arc::new(RegistryIdentity {
            id: self.registry_identities.len(),
            server: server.clone(),
            identity_name: name.into(),
            source,
        });
        self.registry_identities.push(login.clone());
        Ok(login)
    }

    /// An Entra token is good at every registry, so a host outside Azure must never be sent one.
    fn cloud(&self, server: &Host) -> Result<Cloud, String> {
        let mut clouds = self.custom_cloud.iter().chain(&cloud::KNOWN);
        match clouds.find(|cloud| cloud.hosts(server)) {
            Some(_) if server.split('.').nth(2) == Some("data") => Err(format!(
                "{server} is a data endpoint, which takes no credential; give the login server"
            )),
            Some(_) if server.contains(".privatelink.") => Err(format!(
                "{server} is the name in the private DNS zone, which the registry's certificate does not have; write {}",
                server.replace(".privatelink.", ".")
            )),
            Some(cloud) => Ok(cloud.clone()),
            None if cloud::KNOWN
                .iter()
                .any(|cloud| cloud.hosts(server.split(':').next().unwrap_or_default())) =>
            {
                Err(format!(
                    "{server} has a port, but ACR serves only on 443; remove it, or use a static identity"
                ))
            }
            None => Err(format!(
                "{server} is not an ACR login server, which ends in .azurecr.io, .azurecr.us or \
                 .azurecr.cn; `az acr show -n NAME --query loginServer` prints it. For another \
                 cloud, set `cloud`. For another registry, use a static identity with `namespaces`, \
                 and list no repositories"
            )),
        }
    }

    fn unknown_identity(&self, name: &str) -> String {
        let defined: Vec<_> = self.identities.keys().map(String::as_str).collect();
        let choice = match defined.join(", ") {
            none if none.is_empty() => none,
            names => format!(", or name one of these: {names}"),
        };
        format!("there is no identity named {name:?}; add it under `identities`{choice}")
    }

    fn implied(&self, place: Place) -> Result<identity::Identity, Error> {
        let advice = "there is no default identity; add `identities.default`, or set \
                      AZURE_TENANT_ID and AZURE_CLIENT_ID with AZURE_CLIENT_SECRET or \
                      AZURE_FEDERATED_TOKEN_FILE";
        identity::implied(self.env).ok_or_else(|| place.error("identity", advice))?
    }

    pub fn argocd(&mut self, raw: file::ArgoCd) -> Result<ArgoCd, Error> {
        let namespace = raw.namespace.unwrap_or("argocd".into());
        if !syntax::is_dns_label(&namespace) {
            let advice = format!("{namespace:?} is not a namespace's name");
            return Err(Error::new("argocd.namespace", advice));
        }
        let mut registries: Vec<Arc<Grant>> = Vec::new();
        for (place, entry) in Place::number("argocd.registries", raw.registries) {
            let server = entry
                .server
                .parse()
                .map_err(|why| place.error("server", why))?;
            let grant = self.grant(place, &server, &entry)?;
            let mut listed = entry.repositories.iter().flatten();
            let by_namespace = [
                (
                    "namespaces",
                    entry.namespaces.is_some() || entry.namespace_selector.is_some(),
                ),
                ("deny", entry.deny.is_some()),
                ("addRepositories", entry.add_repositories.is_some()),
                ("repositories", listed.any(|one| pattern::is_template(one))),
            ];
            place.forbid(
                &by_namespace,
                "Argo CD's credentials serve every project; remove what depends on a namespace",
            )?;
            if grant.is_per_namespace() || grant.acr().is_none() {
                let advice = format!(
                    "a `{}` identity cannot serve Argo CD; name one of another type",
                    grant.identity_type()
                );
                return Err(place.error("identity", advice));
            }
            if registries.iter().any(|known| known.server == server) {
                let advice =
                    "is listed twice, but Argo CD takes one credential a host; merge the entries";
                return Err(place.error("server", advice));
            }
            registries.push(grant);
        }
        Ok(ArgoCd {
            namespace,
            bare_host: raw.bare_host.unwrap_or(false),
            registries,
        })
    }
}

fn patterns(listed: &[String]) -> Result<Vec<String>, String> {
    if listed.is_empty() {
        return Err("is empty; list some, or remove the key".into());
    }
    let patterns: BTreeSet<_> = listed.iter().map(|one| one.trim().to_owned()).collect();
    for one in &patterns {
        pattern::check(one).map_err(|why| format!("{one:?} {why}"))?;
    }
    Ok(patterns.into_iter().collect())
}
