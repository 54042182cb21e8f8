use std::fs;

use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    state::{Minted, Outcome},
    *,
};
use crate::{
    azure::acr::Token,
    rules::secret::health::SecretCounts,
    server::harness::{ANYBODY, Harness},
};

impl Broker {
    /// Gives each slot the token that `mint` makes for it, as if an attempt had brought that.
    pub fn answer(&self, mint: impl Fn(&Grant) -> Option<Token>) {
        let slots: Vec<_> = self.slots.lock().values().cloned().collect();
        for slot in slots {
            if let Some(token) = mint(&slot.key.grant) {
                let application = self.logins[slot.key.grant.id].application.lock().clone();
                let minted = Some(Arc::new(Minted { token, application }));
                slot.publish(
                    self,
                    Outcome {
                        minted,
                        ..Outcome::default()
                    },
                );
            }
        }
    }

    pub fn set_catalog(&self, names: &Catalog) {
        self.logins
            .iter()
            .for_each(|login| login.catalog.lock().clone_from(names));
    }

    /// What each token that has been wanted would be asked for.
    pub fn wanted(&self) -> Vec<Grant> {
        self.slots
            .lock()
            .keys()
            .map(|key| key.grant.clone())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_tried_again_and_again_but_announced_only_when_it_changes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "token").unwrap();
    let mut server = Harness::new(&format!(
        "{{registries: [{{server: a.azurecr.io}}], \
          identities: {{default: {{type: workloadIdentity, tokenFile: {}}}}}}}",
        file.path().display()
    ));
    let mut changes = server.writer.offer_changes();

    for (text, complaint) in [("", "is empty"), ("a\nb", "has several lines")] {
        fs::write(&file, text).unwrap();
        timeout(Duration::from_mins(10), &mut server.renewing)
            .await
            .unwrap_err();
        assert!(matches!(changes.try_recv(), Ok(Change::Grant(_))));
        assert!(changes.is_empty());
        let offer = server.broker.offer(
            &server.context.settings.grants[0],
            &[],
            ANYBODY,
            Timestamp::now(),
        );
        assert!(offer.problem.unwrap().message.contains(complaint));
    }
    let text = server
        .context
        .metrics
        .render(&SecretCounts::default())
        .unwrap();
    assert!(lab::Metrics { text }.count("pullkey_token_requests_total", &[]) >= 20);
}

#[tokio::test(start_paused = true)]
async fn a_namespaces_own_credential_is_tried_once_for_each_time_that_it_is_wanted() {
    let mut server = Harness::new(
        "{registries: [{server: a.azurecr.io}], identities: {default: {type: namespace}}}",
    );
    let binding = Binding {
        client_id: uuid::Uuid::nil().to_string(),
        tenant: None,
    };
    let requester = Requester {
        namespace: "shop",
        uid: "1",
        binding: Some(&binding),
    };
    let mut changes = server.writer.offer_changes();

    for _ in 0..2 {
        server
            .broker
            .want(&server.context.settings.grants[0], &[], requester, false);
        timeout(Duration::from_mins(10), &mut server.renewing)
            .await
            .unwrap_err();
        assert_eq!(server.calls(), ["POST shop/serviceaccounts/acr-pull/token"]);
        assert!(matches!(changes.try_recv(), Ok(Change::Namespace(name)) if &*name == "shop"));
    }
    timeout(Duration::from_hours(1), &mut server.renewing)
        .await
        .unwrap_err();
    assert!(server.broker.slots.lock().is_empty());
}
