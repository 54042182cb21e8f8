//! ACR Tasks: `lab/acr-build` builds what was uploaded, and pushes it.

use std::fs;

use anyhow::Result;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::{Answer, BAD, Session, require};
use crate::{
    Command, Scratch,
    azure::{Azure, Mode, TOKEN_USER, acr_token},
    docker_config, project,
};

const API: &[&str] = &["2019-06-01-preview", "2025-03-01-preview"];

#[derive(Clone, Debug)]
pub struct Build {
    /// What the context holds, once it has been unpacked.
    pub files: Vec<String>,
    log: String,
}

impl Session<'_> {
    pub(super) fn upload_url(&mut self, registry: &str) -> Answer {
        self.version(API)?;
        self.registry(registry)?;
        require(
            !self.state().switches.refuses_tasks,
            BAD,
            "TasksOperationsNotAllowed",
        )?;
        let path = self.directory.new_blob();
        Ok((
            StatusCode::OK,
            json!({"uploadUrl": self.directory.signed_url(&path), "relativePath": path}),
        ))
    }

    pub(super) fn schedule_run(&mut self, id: &str) -> Answer {
        self.version(API)?;
        let (body, caller) = (self.body()?, self.principal.clone());
        let source = self
            .directory
            .blobs
            .get(body["sourceLocation"].as_str().unwrap_or_default());
        let archive = source.ok_or((BAD, "InvalidSourceLocation"))?.bytes.clone();
        require(
            body["type"] == "DockerBuildRequest"
                && body["platform"]["os"]
                    .as_str()
                    .is_some_and(|os| os.eq_ignore_ascii_case("linux")),
            BAD,
            "InvalidRunRequest",
        )?;
        let is_shut_out = self.state().switches.private_registries;
        let registry = self.registry(id)?;
        // On an ABAC registry a build has no rights of its own.
        let as_caller = body["credentials"]["sourceRegistry"]["identity"] == "[caller]"
            && registry
                .roles_of(&caller)
                .iter()
                .any(|role| role.allows(Mode::Abac, "pullkey", "push"));
        let (may_push, host) = (
            !is_shut_out && (registry.mode == Mode::Legacy || as_caller),
            registry.host.clone(),
        );
        let log = self.directory.new_blob();
        let builds = &mut self.state().builds;
        builds.push(Build {
            files: Vec::new(),
            log,
        });
        let index = builds.len() - 1;
        let (azure, tenant) = (self.azure.clone(), self.tenant.clone());
        self.azure.0.runtime.spawn(async move {
            let outcome = run(&azure, &host, &archive, &body, may_push).await;
            let (files, text, succeeded) =
                outcome.unwrap_or_else(|error| (Vec::new(), format!("{error:#}"), false));
            let directory = &mut *azure.directory();
            let build = &mut directory.subscriptions.entry(tenant).or_default().builds[index];
            let log = directory.blobs.entry(build.log.clone()).or_default();
            (log.bytes, build.files) = (text.replace('\n', "\r\n").into(), files);
            log.complete = Some(if succeeded { "Succeeded" } else { "Failed" });
        });
        Ok((
            StatusCode::OK,
            json!({"properties": {"runId": index.to_string(), "status": "Queued"}}),
        ))
    }

    pub(super) fn log_url(&mut self, run: &str) -> Answer {
        self.version(API)?;
        let build = run
            .parse()
            .ok()
            .and_then(|index: usize| self.state().builds.get(index).cloned());
        let log = build
            .ok_or((StatusCode::NOT_FOUND, "ResourceNotFound"))?
            .log;
        Ok((
            StatusCode::OK,
            json!({"logLink": self.directory.signed_url(&log)}),
        ))
    }
}

/// The context's files, the log, and whether it worked.
async fn run(
    azure: &Azure,
    host: &str,
    archive: &[u8],
    request: &Value,
    may_push: bool,
) -> Result<(Vec<String>, String, bool)> {
    let scratch = Scratch::new()?;
    let path = scratch.path().join("context.tar.gz");
    fs::write(&path, archive)?;
    let listing = Command::new("tar", &["--list", "--file"])
        .arg(&path)
        .run()
        .await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let password = if may_push {
        acr_token::issue_almighty(azure, host)?
    } else {
        "none".into()
    };
    let logins = scratch.write(
        "auth.json",
        docker_config(host, TOKEN_USER, &password).to_string(),
    )?;
    let mut build = Command::new(project("lab/acr-build"), &[])
        .arg(&path)
        .arg(text(&request["dockerFilePath"]))
        .arg(format!("{host}/{}", text(&request["imageNames"][0])))
        .arg(format!(
            "--arch={}",
            text(&request["platform"]["architecture"])
        ))
        .env("REGISTRY_AUTH_FILE", logins);
    for argument in request["arguments"].as_array().into_iter().flatten() {
        build = build.arg(format!(
            "--build-arg={}={}",
            text(&argument["name"]),
            text(&argument["value"])
        ));
    }
    let output = build.patiently().output().await?;
    Ok((
        listing.lines().map(Into::into).collect(),
        output.text(),
        output.succeeded(),
    ))
}
