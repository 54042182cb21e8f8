//! Has the registry build the image, or says how to do it with Docker.

use std::io;

use tempfile::TempDir;

use super::{OwnImage, REPOSITORY};
use crate::{
    azure::{
        arm::{Mode, Registry},
        entra::AZ,
    },
    rules::problem::{Kind, Problem},
    tools::{
        install::embedded,
        shell::{
            flag,
            program::{Program, last_lines},
            quote,
        },
    },
};

/// An arm64 build is emulated, and slow.
const TIMEOUT: &str = "--timeout=14400";

/// What `az` says, and what it means.
const REFUSALS: [(&str, &str); 5] = [
    (
        "TasksOperationsNotAllowed",
        "This subscription may not use ACR Tasks, as is usual with free credits, a trial or a student's.",
    ),
    (
        "AuthorizationFailed",
        "Building takes the role Container Registry Tasks Contributor.",
    ),
    (
        "unrecognized arguments",
        "Building for an ABAC registry takes version 2.73 of the Azure CLI, or a later one.",
    ),
    (
        "is not allowed access",
        "The registry's firewall shuts its own builders out.",
    ),
    (
        "unauthorized: authentication required",
        "The build could not push. On an ABAC registry, that takes the roles Repository Writer and Catalog Lister.",
    ),
];

/// The error says why not.
pub async fn run(
    registry: &Registry,
    own: &OwnImage,
    base: Option<&str>,
    progress: &dyn Fn(&str),
) -> Result<(), String> {
    let source = unpack_source().map_err(|error| format!("Cannot unpack the source: {error}."))?;
    let (id, is_abac) = (&registry.id, registry.permission_mode == Mode::Abac);
    let flags = [
        ("subscription", id.subscription.clone()),
        ("resource-group", id.group.clone()),
        ("registry", id.name.clone()),
        ("image", format!("{REPOSITORY}:{}", own.tag)),
        ("platform", format!("linux/{}", own.architecture)),
    ];
    let flags = flags
        .into_iter()
        .chain(base.map(|base| ("build-arg", format!("BASE={base}"))));
    let flags = flags.chain(is_abac.then(|| ("source-acr-auth-id", "[caller]".into())));
    let az = Program::new(AZ).args(["acr", "build", TIMEOUT, "--only-show-errors", "."]);
    let az = az
        .args(flags.map(|(name, value)| format!("--{name}={value}")))
        .within(source.path());
    let output = az
        .watched(progress)
        .output()
        .await
        .map_err(|error| error.to_string())?;
    if output.succeeded {
        return Ok(());
    }
    let said = last_lines(&(output.stdout + &output.stderr));
    let known = REFUSALS.iter().find(|(words, _)| said.contains(words));
    Err(format!(
        "{} It said:\n\n{said}",
        known.map_or("The build failed.", |(_, meaning)| meaning)
    ))
}

/// Leaves the source in a temporary directory, for the commands that it gives.
pub fn another_way(registry: &Registry, own: &OwnImage, base: Option<&str>, why: &str) -> Problem {
    let directory = match unpack_source() {
        Ok(directory) => quote(&directory.keep().display().to_string()),
        Err(error) => {
            return Kind::Refused.because(format!(
                "{why}\n\nCannot unpack the source for Docker: {error}."
            ));
        }
    };
    let image = own.reference();
    let base = base
        .map(|base| flag("build-arg", &format!("BASE={base}")) + " ")
        .unwrap_or_default();
    Kind::Refused.because(format!(
        "{why}\n\nTo build the image with Docker instead, run these where the registry can be reached:\n\n  \
         az acr login --subscription={} --name={}\n  \
         docker build --platform=linux/{} {base}--tag={image} {directory}\n  \
         docker push {image}\n\n\
         Then run this again. If this machine cannot reach the registry, add --image={image}",
        registry.id.subscription, registry.id.name, own.architecture
    ))
}

fn unpack_source() -> io::Result<TempDir> {
    let source = TempDir::with_prefix("pullkey-source-")?;
    embedded::write_source(source.path())?;
    Ok(source)
}
