//! From an identity to an image, by the same calls that the server makes. It needs no cluster.

use jiff::Timestamp;
use serde::Serialize;

use super::findings::{Finding, Status, any_failed, image::try_image, time_left};
use crate::{
    azure::{
        Http,
        acr::{self, Password},
        claims::Claims,
        entra,
    },
    config::{Grant, Host, Identity, Rights},
    rules::{
        image::Image,
        problem::{Kind, Problem},
    },
};

/// What one way into a registry turned out to give. The field names are part of the JSON output.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub server: Host,
    pub identity: String,
    pub identity_type: &'static str,
    /// `legacy` or `abac`, if the registry's tokens say.
    pub permission_mode: Option<&'static str>,
    /// What a namespace's token could do, as repository actions.
    pub rights: Vec<String>,
    /// `None` means the whole registry.
    pub repositories: Option<Vec<String>>,
    pub expires_at: Option<Timestamp>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub async fn of(http: &Http, grant: &Grant, image: Option<&Image<'_>>) -> Self {
        let mut report = Self {
            server: grant.server.clone(),
            identity: grant.identity_name.clone(),
            identity_type: grant.identity.type_name(),
            permission_mode: None,
            rights: Vec::new(),
            repositories: match &grant.rights {
                Rights::Repositories(names) => Some(names.clone()),
                Rights::PullOnly | Rights::Any => None,
            },
            expires_at: None,
            findings: Vec::new(),
        };
        if let Err(last) = report.walk(http, grant, image).await {
            report.findings.push(last);
        }
        report
    }

    /// `Err` is the link beyond which nothing can be tried.
    async fn walk(
        &mut self,
        http: &Http,
        grant: &Grant,
        image: Option<&Image<'_>>,
    ) -> Result<(), Finding> {
        let failed = |link| move |problem: Problem| Status::Failed.on_problem(link, &problem);
        if grant.is_per_namespace() {
            let message =
                "Each namespace signs in with its own account. Use `pullkey doctor -n NAMESPACE`.";
            return Err(Status::NotChecked.on("identity", message));
        }
        let entra = acr::sign_in(http, &grant.cloud, &grant.identity)
            .await
            .map_err(failed("identity"))?;
        let who = match (entra::application(&grant.identity), &grant.identity) {
            (Ok(Some(app)), _) => format!("client {} in tenant {}", app.client_id, app.tenant),
            (_, Identity::AzureCli { .. }) => "the user of `az login`".into(),
            _ => "the managed identity".into(),
        };
        self.findings
            .push(Status::Ok.on("identity", format!("Signed in as {who}.")));

        let refresh = acr::exchange(http, &grant.server, &entra)
            .await
            .map_err(failed("exchange"))?;
        let claims = Claims::of(&refresh.secret);
        let (mode, mode_words) = match (claims.is_abac(), claims.permissions()) {
            (true, _) => (Some("abac"), "is ABAC"),
            (false, Some(_)) => (Some("legacy"), "is legacy (registry-wide roles)"),
            (false, None) => (None, "does not show in its tokens"),
        };
        self.permission_mode = mode;
        self.findings.push(Status::Ok.on(
            "exchange",
            format!("Accepted. The registry's permission mode {mode_words}."),
        ));

        let password = match acr::password(http, grant, &refresh).await {
            // A person's own login is never handed to a namespace, and can usually push.
            Err(problem)
                if problem.kind == Kind::Withheld
                    && matches!(grant.identity, Identity::AzureCli { .. }) =>
            {
                let message = "You can also push. That is fine here, but a cluster's identity with \
                               these rights needs `repositories`, or its token is withheld.";
                self.findings
                    .push(Status::Warning.on("least privilege", message));
                acr::password(
                    http,
                    &Grant {
                        rights: Rights::Any,
                        ..grant.clone()
                    },
                    &refresh,
                )
                .await
            }
            password => password,
        };
        let Password { token, assessment } = password.map_err(failed("rights"))?;
        let tried = match image {
            Some(image) => try_image(http, &grant.server, image, &token.secret).await,
            None => Vec::new(),
        };

        self.rights = assessment.actions;
        // A role that is limited to some repositories looks like none, until an image is tried.
        let vindicated = self.repositories.is_none() && image.is_some() && !any_failed(&tried);
        self.findings.push(match assessment.doubt {
            None if self.rights.is_empty() => Status::Warning.on(
                "rights",
                "The registry's tokens do not say what they can do. `--image` tries one.",
            ),
            None => {
                let scope = self.repositories.as_ref().map_or("the registry".into(), |names| names.join(", "));
                Status::Ok.on("rights", format!("{} on {scope}.", self.rights.join(", ")))
            }
            Some(doubt) if doubt.kind != Kind::Refused => Status::Warning.on_problem("rights", &doubt),
            Some(_) if vindicated => Status::Warning.on(
                "rights",
                "The role is limited to certain repositories, so whether it can push to them does not show.",
            ),
            Some(doubt) => Status::Failed.on_problem("rights", &doubt),
        });
        let expires_at = token.lifetime.expires_at;
        self.expires_at = Some(expires_at);
        self.findings.push(Status::Ok.on(
            "expiry",
            format!("{expires_at}, in {}.", time_left(expires_at)),
        ));
        self.findings.extend(tried);
        Ok(())
    }
}
