//! The password with which the nodes pull an image that `install` has built.
//!
//! pullkey cannot supply that credential itself: once it had expired, pullkey could not start to renew it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use secrecy::SecretString;

use crate::{
    azure::{Http, registry::Repository},
    config::Host,
    rules::{problem::Problem, secret},
};

/// Release 0.1.0 made passwords that last a year, and noted these two things on the Secret.
const EXPIRES_AT: &str = "pullkey/password-expires-at";
const SLOT: &str = "pullkey/password-slot";

pub struct ImagePassword {
    pub server: Host,
    /// The name of the registry's token.
    pub username: String,
    pub password: SecretString,
}

/// What a registry says when it is asked for an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Present,
    Missing,
    PasswordRefused,
    /// It gave no clear answer, as behind a firewall.
    Unknown,
}

pub fn secret_name(installation: &str) -> String {
    format!("{installation}-image")
}

/// `None` for a password that lasts.
pub fn expiry(secret: &Secret) -> Option<Timestamp> {
    secret.annotations().get(EXPIRES_AT)?.parse().ok()
}

/// For a password that expires, the name of the token's other one.
pub fn spare_slot(secret: &Secret) -> Option<&'static str> {
    match secret.annotations().get(SLOT)?.as_str() {
        "password1" => Some("password2"),
        _ => Some("password1"),
    }
}

impl ImagePassword {
    /// `None` if the Secret is damaged, or is for another registry.
    pub fn read(secret: &Secret, server: &Host) -> Option<Self> {
        let auths = secret::auths(secret)?;
        let (username, password) = auths.login(server, "")?;
        Some(Self {
            server: server.clone(),
            username: username.into(),
            password: password.into(),
        })
    }

    pub async fn look_up(&self, http: &Http, repository: &str, reference: &str) -> Lookup {
        let login = (&*self.username, &self.password);
        let manifest = async {
            let opened = Repository::open_as(http, &self.server, repository, login, "pull");
            opened.await?.manifest(reference).await
        };
        Lookup::of(&manifest.await)
    }
}

impl Lookup {
    pub fn of<T>(manifest: &Result<T, Problem>) -> Self {
        match manifest {
            Ok(_) => Self::Present,
            Err(problem) if problem.has_status(404) => Self::Missing,
            Err(problem) if problem.has_status(401) => Self::PasswordRefused,
            Err(_) => Self::Unknown,
        }
    }
}
