//! Whatever a policy, a namespace, its pods and its Secret say, it gets no name that is not its own.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::*;
use crate::{
    azure::acr::Token,
    config::{Grant, INJECT, Settings},
    rules::secret::credential::{Credential, Entry, Lifetime},
    server::harness::Harness,
    tools::access::{Question, sources::Policy},
};

const HOST: &str = "a.azurecr.io";
const PATTERNS: [&str; 8] = [
    "{labels.team}/*",
    "{namespace}/*",
    "{labels.team}",
    "red/{labels.team}/*",
    "base/*",
    "red/*",
    "red/a",
    "blue",
];
const LABELS: [&str; 10] = [
    "red",
    "blue",
    "base",
    "",
    "*",
    "..",
    "Red",
    "red a",
    "red/a",
    "{namespace}",
];
const WHOLE: &str = "(all)";

#[derive(Debug)]
struct Case {
    entries: Vec<Value>,
    namespace: &'static str,
    team: Option<&'static str>,
    images: Vec<String>,
    forged: Vec<String>,
    catalog: BTreeSet<String>,
}

fn name() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => "(red|blue|base|shop|reddish)(/(a|red|blue|[a-z]{1,12})){0,2}",
        1 => "(red|base|shop)/(\\*|\\.\\./blue|A|a:push|a,b|a repository:blue:pull|)",
    ]
}

fn entry() -> impl Strategy<Value = Value> {
    let patterns = || vec(select(&PATTERNS[..]), 1..4);
    let effect = prop_oneof![
        5 => patterns().prop_map(|list| json!({"repositories": list})),
        2 => patterns().prop_map(|list| json!({"addRepositories": list})),
        1 => Just(json!({"deny": true})),
        1 => Just(json!({})),
    ];
    (effect, select(&["shop", "red", "s*", "?*"][..])).prop_map(|(mut entry, glob)| {
        entry["server"] = HOST.into();
        entry["namespaces"] = json!([glob]);
        entry
    })
}

prop_compose! {
    fn case()(
        entries in vec(entry(), 1..5),
        namespace in select(&["shop", "red"][..]),
        team in option::of(select(&LABELS[..])),
        [images, forged, catalog] in [0..8, 0..8, 0..300].map(|size| vec(name(), size)),
    ) -> Case {
        Case { entries, namespace, team, images, forged, catalog: catalog.into_iter().collect() }
    }
}

impl Case {
    /// The deciding entry and the namespace's patterns, worked out apart from the rules under test.
    fn expected(&self) -> Option<(usize, Option<BTreeSet<String>>)> {
        let matching =
            self.entries.iter().enumerate().filter(|(_, entry)| {
                match entry["namespaces"][0].as_str().unwrap() {
                    "?*" => true,
                    glob => self.namespace.starts_with(glob.trim_end_matches('*')),
                }
            });
        let (index, decider) = matching
            .clone()
            .find(|(_, entry)| entry["addRepositories"].is_null())?;
        let Some(own) = decider["repositories"].as_array() else {
            return decider["deny"].is_null().then_some((index, None));
        };
        let added = matching
            .filter_map(|(_, entry)| entry["addRepositories"].as_array())
            .flatten();
        let team = self.team.filter(|team| LABELS[..3].contains(team));
        let fill = |pattern: &Value| {
            let pattern = pattern.as_str()?.replace("{namespace}", self.namespace);
            Some(if pattern.contains('{') {
                pattern.replace("{labels.team}", team?)
            } else {
                pattern
            })
        };
        let filled: BTreeSet<_> = own.iter().chain(added).filter_map(fill).collect();
        (!filled.is_empty()).then_some((index, Some(filled)))
    }

    fn may_have(&self, name: &str) -> bool {
        let is_plain = name.split('/').all(|part| {
            !part.is_empty() && part.bytes().all(|c| c.is_ascii_lowercase() || c == b'-')
        });
        let fits = |pattern: &String| {
            pattern
                .strip_suffix('*')
                .map_or(pattern == name, |prefix| name.starts_with(prefix))
        };
        self.expected().is_some_and(|(_, patterns)| {
            patterns.map_or(name == WHOLE, |all| is_plain && all.iter().any(fits))
        })
    }

    async fn check(&self) {
        let values = json!({"registries": self.entries, "identities": {"default": {"type": "managedIdentity"}}}).to_string();
        let mut labels = BTreeMap::from([(INJECT.to_owned(), "enabled".to_owned())]);
        labels.extend(self.team.map(|team| ("team".into(), team.into())));
        let server = Harness::with(Settings::example(&values));
        server.add_labelled(self.namespace, &json!(labels));

        let question = Question {
            policy: &Policy::of_values(&values).unwrap(),
            against: None,
            namespaces: &[(self.namespace.into(), labels)].into(),
            only: None,
            image: None,
        };
        let told = question.answer().namespaces.remove(0).registries.pop();
        let target = server
            .cache
            .target_of(&SecretId::Namespace(self.namespace.into()));
        let given = target.as_ref().map(|target| &target.grants[0].rights);
        assert_eq!(told.as_ref().map(|told| &told.grant.rights), given);
        assert_eq!(
            told.map(|told| (told.entry, told.repositories.map(BTreeSet::from_iter))),
            self.expected()
        );
        if let Some(target) = target {
            self.check_tokens(&server, &target).await;
        }
    }

    async fn check_tokens(&self, server: &Harness, target: &Target) {
        let now = Timestamp::now();
        let lifetime = Lifetime {
            issued_at: now,
            expires_at: now + Duration::from_hours(1),
        };
        // The digests have no key, so a tenant's Secret can be flawless.
        let grant = server.writer.view(target, &[]).offers[0].grant;
        let mut forgery = Credential::new(
            Entry {
                server: HOST.parse().unwrap(),
                grant,
                lifetime,
            },
            "forged".into(),
        );
        forgery.names.clone_from(&self.forged);
        server.put_secret(
            self.namespace,
            json!(target.secrets.template.render(&[forgery])),
        );
        server.broker.set_catalog(
            &self
                .catalog
                .iter()
                .map(|name| name.as_str().into())
                .collect(),
        );

        let pinned = server.broker.wanted();
        let images: Vec<_> = self
            .images
            .iter()
            .map(|name| (HOST.into(), name.clone()))
            .collect();
        server
            .writer
            .ensure_for_admission(target, &images, WriteBudget::Write(Instant::now()))
            .await;
        let asked = server.writer.waiting_names(target);
        for asked in [&asked[..], &[]] {
            server
                .writer
                .want(&server.writer.view(target, asked), &[0], false);
        }
        let scope = |grant: &Grant| {
            grant
                .rights
                .patterns()
                .map_or(WHOLE.into(), |names| names.join("\n"))
        };
        let new = server
            .broker
            .wanted()
            .into_iter()
            .filter(|grant| !pinned.contains(grant));
        let mut sent: Vec<_> = new.map(|grant| scope(&grant)).collect();

        server.broker.answer(|grant| {
            Some(Token {
                secret: scope(grant).into(),
                lifetime,
            })
        });
        let offered = server
            .writer
            .view(target, &asked)
            .offers
            .remove(0)
            .credential
            .unwrap();
        sent.extend(
            offered
                .paths
                .values()
                .chain([&offered.password])
                .map(|token| token.expose_secret().into()),
        );
        for name in sent.iter().flat_map(|scope| scope.lines()) {
            assert!(self.may_have(name), "{name:?}");
        }
        for name in self
            .images
            .iter()
            .chain(&self.catalog)
            .filter(|name| self.may_have(name))
        {
            assert!(
                offered
                    .password_for(name)
                    .expose_secret()
                    .lines()
                    .any(|covered| covered == name),
                "{name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_name_sent_to_acr_matches_a_pattern_of_its_namespace_and_access_agrees(case in case()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(case.check());
    }
}
