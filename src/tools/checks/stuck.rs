//! Why a pod cannot pull, and what mends it, in words.

use serde::{Serialize, Serializer};

use crate::{
    config::INJECT,
    rules::{
        access::{grants, image},
        admission::{
            account::{ENFORCE_MOUNTABLE, how_to_bind},
            exemption::Exemption,
        },
        problem::printable,
        stuck::{
            cause::{Cause, Facts},
            pod::Workload,
        },
    },
    tools::{cluster::namespace::NamespaceState, shell::Target},
};

/// A pod that is failing to pull. The field names are part of the JSON output.
#[derive(Clone, Debug, Serialize)]
pub struct Stuck {
    pub namespace: String,
    pub name: String,
    pub image: String,
    #[serde(serialize_with = "by_name")]
    pub cause: Cause,
    /// The cause and the fix.
    pub message: String,
}

fn by_name<S: Serializer>(
    cause: impl Into<&'static str>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(cause.into())
}

impl Stuck {
    /// `None` unless the pod is failing to pull.
    pub fn of(pod: &Workload, state: &NamespaceState) -> Option<Self> {
        let account = state.account(&pod.account);
        let (cause, image) = state.facts().diagnose(pod, account.as_ref())?;
        Some(Self::because(cause, image, pod, state))
    }

    pub fn because(cause: Cause, image: &str, pod: &Workload, state: &NamespaceState) -> Self {
        let (facts, cluster) = (&state.facts(), state.cluster);
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            image: printable(&format!("{image:.600}")),
            cause,
            message: printable(&advice(cause, image, pod, facts, cluster)),
        }
    }
}

fn advice(cause: Cause, image: &str, pod: &Workload, facts: &Facts, cluster: &Target) -> String {
    let host = image::host(image);
    let (secret, namespace, kubectl) = (facts.secret, &pod.namespace, cluster.kubectl());
    let remedy = pod.remedy(&kubectl);

    // A pod that has the reference heals by itself.
    let then = |words: &str| {
        if pod.lists(secret) {
            words.to_owned()
        } else {
            format!("{words} Then recreate the pod, which does not list {secret}.")
        }
    };
    match cause {
        Cause::NoReference => {
            format!("It was admitted without {secret}, and a pod's list cannot change. {remedy}")
        }
        Cause::NotCovered => format!(
            "The repository is granted, but {secret} does not cover it yet. The leader adds it within seconds, and the kubelet's next try pulls. \
             If that does not happen, read the namespace's events, and see whether a replica leads."
        ),
        Cause::NotOptedIn => then(&format!(
            "Its namespace has not opted in, or has opted out. The opt-in line of `pullkey doctor -n {namespace}` has the label to set."
        )),
        Cause::Exempt(exemption) => exempt(exemption, pod, secret),
        Cause::HostSpelling => format!(
            "The kubelet matches capitals and ports exactly, and will not use the credential. Write the host as {}.",
            facts.spelling(host)
        ),
        Cause::HostNotGranted => then(&format!(
            "{host} is not granted to this namespace: {}.",
            grants::how_to_gain_host(host, facts.settings)
        )),
        Cause::RepositoryNotGranted => {
            let rights = facts.rights_for(host);
            let patterns = rights
                .as_ref()
                .and_then(|rights| rights.patterns())
                .unwrap_or_default();
            then(&format!(
                "The repository is not granted to this namespace, which gets only {:.600}: {}.",
                patterns.join(", "),
                grants::how_to_gain_repository(host, facts.settings)
            ))
        }
        Cause::NoIdentity => then(&how_to_bind(host)),
        Cause::ForeignSecret => then(&format!(
            "Secret {secret} is not pullkey's. Delete it, or have pullkey adopt it."
        )),
        Cause::NoToken => then(&format!(
            "There is no token for {host} in Secret {secret}. See whether pullkey is running, and the namespace's events."
        )),
        Cause::Expired => then(&format!(
            "The token for {host} in {secret} has expired. See whether pullkey is running, and the namespace's events."
        )),
        Cause::TokenRefused => format!(
            "{host} did not accept the credential in {secret}. `pullkey refresh` replaces a token at once. A static password has to be corrected in its own Secret."
        ),
        Cause::NoRole => format!(
            "The repository is granted, but {host} refused it to the identity. Check the name, and that the identity's role covers it."
        ),
        Cause::InvalidName => {
            let why = image::fault(image).unwrap_or("Check its host, its punctuation and the length of its digest.".into());
            format!("That is not a valid reference. {why}")
        }
        Cause::NeverPull => {
            "Its pull policy is Never, and the node lacks the image or wants a credential for it. Choose another policy.".into()
        }
        Cause::NotFound => {
            format!("{host} has no such tag or repository. Check the spelling, or push it.")
        }
        Cause::Firewall => format!(
            "{host} answered the node with 403, as its firewall does. Allow the nodes' addresses, or use a private endpoint."
        ),
        Cause::RegistryFailing => {
            format!("{host} is failing, or is throttling the node. This usually passes.")
        }
        Cause::Unreachable => format!(
            "The node cannot reach {host}, or the address that its layers come from. Check the spelling, and the node's DNS, routes, egress rules and trusted CAs."
        ),
        Cause::OtherRegistry => format!(
            "pullkey does not serve {host}. Check the name, and give the pod a pull Secret of its own if it needs one."
        ),
        Cause::BackOff => {
            "Nothing stands in its way any more, and the kubelet tries again within 5 minutes."
                .into()
        }
        Cause::Unknown => format!(
            "No credential is to blame, as far as pullkey can tell. The pod's events have the kubelet's words. Run: {kubectl} -n {namespace} describe pod/{}",
            pod.name
        ),
        Cause::CannotTell => format!(
            "pullkey cannot tell why with your rights. Ask an administrator to run: pullkey doctor -n {namespace}"
        ),
    }
}

fn exempt(exemption: Exemption, pod: &Workload, secret: &str) -> String {
    let account = &pod.account;
    match exemption {
        Exemption::MirrorPod => {
            "A static pod cannot use a Secret. Give the node a credential.".into()
        }
        Exemption::SystemNamespace => {
            format!(
                "Pods are never patched in this namespace. Add {secret} to the manifest's imagePullSecrets."
            )
        }
        Exemption::PodOptedOut => format!(
            "It has opted out. Remove {INJECT}=disabled from its manifest, and recreate it."
        ),
        Exemption::AccountOptedOut => format!(
            "Its ServiceAccount {account} has opted out. Remove {INJECT}=disabled from that, and recreate the pod."
        ),
        Exemption::MountableSecrets => format!(
            "Its ServiceAccount {account} has {ENFORCE_MOUNTABLE}. List {secret} in its imagePullSecrets, and recreate the pod."
        ),
    }
}

#[cfg(test)]
impl Stuck {
    pub fn example() -> Self {
        Self {
            namespace: "shop".into(),
            name: "web".into(),
            image: "a.azurecr.io/shop/web".into(),
            cause: Cause::NoReference,
            message: String::new(),
        }
    }
}
