//! `pullkey setup`, with or without `--install`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use console::{Style, style};
use serde::Serialize;

use super::{Args, Tool};
use crate::{
    azure::arm::Mode,
    cli::{
        changes,
        consent::{Answer, Proposal, warn},
        install, plan,
        report::{self, Progress},
    },
    tools::{
        finding::{Finding, any_failed},
        install::InstallPlan,
        setup::{
            Observed, Setup, SetupPlan, SetupResult,
            emit::{
                self,
                commands::{self, InstallWith, NextStep},
            },
        },
        step,
        values_file::ValuesFile,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SetupOutput {
    applied: bool,
    changed: bool,
    plan: SetupPlan,
    backup: Option<PathBuf>,
    next_steps: Vec<NextStep>,
    /// The doctor's, with `--install`.
    findings: Vec<Finding>,
}

impl Args {
    pub(super) async fn grant(
        &self,
        setup: &Setup<'_>,
        observed: Observed,
        file: ValuesFile,
        progress: &Progress,
    ) -> Result<ExitCode> {
        let (mut plan, install) = Box::pin(setup.plan(observed, file)).await?;
        if let Some(tool) = self.emit {
            progress.clear();
            warn(&plan.warnings);
            report::print(&match tool {
                Tool::Az => emit::script(&plan),
                Tool::Terraform => emit::terraform(&plan),
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let text = self.describe(setup, &mut plan, install.as_ref()).await;
        progress.clear();
        plan.warnings
            .extend(install.iter().flat_map(|install| install.warnings.clone()));
        let changed = step::changes_anything(&plan.steps())
            || install.iter().any(InstallPlan::changes_anything);
        let proposal = Proposal {
            plan: &text,
            warnings: &plan.warnings,
            question: changed.then_some("Apply this plan?"),
        };
        match self.consent.seek(&proposal)? {
            Answer::DryRun => {
                return self
                    .output
                    .print(&SetupOutput::of(plan), |_| text)
                    .map(|()| ExitCode::SUCCESS);
            }
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::Agreed => {}
        }

        let result = Box::pin(setup.carry_out(&mut plan, install)).await;
        let result = result.context("setup stopped part-way, and running it again resumes");
        let SetupResult {
            values,
            backup,
            findings,
        } = result.map_err(report::failure)?;
        progress.clear();
        let (release, mut next_steps) = (&setup.request.release, Vec::new());
        if self.install {
            eprintln!("\n{}\n", install::verdict(&findings));
        } else {
            let with = match &self.chart {
                Some(chart) => InstallWith::Helm { chart },
                None => InstallWith::Pullkey {
                    asks: !self.consent.yes,
                },
            };
            next_steps = commands::to_install(&plan, release, &values, &with);
        }
        next_steps.extend(commands::once_installed(&plan, release, &values));
        let output = SetupOutput {
            applied: true,
            changed,
            plan,
            backup,
            next_steps,
            findings,
        };
        self.output.print(&output, SetupOutput::text)?;
        Ok(ExitCode::from(u8::from(any_failed(&output.findings))))
    }

    async fn describe(
        &self,
        setup: &Setup<'_>,
        grant: &mut SetupPlan,
        install: Option<&InstallPlan>,
    ) -> String {
        let (mut steps, style) = (grant.steps(), self.consent.style());
        let access = if let Some(install) = install {
            steps.extend(install.steps());
            plan::rollout(&install.rollout, &setup.request.release)
        } else if let Some(access) = setup
            .review(grant, self.kube.connect().await.ok().as_ref())
            .await
        {
            format!(
                "Once the values are installed:\n\n{}",
                changes::review(&access)
            )
        } else {
            String::new()
        };
        plan::paragraphs([
            heading(&grant.observed, &style),
            plan::steps(&steps, &style),
            access,
        ])
    }
}

fn heading(Observed { registry, .. }: &Observed, base: &Style) -> String {
    let mode = match registry.permission_mode {
        Mode::Legacy => "registry-wide roles",
        Mode::Abac => "ABAC permissions",
    };
    let (server, id) = (base.apply_to(&registry.login_server).bold(), &registry.id);
    format!(
        "{server} ({mode})\nin resource group {} of subscription {}",
        id.group, id.subscription
    )
}

impl SetupOutput {
    /// Of a dry run.
    fn of(plan: SetupPlan) -> Self {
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
    use crate::{cli::setup::PrincipalOffer, released::assert_json_keys};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let outcome = |plan| {
            let next_steps = vec![NextStep {
                purpose: "",
                command: String::new(),
            }];
            json!(SetupOutput {
                next_steps,
                findings: vec![Finding::example()],
                ..SetupOutput::of(plan)
            })
        };
        let mut reports = Vec::from(SetupPlan::examples().map(outcome));
        reports.push(json!(PrincipalOffer {
            command: String::new()
        }));
        assert_json_keys("setup", &reports);
    }
}
