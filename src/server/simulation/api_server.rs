//! As much of an API server as a replica calls: versions, watches, guarded writes and faults.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use axum::body::Body;
use futures::{StreamExt, future::BoxFuture, stream};
use hyper::{Request, Response};
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::clock;

const LATENCY: Duration = Duration::from_millis(5);

/// A resource such as `secrets`, a namespace and a name. Those that do not apply are empty.
pub type ObjectKey = [String; 3];

#[derive(Clone, Debug)]
pub struct ApiCall {
    pub at: Instant,
    pub pod: String,
    pub method: String,
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl ApiCall {
    pub fn changes(&self, resource: &str) -> bool {
        self.resource == resource && self.method != "GET"
    }
}

#[derive(Clone, Copy)]
pub enum ApiFault {
    Hang,
    Status(u16),
}

/// One change of one object.
#[derive(Clone)]
pub struct Revision {
    pub at: Instant,
    /// Empty if the test made it.
    pub pod: String,
    pub key: ObjectKey,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
    version: usize,
}

type ApiFaults = Box<dyn FnMut(&ApiCall) -> Option<ApiFault> + Send>;
/// Sends an account through the webhook, given the field manager of the request.
type Admission = Arc<dyn Fn(Value, String) -> BoxFuture<'static, Value> + Send + Sync>;

#[derive(Default)]
pub struct ApiServer {
    state: Mutex<ClusterState>,
    pub calls: Mutex<Vec<ApiCall>>,
    faults: Mutex<Option<ApiFaults>>,
    pub admission: Mutex<Option<Admission>>,
}

#[derive(Default)]
struct ClusterState {
    objects: BTreeMap<ObjectKey, Arc<Value>>,
    history: Vec<Revision>,
    watches: Vec<(Selection, mpsc::UnboundedSender<String>)>,
}

struct Selection {
    resource: String,
    namespace: String,
    fields: String,
}

impl Selection {
    fn has(&self, [resource, namespace, _]: &ObjectKey, object: &Value) -> bool {
        let holds = |requirement: &str| {
            let (field, value) = requirement.split_once('=').unwrap();
            let path = format!("/{}", field.trim_end_matches('!').replace('.', "/"));
            (object.pointer(&path) == Some(&json!(value))) != field.ends_with('!')
        };
        *resource == self.resource
            && (self.namespace.is_empty() || *namespace == self.namespace)
            && self.fields.split_terminator(',').all(holds)
    }

    /// The line that a watch gets for `revision`, if any.
    fn event(&self, revision: &Revision) -> Option<String> {
        let selected = |object: &Option<Arc<Value>>| {
            object
                .clone()
                .filter(|object| self.has(&revision.key, object))
        };
        let (kind, object) = match (selected(&revision.before), selected(&revision.after)) {
            (None, None) => return None,
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(mut before), None) => {
                Arc::make_mut(&mut before)["metadata"]["resourceVersion"] =
                    revision.version.to_string().into();
                ("DELETED", before)
            }
        };
        Some(format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"))
    }
}

impl ClusterState {
    /// Version 1 has a meaning of its own in an apply.
    fn version(&self) -> usize {
        10 + self.history.len()
    }

    fn store(&mut self, pod: &str, key: &ObjectKey, mut object: Option<Value>) -> Option<Value> {
        let (before, version) = (self.objects.remove(key), self.version() + 1);
        if let Some(object) = &mut object {
            let fresh = json!({"metadata": {"uid": version.to_string(), "creationTimestamp": clock::now()}});
            let born = &before.as_deref().unwrap_or(&fresh)["metadata"];
            let metadata = json!({
                "name": key[2],
                "namespace": Some(&key[1]).filter(|namespace| !namespace.is_empty()),
                "resourceVersion": version.to_string(),
                "uid": born["uid"],
                "creationTimestamp": born["creationTimestamp"],
            });
            json_patch::merge(&mut object["metadata"], &metadata);
        }
        let revision = Revision {
            at: Instant::now(),
            pod: pod.into(),
            key: key.clone(),
            before,
            after: object.clone().map(Arc::new),
            version,
        };
        self.objects
            .extend(revision.after.clone().map(|after| (key.clone(), after)));
        self.watches.retain(|(selection, watch)| {
            selection
                .event(&revision)
                .is_none_or(|line| watch.send(line).is_ok())
        });
        self.history.push(revision);
        object
    }
}

impl ApiServer {
    pub fn get(&self, key: [&str; 3]) -> Option<Arc<Value>> {
        self.state.lock().objects.get(&key.map(Into::into)).cloned()
    }

    /// The objects of one resource in one namespace.
    pub fn list(&self, resource: &str, namespace: &str) -> Vec<Arc<Value>> {
        let state = self.state.lock();
        let found = state
            .objects
            .iter()
            .filter(|(key, _)| key[..2] == [resource, namespace]);
        found.map(|(_, object)| object.clone()).collect()
    }

    /// Applies a merge patch, to an empty object if there is none.
    pub fn merge(&self, key: [&str; 3], patch: &Value) {
        let mut object = self.get(key).map_or(json!({}), Arc::unwrap_or_clone);
        json_patch::merge(&mut object, patch);
        self.state
            .lock()
            .store("", &key.map(Into::into), Some(object));
    }

    pub fn delete(&self, key: [&str; 3]) {
        self.state.lock().store("", &key.map(Into::into), None);
    }

    pub fn history(&self) -> Vec<Revision> {
        self.state.lock().history.clone()
    }

    pub fn fail(&self, faults: impl FnMut(&ApiCall) -> Option<ApiFault> + Send + 'static) {
        *self.faults.lock() = Some(Box::new(faults));
    }

    /// The calls since the last look, such as `GET shop/secrets/acr-pull`.
    pub fn take_calls(&self) -> Vec<String> {
        let describe = |call: ApiCall| match &*call.namespace {
            "" => format!("{} {}", call.method, call.name),
            namespace => format!(
                "{} {namespace}/{}/{}",
                call.method, call.resource, call.name
            ),
        };
        self.calls.lock().drain(..).map(describe).collect()
    }

    pub fn client(self: &Arc<Self>, pod: &str) -> Client {
        let (server, pod) = (self.clone(), pod.to_owned());
        let service = tower::service_fn(move |request| {
            let (server, pod) = (server.clone(), pod.clone());
            async move { Ok::<_, Infallible>(server.serve(pod, request).await) }
        });
        Client::new(service, "default")
    }

    async fn serve(&self, pod: String, request: Request<kube::client::Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let query: BTreeMap<_, _> = query.into_owned().collect();
        let parameter = |name: &str| query.get(name).cloned().unwrap_or_default();
        let (_, path) = head.uri.path().split_once("/v1/").unwrap();
        let [resource, namespace, name] = match path.split('/').collect::<Vec<_>>()[..] {
            [resource] => [resource, "", ""],
            [resource, name] => [resource, "", name],
            [_, namespace, resource] => [resource, namespace, ""],
            [_, namespace, resource, name, ..] => [resource, namespace, name],
            [] => panic!("no path"),
        }
        .map(String::from);
        let call = ApiCall {
            at: Instant::now(),
            pod,
            method: head.method.to_string(),
            resource,
            namespace,
            name,
        };
        self.calls.lock().push(call.clone());
        let fault = self.faults.lock().as_mut().and_then(|faults| faults(&call));
        sleep(LATENCY).await;
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let result = match fault {
            Some(ApiFault::Hang) => std::future::pending().await,
            Some(ApiFault::Status(code)) => Err(code),
            None if call.method == "GET" && call.name.is_empty() => {
                let selection = Selection {
                    resource: call.resource,
                    namespace: call.namespace,
                    fields: parameter("fieldSelector"),
                };
                let since = query
                    .contains_key("watch")
                    .then(|| parameter("resourceVersion").parse().unwrap());
                return Response::new(self.list_or_watch(selection, since));
            }
            None if path.ends_with("/token") => Ok(
                json!({"status": {"token": "e30.e30.c2ln", "expirationTimestamp": clock::now()}}),
            ),
            None if call.changes("serviceaccounts") => {
                self.patch_account(&call, parameter("fieldManager")).await
            }
            None => self.read_or_write(&call, body),
        };
        let (code, body) = match result {
            Ok(object) => (200, object),
            Err(code) => {
                let reason = if code == 404 { "NotFound" } else { "Simulated" };
                (
                    code,
                    json!({"status": "Failure", "code": code, "reason": reason, "message": "simulated fault"}),
                )
            }
        };
        Response::builder()
            .status(code)
            .body(body.to_string().into())
            .unwrap()
    }

    fn list_or_watch(&self, selection: Selection, since: Option<usize>) -> Body {
        let mut state = self.state.lock();
        let Some(since) = since else {
            let items = state
                .objects
                .iter()
                .filter(|(key, object)| selection.has(key, object));
            let items: Vec<_> = items.map(|(_, object)| object).collect();
            let metadata = json!({"resourceVersion": state.version().to_string()});
            return json!({"metadata": metadata, "items": items})
                .to_string()
                .into();
        };
        let (watch, mut lines) = mpsc::unbounded_channel();
        let missed = state
            .history
            .iter()
            .filter(|revision| revision.version > since);
        for line in missed.filter_map(|revision| selection.event(revision)) {
            watch.send(line).unwrap();
        }
        state.watches.push((selection, watch));
        let lines = stream::poll_fn(move |context| lines.poll_recv(context));
        Body::from_stream(lines.map(Ok::<_, Infallible>))
    }

    async fn patch_account(&self, call: &ApiCall, field_manager: String) -> Result<Value, u16> {
        let key = [&call.resource, &call.namespace, &call.name].map(Clone::clone);
        let before = self
            .get(key.each_ref().map(String::as_str))
            .ok_or(404_u16)?;
        let admit = self.admission.lock().clone().unwrap();
        let after = admit(Value::clone(&before), field_manager).await;
        if after == *before {
            return Ok(after);
        }
        self.state
            .lock()
            .store(&call.pod, &key, Some(after))
            .ok_or(404)
    }

    fn read_or_write(&self, call: &ApiCall, mut body: Value) -> Result<Value, u16> {
        let name = body["metadata"]["name"].as_str().unwrap_or(&call.name);
        let key = [&call.resource, &call.namespace, name].map(String::from);
        let mut state = self.state.lock();
        let found = state.objects.get(&key).map(|object| Value::clone(object));
        let guard = ["metadata", "preconditions"]
            .iter()
            .find_map(|part| body[*part].get("resourceVersion"));
        if found
            .iter()
            .zip(guard)
            .any(|(found, guard)| found["metadata"]["resourceVersion"] != *guard)
        {
            return Err(409);
        }
        let object = match (&*call.method, found) {
            ("GET", found) => return found.ok_or(404),
            ("POST", Some(_)) => return Err(409),
            ("POST", None) => Some(body),
            ("DELETE", Some(_)) => None,
            // An apply sets all that pullkey owns of a Secret, and creates one that is absent.
            ("PATCH", found) if call.resource == "secrets" => {
                let found = found.unwrap_or_default();
                let others = json!({
                    "finalizers": found["metadata"]["finalizers"],
                    "deletionTimestamp": found["metadata"]["deletionTimestamp"],
                });
                json_patch::merge(&mut body["metadata"], &others);
                Some(body)
            }
            ("PATCH", Some(mut found)) => {
                json_patch::merge(&mut found, &body);
                Some(found)
            }
            _ => return Err(404),
        };
        Ok(state
            .store(&call.pod, &key, object)
            .unwrap_or(json!({"kind": "Status", "status": "Success"})))
    }
}
