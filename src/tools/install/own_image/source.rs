//! Which image pullkey is to run, and for which architecture it would be built.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, PodSpec, Taint, Toleration};
use kube::ResourceExt;

use super::REPOSITORY;
use crate::{
    config::{Host, Settings},
    rules::access::grants,
    tools::{
        cluster::image_password,
        install::embedded,
        values_file::{ARCHITECTURE, ImageName, Values},
    },
};

#[derive(Debug, PartialEq, Eq)]
pub enum ImageSource {
    AsInValues,
    Named(ImageName),
    SelfBuilt {
        server: Host,
        /// Set if the user named such an image, and so says that it is there.
        given_tag: Option<String>,
    },
}

pub struct Candidates<'a> {
    pub flag: Option<&'a ImageName>,
    pub values: &'a Values,
    /// Those of the running release.
    pub installed: Option<&'a Values>,
    pub published: Option<&'a str>,
    pub setups_registry: Option<&'a Host>,
    pub settings: &'a Settings,
    pub installation: &'a str,
}

impl ImageSource {
    /// A self-built image in the values stands for this version's, whichever version built it.
    pub fn choose(candidates: &Candidates) -> Result<Self> {
        let Candidates {
            values,
            settings,
            installation,
            ..
        } = *candidates;
        if let Some(name) = candidates.flag {
            let tag = name.tag.as_deref().filter(|_| name.digest.is_none());
            let server = self_built_on(&name.repository, tag);
            return Ok(
                match server.filter(|server| grants::is_azure(server, Some(settings))) {
                    Some(server) => Self::SelfBuilt {
                        server,
                        given_tag: name.tag.clone(),
                    },
                    None => Self::Named(name.clone()),
                },
            );
        }
        let server = match (self_built_in(values, installation), candidates.published) {
            (Some(server), _) if values.text("/image/digest").is_none() => server,
            _ if values.text("/image/repository").is_some() => return Ok(Self::AsInValues),
            (_, Some(repository)) => {
                let [tag, digest] =
                    ["/image/tag", "/image/digest"].map(|key| values.text(key).map(Into::into));
                return Ok(Self::Named(ImageName {
                    repository: repository.into(),
                    tag,
                    digest,
                }));
            }
            (_, None) => {
                let in_use = candidates
                    .installed
                    .and_then(|values| self_built_in(values, installation));
                let mut configured = settings.registry_identities.iter();
                let first = configured.find(|login| login.acr().is_some());
                let first = first.map(|login| login.server.token_issuer());
                let advice =
                    "the values name no image, and no Azure registry to build one in; pass --image";
                in_use
                    .or(candidates.setups_registry.cloned())
                    .or(first)
                    .context(advice)?
            }
        };
        Ok(Self::SelfBuilt {
            server,
            given_tag: None,
        })
    }
}

/// The registry of the values' image, if some version of pullkey built it and supplies its password.
pub fn self_built_in(values: &Values, installation: &str) -> Option<Host> {
    let server = self_built_on(values.text("/image/repository")?, values.text("/image/tag"))?;
    values
        .lists_pull_secret(&image_password::secret_name(installation))
        .then_some(server)
}

fn self_built_on(repository: &str, tag: Option<&str>) -> Option<Host> {
    embedded::architecture_of(tag?)?;
    repository
        .strip_suffix(REPOSITORY)?
        .strip_suffix('/')?
        .parse()
        .ok()
}

/// The architecture of `node`, if the scheduler could put `pod` there.
pub fn offered_by(node: &Node, pod: &PodSpec) -> Option<String> {
    let labels = node.labels();
    let is_selected = pod
        .node_selector
        .iter()
        .flatten()
        .all(|(key, value)| labels.get(key) == Some(value));
    let tolerations = pod.tolerations.as_deref().unwrap_or_default();
    let repels = |taint: &Taint| {
        // Kubernetes sets its own taints for states that pass, such as a node that is starting.
        taint.effect != "PreferNoSchedule"
            && !taint.key.starts_with("node.kubernetes.io/")
            && !tolerations
                .iter()
                .any(|toleration| tolerates(toleration, taint))
    };
    let mut taints = node
        .spec
        .iter()
        .flat_map(|spec| spec.taints.iter().flatten());
    labels
        .get(ARCHITECTURE)
        .filter(|_| is_selected && !taints.any(repels))
        .cloned()
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let is_any_or = |field, value: &str| ["", value].contains(&&*text(field));
    let takes_any_value = toleration.operator.as_deref() == Some("Exists");
    is_any_or(&toleration.key, &taint.key)
        && is_any_or(&toleration.effect, &taint.effect)
        && (takes_any_value || text(&toleration.value) == text(&taint.value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::finding::object;

    const OLD_TAG: &str = "0.1.0-0123456789abcdef-amd64";

    #[test]
    fn an_image_is_built_only_if_the_user_names_none_and_none_is_published() {
        let image =
            |server: &str| format!("image: {{repository: {server}/pullkey, tag: {OLD_TAG}}}");
        let self_built = |server| {
            format!(
                "{{{}, imagePullSecrets: [{{name: x-image}}]}}",
                image(server)
            )
        };
        let build = |server: &str, given_tag: Option<&str>| ImageSource::SelfBuilt {
            server: server.parse().unwrap(),
            given_tag: given_tag.map(Into::into),
        };
        let named = |text: &str| ImageSource::Named(text.parse().unwrap());
        let (pushed, mirrored) = (
            format!("b.azurecr.io/pullkey:{OLD_TAG}"),
            format!("mirror.example/pullkey:{OLD_TAG}"),
        );
        let (none, published) = (String::new, Some("published.example/pullkey"));
        for (flag, values, installed, published, expected) in [
            ("", none(), none(), None, build("a.azurecr.io", None)),
            (
                "",
                none(),
                self_built("c.azurecr.io"),
                None,
                build("c.azurecr.io", None),
            ),
            (
                "",
                none(),
                none(),
                published,
                named("published.example/pullkey"),
            ),
            (
                "",
                self_built("b.azurecr.io"),
                none(),
                published,
                build("b.azurecr.io", None),
            ),
            (
                "",
                image("b.azurecr.io"),
                none(),
                None,
                ImageSource::AsInValues,
            ),
            (
                &pushed,
                none(),
                none(),
                published,
                build("b.azurecr.io", Some(OLD_TAG)),
            ),
            (
                &mirrored,
                self_built("b.azurecr.io"),
                none(),
                None,
                named(&mirrored),
            ),
        ] {
            let chosen = ImageSource::choose(&Candidates {
                flag: flag.parse().ok().as_ref(),
                values: &Values::parse(&values).unwrap(),
                installed: Some(&Values::parse(&installed).unwrap()),
                published,
                setups_registry: None,
                settings: &Settings::example("registries: [{server: a.azurecr.io}]"),
                installation: "x",
            });
            assert_eq!(chosen.unwrap(), expected, "{flag} {values}");
        }
    }

    #[test]
    fn a_node_counts_only_if_pullkey_could_be_scheduled_there() {
        let system = "{key: CriticalAddonsOnly, value: 'true', effect: NoSchedule}";
        for (taint, pod, is_offered) in [
            ("", "", true),
            ("", "nodeSelector: {pool: other}", false),
            (system, "", false),
            (
                system,
                "tolerations: [{key: CriticalAddonsOnly, operator: Exists}]",
                true,
            ),
            (system, "tolerations: [{operator: Exists}]", true),
            (
                system,
                "tolerations: [{key: CriticalAddonsOnly, value: 'true'}]",
                true,
            ),
            (
                system,
                "tolerations: [{key: CriticalAddonsOnly, value: other}]",
                false,
            ),
            (
                system,
                "tolerations: [{operator: Exists, effect: NoExecute}]",
                false,
            ),
            ("{key: spot, effect: PreferNoSchedule}", "", true),
            (
                "{key: node.kubernetes.io/not-ready, effect: NoSchedule}",
                "",
                true,
            ),
        ] {
            let node = object(&format!(
                "{{metadata: {{labels: {{{ARCHITECTURE}: amd64}}}}, spec: {{taints: [{taint}]}}}}"
            ));
            let offered = offered_by(&node, &object(&format!("{{{pod}}}")));
            assert_eq!(offered.is_some(), is_offered, "{taint} {pod}");
        }
    }
}
