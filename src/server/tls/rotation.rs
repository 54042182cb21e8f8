//! Moves from one pair to the next without a moment in which the API server distrusts us.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{
    sync::{SetOnce, watch},
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::bundle;
use crate::{
    k8s::{api, certificate::Pair, watch::follow},
    rules::{MANAGER, time::until},
    server::context::Context,
};

/// How long a new CA stands in the registration before it is relied on.
const OVERLAP: Duration = Duration::from_secs(30);
const RECHECK: Duration = Duration::from_secs(2);
/// Helm creates the registration last, so a short wait for it is normal.
const REPORT_AFTER: Duration = Duration::from_secs(10);

/// The pair that new connections get.
#[derive(Debug, Default)]
pub struct Serving(RwLock<Option<Arc<Pair>>>);

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().as_ref()?.key.clone())
    }
}

pub struct Rotation {
    pub context: Arc<Context>,
    pub serving: Arc<Serving>,
    pub trusted: Arc<SetOnce<()>>,
}

type Offered = watch::Receiver<Option<Arc<Pair>>>;
type Registration = watch::Receiver<Option<MutatingWebhookConfiguration>>;

impl Rotation {
    pub async fn run(self, mut offered: Offered) {
        let first = offered
            .wait_for(Option::is_some)
            .await
            .map(|pair| pair.clone());
        let Ok(Some(current)) = first else {
            return;
        };
        self.serve(&current);
        if current.authorities.is_empty() {
            return self.serve_each(offered).await;
        }
        let api = Api::all(self.context.client.clone());
        let rotate = |registration| self.rotate(current, offered, registration);
        follow(api, &self.context.replica.name, rotate).await;
    }

    async fn rotate(
        &self,
        mut current: Arc<Pair>,
        mut offered: Offered,
        mut registration: Registration,
    ) {
        let mut next = current.clone();
        // Since when the registration has, or has not, held the CAs of both.
        let (mut registered, mut since, mut reported) = (false, Instant::now(), false);
        loop {
            let result = self.register(&mut registration, &current, &next).await;
            if result.is_ok() != registered {
                (registered, since, reported) = (result.is_ok(), Instant::now(), false);
            }
            if registered {
                self.trusted.set(()).ok();
            }
            if let Err(why) = result
                && since.elapsed() >= REPORT_AFTER
                && !std::mem::replace(&mut reported, true)
            {
                warn!(
                    "cannot put the CA in MutatingWebhookConfiguration {}: {why}",
                    self.context.replica.name
                );
            }
            let overlap = registered.then(|| since.elapsed());
            if next != current && may_switch(&current, &next, overlap, Timestamp::now()) {
                current = next.clone();
                self.serve(&current);
            }
            tokio::select! {
                Ok(()) = offered.changed() => {
                    next = offered.borrow_and_update().clone().unwrap_or(next);
                    since = Instant::now();
                }
                Ok(()) = registration.changed() => {}
                () = sleep(RECHECK) => {}
            }
        }
    }

    /// For when somebody else looks after the registration.
    async fn serve_each(&self, mut offered: Offered) {
        self.trusted.set(()).ok();
        while offered.changed().await.is_ok() {
            offered.borrow().iter().for_each(|pair| self.serve(pair));
        }
    }

    /// `Ok` only if the registration, as last seen, trusts both pairs.
    async fn register(
        &self,
        registration: &mut Registration,
        current: &Pair,
        next: &Pair,
    ) -> Result<(), String> {
        let mut authorities = current.authorities.clone();
        authorities.retain(|ca| !next.authorities.contains(ca));
        authorities.splice(..0, next.authorities.clone());
        let missing = "it does not exist; install the chart, or pass --tls-cert and --tls-key";
        let seen = registration.borrow_and_update().clone().ok_or(missing)?;
        let Some(patch) = bundle::patch(&seen, &authorities, Timestamp::now()) else {
            return Ok(());
        };
        let api = Api::<MutatingWebhookConfiguration>::all(self.context.client.clone());
        let params = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        let (name, patch) = (&self.context.replica.name, Patch::Strategic(patch));
        let patched = api::call(api.patch(name, &params, &patch)).await;
        patched.map_err(|error| error.to_string())?;
        info!("put the CA in the webhook registration");
        // Time for the watch to show it, and a brake on a fight with another writer.
        sleep(RECHECK / 8).await;
        Err("something keeps removing it".into())
    }

    fn serve(&self, pair: &Arc<Pair>) {
        *self.serving.0.write() = Some(pair.clone());
        let expiry = &self.context.metrics.certificate_expiry;
        expiry.set(pair.expires_at.as_second());
        info!("serving a certificate that expires at {}", pair.expires_at);
    }
}

/// `registered` is for how long the registration has trusted both pairs.
fn may_switch(current: &Pair, next: &Pair, registered: Option<Duration>, now: Timestamp) -> bool {
    let left = until(current.expires_at, now);
    next.authorities == current.authorities
        || left.is_zero()
        || registered.is_some_and(|overlap| overlap >= OVERLAP.min(left / 3))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;
    use serde_json::json;

    use super::*;
    use crate::{
        k8s::certificate::issue,
        server::simulation::{ApiFault, Simulation, context_on},
    };

    /// From a CA of its own, and good for an hour.
    fn pair(now: Timestamp) -> Pair {
        let issued = issue("a.b.svc", now, Duration::from_hours(1)).unwrap();
        let key = issued.key.expose_secret().as_bytes();
        let authority = Some(issued.authority.as_bytes());
        Pair::parse(issued.certificate.as_bytes(), key, authority, now).unwrap()
    }

    fn trusting(pairs: &[&Pair]) -> MutatingWebhookConfiguration {
        let authorities = pairs.iter().flat_map(|pair| &pair.authorities);
        let blocks: Vec<_> = authorities
            .map(|ca| pem::Pem::new("CERTIFICATE", ca.to_vec()))
            .collect();
        let bundle = k8s_openapi::ByteString(pem::encode_many(&blocks).into());
        let webhook = json!({"name": "pods", "clientConfig": {"caBundle": bundle}});
        serde_json::from_value(json!({"webhooks": [webhook]})).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_ca_is_served_only_after_thirty_unbroken_seconds_in_the_registration() {
        let api = Simulation::new().api.clone();
        api.fail(|_| Some(ApiFault::Status(500)));
        let [old, new] = [(); 2].map(|()| Arc::new(pair(Timestamp::now())));
        let rotation = Rotation {
            context: context_on(&api),
            serving: Arc::default(),
            trusted: Arc::default(),
        };
        let (offer, offered) = watch::channel(Some(old.clone()));
        let (registered, registration) = watch::channel(Some(trusting(&[&old])));
        let serves_after = async |seconds, pair: &Arc<Pair>| {
            sleep(Duration::from_secs(seconds)).await;
            rotation.serving.0.read().as_ref() == Some(pair)
        };
        let story = async {
            assert!(serves_after(1, &old).await && rotation.trusted.initialized());
            assert_eq!(api.take_calls(), [""; 0]);

            // This API server fails every call, so the new CA does not get in.
            offer.send_replace(Some(new.clone()));
            assert!(serves_after(120, &old).await);
            assert_eq!(api.take_calls()[..2], ["PATCH pullkey"; 2]);

            // It gets in, and somebody removes it just before the overlap is over.
            registered.send_replace(Some(trusting(&[&new, &old])));
            assert!(serves_after(29, &old).await);
            registered.send_replace(Some(trusting(&[&old])));
            assert!(serves_after(5, &old).await);

            registered.send_replace(Some(trusting(&[&new, &old])));
            assert!(serves_after(29, &old).await);
            assert!(serves_after(4, &new).await);
        };
        rotation.serve(&old);
        tokio::select! {
            () = rotation.rotate(old.clone(), offered, registration) => panic!("the rotation ended"),
            () = story => {}
        }
    }

    #[test]
    fn a_pair_from_a_new_ca_waits_out_the_overlap_unless_the_old_one_is_running_out() {
        let now = Timestamp::now();
        let (current, next) = (pair(now), pair(now));
        let may = |registered: Option<u64>, now| {
            may_switch(&current, &next, registered.map(Duration::from_secs), now)
        };
        assert!(!may(None, now) && !may(Some(29), now) && may(Some(30), now));
        assert!(may(Some(5), current.expires_at - Duration::from_secs(15)));
        assert!(may(None, current.expires_at));
    }
}
