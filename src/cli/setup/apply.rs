//! `pullkey setup`, with or without `--install`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use console::{Style, style};
use serde::Serialize;

use super::{Run, Tool, warn};
use crate::{
    cli::{install, report},
    config::text,
    rules::problem::Kind,
    tools::{
        finding::{Finding, Status, any_failed},
        install::{Action, Checked},
        setup::{
            Applied, Observed, Plan,
            cluster::Home,
            own_image::Builder,
            render::{
                commands, {self},
            },
            role, {self},
        },
        values_file::ValuesFile,
    },
};

/// Once the role works, a replica may still be resting for a minute after its last refusal.
const SETTLING: Duration = Duration::from_secs(90);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    applied: bool,
    changed: bool,
    plan: Plan,
    backup: Option<PathBuf>,
    next_steps: Vec<commands::Step>,
    /// The doctor's, with `--install`.
    findings: Vec<Finding>,
}

impl Run<'_> {
    pub async fn make(&self, mut observed: Observed, file: ValuesFile) -> Result<ExitCode> {
        let Self {
            args,
            request,
            progress,
            ..
        } = self;
        let release = &request.release;
        let (client, installed) = if args.install {
            (Some(args.kube.connect().await?), release.values().await?)
        } else {
            (None, None)
        };
        let home = client.as_ref().map(|client| Home {
            client,
            namespace: &release.namespace,
        });
        let (file, registry) = (
            file.or_starting_from(installed.clone())?,
            observed.registry.clone(),
        );
        let builder = home.as_ref().map(|home| Builder {
            http: self.http,
            arm: self.arm,
            home,
            registry: &registry,
        });
        if let Some(builder) = &builder {
            observed.own_image = builder.plan(request, &file.values).await?;
        }
        let mut plan = Plan::new(request, observed, &file)?;
        let rollout = match &client {
            Some(client) => {
                let foreseen = Checked::new(release, plan.foreseen(&file.values).to_string()).await;
                Some(
                    Box::pin(
                        foreseen
                            .with_context(|| file.path.display().to_string())?
                            .plan(client),
                    )
                    .await?,
                )
            }
            None => None,
        };
        progress.clear();
        let summary = |plan: &Plan, base| {
            let rollout = rollout
                .as_ref()
                .map(|rollout| format!("\n\n{}", install::summary(rollout, release)));
            render::summary(plan, &base) + &rollout.unwrap_or_default()
        };

        if let Some(tool) = args.emit {
            return emit(&plan, tool);
        }
        if args.dry_run {
            let outcome = Outcome::of(plan);
            args.output
                .print(&outcome, |outcome| summary(&outcome.plan, Style::new()))?;
            warn(&outcome.plan.warnings);
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("{}\n", summary(&plan, Style::new().for_stderr()));
        warn(&plan.warnings);
        let changed =
            plan.changes_anything() || rollout.iter().any(|rollout| rollout.action != Action::Keep);
        if changed && !args.yes && !report::confirm("Apply this plan?")? {
            return Ok(ExitCode::FAILURE);
        }

        let work = async {
            let Applied { values, backup } =
                setup::apply(self.arm, &mut plan, installed, &|step| progress.show(step)).await?;
            let (next_steps, findings) = match &builder {
                Some(builder) => (
                    commands::steps_once_installed(&plan, release, &values),
                    self.install(builder, &plan).await?,
                ),
                None => (commands::next_steps(&plan, request, &values), Vec::new()),
            };
            anyhow::Ok((backup, next_steps, findings))
        };
        let (backup, next_steps, findings) = Box::pin(work)
            .await
            .context("setup stopped part-way, and running it again resumes")?;
        progress.clear();
        if !findings.is_empty() {
            eprintln!("\n{}\n", install::verdict(&findings));
        }
        let outcome = Outcome {
            applied: true,
            changed,
            plan,
            backup,
            next_steps,
            findings,
        };
        args.output.print(&outcome, Outcome::text)?;
        Ok(ExitCode::from(u8::from(any_failed(&outcome.findings))))
    }

    /// The role was assigned first, so that Azure has the time of the build to honour it.
    async fn install(&self, builder: &Builder<'_>, plan: &Plan) -> Result<Vec<Finding>> {
        let (home, release, timeout) = (builder.home, &self.request.release, self.args.timeout);
        let progress = |step: &str| self.progress.show(step);
        if let Some(own) = &plan.own_image {
            builder
                .carry_out(own, self.args.base_image.as_deref(), &progress)
                .await?;
        }
        home.store_credentials(plan).await?;
        let checked = Checked::new(release, text::read(&plan.values.file)?).await?;
        let rollout = Box::pin(checked.plan(home.client)).await?;
        if rollout.action == Action::Install {
            home.claim(&checked.location.name).await?;
        }
        progress("Waiting for pullkey to be ready");
        let done = Box::pin(checked.carry_out(home.client, &rollout, timeout)).await;
        done.map_err(|error| Kind::Refused.because(format!("{error:#}")))?;
        let role = role::wait(
            &release.cluster,
            &checked.location,
            &plan.values.edit.server,
            timeout,
            &progress,
        )
        .await;
        let patience = if role.status == Status::Failed {
            Duration::ZERO
        } else {
            SETTLING.min(timeout)
        };
        Ok([checked.verdict(home.client, patience).await, vec![role]].concat())
    }
}

fn emit(plan: &Plan, tool: Tool) -> Result<ExitCode> {
    warn(&plan.warnings);
    report::print(&match tool {
        Tool::Az => render::script(plan),
        Tool::Terraform => render::terraform(plan),
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Outcome {
    /// Of a dry run.
    fn of(plan: Plan) -> Self {
        Self {
            applied: false,
            changed: false,
            plan,
            backup: None,
            next_steps: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Everything but the commands is a comment, so the whole can be pasted into a shell.
    fn text(&self) -> String {
        let headline = match (
            self.plan.changes_azure() && self.findings.is_empty(),
            self.changed,
        ) {
            _ if any_failed(&self.findings) => {
                "# pullkey is installed, but does not work yet. Running this again waits and checks again."
            }
            (true, _) => {
                "# Done. Azure can take ten minutes to honour a new role, and pullkey keeps trying."
            }
            (false, true) => "# Done.",
            (false, false) => "# Nothing needed changing.",
        };
        let mut parts = vec![headline.to_owned()];
        if let Some(backup) = &self.backup {
            let backup = backup.display().to_string();
            parts.push(format!(
                "# Comments or layout could not all be kept, so the old values are in {backup:?}."
            ));
        }
        let steps = self.next_steps.iter();
        parts.extend(steps.map(|step| {
            format!(
                "{}\n{}",
                style(format!("# {}", step.purpose)).dim(),
                step.command
            )
        }));
        parts.join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{cli::setup::Offer, released::assert_json_keys};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let outcome = |plan| {
            let next_steps = vec![commands::Step {
                purpose: "",
                command: String::new(),
            }];
            json!(Outcome {
                next_steps,
                findings: vec![Finding::example()],
                ..Outcome::of(plan)
            })
        };
        let mut reports = Vec::from(Plan::examples().map(outcome));
        reports.push(json!(Offer {
            command: String::new()
        }));
        assert_json_keys("setup", &reports);
    }
}
