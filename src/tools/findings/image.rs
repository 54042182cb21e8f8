//! Whether a docker password really opens an image.

use secrecy::SecretString;

use super::{Finding, Status};
use crate::{
    azure::{Http, registry::Repository},
    config::Host,
    rules::{access::image::Image, problem::Problem},
};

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
        Err(problem) => return vec![finding("manifest", Err(problem))],
    };
    let manifest = repository.manifest(reference).await;
    let tags = repository.tags().await;
    vec![
        finding(
            "manifest",
            manifest.map(|digest| format!("{name} {reference} is {digest}.")),
        ),
        finding(
            "tags",
            tags.map(|tags| format!("Listed {} in {name}.", tags.len())),
        ),
    ]
}
