//! `pullkey check`

use std::process::ExitCode;

use anyhow::{Context, ensure};
use console::style;
use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    flags::ConfigFlags,
    report::{self, OutputFlag},
};
use crate::{
    azure::http::{DEADLINE, Http},
    config::{Environment, Grant, Settings},
    rules::{
        image::{self, Image},
        scope,
    },
    tools::{check::Report, findings::any_failed},
};

const CONCURRENCY: usize = 4;

/// Try each registry with its identity, without a cluster
///
/// Signs in, exchanges the token, and reports the identity, the permission mode, the rights and
/// the expiry. The identity is the file's, or that of AZURE_TENANT_ID and AZURE_CLIENT_ID with
/// AZURE_CLIENT_SECRET or AZURE_FEDERATED_TOKEN_FILE, or else that of `az login`.
#[derive(clap::Args)]
#[expect(clippy::doc_markdown, reason = "this comment is help text")]
#[command(after_help = "\
Examples:
  pullkey check --registry contoso.azurecr.io
  pullkey check --registry contoso.azurecr.io --image contoso.azurecr.io/shop/api:1.0
  pullkey check --config config.yaml -o json")]
pub struct Args {
    #[command(flatten)]
    config: ConfigFlags,
    /// Also fetch this image's manifest and list its repository's tags
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
}

#[derive(Serialize)]
struct Outcome {
    registries: Vec<Report>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let settings = self.config.load(&Environment {
            workstation: true,
            ..Environment::of_process()
        })?;
        let reference = self.image.as_deref().map(|text| with_host(text, &settings));
        let image = reference
            .as_deref()
            .map(|text| parse_image(text, &settings))
            .transpose()?;
        let http = Http::new(&[], DEADLINE)?;

        let report = |grant| {
            let image = image.iter().find(|image| tries(grant, image, &settings));
            Report::of(&http, grant, image)
        };
        let reports = stream::iter(settings.grants.iter().map(|grant| report(grant)));
        let registries: Vec<_> = reports.buffered(CONCURRENCY).collect().await;
        let ok = !registries.iter().any(|report| any_failed(&report.findings));
        self.output.conclude(ok, Outcome { registries }, text)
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

fn text(outcome: &Outcome) -> String {
    let section = |report: &Report| {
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
    use crate::{released::assert_json_keys, tools::findings::Finding};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let registries = vec![Report {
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
                report: Outcome { registries },
            }],
        );
    }
}
