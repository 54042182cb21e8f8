//! From what was found to what goes and what stays. Nothing here does any input or output.

use super::{
    Job, Removal, Step,
    traces::{InCluster, Traces},
};
use crate::{
    azure::arm::{Assignment, Mode, ResourceId, Role},
    config::DEFAULT_SECRET_NAME,
    tools::{
        cluster::image_password,
        install::{embedded::REPOSITORY, helm::ImageName},
        setup::{
            Request, decide, names,
            plan::{Found, Observed},
        },
        shell,
        values_file::{Bootstrap, Edit, Values, ValuesFile},
    },
};

const NOT_SETUPS: &str = "setup did not make it";

impl Removal {
    pub fn new(request: &Request, traces: &Traces, file: &ValuesFile) -> Self {
        let Traces {
            observed, cluster, ..
        } = traces;
        let running = cluster.as_ref().and_then(|cluster| cluster.values.as_ref());
        let installation = running
            .unwrap_or(&file.values)
            .installation(&request.release.name);
        let edit = edit(request, observed, &installation);
        let (in_file, in_release) = (
            file.values.without(&edit),
            running.map(|values| values.without(&edit)),
        );
        let mut removal = Self {
            registry: observed.registry.clone(),
            steps: Vec::new(),
            warnings: Vec::new(),
        };

        let grants_more = in_release
            .iter()
            .chain([&in_file])
            .any(Values::grants_anything);
        let mut stays = false;
        if let Some(cluster) = cluster {
            let kept = match &in_release {
                Some(rest) if rest.grants_anything() => Some("it serves other registries or teams"),
                Some(_) if cluster.is_claimed => None,
                _ => Some("setup did not install it"),
            };
            stays = cluster.is_installed && kept.is_some();
            if cluster.is_installed || in_release.is_some() {
                removal.add("Helm release", &request.release.name, kept, Job::Release);
            }
            if cluster.is_claimed && !stays {
                let secret = running
                    .unwrap_or(&file.values)
                    .text("/secretName")
                    .unwrap_or(DEFAULT_SECRET_NAME);
                let job = Job::PullSecrets {
                    secret: secret.into(),
                    installation: installation.clone(),
                };
                removal.add("pull Secrets", secret, None, job);
                removal.warnings.push(
                    "Every namespace loses its pull Secret. `pullkey access` shows which have one."
                        .into(),
                );
            }
        }
        let is_in_use = edit.namespace.is_none()
            && in_release
                .iter()
                .chain([&in_file])
                .any(|rest| rest.uses(&edit.identity));
        if is_anothers(request, &observed.found, &installation) {
            removal.warnings.push(format!("The identity trusts other accounts, and not that of release {} in {}, so the values stay. Check --release, --namespace and --team.", request.release.name, request.release.namespace));
        } else if in_file != file.values && file.exists() {
            removal.add(
                "Helm values",
                &file.path.display().to_string(),
                None,
                Job::Values(in_file),
            );
        }
        match cluster {
            Some(cluster) => removal.of_cluster(cluster, stays),
            None => removal.warnings.push("The cluster cannot be reached, so whatever --install made stays: the release, pullkey's image and its token.".into()),
        }
        removal.of_identity(request, traces, &installation, is_in_use);
        if stays && (running.is_none() || running != in_release.as_ref()) {
            removal.warnings.push(format!(
                "pullkey stays installed, and still has the entry for {}. Take it out with: {}",
                edit.server,
                command_to_take_it_out(request, file, grants_more)
            ));
        }
        removal
    }

    fn of_cluster(&mut self, cluster: &InCluster, release_stays: bool) {
        let kept = release_stays.then_some("pullkey stays installed");
        match &cluster.images {
            Some(Ok(images)) => {
                let kept = kept.or(cluster
                    .has_other_tokens
                    .then_some("another installation may use it"));
                for (tag, digest) in images {
                    self.add(
                        "image",
                        &format!("{REPOSITORY}:{tag}"),
                        kept,
                        Job::Image {
                            digest: digest.clone(),
                        },
                    );
                }
            }
            Some(Err(_)) => self.add(
                "image",
                REPOSITORY,
                Some("you may not list that repository"),
                Job::Image {
                    digest: String::new(),
                },
            ),
            None => {}
        }
        if let Some(token) = &cluster.token {
            self.add("registry token", token, kept, Job::Token);
        }
        for secret in &cluster.secrets {
            self.add("Secret", secret, kept, Job::Secret);
        }
    }

    /// `is_in_use` is whether the values that remain name the identity.
    fn of_identity(
        &mut self,
        request: &Request,
        Traces {
            observed, roles, ..
        }: &Traces,
        installation: &str,
        is_in_use: bool,
    ) {
        let Some(ids) = observed.found.ids() else {
            return;
        };
        let registry = &observed.registry.id;
        let (own, others): (Vec<_>, Vec<_>) = match &observed.found {
            Found::Managed {
                issuer,
                credentials,
                ..
            } => {
                let (_, subject) = decide::account(request, installation);
                credentials.iter().partition(|one| {
                    one.issuer == *issuer && one.subject.as_ref() == Some(&subject)
                })
            }
            _ => Default::default(),
        };
        let mut removed = Vec::new();
        for held in observed
            .assignments
            .iter()
            .filter(|held| registry.is(&held.scope))
        {
            let Some(role) = ROLES.into_iter().find(|role| held.is_of(*role)) else {
                continue;
            };
            let kept = match others[..] {
                _ if !is_setups(held, &ids.object_id) => Some(NOT_SETUPS),
                [] => None,
                _ => Some("other clusters or teams sign in as this identity"),
            };
            removed.extend(kept.is_none().then_some(&held.name));
            self.add(
                "role assignment",
                &format!("{} on {}", role.name, registry.name),
                kept,
                Job::Role {
                    assignment: held.name.clone(),
                },
            );
        }
        let Found::Managed {
            id,
            is_setups: made,
            issuer,
            ..
        } = &observed.found
        else {
            let warning = "Any other cluster that uses this identity loses the role too.";
            return self
                .warnings
                .extend(removed.first().map(|_| warning.into()));
        };
        let rest = roles.as_ref().map(|roles| {
            roles
                .iter()
                .filter(|held| !removed.contains(&&held.name))
                .collect::<Vec<_>>()
        });
        let serves_elsewhere = rest
            .iter()
            .flatten()
            .any(|held| !registry.is(&held.scope) && is_setups(held, &ids.object_id));
        let needed = (is_in_use || serves_elsewhere).then_some("it serves another registry");
        let mut keeps_credential = None;
        for credential in own {
            let (namespace, subject) = decide::account(request, installation);
            keeps_credential = needed.or((credential.name
                != names::credential(namespace, issuer, &subject))
            .then_some(NOT_SETUPS));
            self.add(
                "federated credential",
                &credential.name,
                keeps_credential,
                Job::Credential {
                    identity: id.clone(),
                },
            );
        }
        let kept = match rest.as_deref() {
            _ if !made => Some(NOT_SETUPS),
            _ if needed.is_some() => needed,
            _ if keeps_credential.is_some() || !others.is_empty() => {
                Some("it has other federated credentials")
            }
            None => Some("you may not list its roles in the subscription"),
            Some([_, ..]) => Some("it has other roles"),
            Some([]) => None,
        };
        self.add(
            "managed identity",
            &id.name,
            kept,
            Job::Identity(id.clone()),
        );
    }

    fn add(
        &mut self,
        what: &'static str,
        name: &str,
        kept_because: Option<&'static str>,
        job: Job,
    ) {
        self.steps.push(Step {
            what,
            name: name.into(),
            kept_because,
            job,
        });
    }
}

/// Those that setup assigns. The registry's mode may have changed since.
const ROLES: [Role; 3] = [
    Role::puller(Mode::Legacy),
    Role::puller(Mode::Abac),
    Role::CATALOG_LISTER,
];

/// Values that grant nothing cannot be installed, so the last entry goes with the release.
fn command_to_take_it_out(request: &Request, file: &ValuesFile, grants_more: bool) -> String {
    let release = &request.release;
    if !grants_more {
        return release.command("uninstall", None);
    }
    let flags = [
        ("release", &*release.name),
        ("namespace", &release.namespace),
        ("values", &file.path.display().to_string()),
    ];
    let flags = flags.map(|(name, value)| shell::flag(name, value));
    format!("{} {}", release.cluster.pullkey("install"), flags.join(" "))
}

/// Anybody else gives an assignment a random name.
fn is_setups(held: &Assignment, object_id: &str) -> bool {
    let is_named = |scope: ResourceId| {
        ROLES
            .iter()
            .any(|role| held.name == names::assignment(&scope, *role, object_id))
    };
    held.scope.parse().is_ok_and(is_named)
}

/// What setup would put into the values.
fn edit(request: &Request, observed: &Observed, installation: &str) -> Edit {
    let (registry, given) = (&observed.registry, request.release.image.clone());
    Edit {
        server: decide::server(request, registry).clone(),
        identity: observed
            .found
            .in_values(decide::team(request), &observed.tenant, installation),
        namespace: decide::team(request).map(Into::into),
        repositories: Vec::new(),
        bootstrap: given.is_none().then(|| Bootstrap {
            secret: image_password::secret_name(installation),
            architecture: String::new(),
        }),
        image: given.or(Some(ImageName::own(&registry.login_server, ""))),
        cloud: decide::custom_cloud(&observed.cloud),
    }
}

/// Whether the identity is in use, but never was by this release: its name is probably mistyped.
fn is_anothers(request: &Request, found: &Found, installation: &str) -> bool {
    let Found::Managed { credentials, .. } = found else {
        return false;
    };
    let (_, subject) = decide::account(request, installation);
    !credentials.is_empty()
        && credentials
            .iter()
            .all(|one| one.subject.as_ref() != Some(&subject))
}
