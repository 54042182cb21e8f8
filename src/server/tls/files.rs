//! A pair that somebody else supplies, such as cert-manager, and may replace at any time.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::watch, time::sleep};
use tracing::warn;

use crate::{config::text, k8s::certificate::Pair, rules::problem::LastComplaint};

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
        let mut complaint = LastComplaint::default();
        loop {
            sleep(POLL).await;
            let read = self.read();
            let is_news = complaint.is_news(read.as_ref().err().cloned());
            match read {
                Ok(pair) if offer.borrow().as_deref() != Some(&pair) => {
                    offer.send_replace(Some(pair.into()));
                }
                Err(why) if is_news => warn!("keeping the last good certificate: {why}"),
                Ok(_) | Err(_) => {}
            }
        }
    }
}
