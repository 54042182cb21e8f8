//! `pullkey setup --remove`

use std::process::ExitCode;

use anyhow::{Context, Result};
use console::Style;
use serde::Serialize;

use super::{Run, warn};
use crate::{
    cli::report,
    tools::{
        setup::{
            Observed,
            cluster::Home,
            remove::{Removal, Remover},
            render,
        },
        values_file::ValuesFile,
    },
};

#[derive(Serialize)]
struct Outcome {
    applied: bool,
    changed: bool,
    removal: Removal,
    /// What the user has to finish.
    unfinished: Vec<String>,
}

impl Run<'_> {
    pub async fn remove(&self, observed: Observed, file: &ValuesFile) -> Result<ExitCode> {
        let Self {
            args,
            request,
            http,
            arm,
            progress,
        } = *self;
        let client = args.kube.connect().await.ok();
        let home = client.as_ref().map(|client| Home {
            client,
            namespace: &request.release.namespace,
        });
        let remover = Remover {
            http,
            arm,
            home: home.as_ref(),
            request,
            file,
        };
        let removal = Removal::new(request, &remover.look(observed).await?, file);
        progress.clear();
        let mut outcome = Outcome {
            applied: false,
            changed: false,
            removal,
            unfinished: Vec::new(),
        };
        let removal = &outcome.removal;
        if args.dry_run {
            args.output
                .print(&outcome, |_| summary(removal, &Style::new()))?;
            warn(&removal.warnings);
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("{}\n", summary(removal, &Style::new().for_stderr()));
        warn(&removal.warnings);
        (outcome.applied, outcome.changed) = (true, removal.changes_anything());
        if outcome.changed
            && !args.yes
            && !report::confirm("Remove these? Pods that need them will fail at their next pull.")?
        {
            return Ok(ExitCode::FAILURE);
        }
        let unfinished = remover
            .carry_out(removal, &|step| progress.show(step))
            .await;
        outcome.unfinished =
            unfinished.context("the removal stopped part-way, and running it again resumes")?;
        progress.clear();
        args.output.print(&outcome, |outcome| {
            match (outcome.changed, &outcome.unfinished[..]) {
                (false, _) => "Nothing of setup's is left to remove.".into(),
                (true, []) => "Done.".into(),
                (true, unfinished) => unfinished.join("\n"),
            }
        })?;
        Ok(ExitCode::from(u8::from(!outcome.unfinished.is_empty())))
    }
}

fn summary(removal: &Removal, base: &Style) -> String {
    let lines = removal.steps.iter().map(|step| match step.kept_because {
        Some(why) => render::line(
            &base.apply_to("keep").dim(),
            step.what,
            &[format!("{}: {why}", step.name)],
        ),
        None => render::line(
            &base.apply_to("remove").red(),
            step.what,
            std::slice::from_ref(&step.name),
        ),
    });
    format!(
        "{}\n\n{}",
        base.apply_to(&removal.registry.login_server).bold(),
        lines.collect::<Vec<_>>().join("\n")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{released::assert_json_keys, tools::setup::Plan};

    #[test]
    fn the_json_keeps_its_released_keys() {
        let [plan, _] = Plan::examples();
        let outcome = Outcome {
            applied: false,
            changed: false,
            removal: Removal::example(plan.registry),
            unfinished: Vec::new(),
        };
        assert_json_keys("setup(--remove)", &[outcome]);
    }
}
