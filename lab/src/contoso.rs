//! Where the manual starts: a registry with a few images, whose owner has run `az login`.

use anyhow::Result;

use crate::{
    Lab,
    azure::{ArmRole, AzureCli, Role, Tenant},
};

pub struct Contoso {
    pub tenant: Tenant,
    /// The real `az`.
    pub az: AzureCli,
    pub images: Vec<String>,
}

impl Lab {
    /// A cluster has room for one.
    pub async fn contoso(&self) -> Result<Contoso> {
        let tenant = self.azure.tenant();
        let (registry, owner) = (tenant.registry_at("contoso"), tenant.application());
        tenant.authorise(&owner, ArmRole::Owner);
        registry.grant(&owner, Role::Owner);
        let mut images = Vec::new();
        for name in ["shop/api:1.0", "bank/api:1.0", "base/tools:1.0"] {
            images.push(self.push(&registry, name).await?);
        }
        Ok(Contoso {
            az: tenant.real_az_login(&owner).await?,
            tenant,
            images,
        })
    }
}
