//! From the installation to an image, as one namespace sees it, with the user's own rights.
//!
//! This file and [`inside`] do the walk, and [`gather`], [`subject`] and [`probe`] read the
//! cluster. The rest only judge.

mod flux;
mod gather;
mod images;
mod inside;
mod namespace;
mod pods;
mod probe;
mod server;
mod subject;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;

use self::{gather::Reader, namespace::Choice, subject::Focus};
pub use self::{gather::why_not_ready, subject::Subject};
use super::{
    findings::{
        Finding, Seen, Status, identities, image_token,
        pods::Stuck,
        rights, secret, {self},
    },
    installation::{
        Installation, Location, {self},
    },
    registration,
    shell::{
        Target, {self},
    },
    stuck::Search,
};
use crate::{
    azure::Http,
    config::{DEFAULT_SECRET_NAME, Grant},
    k8s::api,
    rules::{
        access::{grants, grants::OptIn},
        admission::{account::Account, exemption::Exemption},
        election::IdentityFailure,
        problem::printable,
        stuck::cause::Facts,
    },
};

/// In order. A link that the walk does not reach is reported as not checked.
const LINKS: [&str; 20] = [
    installation::LINK,
    // Replicas that start without it are not ready.
    registration::LINK,
    installation::REPLICAS,
    rights::LINK,
    server::LEADER,
    server::SERVICE,
    server::CERTIFICATE,
    image_token::LINK,
    namespace::OPT_IN,
    namespace::GRANT,
    identities::LINK,
    secret::LINK,
    namespace::ACCOUNT,
    probe::LINK,
    findings::pods::LINK,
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
    pub pod: Option<Subject>,
    pub installation: Option<Location>,
    pub secret_name: Option<String>,
    /// For printed commands.
    pub cluster: Target,
}

/// The field names are part of the JSON output.
#[derive(Default, Serialize)]
pub struct Report {
    pub namespace: String,
    pub installation: Option<Location>,
    pub findings: Vec<Finding>,
    pub pods: Vec<Stuck>,
}

/// What the links in a namespace are judged against.
#[derive(derive_more::Deref)]
struct Scope<'a> {
    question: &'a Question,
    accounts: &'a Seen<Vec<ServiceAccount>>,
    #[deref]
    facts: Facts<'a>,
}

type Labels = BTreeMap<String, String>;

impl Report {
    pub async fn of(client: &Client, http: &Http, question: &Question) -> anyhow::Result<Self> {
        let mut report = Self {
            namespace: question.namespace.clone(),
            ..Self::default()
        };
        let excuse = Box::pin(report.walk(client, http, question)).await?;
        for link in LINKS {
            if !report.findings.iter().any(|finding| finding.link == link) {
                let excuse = match (link, report.installation.is_some()) {
                    (link, false) if server::LINKS.contains(&link) => "Needs the installation.",
                    (rights::LINK, true) => "Needs the configuration.",
                    _ => excuse,
                };
                report.findings.push(Status::NotChecked.on(link, excuse));
            }
        }
        report.tidy();
        Ok(report)
    }

    /// The links that need no namespace.
    pub async fn of_installation(client: &Client, location: &Location) -> Vec<Finding> {
        let mut report = Self::default();
        Box::pin(report.server(
            client,
            &Installation::read(client, location.clone()).await,
            None,
            None,
        ))
        .await;
        report.tidy();
        report.findings
    }

    fn tidy(&mut self) {
        // Each image's manifest and tags stay below it.
        let place = |link| {
            LINKS
                .iter()
                .position(|&known| known == link)
                .map(|at| at.min(LINKS.len() - 3))
        };
        self.findings.sort_by_key(|finding| place(finding.link));
        for finding in &mut self.findings {
            finding.message = printable(&finding.message);
        }
    }

    /// Whether neither the Secret nor a new pod could be looked at, on which all else depends.
    pub fn is_blind(&self) -> bool {
        let mut decisive = self
            .findings
            .iter()
            .filter(|finding| [secret::LINK, probe::LINK].contains(&finding.link));
        decisive.all(|finding| finding.status == Status::NotChecked)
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
        let focus = match Focus::read(client, name, question.pod.as_ref()).await {
            Err(error) if error.is_not_found() => return Err(error).context("--pod"),
            focus => focus,
        };
        let found = installation::find(client, question.installation.as_ref()).await;
        let excuse = 'unserved: {
            let installed = match namespace::choose(&found, question, labels.as_ref().ok())? {
                Choice::This(installed) => Some(installed),
                Choice::Unknown(finding) => {
                    self.findings.push(finding);
                    None
                }
                Choice::Nobody(findings) => {
                    self.findings.extend(findings);
                    break 'unserved "Needs an installation that selects this namespace.";
                }
            };
            let settings = installed.and_then(|found| found.settings.as_ref().ok());
            let explain = |(settings, labels)| OptIn::explained(settings, name, labels);
            let (opt_in, decisions) = settings.zip(labels.as_ref().ok()).map(explain).unzip();
            let facts = Facts {
                settings,
                is_out: false,
                grants: opt_in.as_ref().map(OptIn::grants),
                exemption: Exemption::of_namespace(
                    name,
                    installed.map_or("", |found| &found.location.namespace),
                ),
                bound: true,
                secret: DEFAULT_SECRET_NAME,
                sees_secret: false,
                observed: None,
                recorded: &BTreeMap::new(),
                now: Timestamp::now(),
            };
            if let Some(installed) = installed {
                let is_patched =
                    facts.exemption.is_none() && matches!(opt_in, Some(OptIn::Selected(_)));
                Box::pin(self.server(
                    client,
                    installed,
                    labels.as_ref().ok().filter(|_| is_patched),
                    facts.grants,
                ))
                .await;
            }
            let finding = namespace::opt_in(question, labels.as_ref(), settings, facts.exemption);
            let is_out = finding.status == Status::Failed;
            self.findings.push(finding);
            if is_out {
                break 'unserved "Needs the opt-in.";
            }
            self.findings.extend(namespace::grant(
                facts.grants,
                &decisions.unwrap_or_default(),
            ));
            if facts.grants.is_some_and(<[_]>::is_empty) {
                break 'unserved "Needs a grant.";
            }
            let reader = Reader {
                client,
                namespace: name,
            };
            return Ok(self.inside(&reader, http, question, facts, focus).await);
        };
        // The pods of a namespace that gets nothing still have their causes.
        if let (Ok(Focus { pods, .. }), Ok(labels), false) =
            (focus, labels, found.as_ref().is_ok_and(Vec::is_empty))
        {
            let search = Search {
                client,
                cluster: &question.cluster,
                installations: found.as_deref().unwrap_or_default(),
                namespaces: &[(name.clone(), labels)].into(),
            };
            let count = pods.len();
            self.pods = search
                .diagnose(name, pods)
                .await
                .into_iter()
                .map(|one| one.stuck)
                .collect();
            self.findings.extend(pods::judge(&self.pods, &[], count));
        }
        Ok(excuse)
    }

    /// The links that belong to the installation. `labels` are those of a namespace whose pods it patches.
    async fn server(
        &mut self,
        client: &Client,
        installed: &Installation,
        labels: Option<&Labels>,
        grants: Option<&[Arc<Grant>]>,
    ) {
        let now = Timestamp::now();
        let server = gather::server(client, &installed.location).await;
        self.installation = Some(installed.location.clone());
        self.findings.extend(server.judge(installed, labels, now));
        let is_used = |failure: &IdentityFailure| {
            grants.is_none_or(|grants| grants.iter().any(|grant| failure.is_of(grant)))
        };
        self.findings
            .extend(identities::judge(&server.lease, is_used, now));
        self.findings
            .extend(image_token::judge(client, installed.location.parts(), now).await);
        if let Ok(settings) = &installed.settings {
            self.findings.extend(
                installation::rival(client, &installed.location, &settings.secret_name).await,
            );
            self.findings
                .push(rights::judge(client, installed.location.parts(), settings).await);
        }
    }
}

impl Question {
    /// A command for the user to run, in which every name stays one word.
    fn command(&self, args: &[&str]) -> String {
        format!("{} {}", self.cluster.kubectl(), shell::join(args))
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

    /// Whether `host` is granted or, with no configuration to go by, is in one of Azure's clouds.
    fn serves(&self, host: &str) -> bool {
        match self.grants {
            Some(_) => self.grant_for(host).is_some(),
            None => grants::is_azure(host, None),
        }
    }
}

/// Namespace `shop`, with the facts of [`crate::rules::stuck::cause::tests::with_facts`].
#[cfg(test)]
fn with_scope<T>(accounts: &str, judge: impl FnOnce(Scope) -> T) -> T {
    let question = &Question {
        namespace: "shop".into(),
        image: None,
        pod: None,
        installation: None,
        secret_name: None,
        cluster: Target::default(),
    };
    let accounts = &Ok(findings::object(accounts));
    crate::rules::stuck::cause::tests::with_facts(|facts| {
        judge(Scope {
            question,
            accounts,
            facts,
        })
    })
}
