//! `pullkey doctor`: each link is broken in turn, and must be named.

mod causes;
mod installation;
mod namespace;
mod tenants;
mod usage;

use anyhow::{Context, Result, ensure};
use lab::{Command, Lab, Namespace, Setup, eventually, kubectl, pullkey, unique};
use serde_json::Value;
use tempfile::NamedTempFile;

pub fn location(setup: &Setup) -> String {
    format!("{}/{}", setup.pullkey.namespace.name, setup.pullkey.name)
}

/// Runs with `-o json`, and requires an exit code that agrees with `ok`, and no token.
pub async fn report(lab: &Lab, command: Command) -> Result<Value> {
    let output = command.arg("--output=json").output().await?;
    assert_eq!(lab.azure.leak_in(&output.text()), None);
    let report: Value = serde_json::from_str(&output.stdout).with_context(|| output.text())?;
    assert_eq!(
        output.code,
        Some(i32::from(report["ok"] != true)),
        "{report}"
    );
    Ok(report)
}

/// Runs the fix that a message ends with.
pub async fn follow(message: &str) -> Result<String> {
    let (_, command) = message.split_once("Run: ").context("it has no command")?;
    let directory = tempfile::tempdir()?;
    Command::new("bash", &["-c", command])
        .current_dir(&directory)
        .run()
        .await
}

/// The kubeconfig of a new user who has one of Kubernetes' own roles in this namespace alone.
pub async fn tenant(namespace: &Namespace, role: &str) -> Result<NamedTempFile> {
    let user = unique("tenant");
    let binding = [
        "create",
        "rolebinding",
        &user,
        "--clusterrole",
        role,
        "--user",
        &user,
    ];
    namespace.kubectl(&binding).run().await?;
    let may = || {
        namespace
            .kubectl(&["auth", "can-i", "get", "pods", "--as", &user])
            .run()
    };
    eventually("the role applies", may).await?;
    let mut config = kubectl(&["config", "view", "--flatten", "--minify", "--output=json"])
        .json()
        .await?;
    config["users"][0]["user"]["as"] = user.into();
    config["contexts"][0]["context"]["namespace"] = namespace.name.clone().into();
    let file = NamedTempFile::new()?;
    std::fs::write(&file, config.to_string())?;
    Ok(file)
}

pub fn links<'a>(report: &'a Value, status: &str) -> Vec<&'a str> {
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["status"] == status);
    findings
        .map(|finding| finding["link"].as_str().unwrap())
        .collect()
}

struct Doctor<'a> {
    lab: &'a Lab,
    setup: &'a Setup,
    namespace: &'a Namespace,
}

impl Doctor<'_> {
    fn command(&self, args: &[&str]) -> Command {
        pullkey(&[
            "doctor",
            "-n",
            &self.namespace.name,
            "--installation",
            &location(self.setup),
        ])
        .args(args)
    }

    /// Waits until `link` has this status and these words, and returns its message.
    async fn says(&self, args: &[&str], link: &str, status: &str, words: &str) -> Result<String> {
        eventually(&format!("{link} is {status} with {words:?}"), || async {
            let report = report(self.lab, self.command(args)).await?;
            let mut findings = report["findings"].as_array().unwrap().iter();
            let message = findings.find_map(|finding| {
                let message = finding["message"].as_str()?;
                (finding["link"] == link && finding["status"] == status && message.contains(words))
                    .then_some(message)
            });
            let message = message.with_context(|| format!("{report:#}"))?;
            assert_eq!(report["ok"], links(&report, "failed").is_empty());
            Ok(message.to_owned())
        })
        .await
    }

    async fn blames(&self, args: &[&str], link: &str, words: &str) -> Result<String> {
        self.says(args, link, "failed", words).await
    }

    async fn finds_every_link_sound(&self) -> Result<()> {
        let command = || {
            self.command(&["--strict", "--image", &self.setup.image])
                .run()
        };
        let text = eventually("every link holds", command).await?;
        ensure!(
            text.lines()
                .next()
                .is_some_and(|answer| answer.ends_with("No link is broken."))
                && text.lines().count() == 3
                && !text.contains('\x1b'),
            "{text}"
        );
        Ok(())
    }
}
