//! From the installation to an image, as one namespace sees it, with the user's own rights.
//!
//! This file does the walk, and [`gather`] and [`probe`] read the cluster. The rest only judge.

mod flux;
mod gather;
mod images;
mod namespace;
mod pods;
mod probe;
mod server;

use std::sync::Arc;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use self::{gather::Reader, namespace::Choice, pods::Workload};
use super::{
    findings::{
        Finding, Seen, Status,
        events::Warnings,
        printable,
        secret::{self, Expected},
        unseen,
    },
    installation::{self, Location},
    shell::{self, Target},
};
use crate::{
    azure::Http,
    config::{DEFAULT_SECRET_NAME, Grant, Settings, cloud},
    k8s::api,
    rules::{
        account::{Account, BINDING_ACCOUNT},
        exemption::Exemption,
        grants::{self, OptIn},
        image::{self, Image},
        secret::{Layout, Observed, Template},
        secret_state,
    },
};

/// In order. A link that the walk does not reach is reported as not checked.
const LINKS: [&str; 18] = [
    installation::LINK,
    installation::REPLICAS,
    server::LEADER,
    server::SERVICE,
    server::REGISTRATION,
    server::CERTIFICATE,
    server::OWN_IMAGE,
    namespace::OPT_IN,
    namespace::GRANT,
    secret::LINK,
    namespace::ACCOUNT,
    probe::LINK,
    pods::LINK,
    flux::LINK,
    images::CREDENTIAL,
    images::IMAGE,
    "manifest",
    "tags",
];

/// What the user wants to know.
pub struct Question {
    pub namespace: String,
    pub image: Option<String>,
    pub pod: Option<String>,
    pub installation: Option<Location>,
    pub secret_name: Option<String>,
    /// For printed commands.
    pub cluster: Target,
}

/// The field names are part of the JSON output.
#[derive(Serialize)]
pub struct Report {
    pub namespace: String,
    pub installation: Option<Location>,
    pub findings: Vec<Finding>,
}

/// What the links in a namespace are judged against.
struct Scope<'a> {
    question: &'a Question,
    secret: &'a str,
    /// `None` if the configuration or the namespace cannot be read.
    grants: Option<&'a [Arc<Grant>]>,
    /// That of the whole namespace.
    exemption: Option<Exemption>,
    accounts: &'a Seen<Vec<ServiceAccount>>,
    /// The Secret, if it exists and can be read.
    observed: Option<&'a Observed>,
}

impl Report {
    pub async fn of(client: &Client, http: &Http, question: &Question) -> anyhow::Result<Self> {
        let mut report = Self {
            namespace: question.namespace.clone(),
            installation: None,
            findings: Vec::new(),
        };
        let excuse = report.walk(client, http, question).await?;
        for link in LINKS {
            if !report.findings.iter().any(|finding| finding.link == link) {
                let excuse = match (link, report.installation.is_some()) {
                    (link, false) if server::LINKS.contains(&link) => "Needs the installation.",
                    _ => excuse,
                };
                report.findings.push(Status::NotChecked.on(link, excuse));
            }
        }
        // Each image's manifest and tags stay below it.
        let place = |link| {
            LINKS
                .iter()
                .position(|&known| known == link)
                .map(|at| at.min(LINKS.len() - 3))
        };
        report.findings.sort_by_key(|finding| place(finding.link));
        for finding in &mut report.findings {
            finding.message = printable(&finding.message);
        }
        Ok(report)
    }

    /// Returns why any links were left out.
    async fn walk(
        &mut self,
        client: &Client,
        http: &Http,
        question: &Question,
    ) -> anyhow::Result<&'static str> {
        let name = &question.namespace;
        let labels = match api::call(Api::<Namespace>::all(client.clone()).get(name)).await {
            Err(error) if error.is_not_found() => bail!("namespace {name} does not exist"),
            found => found.map(|namespace| namespace.labels().clone()),
        };
        let found = installation::find(client, question.installation.as_ref()).await;
        let installed = match namespace::choose(found, question, labels.as_ref().ok())? {
            Choice::This(installed) => Some(*installed),
            Choice::Unknown(finding) => {
                self.findings.push(finding);
                None
            }
            Choice::Nobody(findings) => {
                self.findings.extend(findings);
                return Ok("Needs an installation that selects this namespace.");
            }
        };
        let settings = installed
            .as_ref()
            .and_then(|found| found.settings.as_ref().ok());
        let (opt_in, decisions) = settings
            .zip(labels.as_ref().ok())
            .map(|(settings, labels)| OptIn::explained(settings, name, labels))
            .unzip();
        let own_namespace = installed
            .as_ref()
            .map_or("", |found| &found.location.namespace);
        let exemption = Exemption::of_namespace(name, own_namespace);
        if let Some(installed) = &installed {
            self.installation = Some(installed.location.clone());
            let is_selected = exemption.is_none() && matches!(opt_in, Some(OptIn::Selected(_)));
            let server = gather::server(client, &installed.location).await;
            let labels = labels.as_ref().ok().filter(|_| is_selected);
            self.findings
                .extend(server.judge(installed, labels, Timestamp::now()));
        }

        let finding = namespace::opt_in(question, labels.as_ref(), settings, exemption);
        let is_out = finding.status == Status::Failed;
        self.findings.push(finding);
        if is_out {
            return Ok("Needs the opt-in.");
        }
        let grants = opt_in.as_ref().map(OptIn::grants);
        self.findings
            .extend(namespace::grant(grants, &decisions.unwrap_or_default()));
        if grants.is_some_and(<[_]>::is_empty) {
            return Ok("Needs a grant.");
        }
        let reader = Reader {
            client,
            namespace: name,
        };
        self.inside(&reader, http, question, settings, grants, exemption)
            .await
    }

    /// The links that a user with rights in this namespace alone can check.
    async fn inside(
        &mut self,
        reader: &Reader<'_>,
        http: &Http,
        question: &Question,
        settings: Option<&Settings>,
        grants: Option<&[Arc<Grant>]>,
        exemption: Option<Exemption>,
    ) -> anyhow::Result<&'static str> {
        let (accounts, pods) =
            tokio::join!(reader.accounts(), reader.pods(question.pod.as_deref()));
        let pods = match pods {
            Err(error) if error.is_not_found() => return Err(error).context("--pod"),
            pods => pods,
        };
        let pod = question
            .pod
            .as_ref()
            .and(pods.as_ref().ok())
            .and_then(|pods| pods.first());
        let account = pod.map_or("default", |pod| &pod.account);
        let images = pod.map_or(question.image.as_slice(), |pod| &pod.images);

        let mut scope = Scope {
            question,
            secret: DEFAULT_SECRET_NAME,
            grants,
            exemption,
            accounts: &accounts,
            observed: None,
        };
        let answer = probe::send(reader, &scope, account, images.first()).await;
        let named = settings
            .map(|settings| &settings.secret_name)
            .or(question.secret_name.as_ref());
        let secret = reader
            .pull_secret(named, &probe::pull_secrets(&answer))
            .await;
        let found_name = secret
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(Secret::name_any);
        scope.secret = named
            .or(found_name.as_ref())
            .map_or(DEFAULT_SECRET_NAME, String::as_str);
        let template = Template::plain(scope.secret, Layout::DockerConfig);

        let observed = secret
            .iter()
            .flatten()
            .next()
            .map(|secret| template.observe(secret));
        scope.observed = observed.as_ref();
        let expected = Expected {
            namespace: reader.namespace,
            name: scope.secret,
            grants,
            bound: accounts.is_err()
                || scope
                    .account(BINDING_ACCOUNT)
                    .is_some_and(|found| found.binding.is_some()),
            // With no setting to go by, an entry is stale at three quarters of its life.
            renew_every: settings.map_or(std::time::Duration::MAX, |settings| settings.renew_every),
            now: Timestamp::now(),
        };
        let mut findings = match &secret {
            Ok(_) => expected.judge(scope.observed, &Warnings::read(&reader.api()).await),
            Err(error) => vec![unseen(secret::LINK, error)],
        };
        findings.push(namespace::account(&scope, account));
        findings.push(probe::judge(
            &answer,
            scope.secret,
            scope.exemption_of(account),
        ));
        findings.extend(pods::judge(&scope, pods.as_deref()));
        findings.extend(flux::judge(&scope, reader.flux_objects().await.as_deref()));

        let lists_default =
            |pod: &Workload| pod.pull_secrets.iter().any(|name| name == scope.secret);
        let is_guess =
            named.is_none() && found_name.is_none() && !pods.iter().flatten().any(lists_default);
        for finding in findings
            .iter_mut()
            .filter(|finding| is_guess && finding.status == Status::Failed)
        {
            finding.message += " (If the Secret has another name, pass --secret-name.)";
        }
        self.findings.extend(findings);

        let credentials = secret
            .ok()
            .flatten()
            .map(|secret| template.credentials(&secret));
        let credentials = credentials.unwrap_or_default();
        self.findings
            .extend(images::try_all(http, &scope, images, &credentials).await);
        Ok(if credentials.is_empty() {
            "Needs the Secret's credential."
        } else if images.is_empty() && question.pod.is_none() {
            "Pass --image or --pod."
        } else {
            "Needs an image that the credential is for."
        })
    }
}

impl Question {
    /// A command for the user to run, in which every name stays one word.
    fn command(&self, args: &[&str]) -> String {
        format!("{} {}", self.cluster.kubectl(), shell::join(args))
    }

    fn command_inside(&self, args: &[&str]) -> String {
        self.command(&[&["-n", &self.namespace], args].concat())
    }
}

impl Scope<'_> {
    fn raw_account(&self, name: &str) -> Option<&ServiceAccount> {
        self.accounts
            .iter()
            .flatten()
            .find(|account| account.name_any() == name)
    }

    fn account(&self, name: &str) -> Option<Account> {
        Some(Account::of(self.raw_account(name)?, self.secret))
    }

    /// Of any pod that runs as `account`.
    fn exemption_of(&self, account: &str) -> Option<Exemption> {
        self.exemption
            .or_else(|| Exemption::of_account(&self.account(account)?))
    }

    /// The grant that was meant, even if `host` has capitals or a port.
    fn grant_for(&self, host: &str) -> Option<&Arc<Grant>> {
        grants::meant_for(self.grants?, host)
    }

    /// Whether the image is granted by a prefix, and our Secret does not cover it.
    fn leaves_out(&self, image: &Image) -> bool {
        let ours = self.observed.filter(|found| found.ours().is_some());
        let grants = self.grants.unwrap_or_default();
        ours.is_some() && secret_state::lacks(grants, ours, image.host, image.repository).is_some()
    }

    /// Whether `host` is granted or, with no configuration to go by, is in one of Azure's clouds.
    fn serves(&self, host: &str) -> bool {
        match self.grants {
            Some(_) => self.grant_for(host).is_some(),
            None => is_azure(host),
        }
    }
}

fn is_azure(host: &str) -> bool {
    cloud::KNOWN
        .iter()
        .any(|cloud| cloud.hosts(image::without_port(host)))
}

/// Namespace `shop`, granted all of `a.azurecr.io` and one repository and one prefix of `b.azurecr.io`.
#[cfg(test)]
fn with_scope<T>(accounts: &str, judge: impl FnOnce(Scope) -> T) -> T {
    let settings = Settings::example(
        "registries: [{server: a.azurecr.io}, {server: b.azurecr.io, repositories: [api, shop/*]}]",
    );
    let question = Question {
        namespace: "shop".into(),
        image: None,
        pod: None,
        installation: None,
        secret_name: None,
        cluster: Target::default(),
    };
    judge(Scope {
        question: &question,
        secret: DEFAULT_SECRET_NAME,
        grants: Some(&settings.grants),
        exemption: None,
        accounts: &Ok(super::findings::object(accounts)),
        observed: None,
    })
}
