//! From an identity to an image, by the same calls that the server makes. It needs no cluster.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    checks::grant::UNKNOWN_PASSWORD,
    cluster::registry::try_image,
    finding::{Finding, Link, Status, any_failed, time_left},
};
use crate::{
    azure::{
        Http, acr,
        acr::Token,
        catalog::{Listing, WITHOUT_IT},
        claims::Claims,
        entra,
        privilege::Assessment,
    },
    config::{
        Acr, Grant, Host, Identity, IdentitySource, Rights, credentials::read_password, pattern,
    },
    rules::{
        access::{image::Image, scope, scope::PROBE},
        problem::{Kind, Problem},
    },
};

/// What one way into a registry turned out to give. The field names are part of the JSON output.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RegistryReport {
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

impl RegistryReport {
    /// `stand_in` signs in if the grant's own credential is in a cluster.
    pub async fn of(
        http: &Http,
        grant: &Grant,
        image: Option<&Image<'_>>,
        stand_in: Option<&Identity>,
    ) -> Self {
        let mut report = Self {
            server: grant.server.clone(),
            identity: grant.identity_name.clone(),
            identity_type: grant.identity_type(),
            permission_mode: None,
            rights: Vec::new(),
            repositories: grant.rights.patterns().map(Into::into),
            expires_at: None,
            findings: Vec::new(),
        };
        let is_other =
            stand_in.is_some_and(|own| !grant.is_per_namespace() && !is_same(grant, own));
        if is_other {
            let tried = if grant.acr().is_some() {
                ", so the lines below are about your own identity"
            } else {
                ""
            };
            report.findings.push(Status::NotChecked.on(Link::Identity, format!(
"Its credential is in the cluster{tried}. `pullkey check` in pullkey's pod tries it."
)));
            if grant.acr().is_none() {
                return report;
            }
        }
        if let Err(mut last) = report.walk(http, grant, image, stand_in).await {
            // That the user has no role says nothing about the cluster's identity.
            let is_answer = last
                .code
                .as_ref()
                .is_some_and(|code| code.starts_with("HTTP 4"));
            if is_other && (last.link != Link::Exchange || is_answer) {
                last.status = Status::NotChecked;
            }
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
        stand_in: Option<&Identity>,
    ) -> Result<(), Finding> {
        let Acr { cloud, identity } = match &grant.source {
            IdentitySource::Acr(acr) => acr,
            IdentitySource::Static(login) => {
                read_password(&login.password_file)
                    .map_err(entra::misconfigured)
                    .map_err(failed(Link::Identity))?;
                return Err(Status::NotChecked.on(
                    Link::Identity,
                    format!("The password can be read. {UNKNOWN_PASSWORD}"),
                ));
            }
        };
        if grant.is_per_namespace() {
            let message =
                "Each namespace signs in with its own identity. Use `pullkey doctor -n NAMESPACE`.";
            return Err(Status::NotChecked.on(Link::Identity, message));
        }
        let identity = stand_in.unwrap_or(identity);
        let entra = acr::sign_in(http, cloud, identity)
            .await
            .map_err(failed(Link::Identity))?;
        let who = match (entra::application(identity), identity) {
            (Some(app), _) => format!("client {} in tenant {}", app.client_id, app.tenant),
            (_, Identity::AzureCli { .. }) => "the user of `az login`".into(),
            _ => "the managed identity".into(),
        };
        self.findings
            .push(Status::Ok.on(Link::Identity, format!("Signed in as {who}.")));

        let refresh = acr::exchange(http, &grant.server, &entra)
            .await
            .map_err(failed(Link::Exchange))?;
        let claims = Claims::of(&refresh.secret);
        let (mode, mode_words) = match (claims.is_abac(), claims.permissions()) {
            (true, _) => (Some("abac"), "is ABAC"),
            (false, Some(_)) => (Some("legacy"), "is legacy (registry-wide roles)"),
            (false, None) => (None, "does not show in its tokens"),
        };
        self.permission_mode = mode;
        self.findings.push(Status::Ok.on(
            Link::Exchange,
            format!("Accepted. The registry's permission mode {mode_words}."),
        ));

        let (token, assessment) = match grant.rights.patterns() {
            Some(patterns) => scoped(http, grant, patterns, &refresh, image).await,
            None => self
                .whole(http, grant, identity, &refresh)
                .await
                .map(|assessment| (refresh.clone(), assessment)),
        }
        .map_err(failed(Link::Rights))?;
        let tried = match image {
            Some(image) => try_image(http, &grant.server, image, &token.secret).await,
            None => Vec::new(),
        };

        self.rights = assessment.actions;
        // A role that is limited to some repositories looks like none, until an image is tried.
        let vindicated = self.repositories.is_none() && image.is_some() && !any_failed(&tried);
        self.findings.push(match assessment.doubt {
            None if self.rights.is_empty() => Status::Warning.on(Link::Rights,
                "The registry's tokens do not say what they can do. `--image` tries one.",
            ),
            None => {
                let scope = self.repositories.as_ref().map_or("the registry".into(), |names| names.join(", "));
                Status::Ok.on(Link::Rights, format!("{} on {scope}.", self.rights.join(", ")))
            }
            Some(doubt) if doubt.kind != Kind::Refused => Status::Warning.on_problem(Link::Rights, &doubt),
            Some(_) if vindicated => Status::Warning.on(Link::Rights,
                "The role is limited to certain repositories, so whether it can push to them does not show.",
            ),
            Some(doubt) => Status::Failed.on_problem(Link::Rights, &doubt),
        });
        let expires_at = token.lifetime.expires_at;
        self.expires_at = Some(expires_at);
        self.findings.push(Status::Ok.on(
            Link::Expiry,
            format!("{expires_at}, in {}.", time_left(expires_at)),
        ));
        if grant.rights.prefixes().next().is_some() {
            self.findings
                .push(catalog(http, &grant.server, &refresh).await);
        }
        self.findings.extend(tried);
        Ok(())
    }

    async fn whole(
        &mut self,
        http: &Http,
        grant: &Grant,
        identity: &Identity,
        refresh: &Token,
    ) -> Result<Assessment, Problem> {
        let assess = |rights| acr::assess(http, &grant.server, rights, refresh, None);
        match assess(&grant.rights).await {
            // A person's own login is never handed to a namespace, and can usually push.
            Err(problem)
                if problem.kind == Kind::Withheld
                    && matches!(identity, Identity::AzureCli { .. }) =>
            {
                let message = "You can also push. That is fine here, but a cluster's identity with \
                    these rights needs `repositories`, or its token is withheld.";
                self.findings
                    .push(Status::Warning.on(Link::LeastPrivilege, message));
                assess(&Rights::Any).await
            }
            assessment => assessment,
        }
    }
}

fn is_same(grant: &Grant, own: &Identity) -> bool {
    match (grant.acr().map(|acr| &acr.identity), own) {
        (
            Some(Identity::Application { principal: a, .. }),
            Identity::Application { principal: b, .. },
        ) => a.client_id == b.client_id,
        _ => false,
    }
}

fn failed(link: Link) -> impl Fn(Problem) -> Finding {
    move |problem| Status::Failed.on_problem(link, &problem)
}

/// Assesses what no namespace has a say in, and returns a token that is short enough to try.
async fn scoped(
    http: &Http,
    grant: &Grant,
    patterns: &[String],
    refresh: &Token,
    image: Option<&Image<'_>>,
) -> Result<(Token, Assessment), Problem> {
    let fixed = patterns.iter().filter(|one| !pattern::is_template(one));
    let mut names = scope::samples(&Rights::Repositories(fixed.cloned().collect()));
    let granted = image
        .map(|image| image.repository)
        .filter(|name| scope::may_match(&grant.rights, name));
    if let Some(name) = granted {
        names.retain(|other| other != name);
        names.insert(0, name.into());
    }
    let is_guess = names.is_empty();
    names.extend(is_guess.then(|| PROBE.into()));
    let (mut token, mut assessment) = acr::scoped(http, &grant.server, refresh, &names).await?;
    if is_guess && assessment.is_err() {
        let doubt = Kind::Unavailable.because(
            "The identity has no role on the whole registry, and which repositories it needs depends \
             on the namespace. `--image` tries one.",
        );
        assessment = Ok(Assessment {
            actions: Vec::new(),
            doubt: Some(doubt),
        });
    }
    let assessment = assessment?;
    if image.is_some() && names.len() > 1 {
        (token, _) = acr::scoped(http, &grant.server, refresh, &names[..1]).await?;
    }
    Ok((token, assessment))
}

async fn catalog(http: &Http, server: &Host, refresh: &Token) -> Finding {
    let mut listing = Listing::default();
    match listing.read(http, server, refresh, || async {}).await {
        Ok(()) => Status::Ok.on(
            Link::Catalog,
            format!("Repositories listed: {}.", listing.names.len()),
        ),
        Err(problem) => {
            let mut finding = Status::Warning.on_problem(Link::Catalog, &problem);
            finding.message = format!("{problem} {WITHOUT_IT}");
            finding
        }
    }
}
