//! The links that a user with rights in one namespace alone can check.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    Question, Report, Scope, flux, gather::Reader, images, namespace, pods, probe, subject::Focus,
};
use crate::{
    azure::Http,
    rules::{
        access::{grants, image},
        admission::account::BINDING_ACCOUNT,
        secret::{Layout, Template},
        stuck::cause::Facts,
    },
    tools::{
        findings,
        findings::{Finding, Seen, Status, events::Warnings, secret, secret::Expected, unseen},
        probe::pull_secrets,
    },
};

impl Report {
    /// `facts` has yet to learn of the Secret. Returns why any links were left out.
    pub(super) async fn inside(
        &mut self,
        reader: &Reader<'_>,
        http: &Http,
        question: &Question,
        facts: Facts<'_>,
        focus: Seen<Focus>,
    ) -> &'static str {
        let accounts = reader.accounts().await;
        let mut scope = Scope {
            question,
            accounts: &accounts,
            facts,
        };
        let example = focus.as_ref().ok().and_then(|focus| focus.example.as_ref());
        let workloads = focus.as_ref().map_or(&[][..], |focus| &focus.pods);
        let account = example.map_or("default", |pod| &pod.account);
        let asked = example.map_or(question.image.as_slice(), |pod| &pod.images);

        // The webhook's warning about a failing image can tell a tenant what the configuration would.
        let failing = workloads
            .iter()
            .flat_map(|pod| &pod.failures)
            .map(|failure| &failure.image);
        let mut failing = failing
            .filter(|text| facts.grants.is_none() && grants::is_azure(image::host(text), None));
        let answer = probe::send(reader, &scope, account, asked.first().or(failing.next())).await;

        let named = facts
            .settings
            .map(|settings| &settings.secret_name)
            .or(question.secret_name.as_ref());
        let stored = reader.pull_secret(named, &pull_secrets(&answer)).await;
        let live = stored.as_ref().ok().and_then(Option::as_ref);
        let name = named
            .cloned()
            .or(live.map(Secret::name_any))
            .or(probe::late_secret(&answer));
        let template = Template::plain(
            name.as_deref().unwrap_or(facts.secret),
            Layout::DockerConfig,
        );
        let observed = live.map(|live| template.inspect(live));
        let ours = live.filter(|_| observed.iter().any(|found| found.ours().is_some()));
        let held = live
            .map(|live| template.read(live, &[]))
            .unwrap_or_default();
        let recorded = ours.map(|_| held.terms()).unwrap_or_default();
        scope.facts = Facts {
            bound: accounts.is_err()
                || scope
                    .account(BINDING_ACCOUNT)
                    .is_some_and(|found| found.binding.is_some()),
            secret: &template.name,
            sees_secret: stored.is_ok() && (named.is_some() || ours.is_some()),
            observed: observed.as_ref(),
            recorded: &recorded,
            ..facts
        };

        let mut findings = match &stored {
            Ok(_) => judge_secret(reader, &scope).await,
            Err(error) => vec![unseen(secret::LINK, error)],
        };
        let is_owed = scope.grants.is_some() || !recorded.is_empty();
        findings.push(namespace::account(&scope, account));
        findings.push(probe::judge(
            &answer,
            scope.secret,
            scope.exemption_of(account),
            is_owed,
        ));
        findings.extend(flux::judge(&scope, reader.flux_objects().await.as_deref()));
        let is_guess = name.is_none() && !workloads.iter().any(|pod| pod.lists(scope.secret));
        for finding in findings
            .iter_mut()
            .filter(|finding| is_guess && finding.status == Status::Failed)
        {
            finding.message += " (If the Secret has another name, pass --secret-name.)";
        }
        self.findings.extend(findings);

        let credentials = held.credentials;
        let mut tried = asked.to_vec();
        tried.extend(
            pods::worth_trying(&scope, workloads)
                .into_iter()
                .filter(|image| !asked.contains(image)),
        );
        let (findings, fetched) = images::try_all(http, &scope, &tried, &credentials).await;
        self.findings.extend(findings);
        self.pods = pods::stuck(&scope, workloads, &fetched);
        self.findings.extend(match &focus {
            Ok(_) => pods::judge(
                &self.pods,
                &pods::at_risk(&scope, workloads),
                workloads.len(),
            ),
            Err(error) => vec![unseen(findings::pods::LINK, error)],
        });

        if credentials.is_empty() {
            "Needs the Secret's credential."
        } else if tried.is_empty() && question.pod.is_none() {
            "Pass --image or --pod."
        } else {
            "Needs an image that the credential is for."
        }
    }
}

async fn judge_secret(reader: &Reader<'_>, facts: &Facts<'_>) -> Vec<Finding> {
    let expected = Expected {
        namespace: reader.namespace,
        name: facts.secret,
        grants: facts.grants,
        bound: facts.bound,
        adopts: facts.settings.map(|settings| settings.adopt_existing),
        // With no setting to go by, an entry is stale at three quarters of its life.
        renew_every: facts
            .settings
            .map_or(Duration::MAX, |settings| settings.renew_every),
        now: facts.now,
    };
    expected.judge(facts.observed, &Warnings::read(&reader.api()).await)
}
