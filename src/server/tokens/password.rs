//! A static identity's password, which is read from its file again and again.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::sleep;
use tracing::{info, warn};

use super::refreshed::Refreshed;
use crate::{
    azure::entra,
    clock,
    config::{RegistryIdentity, Static, credentials::read_password},
    rules::{
        secret::{
            credential::{Credential, Lifetime},
            entitlement::{Entitlement, Signer},
            offer::{CredentialOffer, Progress},
        },
        time::{later, whole_seconds},
    },
    server::context::{Change, Context},
};

/// The kubelet swaps a mounted Secret through a symbolic link, which polling cannot miss.
const POLL: Duration = Duration::from_secs(2);
/// A static entry counts as lasting as long as an ACR token, so that it is looked after like one.
const LIFE: Duration = Duration::from_hours(3);

pub struct StaticIdentity {
    context: Arc<Context>,
    identity: Arc<RegistryIdentity>,
    source: Static,
    pub cell: Mutex<Refreshed<Password>>,
}

pub struct Password {
    text: SecretString,
    signer: Signer,
    read_at: Timestamp,
}

impl StaticIdentity {
    pub fn new(context: &Arc<Context>, identity: &Arc<RegistryIdentity>, source: &Static) -> Self {
        let this = Self {
            context: context.clone(),
            identity: identity.clone(),
            source: source.clone(),
            cell: Mutex::default(),
        };
        this.read();
        this
    }

    pub fn signer(&self) -> Signer {
        let cell = self.cell.lock();
        cell.value
            .as_ref()
            .map_or(Signer::Static(None), |last| last.signer.clone())
    }

    pub fn offer(&self, entitlement: &Entitlement) -> CredentialOffer {
        let cell = self.cell.lock();
        let last = cell
            .value
            .as_ref()
            .filter(|last| last.signer == entitlement.signer);
        let credential = last.map(|last| {
            // A password whose file has gone is not handed out for ever.
            let issued_at = whole_seconds(if cell.is_failing() {
                last.read_at
            } else {
                clock::now()
            });
            Arc::new(Credential {
                server: self.identity.server.clone(),
                terms: entitlement.terms(),
                lifetime: Lifetime {
                    issued_at,
                    expires_at: later(issued_at, LIFE),
                },
                names: Vec::new(),
                username: self.source.username.clone(),
                password: last.text.clone(),
                paths: [].into(),
            })
        });
        CredentialOffer {
            credential,
            progress: Progress::Resting,
            problem: cell.problem.clone(),
        }
    }

    /// Never returns.
    pub async fn keep(&self) {
        loop {
            sleep(POLL).await;
            self.read();
        }
    }

    fn read(&self) {
        let (registry, identity) = (&*self.identity.server, &*self.identity.identity_name);
        let (read, before) = (read_password(&self.source.password_file), self.signer());
        let mut cell = self.cell.lock();
        match read.map_err(entra::misconfigured) {
            Ok(text) => {
                let signer = Signer::of_login(&self.source.username, &text);
                let is_another = cell.has_been_tried() && signer != before;
                let read_at = clock::now();
                if !cell.succeed(
                    Password {
                        text,
                        signer,
                        read_at,
                    },
                    None,
                ) && !is_another
                {
                    return;
                }
                info!(registry, identity, "read a new password");
            }
            Err(problem) => {
                self.context
                    .metrics
                    .token_request(registry, Some(problem.kind));
                let (is_news, _) = cell.fail(problem.clone().into(), POLL);
                match cell.value {
                    _ if !is_news => return,
                    Some(_) => warn!(
                        registry,
                        identity, "keeping the last good password: {problem}"
                    ),
                    None => warn!(registry, identity, "there is no password: {problem}"),
                }
            }
        }
        self.context
            .announce(Change::Identity(self.identity.clone()));
    }
}
