//! ACR's `/v2/_catalog`.

use anyhow::{Context, Result};
use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use serde_json::json;

use super::{
    Azure, PageFault,
    acr::{Rights, Scope},
    distribution::challenge,
    http::{Request, json_reply},
};

pub(super) fn answer(azure: &Azure, host: &str, request: &Request) -> Result<Response> {
    let directory = azure.directory();
    let registry = directory
        .registry(host)
        .context("the registry was deleted")?;
    let needed = Scope::parse("registry:catalog:*").context("no such scope")?;
    let held = request.bearer().and_then(|token| registry.token(token));
    if !held.is_some_and(|held| matches!(&held.rights, Rights::Scopes(scopes) if scopes.iter().any(|scope| scope.allows(&needed, "*")))) {
        return Ok(challenge(request, Some(&needed)));
    }

    let switches = &registry.switches.catalog;
    let last = match (request.query.get("last"), &switches.fault) {
        (Some(_), Some(PageFault::Malformed)) => return Ok(Html("<html></html>").into_response()),
        (_, Some(PageFault::Endless)) => None,
        (last, _) => last,
    };
    let rank = |name: &str| {
        let counts = |c: &char| c.is_alphanumeric() || !switches.ignores_punctuation;
        (
            name.chars().filter(counts).collect::<String>(),
            name.to_owned(),
        )
    };
    let last = last.map(rank);
    let mut names: Vec<_> = registry
        .catalog
        .iter()
        .map(|name| rank(name))
        .filter(|name| Some(name) > last.as_ref())
        .collect();
    names.sort();
    let asked = request
        .query
        .get("n")
        .and_then(|n| n.parse().ok())
        .unwrap_or(100);
    let page: Vec<_> = names
        .iter()
        .take(switches.page_size.min(asked))
        .map(|(_, name)| name)
        .collect();

    let body = json!({"repositories": (!page.is_empty() || switches.empty_list).then_some(&page)});
    let mut reply = (
        [("docker-distribution-api-version", "registry/2.0")],
        json_reply(StatusCode::OK, &body),
    )
        .into_response();
    if let Some(last) = page.last().filter(|_| page.len() < names.len()) {
        let origin = match &switches.fault {
            Some(PageFault::Elsewhere(host)) => format!("https://{host}"),
            _ => String::new(),
        };
        let last = last.replace('/', "%2F");
        let link = format!(r#"<{origin}/v2/_catalog?last={last}&n={asked}&orderby=>; rel="next""#);
        reply.headers_mut().insert(header::LINK, link.try_into()?);
    }
    Ok(reply)
}
