//! One line of a plan: what happens to which thing.

use serde::Serialize;

/// The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Change,
    Keep,
    Remove,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    /// The kind of thing, such as `role assignment`.
    pub what: &'static str,
    pub name: String,
    /// Further lines about it. For something that a removal keeps, the reason.
    pub details: Vec<String>,
}

impl Action {
    pub fn on(self, what: &'static str, name: impl Into<String>) -> Step {
        Step {
            action: self,
            what,
            name: name.into(),
            details: Vec::new(),
        }
    }
}

impl Step {
    /// Removes the thing, unless there is a reason to keep it.
    pub fn removal(
        what: &'static str,
        name: impl Into<String>,
        kept_because: Option<&str>,
    ) -> Self {
        match kept_because {
            Some(reason) => Action::Keep.on(what, name).with(reason),
            None => Action::Remove.on(what, name),
        }
    }

    #[must_use]
    pub fn with(mut self, detail: impl Into<String>) -> Self {
        self.details.push(detail.into());
        self
    }
}

pub fn changes_anything(steps: &[Step]) -> bool {
    steps.iter().any(|step| step.action != Action::Keep)
}
