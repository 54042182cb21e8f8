//! What released servers wrote is read whole, and counts as the grant that it was written for.
//!
//! Only [`Cluster::read`] knows how today's code reads a Secret. [`stated`] takes the same facts
//! straight from the stored JSON, and the two have to agree.

use std::{collections::BTreeMap, fs};

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Secret, ServiceAccount},
};
use kube::ResourceExt;
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{RELEASES, parse};
use crate::{
    config::{Environment, Rights, Settings},
    rules::{
        access::{grants::OptIn, scope},
        admission::account::Account,
        election::Roster,
        secret::{
            Layout, Template, adoption, argocd::Form, entitlement::Fit, is_ours, terms::Terms,
        },
    },
    server::{simulation, tls::built_in},
};

/// All that a Secret says.
#[derive(Debug, PartialEq)]
struct Contents {
    hosts: BTreeMap<String, Login>,
    installation: Option<String>,
    listed_by: Vec<String>,
    /// Whether nothing in it looks damaged, which would have it rewritten at once.
    is_intact: bool,
}

/// All that a Secret says of one host.
#[derive(Debug, PartialEq)]
struct Login {
    username: String,
    password: String,
    issued_at: Timestamp,
    expires_at: Timestamp,
    names: Vec<String>,
    /// The password for each further path.
    paths: BTreeMap<String, String>,
    /// `identity`, `repositories`, `more` and `allowPush`. Format 1 has none.
    access: Value,
    /// Whether it counts as what the configuration grants.
    is_current: bool,
}

/// What a release's grants follow from.
#[derive(Deserialize)]
struct Cluster {
    /// The start of the names of Argo CD's Secrets.
    installation: String,
    config: Value,
    /// The credential files, by the path that `config` has for them.
    files: BTreeMap<String, String>,
    namespaces: Vec<Namespace>,
    /// The accounts that bind a namespace to an identity.
    bindings: Vec<ServiceAccount>,
}

impl Cluster {
    /// What today's server makes of `stored` in this cluster.
    fn read(&self, stored: &Secret) -> Contents {
        let (settings, _files) = self.settings();
        let (namespace, binding) = self.home_of(stored);
        let name = namespace.name_any();

        let (layout, grants) = if stored.name_any() == settings.secret_name {
            let (opt_in, _) = OptIn::explained(&settings, &name, namespace.labels());
            (Layout::DockerConfig, opt_in.grants().to_vec())
        } else {
            let grants = settings.argocd.as_ref().unwrap().registries.clone();
            let host = &grants[0].server;
            let is_it =
                |form: &Form| form.secret_name(&self.installation, host) == stored.name_any();
            let form = Form::ALL.into_iter().find(is_it).unwrap();
            (Layout::ArgoCd(form, host.clone()), grants)
        };
        let mut template = Template::plain(&stored.name_any(), layout);
        template.metadata = settings.secret_metadata.clone();
        let binding = binding.and_then(|live| Account::of(live, &settings.secret_name).binding);
        let uid = namespace.uid().unwrap_or_default();
        let entitlements = simulation::entitlements(settings, &grants, &uid, binding.as_deref());

        let observed = template.observe(stored, &entitlements);
        let is_format_1 = !stored.annotations().contains_key("pullkey/access");
        let credentials = template.read(stored, &entitlements).credentials;
        let hosts = credentials.into_iter().map(|held| {
            // The cache keeps this summary in place of the credential.
            let entry = observed.entry(&held.server).unwrap();
            let rights = &grants
                .iter()
                .find(|grant| grant.server == held.server)
                .unwrap()
                .rights;
            assert_eq!(entry.lifetime, held.lifetime);
            for name in &held.names {
                assert_eq!(
                    entry.names.contains(name),
                    scope::is_by_prefix(rights, name)
                );
            }
            // Format 1 states neither, so they can only have come from the grant.
            let (names, access) = if is_format_1 {
                assert!(held.names.iter().eq(rights.listed()));
                (Vec::new(), Value::Null)
            } else {
                (held.names.clone(), access(&held.terms, held.is_static()))
            };
            let paths = held.paths.iter();
            let login = Login {
                username: held.username.clone(),
                password: held.password.expose_secret().into(),
                issued_at: held.lifetime.issued_at,
                expires_at: held.lifetime.expires_at,
                names,
                paths: paths
                    .map(|(path, token)| (path.clone(), token.expose_secret().into()))
                    .collect(),
                access,
                is_current: entry.fit == Fit::Current,
            };
            (held.server.to_string(), login)
        });
        let summary = observed.ours().unwrap();
        let listed_by = adoption::listed_by(stored.annotations());
        Contents {
            hosts: hosts.collect(),
            installation: summary.written_by.as_deref().map(Into::into),
            listed_by: listed_by
                .filter(|name| summary.listed_by.contains(name))
                .map(Into::into)
                .collect(),
            is_intact: summary.intact && !summary.is_copy,
        }
    }

    /// With the directory that holds the credential files. Nothing signs in with them.
    fn settings(&self) -> (Settings, TempDir) {
        let (directory, mut config) = (TempDir::new().unwrap(), self.config.to_string());
        for (index, (path, text)) in self.files.iter().enumerate() {
            let file = directory.path().join(index.to_string());
            fs::write(&file, text).unwrap();
            config = config.replace(&json!(path).to_string(), &json!(file).to_string());
        }
        let settings = Settings::parse(&config, &[], &Environment::default());
        (settings.unwrap(), directory)
    }

    fn home_of(&self, stored: &Secret) -> (&Namespace, Option<&ServiceAccount>) {
        let name = stored.namespace();
        let (mut namespaces, mut bindings) = (self.namespaces.iter(), self.bindings.iter());
        (
            namespaces.find(|one| one.metadata.name == name).unwrap(),
            bindings.find(|one| one.namespace() == name),
        )
    }
}

/// `terms` in the shape that format 2 gave them.
fn access(terms: &Terms, is_static: bool) -> Value {
    let patterns = terms.rights.as_ref().and_then(Rights::patterns);
    json!({
        "identity": terms.identity.name,
        "repositories": patterns.map(|all| &all[..all.len().min(50)]),
        "more": patterns.unwrap_or_default().len().saturating_sub(50),
        "allowPush": terms.rights == Some(Rights::Any) && !is_static,
    })
}

/// What a Secret of format 1 or 2 says, read with none of pullkey's code.
fn stated(stored: &Secret) -> Contents {
    fn typed<T: DeserializeOwned>(value: &Value) -> T {
        serde_json::from_value(value.clone()).unwrap()
    }
    let note = |name| stored.annotations().get(&format!("pullkey/{name}"));
    let by_host = |name| note(name).map_or(json!({}), |text| text.parse::<Value>().unwrap());
    let data = |key: &str| Some(str::from_utf8(&stored.data.as_ref()?.get(key)?.0).unwrap());
    let login = |key: &str| match data(".dockerconfigjson") {
        Some(config) => config.parse::<Value>().unwrap()["auths"][key].take(),
        None => json!({"username": data("username"), "password": data("password")}),
    };

    let mut records: BTreeMap<String, Value> = typed(&by_host("entries"));
    records.append(&mut typed(&by_host("static")));
    let hosts = records.into_iter().map(|(host, record)| {
        let list = |key: &str| -> Vec<String> {
            typed::<Option<_>>(&by_host("scopes")[&host][key]).unwrap_or_default()
        };
        let own = login(match &*host {
            "docker.io" => "https://index.docker.io/v1/",
            host => host,
        });
        let paths = list("paths").into_iter().map(|path| {
            let escape = if path.starts_with("v2/") { "v2/" } else { "" };
            let password = typed(&login(&format!("{host}/{escape}{path}"))["password"]);
            (path, password)
        });
        // A list that fits in one token is stated only as the entry's rights.
        let mut names = list("names");
        if names.is_empty() {
            names =
                typed::<Option<_>>(&by_host("access")[&host]["repositories"]).unwrap_or_default();
        }
        let login = Login {
            username: typed(&own["username"]),
            password: typed(&own["password"]),
            issued_at: typed(&record["issuedAt"]),
            expires_at: typed(&record["expiresAt"]),
            names,
            paths: paths.collect(),
            access: by_host("access")[&host].take(),
            is_current: true,
        };
        (host, login)
    });
    let listed_by = note("listed-by")
        .iter()
        .flat_map(|list| list.split(','))
        .map(Into::into)
        .collect();
    Contents {
        hosts: hosts.collect(),
        installation: note("installation").cloned(),
        listed_by,
        is_intact: true,
    }
}

fn cluster(release: &str) -> Cluster {
    parse(&format!("{release}/cluster.json"))
}

/// By the name of the case that each stands for.
fn secrets(release: &str) -> BTreeMap<String, Secret> {
    parse(&format!("{release}/secrets.json"))
}

/// Requires that the Secrets of these `cases` are read whole, and returns what they say.
#[track_caller]
fn read_whole<const N: usize>(release: &str, cases: [&str; N]) -> [Contents; N] {
    let (cluster, secrets) = (cluster(release), secrets(release));
    cases.map(|case| {
        let contents = cluster.read(&secrets[case]);
        assert_eq!(contents, stated(&secrets[case]), "{release}: {case}");
        assert!(!contents.hosts.is_empty(), "{release}: {case}");
        contents
    })
}

const HOST: &str = "demo.azurecr.io";
const ARGO_CD: [&str; 3] = ["argocd-helm", "argocd-helm-root", "argocd-oci"];

#[tokio::test]
async fn format_1_is_read_for_each_form_of_identity() {
    let principals = ["secret", "certificate", "file"];
    read_whole("f84fd01", principals);
    let managed = ["system", "client", "object", "resource"];
    read_whole("f84fd01", managed);
    read_whole("f84fd01", ["workload", "namespace", "cli"]);
}

#[tokio::test]
async fn format_1_is_read_in_argo_cds_secrets() {
    read_whole("f84fd01", ARGO_CD);
}

#[tokio::test]
async fn a_whole_registry_is_read_with_its_identity_and_its_installation() {
    let [pull, push] = read_whole("9d43437", ["whole", "push"]);
    assert_eq!(pull.installation.unwrap(), "pullkey-system/pullkey");
    assert_eq!(pull.hosts[HOST].access["identity"], "default");
    assert_eq!(push.hosts[HOST].access["allowPush"], true);
}

#[tokio::test]
async fn listed_names_are_read_in_one_token_or_several() {
    let [short, long] = read_whole("9d43437", ["listed", "long-list"]);
    let (short, long) = (&short.hosts[HOST], &long.hosts[HOST]);
    assert_eq!(
        short.access["repositories"],
        json!(["shop/api", "shop/web"])
    );
    assert_eq!((long.names.len(), &long.access["more"]), (60, &json!(10)));
    assert!(!long.paths.is_empty());
}

#[tokio::test]
async fn a_prefix_is_read_with_its_names_and_path_keys() {
    let [prefix] = read_whole("9d43437", ["prefix"]);
    let login = &prefix.hosts[HOST];
    let patterns = json!(["pay/client", "shop/*", "v2/*"]);
    assert_eq!(login.access["repositories"], patterns);
    // The catalog lacked this name, so only the Secret knows it.
    assert!(login.names.iter().any(|name| name == "shop/just-pushed"));
    for start in ["shop/", "v2/"] {
        assert!(login.paths.keys().any(|path| path.starts_with(start)));
    }
}

#[tokio::test]
async fn static_logins_are_read_beside_tokens() {
    let [Contents { hosts, .. }] = read_whole("9d43437", ["static"]);
    assert_eq!(hosts.len(), 4);
    assert_eq!(hosts["docker.io"].password, "hub-password");
    assert_eq!(hosts["vendor.example:5000"].username, "customer-7");
}

#[tokio::test]
async fn a_namespaces_own_identity_is_read() {
    read_whole("9d43437", ["own-identity"]);
}

#[tokio::test]
async fn an_unusual_route_is_read() {
    read_whole("9d43437", ["route", "usual-audience", "other-audience"]);
}

#[tokio::test]
async fn an_adopted_secret_is_read_with_the_accounts_that_listed_it() {
    let [adopted] = read_whole("9d43437", ["adopted"]);
    assert_eq!(adopted.listed_by, ["builder", "deployer"]);
}

#[tokio::test]
async fn argo_cds_secrets_are_found_by_name_and_read() {
    read_whole("9d43437", ARGO_CD);
}

#[tokio::test]
async fn a_released_entry_is_not_taken_for_another_grant() {
    type Change = fn(&mut Cluster);
    let changes: [(&str, &str, Change); 6] = [
        ("whole", HOST, |cluster| {
            cluster.config["identities"]["default"]["clientId"] =
                json!(uuid::Uuid::max().to_string());
        }),
        ("listed", HOST, |cluster| {
            cluster.config["registries"][0]["repositories"] = json!(["shop/api"]);
        }),
        ("prefix", HOST, |cluster| {
            for namespace in &mut cluster.namespaces {
                namespace.labels_mut().insert("team".into(), "bank".into());
            }
        }),
        ("route", HOST, |cluster| {
            cluster.config["identities"]["managed"]["endpoint"] = json!("http://other.example");
        }),
        ("own-identity", HOST, |cluster| {
            for namespace in &mut cluster.namespaces {
                namespace.metadata.uid = Some("recreated".into());
            }
        }),
        ("static", "docker.io", |cluster| {
            let file = "/etc/pullkey/identities/hub/password";
            cluster.files.insert(file.into(), "rotated".into());
        }),
    ];
    let secrets = secrets("9d43437");
    for (case, host, change) in changes {
        let mut cluster = cluster("9d43437");
        change(&mut cluster);
        assert!(
            !cluster.read(&secrets[case]).hosts[host].is_current,
            "{case}"
        );
    }
}

#[test]
fn the_certificate_secret_is_served() {
    for release in RELEASES {
        let stored: Secret = parse(&format!("{release}/certificate-secret.json"));
        assert!(is_ours(&stored.metadata));
        let while_valid = "2027-01-01T00:00:00Z".parse().unwrap();
        assert!(built_in::open(&stored, "pullkey.pullkey-system.svc", while_valid).is_some());
    }
}

#[test]
fn the_replicas_notes_on_the_lease_are_read() {
    let lease: Lease = parse("9d43437/lease.json");
    let notes = lease.annotations().values();
    let notes: Value = notes.map(|note| note.parse::<Value>().unwrap()).collect();
    let roster = Roster::of(&lease, lease.creation_timestamp().unwrap().0);
    assert_eq!(roster.notes.len(), 2);
    assert_eq!(json!(roster.notes), notes);
}
