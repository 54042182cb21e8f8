//! Sizes the pages of a list by bytes, where the API server only counts objects.
//!
//! No fixed count will do. A page is held whole, and a tenant can make an object hold 1 MiB. But
//! for each page etcd counts every key that is left, so with small pages a long list outlives its
//! `continue` token and starts again for ever.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{Request, Response};
use kube::{Client, client::Body};
use tokio::time::Instant;
use tower::{BoxError, service_fn};

/// How large the pages of a list may be.
#[derive(Clone, Copy)]
pub struct PageBudget {
    first_objects: usize,
    /// The size that pages are steered towards.
    usual_bytes: usize,
    /// After a page that took longer than this, the next has no more objects.
    slow_after: Duration,
}

impl PageBudget {
    /// What a replica's memory can afford.
    pub const SMALL: Self = Self {
        first_objects: 25,
        usual_bytes: 512 << 10,
        slow_after: Duration::MAX,
    };

    /// For a command that lists the whole cluster, which is quick only with few pages.
    pub const LARGE: Self = Self {
        first_objects: 250,
        usual_bytes: 64 << 20,
        // Over a slow link, a page of twice the size is then still well within a call's deadline.
        slow_after: Duration::from_secs(2),
    };

    /// A larger page is dropped unread, and asked for again with fewer objects.
    const fn most_bytes(self) -> usize {
        4 * self.usual_bytes
    }

    /// The limit at most doubles, since one small page says little about the next.
    fn next_limit(self, limit: usize, bytes: usize, took: Duration) -> usize {
        let most = if took > self.slow_after {
            limit
        } else {
            2 * limit
        };
        (limit.saturating_mul(self.usual_bytes) / bytes.max(1)).clamp(1, most)
    }
}

/// A client for one list or one watch. It takes a request's `limit` as the most, and lowers it as needed.
pub fn sized(client: Client, budget: PageBudget) -> Client {
    let namespace = client.default_namespace().to_owned();
    let objects = Arc::new(AtomicUsize::new(budget.first_objects));
    let service = service_fn(move |request| send(client.clone(), budget, objects.clone(), request));
    Client::new(service, namespace)
}

async fn send(
    client: Client,
    budget: PageBudget,
    objects: Arc<AtomicUsize>,
    request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let pairs = request.uri().query().unwrap_or_default().split('&');
    let (limit, rest): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with("limit="));
    let asked = limit.iter().find_map(|pair| pair.strip_prefix("limit="));
    let Some(most_objects) = asked.map(str::parse).transpose()? else {
        return Ok(client.send(request).await?);
    };
    let unlimited = format!("{}?{}", request.uri().path(), rest.join("&"));
    let (head, _) = request.into_parts();
    loop {
        let limit = objects.load(Relaxed).min(most_objects);
        let mut request = Request::from_parts(head.clone(), Body::empty());
        *request.uri_mut() = format!("{unlimited}&limit={limit}").parse()?;
        let sent_at = Instant::now();
        let (head, body) = client.send(request).await?.into_parts();
        // One object has to be taken as it is, and etcd bounds it.
        let most = if limit == 1 {
            usize::MAX
        } else {
            budget.most_bytes()
        };
        match Limited::new(body, most).collect().await {
            Ok(page) => {
                let page = page.to_bytes();
                objects.store(
                    budget.next_limit(limit, page.len(), sent_at.elapsed()),
                    Relaxed,
                );
                return Ok(Response::from_parts(head, page.into()));
            }
            Err(error) if error.is::<LengthLimitError>() => {
                objects.store(limit.div_ceil(8), Relaxed);
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashMap, convert::Infallible};

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::{Api, ResourceExt, api::ListParams};
    use serde_json::json;
    use url::form_urlencoded;

    use super::*;

    const MOST_BYTES: usize = PageBudget::SMALL.most_bytes();

    struct Listing {
        requests: usize,
        largest_page: usize,
    }

    /// Lists objects of these sizes, and checks that each arrives once, in order.
    async fn list(sizes: Vec<usize>, limit: u32) -> Listing {
        let (total, requests) = (sizes.len(), Arc::new(AtomicUsize::new(0)));
        let counter = requests.clone();
        let server = service_fn(move |request: Request<Body>| {
            counter.fetch_add(1, Relaxed);
            let query: HashMap<_, _> =
                form_urlencoded::parse(request.uri().query().unwrap().as_bytes()).collect();
            assert_eq!(query["fieldSelector"], "a=&limit=1");
            let start = query.get("continue").map_or(0, |at| at.parse().unwrap());
            let end = total.min(start + query["limit"].parse::<usize>().unwrap());
            let items: Vec<_> = (start..end)
                .map(|at| {
                    let data = "a".repeat(sizes[at]);
                    format!(r#"{{"metadata":{{"name":"{at}"}},"data":{{"a":"{data}"}}}}"#)
                })
                .collect();
            let metadata = json!({"continue": (end < total).then(|| end.to_string())});
            let page = format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, items.join(","));
            async { Ok::<_, Infallible>(Response::new(Body::from(page.into_bytes()))) }
        });
        let api = Api::<ConfigMap>::all(sized(Client::new(server, "default"), PageBudget::SMALL));
        let mut params = ListParams::default().fields("a=&limit=1").limit(limit);
        let (mut names, mut largest_page) = (Vec::new(), 0);
        while names.len() < total {
            let page = api.list(&params).await.unwrap();
            let size = |item: &ConfigMap| item.data.as_ref().unwrap()["a"].len();
            largest_page = largest_page.max(page.iter().map(size).sum());
            names.extend(page.iter().map(|item| item.name_any().parse().ok()));
            params.continue_token = page.metadata.continue_;
        }
        assert!(names.into_iter().eq((0..total).map(Some)));
        Listing {
            requests: requests.load(Relaxed),
            largest_page,
        }
    }

    #[tokio::test]
    async fn ten_thousand_usual_objects_take_few_requests() {
        assert_eq!(list(vec![4700; 10_000], 200).await.requests, 93);
    }

    #[test]
    fn a_command_still_takes_thousands_of_large_secrets_at_once() {
        let next = |budget: PageBudget| budget.next_limit(2000, 2000 * 16_000, Duration::ZERO);
        assert_eq!(
            (next(PageBudget::LARGE), next(PageBudget::SMALL)),
            (4000, 32)
        );
    }

    #[tokio::test]
    async fn no_page_has_more_objects_than_the_watch_asks_for() {
        for limit in [10, 40] {
            assert_eq!(list(vec![1; 200], limit).await.largest_page, limit as usize);
        }
    }

    #[tokio::test]
    async fn huge_objects_come_a_few_at_a_time_and_the_pages_grow_again_afterwards() {
        let sizes = [vec![100; 1000], vec![900_000; 30], vec![100; 1000]].concat();
        let listing = list(sizes, 200).await;
        assert!(listing.largest_page <= MOST_BYTES);
        assert!(listing.requests < 60, "{}", listing.requests);
    }

    #[tokio::test]
    async fn one_object_above_the_bound_still_arrives() {
        let listing = list(vec![100, 2 * MOST_BYTES, 100], 200).await;
        assert_eq!(listing.largest_page, 2 * MOST_BYTES);
    }
}
