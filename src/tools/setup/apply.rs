//! Carries a plan out. Each step can be repeated, so the next run finishes an interrupted one.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{
    Plan, names,
    plan::{Action, Identity},
};
use crate::{
    azure::arm::Arm,
    tools::values_file::{Values, ValuesFile},
};

pub struct Applied {
    pub values: Values,
    /// Where the old values are, if some of their comments or anchors could not be kept.
    pub backup: Option<PathBuf>,
}

/// Fills in the ids of an identity that it creates. `progress` hears of each step as it begins.
/// `installed` are the values of a running release, from which a new file starts.
pub async fn apply(
    arm: &Arm<'_>,
    plan: &mut Plan,
    installed: Option<String>,
    progress: &dyn Fn(&str),
) -> Result<Applied> {
    if let Identity::Federated(identity) = &mut plan.identity {
        let id = &identity.resource_id;
        if identity.ids.is_none() {
            progress("Creating the identity");
            identity.ids = Some(arm.create_identity(id, &identity.location).await?);
        }
        if identity.credential_action != Action::Keep {
            progress("Federating it with the cluster");
            arm.federate(id, &identity.credential).await?;
        }
    }

    for grant in plan.roles().filter(|step| step.action != Action::Keep) {
        progress(&format!("Assigning {}", grant.role.name));
        let registry = &plan.registry.id;
        let object_id = &plan
            .identity
            .ids()
            .context("the identity has no ids")?
            .object_id;
        let name = grant
            .assignment
            .clone()
            .unwrap_or_else(|| names::assignment(registry, grant.role, object_id));
        arm.assign(
            grant.role,
            registry,
            &name,
            object_id,
            grant.condition.as_deref(),
        )
        .await?;
    }

    // Read afresh: Azure can take minutes, and the file may have been edited meanwhile.
    let file = ValuesFile::read(&plan.values.file)?.or_starting_from(installed)?;
    plan.values.edit.identity = plan.identity.in_values(&plan.tenant_id);
    let values = file.values.with(&plan.values.edit);
    let backup = file.write(&values)?;
    Ok(Applied { values, backup })
}
