//! How a test sets ARM up, and sees what it was asked.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ArmRole, ArmSwitches, Build, Subscription, journal_page};
use crate::azure::{Call, Endpoint, Fault, Principal, Tenant};

impl Tenant {
    pub const SUBSCRIPTION_NAME: &str = "Lab subscription";
    /// A second, empty resource group.
    pub const OTHER_RESOURCE_GROUP: &str = "identities(lab)";

    pub fn authorise(&self, principal: &Principal, role: ArmRole) {
        self.arm(|arm| arm.roles.insert(principal.object_id.clone(), role));
    }

    /// Adds an AKS cluster whose API server is `host`, and returns its kubelet identity.
    pub fn aks_cluster(&self, name: &str, host: &str) -> Principal {
        let (kubelet, cluster) = self.aks_cluster_in(&self.subscription, name, host);
        self.arm(|arm| arm.clusters.push(cluster));
        kubelet
    }

    /// The kubelet identity and the resource, for [`super::OtherSubscription`].
    pub fn aks_cluster_in(&self, subscription: &str, name: &str, host: &str) -> (Principal, Value) {
        let kubelet = self.managed_identity();
        let cluster = json!({
            // AKS writes this segment in lower case.
            "id": format!("/subscriptions/{}/resourcegroups/{}/providers/Microsoft.ContainerService/managedClusters/{name}", subscription, Self::RESOURCE_GROUP),
            "name": name,
            "properties": {
                "fqdn": host,
                "identityProfile": {"kubeletidentity": {"clientId": kubelet.client_id, "objectId": kubelet.object_id, "resourceId": kubelet.resource_id}},
            }, });
        (kubelet, cluster)
    }

    pub fn set_arm(&self, change: impl FnOnce(&mut ArmSwitches)) {
        self.arm(|arm| change(&mut arm.switches));
    }

    /// Makes ARM fail for this tenant, until [`Self::recover_arm`].
    pub fn fail_arm(&self, fault: &Fault) {
        self.azure
            .0
            .faults
            .set(&journal_page(&self.id), &[Endpoint::Management], fault);
    }

    pub fn recover_arm(&self) {
        self.azure.0.faults.clear(&journal_page(&self.id));
    }

    pub fn arm_calls(&self) -> Vec<Call> {
        self.azure.0.journal.calls(&journal_page(&self.id))
    }

    /// The path of every attempt to change something.
    pub fn arm_writes(&self) -> Vec<String> {
        self.arm(|arm| arm.writes.clone())
    }

    pub fn builds(&self) -> Vec<Build> {
        self.arm(|arm| arm.builds.clone())
    }

    /// All that exists in the tenant, to compare with another time.
    pub fn inventory(&self) -> BTreeSet<String> {
        let (directory, mut all) = (self.azure.directory(), BTreeSet::new());
        for principal in directory
            .principals
            .values()
            .filter(|one| one.tenant == self.id)
        {
            all.insert(format!("principal {}", principal.name));
            all.extend(
                principal
                    .federated_credentials
                    .iter()
                    .map(|one| format!("credential {} of {}", one.name, principal.name)),
            );
        }
        for registry in directory
            .registries
            .values()
            .filter(|one| one.tenant == self.id)
        {
            let roles = registry
                .assignments
                .iter()
                .map(|one| format!("role {:?} {}", one.role, one.name));
            let parts = roles
                .chain(
                    registry
                        .named_tokens
                        .keys()
                        .map(|name| format!("token {name}")),
                )
                .chain(
                    registry
                        .scope_maps
                        .keys()
                        .map(|name| format!("scope map {name}")),
                )
                .chain(
                    registry
                        .catalog
                        .iter()
                        .map(|name| format!("repository {name}")),
                )
                .chain(
                    registry
                        .manifests
                        .iter()
                        .map(|(name, digest)| format!("image {name}@{digest}")),
                );
            all.extend(parts.map(|part| format!("{part} in {}", registry.name)));
        }
        all
    }

    fn arm<T>(&self, with: impl FnOnce(&mut Subscription) -> T) -> T {
        with(
            self.azure
                .directory()
                .subscriptions
                .entry(self.id.clone())
                .or_default(),
        )
    }
}
