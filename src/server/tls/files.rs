//! A pair that somebody else supplies, such as cert-manager, and may replace at any time.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, time::sleep};
use tracing::warn;

use crate::{config::text, k8s::certificate::Pair};

/// The kubelet swaps a mounted Secret through a symbolic link, which polling cannot miss.
const POLL: Duration = Duration::from_secs(2);

pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub authority: Option<PathBuf>,
}

impl Files {
    pub(super) fn read(&self) -> Result<Pair, String> {
        let read = |path: &Path| {
            text::read(path)
                .map(String::into_bytes)
                .map_err(|error| error.to_string())
        };
        let authority = self.authority.as_deref().map(read).transpose()?;
        Pair::parse(
            &read(&self.certificate)?,
            &read(&self.key)?,
            authority.as_deref(),
            jiff::Timestamp::now(),
        )
        .map_err(|why| format!("cannot serve {}: {why}", self.certificate.display()))
    }

    pub(super) async fn follow(self, offer: watch::Sender<Option<Arc<Pair>>>) {
        let mut reported = None;
        loop {
            sleep(POLL).await;
            match self.read() {
                Ok(pair) => {
                    reported = None;
                    if offer.borrow().as_deref() != Some(&pair) {
                        offer.send_replace(Some(pair.into()));
                    }
                }
                Err(why) if reported.as_ref() == Some(&why) => {}
                Err(why) => {
                    warn!("keeping the last good certificate: {why}");
                    reported = Some(why);
                }
            }
        }
    }
}
