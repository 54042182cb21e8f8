//! Whatever a policy, a namespace, its pods and its Secret say, it gets no name that is not its own.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    clock,
    config::{INJECT, Settings},
    rules::{
        access::grants::OptIn,
        secret::{Layout, Template},
    },
    server::simulation::{
        HOST, SECRET, Simulation, pass, {self},
    },
    tools::{
        access::{AccessQuery, sources::Policy},
        cluster::inventory::{ImageUse, Stage},
        usage::ImageAccess,
    },
};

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
        let identity = json!({"type": "servicePrincipal"});
        let config =
            json!({"registries": self.entries, "identities": {"default": identity}}).to_string();
        let values = config.replace("servicePrincipal", "managedIdentity");
        let mut labels = BTreeMap::from([(INJECT.to_owned(), "enabled".to_owned())]);
        labels.extend(self.team.map(|team| ("team".into(), team.into())));
        let policy = &Policy::of_values(&values).unwrap();
        let question = AccessQuery {
            policy,
            against: None,
            namespaces: &[(self.namespace.into(), labels.clone())].into(),
            only: None,
            image: None,
        };
        let told = question.answer().namespaces.remove(0).registries.pop();
        assert_eq!(
            told.map(|told| (
                told.entry.unwrap(),
                told.repositories.map(BTreeSet::from_iter)
            )),
            self.expected()
        );

        let sim = Simulation::new();
        sim.azure.catalog.lock().clone_from(&self.catalog);
        let replica = sim.start(&config);
        pass(1).await;
        // Those so far were for the entries that are the same in every namespace.
        sim.azure.calls.lock().clear();
        self.forge_secret(&sim, Settings::example(&config), &labels);
        sim.label(self.namespace, &json!(labels));
        replica.review_pod(self.namespace, &self.images).await;
        sim.store_pod(self.namespace, "pod", &self.images);
        pass(5).await;

        for name in sim.azure.calls.lock().iter().flat_map(|call| &call.names) {
            assert!(self.may_have(name), "{name:?}");
        }
        let tokens = sim.tokens(self.namespace);
        assert_eq!(tokens.names().is_none(), self.may_have(WHOLE));
        for name in tokens.names().iter().flatten() {
            assert!(self.may_have(name), "{name:?}");
        }
        for name in self
            .images
            .iter()
            .chain(&self.catalog)
            .filter(|name| self.may_have(name))
        {
            assert!(tokens.can_pull(name, clock::now()), "{name}");
        }
        let opt_in = OptIn::of(&policy.settings, self.namespace, &labels);
        for name in &self.images {
            let usage = ImageUse {
                image: format!("{HOST}/{name}:1"),
                stage: Stage::Pending,
                has_reference: true,
                own_secrets: Vec::new(),
                lacks_own_login: false,
                is_never_patched: false,
            };
            let is_granted = ImageAccess::of(&usage, &opt_in) == ImageAccess::Granted;
            assert_eq!(is_granted, tokens.can_pull(name, clock::now()), "{name}");
        }
    }

    /// A tenant's Secret, whose record has any names at all. They are read even from a damaged entry.
    fn forge_secret(
        &self,
        sim: &Simulation,
        settings: Settings,
        labels: &BTreeMap<String, String>,
    ) {
        let opt_in = OptIn::of(&settings, self.namespace, labels);
        for entitlement in simulation::entitlements(settings, opt_in.grants(), "", None) {
            let forgery = entitlement.credential(0, &[]);
            let mut secret =
                json!(Template::plain(SECRET, Layout::DockerConfig).render(vec![forgery]));
            let record = &mut secret["metadata"]["annotations"]["pullkey/record"];
            let mut forged: Value = record.as_str().unwrap().parse().unwrap();
            forged["entries"][HOST]["names"] = json!(self.forged);
            *record = forged.to_string().into();
            sim.api.merge(["secrets", self.namespace, SECRET], &secret);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_name_sent_to_acr_matches_a_pattern_of_its_namespace_and_access_and_usage_agree(case in case()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(case.check());
    }
}
