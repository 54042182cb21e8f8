//! ACR's `/v2/_catalog`.

use std::ops::Bound::{Excluded, Unbounded};

use anyhow::{Context, Result};
use axum::{
    http::{StatusCode, header},
    response::{Html, IntoResponse, Response},
};
use serde_json::json;

use super::{
    Azure, PageFault,
    acr_token::{Rights, Scope},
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
    let asked = request
        .query
        .get("n")
        .and_then(|n| n.parse().ok())
        .unwrap_or(100);
    let length = switches.page_size.min(asked);
    // In plain order, a large catalog need not be sorted for each page.
    let (skipped, looked_at) = if switches.ignores_punctuation {
        (Unbounded, usize::MAX)
    } else {
        (last.map_or(Unbounded, Excluded), length + 1)
    };
    let last = last.map(rank);
    let candidates = registry
        .catalog
        .range::<str, _>((skipped, Unbounded))
        .take(looked_at);
    let mut names: Vec<_> = candidates
        .map(|name| rank(name))
        .filter(|name| Some(name) > last.as_ref())
        .collect();
    names.sort();
    let page: Vec<_> = names.iter().take(length).map(|(_, name)| name).collect();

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
