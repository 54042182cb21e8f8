//! `pullkey check`

use std::{env, process::ExitCode, rc::Rc, time::Duration};

use anyhow::{Context, ensure};
use console::style;
use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    flags::{ConfigFlags, ExtraCaFlag},
    report::{
        OutputFlag, {self},
    },
};
use crate::{
    azure::{
        arm::{AzureLogin, RegistryName},
        http::{DEADLINE, Http},
    },
    config::{Environment, Grant, Identity, Settings, values},
    rules::access::{image, image::Image, scope},
    tools::{check::RegistryReport, finding::any_failed},
};

const CONCURRENCY: usize = 4;

/// Try each registry with its identity, without a cluster
///
/// Signs in, exchanges the token, and reports the identity, the permission mode, the rights and
/// the expiry. The identity is the file's, or that of AZURE_TENANT_ID and AZURE_CLIENT_ID with
/// AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE, or else that of `az login`.
///
/// --registry also takes a registry's name, and --config the chart's values. The credentials that
/// values name are in the cluster, so your own identity stands in. In pullkey's pod, with neither
/// flag, it checks the server's own configuration.
#[derive(clap::Args)]
#[expect(clippy::doc_markdown, reason = "this comment is help text")]
#[command(after_help = "\
Examples:
  pullkey check --registry contoso.azurecr.io
  pullkey check --registry contoso.azurecr.io --image contoso.azurecr.io/shop/api:1.0
  pullkey check --config pullkey-values.yaml -o json
  kubectl exec -n pullkey-system deploy/pullkey -- /pullkey check")]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlags,
    /// Also fetch this image's manifest and list its repository's tags
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    #[command(flatten)]
    extra_ca: ExtraCaFlag,
    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Serialize)]
struct CheckOutput {
    registries: Vec<RegistryReport>,
}

impl Args {
    pub async fn run(mut self) -> anyhow::Result<ExitCode> {
        let http = Http::new(&self.extra_ca.read()?, DEADLINE)?;
        if self.config.config.is_none() && self.config.registries.is_empty() {
            self.config.config = env::var_os("PULLKEY_CONFIG").map(Into::into);
        }
        for text in &mut self.config.registries {
            if let Ok(name @ (RegistryName::Name(_) | RegistryName::Id(_))) = text.parse() {
                *text = login_server(&http, &name).await?;
            }
        }
        let (settings, stand_in) = self.load()?;
        let reference = self.image.as_deref().map(|text| with_host(text, &settings));
        let image = reference
            .as_deref()
            .map(|text| parse_image(text, &settings))
            .transpose()?;

        let report = |grant| {
            let image = image.iter().find(|image| tries(grant, image, &settings));
            RegistryReport::of(&http, grant, image, stand_in.as_ref())
        };
        let reports = stream::iter(settings.grants.iter().map(|grant| report(grant)));
        let registries: Vec<_> = reports.buffered(CONCURRENCY).collect().await;
        let ok = !registries.iter().any(|report| any_failed(&report.findings));
        self.output.conclude(ok, CheckOutput { registries }, text)
    }

    /// For the chart's values, also returns the identity that stands in for theirs.
    fn load(&self) -> anyhow::Result<(Settings, Option<Identity>)> {
        let env = Environment {
            workstation: true,
            ..Environment::of_process()
        };
        let error = match self.config.load(&env) {
            Ok(settings) => return Ok((settings, None)),
            Err(error) => error,
        };
        let text = self.config.text().unwrap_or_default();
        match (
            values::settings(&text, &self.config.registries),
            &self.config.config,
        ) {
            (Ok(settings), Some(_)) => Ok((settings, Some(env.own_identity()?))),
            (Err(error), Some(path)) if values::has_chart_keys(&text) => {
                Err(error).context(path.display().to_string())
            }
            _ => Err(error.into()),
        }
    }
}

/// An identity that may only pull cannot look its registry up, and most names have no hash.
async fn login_server(http: &Http, name: &RegistryName) -> anyhow::Result<String> {
    let azure = AzureLogin::new(http.clone(), None, Duration::ZERO, Rc::new(|_| {}));
    let found = async {
        let arm = azure.arm().await?;
        arm.find_registry(&arm.subscriptions().await?, name).await
    };
    match (found.await, name) {
        (Ok(registry), _) => Ok(registry.login_server.to_string()),
        (Err(error), RegistryName::Name(name)) => {
            eprintln!("Trying {name}.azurecr.io, since the name could not be looked up: {error:#}");
            Ok(format!("{name}.azurecr.io"))
        }
        (Err(error), _) => Err(error.context("--registry")),
    }
}

/// With one registry, its name can be left out of the image's.
fn with_host(text: &str, settings: &Settings) -> String {
    match &settings.grants[..] {
        [only] if image::registry(text).is_none() => format!("{}/{text}", only.server),
        _ => text.into(),
    }
}

fn parse_image<'a>(text: &'a str, settings: &Settings) -> anyhow::Result<Image<'a>> {
    let image = Image::parse(text).with_context(|| {
        format!("--image: {text:?} is not a reference such as contoso.azurecr.io/shop/api:1.0")
    })?;
    ensure!(
        settings
            .grants
            .iter()
            .any(|grant| *grant.server == *image.host),
        "--image: {} is not one of the registries being checked; the host must match exactly, \
         in lower case and with no port",
        image.host
    );
    Ok(image)
}

/// The image is tried with the entries that are meant to pull it, or failing any, with all of
/// its registry's, so that the refusal shows.
fn tries(grant: &Grant, image: &Image, settings: &Settings) -> bool {
    let on_host = |grant: &Grant| *grant.server == *image.host;
    let covers = |grant: &Grant| scope::may_match(&grant.rights, image.repository);
    on_host(grant)
        && (covers(grant)
            || !settings
                .grants
                .iter()
                .any(|other| on_host(other) && covers(other)))
}

fn text(outcome: &CheckOutput) -> String {
    let section = |report: &RegistryReport| {
        let (server, lines) = (
            style(&report.server).bold(),
            report::lines(&report.findings),
        );
        format!(
            "{server} as {} ({})\n{lines}",
            report.identity, report.identity_type
        )
    };
    let sections: Vec<_> = outcome.registries.iter().map(section).collect();
    sections.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{released::assert_json_keys, tools::finding::Finding};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let registries = vec![RegistryReport {
            server: "a.azurecr.io".parse().unwrap(),
            identity: String::new(),
            identity_type: "",
            permission_mode: None,
            rights: Vec::new(),
            repositories: None,
            expires_at: None,
            findings: vec![Finding::example()],
        }];
        assert_json_keys(
            "check",
            &[report::Concluded {
                ok: true,
                report: CheckOutput { registries },
            }],
        );
    }
}
