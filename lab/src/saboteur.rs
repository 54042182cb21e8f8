//! Fails one call of a command's run, and another one in each later run, until every call has had its turn.

use std::{
    collections::{HashMap, HashSet},
    env, fs,
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{StatusCode, header::HOST},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{Command, Lab, Scratch};

/// A command that polls would otherwise never run out of calls.
const MOST_REPEATS: usize = 2;

/// Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Saboteur(Arc<Mutex<Turns>>);

#[derive(Debug, Default)]
struct Turns {
    /// Each call that has been failed, with how often its run had made it by then.
    done: HashSet<(String, usize)>,
    /// `None` between runs.
    made: Option<HashMap<String, usize>>,
    failed: Option<String>,
}

/// A way to the API server, and a `helm`, on which a [`Saboteur`] sees each call.
pub struct WatchedCluster(Scratch);

impl Saboteur {
    pub fn begin_run(&self) {
        self.0.lock().made = Some(HashMap::new());
    }

    /// The call that it failed, if one had not had its turn.
    pub fn end_run(&self) -> Option<String> {
        let mut turns = self.0.lock();
        turns.made = None;
        turns.failed.take()
    }

    /// Ids are left out of `call`, since they differ from run to run.
    pub(crate) fn fails(&self, call: &str) -> bool {
        let parts = call.split('/');
        let call: Vec<_> = parts
            .filter(|part| uuid::Uuid::try_parse(part).is_err())
            .collect();
        let (call, turns) = (call.join("/"), &mut *self.0.lock());
        let Some(made) = turns.made.as_mut().filter(|_| turns.failed.is_none()) else {
            return false;
        };
        let count = *made
            .entry(call.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if count <= MOST_REPEATS && turns.done.insert((call.clone(), count)) {
            turns.failed = Some(call);
        }
        turns.failed.is_some()
    }

    /// Calls about other namespaces than `own` always pass, because other tests' come and go.
    /// So do all reads of the API server, unless it `fails_reads`.
    pub async fn watch(
        &self,
        lab: &Lab,
        own: Vec<String>,
        fails_reads: bool,
    ) -> Result<WatchedCluster> {
        let (listener, files) = (TcpListener::bind("127.0.0.1:0").await?, Scratch::new()?);
        let address = format!("http://{}", listener.local_addr()?);
        let (saboteur, client) = (self.clone(), lab.client.clone());
        let answer = async move |request: Request| {
            let path = request.uri().path();
            let namespace = path
                .split_once("/namespaces/")
                .and_then(|(_, rest)| rest.split_once('/'));
            let is_own = namespace.is_none_or(|(name, _)| own.iter().any(|one| one == name));
            let is_spared =
                !fails_reads && request.method() == "GET" && !path.starts_with("/helm/");
            if is_own && !is_spared && saboteur.fails(&format!("{} {path}", request.method())) {
                let status = json!({"status": "Failure", "code": 500, "reason": "InternalError", "message": "sabotaged"});
                (StatusCode::INTERNAL_SERVER_ERROR, status.to_string()).into_response()
            } else if path.starts_with("/helm/") {
                StatusCode::OK.into_response()
            } else {
                forward(&client, request)
                    .await
                    .unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());

        let context = json!({"name": "lab", "context": {"cluster": "lab"}});
        let cluster = json!({"name": "lab", "cluster": {"server": address}});
        let config =
            json!({"current-context": "lab", "contexts": [context], "clusters": [cluster]});
        files.write("kubeconfig", config.to_string())?;
        // The programs themselves go straight to the cluster.
        let (path, kubeconfig) = (env::var("PATH")?, env::var("KUBECONFIG")?);
        let ask = format!("busybox wget -q -O /dev/null \"{address}/helm/$1-$2\" || exit 1");
        for (program, first) in [("helm", &*ask), ("kubectl", "")] {
            let script = format!(
                "#!/bin/sh\n{first}\nPATH='{path}' KUBECONFIG='{kubeconfig}' exec {program} \"$@\"\n"
            );
            fs::set_permissions(
                files.write(program, script)?,
                fs::Permissions::from_mode(0o700),
            )?;
        }
        Ok(WatchedCluster(files))
    }
}

impl WatchedCluster {
    /// `path` is the `PATH` that the command would otherwise have.
    pub fn route(&self, command: Command, path: &str) -> Command {
        let command = command.env("KUBECONFIG", self.0.path().join("kubeconfig"));
        command.env("PATH", format!("{}:{path}", self.0.path().display()))
    }
}

async fn forward(client: &kube::Client, request: Request) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    head.headers
        .remove(HOST)
        .context("the request has no host")?;
    let body = to_bytes(body, usize::MAX).await?.to_vec();
    let reply = client.send(Request::from_parts(head, body.into())).await?;
    Ok(reply.map(Body::new))
}
