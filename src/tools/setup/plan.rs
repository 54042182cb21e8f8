//! What setup would change in Azure and in the values. Nothing here does any input or output.

use std::path::PathBuf;

use serde_json::Value;

use super::{
    SetupRequest,
    observed::{FoundIdentity, Observed},
    resources::{self, Resource, Spec},
    safeguards,
};
use crate::{
    config::Recipients,
    rules::problem::Problem,
    tools::{
        install::own_image::OwnImage,
        step::{Action, Step},
        values_file::{Edit, ImageSettings, Values, ValuesFile},
    },
};

#[derive(Debug)]
pub struct SetupPlan {
    pub observed: Observed,
    /// Those that are wanted, in the order in which they are made.
    pub(super) resources: Vec<Resource>,
    /// The name of the chart's objects.
    pub(super) installation: String,
    pub(super) file: PathBuf,
    /// The values before the change, and whether they are in that file yet.
    pub(super) before: Values,
    file_exists: bool,
    /// The text of the running release's values, if a new file starts from them.
    pub(super) starts_from: Option<String>,
    pub(super) edit: Edit,
    /// pullkey's own, if setup is to write it into the values.
    pub(super) image: Option<ImageSettings>,
    pub(super) own_image: Option<OwnImage>,
    pub warnings: Vec<String>,
}

impl SetupPlan {
    pub fn new(
        request: &SetupRequest,
        observed: Observed,
        file: &ValuesFile,
    ) -> Result<Self, Problem> {
        let installation = file.values.installation(&request.release.name);
        let mut resources = resources::list(request, &observed, &file.values)?;
        resources.retain(|resource| resource.is_wanted);
        let edit = observed.edit(request, &installation);
        let warnings = safeguards::check(request, &observed, &resources, &edit, file)?;
        Ok(Self {
            observed,
            resources,
            installation,
            file: file.path.clone(),
            before: file.values.clone(),
            file_exists: file.exists(),
            starts_from: None,
            edit,
            image: request.image.clone().map(Into::into),
            own_image: None,
            warnings,
        })
    }

    /// Has the values name the image that `install` builds, so that plain Helm can use them too.
    pub(super) fn use_own_image(&mut self, own: &OwnImage) {
        (self.image, self.own_image) = (Some(own.settings()), Some(own.clone()));
    }

    pub(super) fn applied_to(&self, values: &Values) -> Values {
        self.with_image(values.with(&self.edit))
    }

    /// The values as they will be, with a placeholder for the id of an identity that is not there yet.
    pub(super) fn foreseen(&self) -> Values {
        let mut edit = self.edit.clone();
        if let Some(id @ Value::Null) = edit.identity.get_mut("clientId") {
            *id = uuid::Uuid::nil().to_string().into();
        }
        self.with_image(self.before.with(&edit))
    }

    fn with_image(&self, values: Values) -> Values {
        match &self.image {
            Some(image) => values.with_image(image),
            None => values,
        }
    }

    pub(super) fn values_action(&self) -> Action {
        match (
            self.file_exists,
            self.applied_to(&self.before) == self.before,
        ) {
            (false, _) => Action::Create,
            (true, false) => Action::Change,
            (true, true) => Action::Keep,
        }
    }

    pub fn changes_azure(&self) -> bool {
        self.resources
            .iter()
            .any(|resource| resource.action() != Action::Keep)
    }

    pub fn steps(&self) -> Vec<Step> {
        let existing = match &self.observed.identity {
            FoundIdentity::Managed(_) => None,
            FoundIdentity::ServicePrincipal { ids, .. } => {
                let step =
                    Action::Keep.on("service principal", format!("client id {}", ids.client_id));
                Some(step.with(format!("object id {}", ids.object_id)))
            }
            FoundIdentity::Kubelet { id, ids } => {
                let step = Action::Keep.on("kubelet identity", id.to_string());
                Some(
                    step.with(format!("client id {}", ids.client_id))
                        .with(format!("object id {}", ids.object_id)),
                )
            }
        };
        let mut values = self
            .values_action()
            .on("Helm values", self.file.display().to_string());
        values.details = self.who_gets_what();
        values.details.extend(
            self.starts_from
                .iter()
                .map(|_| "and the other values of the running release".into()),
        );
        let image = self.image.iter().map(|image| &image.name.repository);
        values
            .details
            .extend(image.map(|repository| format!("pullkey's image from {repository}")));
        let resources = self
            .resources
            .iter()
            .map(|resource| self.step_for(resource));
        existing
            .into_iter()
            .chain(resources)
            .chain([values])
            .collect()
    }

    fn step_for(&self, resource: &Resource) -> Step {
        let step = |name| resource.action().on(resource.what(), name);
        let Edit {
            namespace,
            repositories,
            ..
        } = &self.edit;
        match &resource.spec {
            Spec::Identity { id, .. } => step(format!("{} in {}", id.name, id.group)),
            Spec::Credential { credential, .. } => {
                step(credential.subject.clone().unwrap_or_default())
                    .with(format!("from {}", credential.issuer))
            }
            Spec::Role { role, .. } => {
                let mut step = step(format!(
                    "{} on {}",
                    role.name, self.observed.registry.id.name
                ));
                let is_limited = namespace.is_some() && !repositories.is_empty();
                step.details
                    .extend(is_limited.then(|| format!("only {}", repositories.join(", "))));
                step
            }
        }
    }

    /// What the entry that setup sets gives, and to whom.
    fn who_gets_what(&self) -> Vec<String> {
        let (server, team) = (&self.edit.server, &self.edit.namespace);
        let Some(entry) = self.before.entry_after(&self.edit) else {
            return vec![format!("the entries for {server} stay as they are")];
        };
        let recipients = match (team, Recipients::in_values(&entry)) {
            (Some(team), _) => format!("namespace {team}, in place of any other entry"),
            (None, Some(Recipients::All)) => "every opted-in namespace".into(),
            (None, _) => "the namespaces that its entry names".into(),
        };
        let patterns = entry["repositories"].as_array().into_iter().flatten();
        let what = match &patterns.filter_map(Value::as_str).collect::<Vec<_>>()[..] {
            [] if entry["allowPush"] == true => "the whole registry, push included".into(),
            [] => "the whole registry".into(),
            patterns => format!("only {}", patterns.join(", ")),
        };
        vec![
            format!("{server} for {recipients}, with this identity"),
            what,
        ]
    }
}
