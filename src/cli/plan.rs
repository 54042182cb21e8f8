//! A plan as a person reads it before agreeing.

use console::Style;

use super::changes;
use crate::{
    rules::problem::printable,
    tools::{
        install::{helm::Release, rollout::Rollout},
        step::{Action, Step},
    },
};

/// `base` says which stream the text is for, and so whether it has colour.
pub fn steps(steps: &[Step], base: &Style) -> String {
    let line = |step: &Step| {
        let action = match step.action {
            Action::Create => base.apply_to("create").green(),
            Action::Change => base.apply_to("change").yellow(),
            Action::Remove => base.apply_to("remove").red(),
            Action::Keep => base.apply_to("keep").dim(),
        };
        let details = [&step.name].into_iter().chain(&step.details);
        let details: Vec<_> = details.map(|text| printable(text)).collect();
        format!(
            "  {action:<6}  {:<20}  {}",
            step.what,
            details.join(&format!("\n{:32}", ""))
        )
    };
    steps.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn rollout(
    rollout: &Rollout,
    Release {
        name, namespace, ..
    }: &Release,
) -> String {
    let action = match rollout.action {
        Action::Create => "will be installed",
        Action::Keep => "is up to date",
        Action::Change | Action::Remove => "will be upgraded",
    };
    let mut lines = vec![format!("Release {name} in {namespace} {action}.")];
    let new_image = rollout.new_image();
    match &rollout.old_image {
        Some(old) if *old == new_image => {}
        Some(old) => lines.push(format!(
            "Its image changes from {} to {new_image}.",
            printable(old)
        )),
        None => lines.push(format!("Its image is {new_image}.")),
    }
    if !rollout.changed_values.is_empty() {
        lines.push(format!(
            "These values change: {}.",
            rollout.changed_values.join(", ")
        ));
    }
    if !rollout.edits.is_empty() {
        lines.push("The upgrade undoes these edits. A setting that you want to keep belongs in the values.".into());
        lines.extend(rollout.edits.iter().map(|edit| format!("  {edit}")));
    }
    lines.extend(lock_changes(rollout));
    if !rollout.is_compared {
        lines.push("Its present policy cannot be read, so a loss of access does not show.".into());
    }
    paragraphs([lines.join("\n"), changes::review(&rollout.access)])
}

fn lock_changes(rollout: &Rollout) -> Vec<String> {
    let ([old, new], name) = (&rollout.locked_labels, &rollout.rendered.location.name);
    let locked = new.difference(old).map(|key| {
        format!(
            "The label {key} becomes locked: on a namespace, only cluster administrators and those \
             bound to the ClusterRole {name}-assign-labels can set, change or remove it."
        )
    });
    let freed = old.difference(new);
    let freed = freed.map(|key| format!("The label {} is no longer locked.", printable(key)));
    locked.chain(freed).collect()
}

/// Those that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("\n\n")
}
