//! As much of Blob Storage as `az acr build` uses: one upload, and one log.

use axum::{
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};

use super::{
    Azure, Directory,
    cloud::BLOB_HOST,
    http::{Request, not_found},
};
use crate::names::{guid, random};

#[derive(Default)]
pub(super) struct Blob {
    pub bytes: Vec<u8>,
    /// A log has the run's status once it is whole.
    pub complete: Option<&'static str>,
    signature: String,
}

impl Directory {
    /// The path of a new, empty one.
    pub(super) fn new_blob(&mut self) -> String {
        let path = format!("/builds/{}", guid());
        self.blobs.insert(
            path.clone(),
            Blob {
                signature: random(32),
                ..Blob::default()
            },
        );
        path
    }

    pub(super) fn signed_url(&self, path: &str) -> String {
        format!(
            "https://{BLOB_HOST}{path}?sv=2025-05-05&sr=b&sig={}",
            self.blobs[path].signature
        )
    }
}

pub(super) fn answer(azure: &Azure, request: &Request) -> Response {
    let mut directory = azure.directory();
    let found = directory.blobs.get_mut(request.path());
    let Some(blob) = found.filter(|blob| request.query.get("sig") == Some(&blob.signature)) else {
        return not_found();
    };
    let headers = [("etag", "\"0x1\""), ("x-ms-blob-type", "AppendBlob")];
    let complete = blob.complete.map(|status| [("x-ms-meta-Complete", status)]);
    let range = request.header("x-ms-range").and_then(|range| {
        let (first, last) = range.strip_prefix("bytes=")?.split_once('-')?;
        Some((
            first.parse::<usize>().ok()?,
            last.parse::<usize>()
                .ok()?
                .min(blob.bytes.len().checked_sub(1)?),
        ))
    });
    match (&request.method, range) {
        (&Method::PUT, _) => {
            blob.bytes = request.body.to_vec();
            (StatusCode::CREATED, headers).into_response()
        }
        (_, Some((first, last))) => {
            let range = [(
                "content-range",
                format!("bytes {first}-{last}/{}", blob.bytes.len()),
            )];
            (
                StatusCode::PARTIAL_CONTENT,
                headers,
                range,
                blob.bytes[first..=last].to_vec(),
            )
                .into_response()
        }
        (_, None) => (
            headers,
            complete,
            [("content-length", blob.bytes.len())],
            blob.bytes.clone(),
        )
            .into_response(),
    }
}
