//! Has the registry build the image, or says how to do it with Docker.

use std::path::Path;

use tempfile::TempDir;

use crate::{
    azure::{
        arm::{Mode, Registry},
        entra::AZ,
    },
    rules::problem::{Kind, Problem},
    tools::{
        install::embedded::{
            REPOSITORY, {self},
        },
        setup::plan::OwnImage,
        shell::{
            flag,
            program::{Program, last_lines},
        },
    },
};

/// An arm64 build is emulated, and slow.
const TIMEOUT: &str = "--timeout=14400";

/// What `az` says, and what it means.
const REFUSALS: [(&str, &str); 4] = [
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
];

/// The error says why not.
pub async fn run(
    registry: &Registry,
    own: &OwnImage,
    base: Option<&str>,
    progress: &dyn Fn(&str),
) -> Result<(), String> {
    let unpack = || {
        TempDir::with_prefix("pullkey-source-")
            .and_then(|source| embedded::write_source(source.path()).map(|()| source))
    };
    let source = unpack().map_err(|error| format!("Cannot unpack the source: {error}."))?;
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
    let usual = if is_abac {
        "On an ABAC registry, a build also takes the roles Repository Writer and Catalog Lister."
    } else {
        "The build failed."
    };
    let known = REFUSALS.iter().find(|(words, _)| said.contains(words));
    Err(format!(
        "{} It said:\n\n{said}",
        known.map_or(usual, |(_, meaning)| meaning)
    ))
}

/// Leaves the source in the working directory, for the commands that it gives.
pub fn another_way(registry: &Registry, own: &OwnImage, base: Option<&str>, why: &str) -> Problem {
    let (directory, image) = (
        format!("pullkey-{}", own.tag),
        format!("{}/{REPOSITORY}:{}", registry.login_server, own.tag),
    );
    if let Err(error) = embedded::write_source(Path::new(&directory)) {
        return Kind::Refused.because(format!("{why}\n\nIn a directory that it may write to, setup also leaves the source for Docker: {error}."));
    }
    let base = base
        .map(|base| flag("build-arg", &format!("BASE={base}")) + " ")
        .unwrap_or_default();
    Kind::Refused.because(format!(
        "{why}\n\nTo build the image with Docker instead, run these, and then setup again:\n\n  \
         az acr login --subscription={} --name={}\n  \
         docker build --platform=linux/{} {base}--tag={image} {directory}\n  \
         docker push {image}",
        registry.id.subscription, registry.id.name, own.architecture
    ))
}
