//! Undoes what the same flags would make, and nothing that others made or still need.
//!
//! Each thing is known by its name or a mark, and goes before whatever it was found by. So an
//! interrupted run resumes.

mod decide;
mod traces;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ConstantBuilder};
use kube::Client;
use serde::Serialize;

use super::{Request, cluster::Home};
use crate::{
    azure::{
        Http,
        arm::{Arm, Registry, ResourceId},
    },
    rules::problem::Problem,
    tools::{
        cleanup,
        values_file::{Values, ValuesFile},
    },
};

/// The field names here and in [`Step`] are part of the JSON output.
#[derive(Serialize)]
pub struct Removal {
    pub registry: Registry,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub what: &'static str,
    pub name: String,
    /// Why it stays, if it does.
    pub kept_because: Option<&'static str>,
    #[serde(skip)]
    job: Job,
}

#[derive(Debug)]
enum Job {
    Release,
    /// What the release had put into namespaces.
    PullSecrets {
        secret: String,
        installation: String,
    },
    Values(Values),
    Image {
        digest: String,
    },
    Token,
    Secret,
    Role {
        assignment: String,
    },
    Credential {
        identity: ResourceId,
    },
    Identity(ResourceId),
}

pub struct Remover<'a> {
    pub http: &'a Http,
    pub arm: &'a Arm<'a>,
    /// `None` if the cluster cannot be reached.
    pub home: Option<&'a Home<'a>>,
    pub request: &'a Request,
    pub file: &'a ValuesFile,
}

impl Removal {
    pub fn changes_anything(&self) -> bool {
        self.steps.iter().any(|step| step.kept_because.is_none())
    }
}

impl Remover<'_> {
    /// Returns what the user has to finish, of the things that nothing else waits for.
    pub async fn carry_out(
        &self,
        removal: &Removal,
        progress: &dyn Fn(&str),
    ) -> Result<Vec<String>> {
        let (registry, mut unfinished) = (&removal.registry, Vec::new());
        let home = || self.home.context("there is no cluster");
        for Step {
            what, name, job, ..
        } in removal
            .steps
            .iter()
            .filter(|step| step.kept_because.is_none())
        {
            progress(&format!("Removing the {what} {name}"));
            match job {
                Job::Release => self.request.release.uninstall().await?,
                Job::PullSecrets {
                    secret,
                    installation,
                } => {
                    let failure = clean_up(home()?.client, secret, installation).await.err();
                    unfinished.extend(failure.map(|error| {
                        let cleanup = self.request.release.cluster.pullkey("cleanup");
                        format!("Some pull Secrets are left: {error:#}. Run: {cleanup} --name={installation} --secret-name={secret}")
                    }));
                }
                Job::Values(values) => _ = self.file.write(values)?,
                Job::Image { digest } => {
                    let deleted = async {
                        traces::open(self.http, self.arm, registry)
                            .await?
                            .delete(digest)
                            .await
                    };
                    unfinished.extend(
                        deleted
                            .await
                            .err()
                            .map(|problem| image_is_left(registry, name, &problem)),
                    );
                }
                Job::Token => self.arm.delete_token(&registry.id, name).await?,
                Job::Secret => home()?.delete(name).await?,
                Job::Role { assignment } => self.arm.unassign(&registry.id, assignment).await?,
                Job::Credential { identity } => self.arm.delete_credential(identity, name).await?,
                Job::Identity(id) => self.arm.delete_identity(id).await?,
            }
        }
        Ok(unfinished)
    }
}

/// The release's objects take a moment to go, and until then `cleanup` refuses.
async fn clean_up(client: &Client, secret: &str, installation: &str) -> Result<()> {
    let request = cleanup::CleanupQuery {
        secret_name: secret.into(),
        name: installation.into(),
        registries: Vec::new(),
    };
    let mut pauses = ConstantBuilder::new()
        .with_delay(Duration::from_secs(2))
        .with_max_times(5)
        .build();
    let mut items = loop {
        match (Box::pin(request.plan(client)).await, pauses.next()) {
            (Err(_), Some(pause)) => tokio::time::sleep(pause).await,
            (plan, _) => break plan?.items,
        }
    };
    cleanup::carry_out(client, &mut items).await;
    match items.into_iter().find_map(|item| item.problem) {
        Some(problem) => bail!(problem),
        None => Ok(()),
    }
}

fn image_is_left(registry: &Registry, image: &str, problem: &Problem) -> String {
    let code = problem.code.as_deref().unwrap_or(&problem.message);
    format!(
        "The image {image} is left, since you could not delete it ({code}). Somebody who may can run: \
         az acr repository delete --name={} --image={image}",
        registry.id.name
    )
}

#[cfg(test)]
impl Removal {
    pub fn example(registry: Registry) -> Self {
        let step = Step {
            what: "Helm release",
            name: "pullkey".into(),
            kept_because: None,
            job: Job::Release,
        };
        Self {
            registry,
            steps: vec![step],
            warnings: Vec::new(),
        }
    }
}
