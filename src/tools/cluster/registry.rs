//! Uses a docker password on its registry, as the kubelet and Flux would.

use secrecy::SecretString;

use super::namespace::NamespaceState;
use crate::{
    azure::{Http, registry::Repository},
    config::{Host, syntax::is_loose_repository},
    rules::{
        access::{
            image::Image,
            scope::{PROBE, samples},
        },
        problem::Problem,
        secret::credential::Credential,
    },
    tools::finding::{Finding, Link, Status},
};

pub struct SignIn {
    pub server: Host,
    /// `None` for a static password, which is never tried.
    pub result: Option<Result<(), Problem>>,
    /// Whether nothing showed which repositories the token is for.
    pub is_scope_guessed: bool,
}

/// Tries each of the Secret's credentials that is for a host which may be contacted.
/// The `images` can show what a token is for.
pub async fn sign_in(http: &Http, state: &NamespaceState<'_>, images: &[String]) -> Vec<SignIn> {
    let mut all = Vec::new();
    let credentials = state.secret.credentials.iter();
    for held in credentials.filter(|held| state.policy.serves(&held.server)) {
        let repository = covered_repository(state, held, images);
        let name = repository.as_deref().unwrap_or(PROBE);
        let result = if held.is_static() {
            None
        } else {
            let opened = Repository::open(http, &held.server, name, held.password_for(name));
            Some(opened.await.map(drop))
        };
        all.push(SignIn {
            server: held.server.clone(),
            result,
            is_scope_guessed: repository.is_none(),
        });
    }
    all
}

fn covered_repository(
    state: &NamespaceState,
    held: &Credential,
    images: &[String],
) -> Option<String> {
    if let Some(name) = held.names.first().filter(|name| is_loose_repository(name)) {
        return Some(name.clone());
    }
    if let Some(rights) = state.facts().rights_for(&held.server) {
        return Some(samples(&rights).into_iter().next().unwrap_or(PROBE.into()));
    }
    let mut images = images.iter().filter_map(|text| Image::parse(text));
    let image = images.find(|image| *image.host == *held.server)?;
    Some(image.repository.into())
}

/// Fetches an image's manifest and lists its repository's tags with a docker password.
pub async fn try_image(
    http: &Http,
    server: &Host,
    image: &Image<'_>,
    password: &SecretString,
) -> Vec<Finding> {
    let (name, reference) = (image.repository, image.reference);
    let finding = |link, result: Result<String, Problem>| match result {
        Ok(message) => Status::Ok.on(link, message),
        Err(problem) => Status::Failed.on_problem(link, &problem),
    };
    let repository = match Repository::open(http, server, name, password).await {
        Ok(repository) => repository,
        Err(problem) => return vec![finding(Link::Manifest, Err(problem))],
    };
    let manifest = repository.manifest(reference).await;
    let tags = repository.tags().await;
    vec![
        finding(
            Link::Manifest,
            manifest.map(|digest| format!("{name} {reference} is {digest}.")),
        ),
        finding(
            Link::Tags,
            tags.map(|tags| format!("Listed {} in {name}.", tags.len())),
        ),
    ]
}
