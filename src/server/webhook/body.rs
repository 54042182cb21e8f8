//! Reads request bodies within a fixed budget of memory.

use std::time::Duration;

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use futures::StreamExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

/// Escaping can grow a 3 MiB object sixfold, and an update carries two.
const MAX_REVIEW: u32 = 32 << 20;
/// Ordinary reviews have a budget of their own, so that huge ones cannot hold them up.
const ORDINARY_REVIEW: u32 = 256 << 10;
const ORDINARY_BUDGET: usize = 16 << 20;
const LARGE_BUDGET: usize = 48 << 20;
/// By now the API server has given up.
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Budget {
    ordinary: Semaphore,
    large: Semaphore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Rejection {
    #[error("the review is larger than 32 MiB")]
    TooLarge,
    #[error("too many reviews are in flight")]
    Overloaded,
    #[error("the review took over 10 s to arrive")]
    Slow,
    #[error("the body is not a review with a request.uid")]
    Unreadable,
}

impl Rejection {
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Unreadable => StatusCode::BAD_REQUEST,
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            ordinary: Semaphore::new(ORDINARY_BUDGET),
            large: Semaphore::new(LARGE_BUDGET),
        }
    }
}

impl Budget {
    /// The whole body, and its share of the budget.
    pub async fn read(&self, body: Body) -> Result<(Bytes, SemaphorePermit<'_>), Rejection> {
        let deadline = Instant::now() + DEADLINE;
        let declared = body.size_hint().exact();
        let size = u32::try_from(declared.unwrap_or(MAX_REVIEW.into())).ok();
        let size = size
            .filter(|size| *size <= MAX_REVIEW)
            .ok_or(Rejection::TooLarge)?;
        let pool = if size <= ORDINARY_REVIEW {
            &self.ordinary
        } else {
            &self.large
        };
        let Ok(Ok(share)) = timeout_at(deadline, pool.acquire_many(size)).await else {
            return Err(Rejection::Overloaded);
        };

        let mut bytes = Vec::new();
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = timeout_at(deadline, chunks.next())
            .await
            .map_err(|_| Rejection::Slow)?
        {
            let chunk = chunk.map_err(|_| Rejection::Unreadable)?;
            if bytes.len() + chunk.len() > size as usize {
                return Err(Rejection::TooLarge);
            }
            if declared == Some(chunk.len() as u64) {
                return Ok((chunk, share));
            }
            if declared.is_some() {
                bytes.reserve_exact(size as usize - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), share))
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures::stream;

    use super::*;

    const LIMIT: usize = MAX_REVIEW as usize;

    #[tokio::test]
    async fn the_limit_holds_whether_or_not_the_length_is_declared() {
        let budget = Budget::default();
        for (size, expected) in [(LIMIT, Ok(LIMIT)), (LIMIT + 1, Err(Rejection::TooLarge))] {
            let chunked = Body::from_stream(stream::iter([io::Result::Ok(vec![0; size])]));
            for body in [Body::from(vec![0; size]), chunked] {
                assert_eq!(
                    budget.read(body).await.map(|(bytes, _)| bytes.len()),
                    expected
                );
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_reviews_wait_for_each_other_and_ordinary_ones_do_not() {
        let budget = Budget::default();
        let _held = budget.read(vec![0; LIMIT].into()).await.unwrap();
        assert_eq!(
            budget.read(vec![0; LIMIT].into()).await.unwrap_err(),
            Rejection::Overloaded
        );
        assert!(budget.read("{}".into()).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_is_given_up() {
        let stalled = Body::from_stream(stream::pending::<io::Result<Vec<u8>>>());
        assert_eq!(
            Budget::default().read(stalled).await.unwrap_err(),
            Rejection::Slow
        );
    }
}
