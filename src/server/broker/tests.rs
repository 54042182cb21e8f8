use std::fs;

use tokio::time::timeout;

use super::{state::Outcome, *};
use crate::{
    rules::{credential::Credential, status::Census},
    server::harness::Harness,
};

impl Broker {
    /// Takes `credential` as if a renewal had brought it.
    pub fn hold(self: &Arc<Self>, grant: &Arc<Grant>, credential: Credential) {
        let key = Key::of(grant, None).unwrap();
        let slot = self.slots.lock()[&key].clone();
        let renewal = Renewal {
            broker: self.clone(),
            grant: grant.clone(),
            key,
            slot,
        };
        renewal.publish(Outcome {
            credential: Some(credential.into()),
            ..Outcome::default()
        });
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
        let offer = server
            .broker
            .offer(&server.context.settings.grants[0], None, Timestamp::now());
        assert!(offer.problem.unwrap().message.contains(complaint));
    }
    let text = server.context.metrics.render(&Census::default()).unwrap();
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
            .want(&server.context.settings.grants[0], Some(requester));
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
