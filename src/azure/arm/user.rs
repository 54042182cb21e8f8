//! What the user of `az login` may do in a registry itself, which ARM's token does not open.

use super::Arm;
use crate::{
    azure::{acr, claims::Claims, explain::guid, registry::Repository},
    config::Host,
    rules::{
        problem::{Kind, Problem},
        secret::credential::USERNAME,
    },
};

pub struct User {
    pub object_id: String,
    /// As a role assignment names it.
    pub principal_type: &'static str,
}

impl Arm {
    pub async fn user(&self) -> Result<User, Problem> {
        let claims = Claims::of(&self.token().await?);
        let object_id = guid(claims.text("oid"));
        Ok(User {
            object_id: object_id.ok_or_else(|| {
                Kind::Misconfigured.because("The token from `az` names no user. Run `az login`.")
            })?,
            principal_type: if claims.text("idtyp") == Some("app") {
                "ServicePrincipal"
            } else {
                "User"
            },
        })
    }

    pub async fn open_repository<'a>(
        &'a self,
        server: &'a Host,
        name: &'a str,
        actions: &str,
    ) -> Result<Repository<'a>, Problem> {
        let entra = acr::sign_in(&self.http, &self.cloud.cloud, &self.user).await?;
        let token = acr::exchange(&self.http, server, &entra).await?.secret;
        Repository::open_as(&self.http, server, name, (USERNAME, &token), actions).await
    }

    /// Whether the registry says that the user cannot push there. Its silence is no refusal.
    pub async fn is_push_refused(&self, server: &Host, name: &str) -> bool {
        match self.open_repository(server, name, "pull,push").await {
            Ok(repository) => repository.is_known_to_lack("push"),
            Err(problem) => problem.has_status(401),
        }
    }
}
