//! Lists of any length, a page at a time.

use std::fmt::Debug;

use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectList},
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Result, call};
use crate::k8s::pages::{self, PageBudget};

const MOST_OBJECTS_IN_A_PAGE: u32 = 4000;

/// Lists page by page, and holds only what `keep` makes of each object.
///
/// A list across the cluster takes large pages, so only the commands can afford one.
pub async fn list<K: Resource + Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    params: ListParams,
    keep: impl FnMut(K) -> Option<T>,
) -> Result<Vec<T>> {
    list_as(api, params, keep).await
}

/// Like [`list`], but reads each object as an `S`, which may have only some of its fields.
pub async fn list_as<K: Resource + Clone, S: DeserializeOwned, T>(
    api: &Api<K>,
    params: ListParams,
    mut keep: impl FnMut(S) -> Option<T>,
) -> Result<Vec<T>> {
    let budget = match api.namespace() {
        Some(_) => PageBudget::SMALL,
        None => PageBudget::LARGE,
    };
    // An `Api` cannot be given another client, so the requests are built here.
    let listing = Listing {
        client: pages::sized(api.clone().into_client(), budget),
        resource: Request::new(api.resource_url()),
        params: params.limit(MOST_OBJECTS_IN_A_PAGE),
        is_of_metadata: K::metadata_api(),
    };
    let mut kept = Vec::new();
    let take = |json: &str| serde_json::from_str(json).map(|object| kept.extend(keep(object)));
    listing.for_each(take).await?;
    Ok(kept)
}

struct Listing {
    client: Client,
    resource: Request,
    params: ListParams,
    is_of_metadata: bool,
}

impl Listing {
    /// Hands over one object's JSON at a time, since a whole page of them takes far more room once parsed.
    async fn for_each(
        mut self,
        mut take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> Result<()> {
        let mut next = Some(self.ask_for_page());
        while let Some(reply) = next {
            let text = reply
                .await
                .map_err(|error| Error::NoAnswer(error.to_string()))??;
            let page: ObjectList<&RawValue> =
                serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
            // The API server makes the next page while this one is read.
            self.params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            next = self
                .params
                .continue_token
                .is_some()
                .then(|| self.ask_for_page());
            for item in page.items {
                take(item.get()).map_err(kube::Error::SerdeError)?;
            }
        }
        Ok(())
    }

    fn ask_for_page(&self) -> AbortOnDropHandle<Result<String>> {
        let request = if self.is_of_metadata {
            self.resource.list_metadata(&self.params)
        } else {
            self.resource.list(&self.params)
        };
        let client = self.client.clone();
        AbortOnDropHandle::new(tokio::spawn(call(async move {
            let request = request.map_err(kube::Error::BuildRequest)?;
            client.request_text(request).await
        })))
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc, time::Duration};

    use hyper::{Request, Response};
    use k8s_openapi::api::core::v1::Pod;
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::json;
    use url::form_urlencoded;

    use super::*;
    use crate::k8s::api::within;

    /// The sizes of the six pages of a list, from a server that takes `each` for an object.
    async fn pages(namespace: Option<&str>, each: Duration) -> Vec<u32> {
        let limits = Arc::new(Mutex::new(Vec::new()));
        let seen = limits.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let mut query = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            let (_, limit) = query.find(|(key, _)| key == "limit").unwrap();
            let (limit, mut seen) = (limit.parse().unwrap(), seen.lock());
            seen.push(limit);
            let more = (seen.len() < 6).then_some("more");
            let page = json!({"metadata": {"continue": more}, "items": []}).to_string();
            async move {
                tokio::time::sleep(each * limit).await;
                Ok::<_, Infallible>(Response::new(Body::from(page.into_bytes())))
            }
        });
        let pods = within::<Pod>(&Client::new(server, "default"), namespace);
        list(&pods, ListParams::default(), Some).await.unwrap();
        limits.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn pages_start_large_across_the_cluster_and_grow_while_they_come_quickly() {
        let (fast, slow) = (Duration::ZERO, Duration::from_millis(5));
        assert_eq!(pages(None, fast).await, [250, 500, 1000, 2000, 4000, 4000]);
        assert_eq!(pages(None, slow).await, [250, 500, 500, 500, 500, 500]);
        assert_eq!(
            pages(Some("shop"), fast).await,
            [25, 50, 100, 200, 400, 800]
        );
    }

    #[tokio::test]
    async fn a_later_page_that_fails_or_cannot_be_read_fails_the_whole_list() {
        let first = json!({"metadata": {"continue": "more"}, "items": [{}]});
        for (code, second, cause) in [
            (410, json!({"code": 410, "message": "too old"}), "too old"),
            (200, json!({"metadata": {}, "items": [7]}), "invalid type"),
        ] {
            let mut replies = [(200, first.clone()), (code, second)].into_iter();
            let server = tower::service_fn(move |_: Request<Body>| {
                let (code, page) = replies.next().unwrap();
                let body = Body::from(page.to_string().into_bytes());
                async move { Response::builder().status(code).body(body) }
            });
            let pods = within::<Pod>(&Client::new(server, "default"), None);
            let error = list(&pods, ListParams::default(), Some).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
