//! `pullkey setup --remove`

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Args;
use crate::{
    azure::arm::Registry,
    cli::{
        consent::{Answer, Proposal},
        plan,
        report::{self, Progress},
    },
    tools::{
        setup::{Observed, remove::Remover},
        step::{self, Action, Step},
    },
};

impl Args {
    pub(super) async fn undo(
        &self,
        remover: &Remover<'_>,
        observed: &Observed,
        progress: &Progress,
    ) -> Result<ExitCode> {
        let removal = Box::pin(remover.plan(observed))
            .await
            .context("nothing was removed")?;
        progress.clear();
        let (style, release) = (self.consent.style(), &remover.request.release);
        let text = plan::paragraphs([
            style
                .apply_to(&removal.registry.login_server)
                .bold()
                .to_string(),
            plan::steps(&removal.steps, &style),
            removal
                .rollout()
                .map(|rollout| plan::rollout(rollout, release))
                .unwrap_or_default(),
        ]);
        let changes = step::changes_anything(&removal.steps);
        let proposal = Proposal {
            plan: &text,
            warnings: &removal.warnings,
            question: changes.then_some("Remove these?"),
        };
        let json = |unfinished| {
            as_json(
                &removal.registry,
                &removal.steps,
                &removal.warnings,
                unfinished,
            )
        };
        match self.consent.seek(&proposal)? {
            Answer::DryRun => {
                return self
                    .output
                    .print(&json(None), |_| text)
                    .map(|()| ExitCode::SUCCESS);
            }
            Answer::Declined => return Ok(ExitCode::FAILURE),
            Answer::Agreed => {}
        }
        let result = remover.carry_out(&removal).await;
        let result = result.context("the removal stopped part-way, and running it again resumes");
        let (unfinished, backup) = result.map_err(report::failure)?;
        progress.clear();
        if let Some(backup) = backup {
            eprintln!(
                "Comments or layout could not all be kept, so the old values are in {}.",
                backup.display()
            );
        }
        self.output.print(&json(Some(&unfinished)), |_| {
            match (changes, &unfinished[..]) {
                (false, _) => "Nothing of setup's is left to remove.".into(),
                (true, []) => "Done.".into(),
                (true, unfinished) => unfinished.join("\n"),
            }
        })?;
        Ok(ExitCode::from(u8::from(!unfinished.is_empty())))
    }
}

/// `unfinished` is what the user has to finish, and `None` for a dry run.
fn as_json(
    registry: &Registry,
    steps: &[Step],
    warnings: &[String],
    unfinished: Option<&[String]>,
) -> Value {
    let describe = |step: &Step| {
        let stays = step.action != Action::Remove;
        let kept_because = step.details.first().filter(|_| stays);
        json!({ "what": step.what, "name": step.name, "action": step.action, "keptBecause": kept_because })
    };
    let described: Vec<_> = steps.iter().map(describe).collect();
    json!({
        "applied": unfinished.is_some(),
        "changed": unfinished.is_some() && step::changes_anything(steps),
        "removal": { "registry": registry, "steps": described, "warnings": warnings },
        "unfinished": unfinished.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{released::assert_json_keys, tools::setup::SetupPlan};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let [plan, _] = SetupPlan::examples();
        let steps = [Action::Remove.on("Helm release", "pullkey")];
        assert_json_keys(
            "setup(--remove)",
            &[as_json(&plan.observed.registry, &steps, &[], None)],
        );
    }
}
