//! `pullkey check`. It makes the server's own calls, so it is also the cheap way to try every
//! identity, registry, refusal and file.

mod files;
mod identities;
mod inputs;
mod refusals;
mod registries;

use anyhow::Result;
use lab::{
    Command, Output, Scratch, StandIn,
    azure::{Cloud, Principal, Registry, Role, Tenant},
    pullkey,
};
use serde_json::{Value, json};

/// A machine with files, and no cluster.
struct Workstation {
    lab: StandIn,
    files: Scratch,
}

/// A tenant whose application may pull from its registry.
struct Estate {
    tenant: Tenant,
    application: Principal,
    registry: Registry,
    /// The application's entry for `identities`.
    identity: Value,
}

/// One entry of `registries`, and what the worst of its findings must be.
struct Case {
    entry: Value,
    identity: Value,
    status: &'static str,
    words: Vec<String>,
}

impl Workstation {
    async fn new() -> Result<Self> {
        Self::in_reach_of(StandIn::join().await?)
    }

    fn in_reach_of(lab: StandIn) -> Result<Self> {
        Ok(Self {
            lab,
            files: Scratch::new()?,
        })
    }

    fn estate(&self) -> Result<Estate> {
        self.estate_in(Cloud::Public)
    }

    fn estate_in(&self, cloud: Cloud) -> Result<Estate> {
        let tenant = self.lab.azure.tenant_in(cloud);
        let (application, registry) = (tenant.application(), tenant.registry());
        registry.grant(&application, Role::AcrPull);
        Ok(Estate {
            identity: self.files.service_principal(&application)?,
            tenant,
            application,
            registry,
        })
    }

    fn check(&self, args: &[&str]) -> Command {
        let check = pullkey(&["check"]).args(args);
        check.env("KUBECONFIG", self.files.path().join("no-cluster"))
    }

    /// A check of a configuration file that has these cases and the keys of `config`.
    fn check_of(&self, cases: &[Case], mut config: Value) -> Result<Command> {
        let mut entries = Vec::new();
        for (index, case) in cases.iter().enumerate() {
            let (name, mut entry) = (format!("case-{index}"), case.entry.clone());
            config["identities"][&name] = case.identity.clone();
            entry["namespaces"] = json!([name]);
            entry["identity"] = name.into();
            entries.push(entry);
        }
        config["registries"] = entries.into();
        let file = self.files.write("config.yaml", config.to_string())?;
        Ok(self.check(&["--config", &file]))
    }

    /// Whatever happens, no credential may show.
    async fn run(&self, command: Command) -> Result<Output> {
        let output = command.output().await?;
        assert_eq!(self.lab.azure.leak_in(&output.text()), None);
        Ok(output)
    }

    /// Checks the cases in one run, and returns their reports.
    async fn expect(&self, cases: &[Case]) -> Result<Vec<Value>> {
        self.expect_of(self.check_of(cases, json!({}))?, cases)
            .await
    }

    async fn expect_of(&self, check: Command, cases: &[Case]) -> Result<Vec<Value>> {
        let output = self.run(check.args(&["-o", "json"])).await?;
        let outcome: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
        let reports = outcome["registries"].as_array().unwrap();
        assert_eq!(reports.len(), cases.len());
        for (case, report) in cases.iter().zip(reports) {
            let worst = worst_finding(report);
            assert_eq!(worst["status"], case.status, "{report:#}");
            assert_says(worst["message"].as_str().unwrap(), &case.words);
        }
        let ok = cases.iter().all(|case| case.status != "failed");
        assert_eq!(outcome["ok"], ok);
        assert_eq!(output.code, Some(i32::from(!ok)));
        Ok(reports.clone())
    }
}

impl Estate {
    fn case(&self) -> Case {
        self.case_as(self.identity.clone())
    }

    fn case_as(&self, identity: Value) -> Case {
        Case {
            entry: json!({"server": self.registry.host}),
            identity,
            status: "ok",
            words: Vec::new(),
        }
    }
}

impl Case {
    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.entry[key] = value.into();
        self
    }

    fn ends(self, status: &'static str, words: &[&str]) -> Self {
        Self {
            status,
            words: words.iter().map(ToString::to_string).collect(),
            ..self
        }
    }

    fn fails(self, words: &[&str]) -> Self {
        self.ends("failed", words)
    }
}

fn worst_finding(report: &Value) -> &Value {
    let findings = report["findings"].as_array().unwrap();
    let first_with = |status| findings.iter().find(|finding| finding["status"] == status);
    let statuses = ["failed", "warning", "notChecked", "ok"];
    statuses.into_iter().find_map(first_with).unwrap()
}

#[track_caller]
pub fn assert_says(text: &str, words: &[impl AsRef<str>]) {
    for word in words.iter().map(AsRef::as_ref) {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

#[tokio::test]
async fn a_registry_and_azures_variables_are_enough_for_a_whole_report() -> Result<()> {
    let desk = Workstation::new().await?;
    let Estate {
        tenant,
        application,
        registry,
        ..
    } = desk.estate()?;
    let image = desk.lab.push(&registry, "shop/api:1").await?;
    let pasted = format!("https://{}/", registry.host.to_uppercase());
    let secret = application.add_secret();
    let check = |args| {
        let check = desk.check(&["--registry", &pasted]).args(args);
        let check = check
            .env("AZURE_TENANT_ID", &tenant.id)
            .env("AZURE_CLIENT_ID", &application.client_id);
        desk.run(check.env("AZURE_CLIENT_SECRET", &secret))
    };

    let with_image = ["--image", &image];
    let output = check(&with_image).await?;
    assert!(output.succeeded(), "{output:?}");
    assert_says(
        &output.stdout,
        &[
            &format!("{} as default (servicePrincipal)", registry.host),
            &application.client_id,
            "legacy",
            "pull, metadata_read on the registry",
            "in 2h 5",
            "is sha256:",
            "Listed 1 in shop/api",
        ],
    );
    assert!(!output.stdout.contains('\u{1b}'), "a pipe gets no colour");

    let output = check(&["-o", "json"]).await?;
    let report = &serde_json::from_str::<Value>(&output.stdout)?["registries"][0];
    assert_eq!(report["server"], registry.host);
    assert_eq!(report["permissionMode"], "legacy");
    assert_eq!(report["rights"], json!(["pull", "metadata_read"]));
    let expiry: jiff::Timestamp = report["expiresAt"].as_str().unwrap().parse()?;
    assert!(expiry > jiff::Timestamp::now());

    let output = check(&["--image", "shop/api:2"]).await?;
    assert_eq!(output.code, Some(1));
    assert_says(&output.stdout, &["FAILED", "has no tag or digest 2"]);

    let output = check(&["--image", "other.azurecr.io/shop/api:1"]).await?;
    assert_eq!(output.code, Some(2));
    assert_says(&output.stderr, &["not one of the registries"]);
    Ok(())
}
