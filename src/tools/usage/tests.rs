use serde_json::json;

use super::*;
use crate::{config::values, tools::finding::object};

const VALUES: &str = "
registries:
  - {server: a.azurecr.io, repositories: ['{namespace}/*', base/*, charts/web, pay/client]}
  - {server: docker.io, identity: hub, namespaces: [bank]}
argocd: {registries: [{server: a.azurecr.io, repositories: [apps/*, old/*]}]}";
const NAMESPACES: &str =
    "{shop: &in {pullkey/inject: enabled}, bank: *in, kube-system: *in, legacy: {}, argocd: {}}";
const OBJECTS: &str = "
- {kind: ServiceAccount, apiVersion: v1, metadata: {namespace: shop, name: vendor}, imagePullSecrets: [{name: theirs}]}
- kind: Deployment
  metadata: {namespace: shop, name: web}
  spec: {template: {spec: {containers: [{image: a.azurecr.io/shop/web:2}], initContainers: [{image: nginx}, {image: other.example/a}]}}}
- {kind: Deployment, metadata: {namespace: shop, name: bought}, spec: {template: {spec: {serviceAccountName: vendor, containers: [{image: b.azurecr.io/app}]}}}}
- {kind: CronJob, metadata: {namespace: shop, name: nightly}, spec: {jobTemplate: {spec: {template: {spec: {volumes: [{image: {reference: a.azurecr.io/bank/data}}]}}}}}}
- kind: Job
  metadata: {namespace: shop, name: nightly-1, ownerReferences: [{kind: CronJob, name: nightly, controller: true}]}
  spec: {template: {spec: {containers: [{image: a.azurecr.io/base/go}]}}}
- {kind: Job, metadata: {namespace: shop, name: done}, spec: {template: {spec: {containers: [{image: a.azurecr.io/gone}]}}}, status: {conditions: [{type: Failed, status: 'True'}]}}
- kind: Pod
  metadata: {namespace: shop, name: nightly-1-a, ownerReferences: [{kind: Job, name: nightly-1, controller: true}]}
  spec: {containers: [{image: a.azurecr.io/base/go}], imagePullSecrets: [{name: acr-pull}]}
- &old
  kind: Pod
  metadata: {namespace: shop, name: web-1-a, labels: {pod-template-hash: '1'}, ownerReferences: [{kind: ReplicaSet, name: web-1, controller: true}]}
  spec: {containers: [{image: a.azurecr.io/shop/web:1}]}
  status: &running {phase: Running}
- *old
- {kind: Pod, metadata: {namespace: legacy, name: app}, spec: {containers: [{image: a.azurecr.io/legacy/app}]}, status: *running}
- {kind: Pod, metadata: {namespace: kube-system, name: agent}, spec: {containers: [{image: a.azurecr.io/base/agent}]}}
- {kind: HelmRepository, metadata: {namespace: shop, name: charts}, spec: {url: 'oci://a.azurecr.io/charts'}}
- {kind: Application, metadata: {namespace: argocd, name: web}, spec: {source: {repoURL: a.azurecr.io/apps, chart: web}}}
";

fn answer(objects: &str, image: Option<&str>) -> UsageReport {
    let query = UsageQuery {
        policy: &values::grants_alone(VALUES).unwrap().into(),
        namespaces: &object(NAMESPACES),
        inventory: &Inventory::example(objects),
        image,
    };
    query.answer()
}

fn rows(report: &UsageReport) -> Vec<String> {
    let rows = report.workloads.iter();
    rows.map(|row| format!("{} {} {}", row.id, row.image, row.access))
        .collect()
}

#[test]
fn each_workloads_images_are_judged_with_the_problems_first() {
    let report = answer(OBJECTS, None);
    assert_eq!(
        rows(&report),
        [
            "shop/cronjob/nightly a.azurecr.io/bank/data notGranted",
            "kube-system/pod/agent a.azurecr.io/base/agent notOptedIn",
            "legacy/pod/app a.azurecr.io/legacy/app notOptedIn",
            "shop/deployment/web nginx notGranted",
            "shop/deployment/bought b.azurecr.io/app ownSecret",
            "shop/cronjob/nightly a.azurecr.io/base/go granted",
            "shop/deployment/web a.azurecr.io/shop/web:1 granted",
            "shop/deployment/web a.azurecr.io/shop/web:2 granted",
        ]
    );
    assert_eq!(
        json!(report.workloads[0]),
        json!({"namespace": "shop", "kind": "CronJob", "name": "nightly", "image": "a.azurecr.io/bank/data", "access": "notGranted"})
    );
    assert_eq!(
        report
            .workloads
            .iter()
            .filter(|row| row.lacks_credential)
            .count(),
        3
    );
    let [unaided, never_patched, old] = &report.findings[..] else {
        panic!("{:?}", report.findings)
    };
    unaided.assert(
        Status::Warning,
        "legacy/pod/app runs a.azurecr.io/legacy/app with no credential",
    );
    never_patched.assert(Status::Warning, "kube-system/pod/agent is never patched");
    old.assert(
        Status::Warning,
        "shop/deployment/web is granted a.azurecr.io/shop/web:1, but",
    );
    assert!(!report.is_covered() && answer("[]", None).is_covered());
}

#[test]
fn a_pattern_is_unused_unless_a_workload_or_flux_or_argo_cd_uses_it() {
    let report = answer(OBJECTS, None);
    let unused = report
        .unused
        .iter()
        .filter(|one| one.namespace != "kube-system");
    let unused: Vec<_> = unused
        .map(|one| format!("{} {}/{}", one.namespace, one.server, one.pattern))
        .collect();
    assert_eq!(
        unused,
        [
            "bank a.azurecr.io/bank/*",
            "bank a.azurecr.io/base/*",
            "bank a.azurecr.io/charts/web",
            "bank a.azurecr.io/pay/client",
            "bank docker.io/*",
            "shop a.azurecr.io/pay/client",
            "argocd:argocd a.azurecr.io/old/*",
        ]
    );
}

#[test]
fn it_says_who_runs_an_image_of_any_registry() {
    assert_eq!(
        rows(&answer(OBJECTS, Some("a.azurecr.io/shop/web"))).len(),
        2
    );
    let report = answer(OBJECTS, Some("other.example/a"));
    assert_eq!(
        rows(&report),
        ["shop/deployment/web other.example/a notGranted"]
    );
    assert!(report.is_covered() && report.unused.is_empty());
}

#[test]
fn pods_that_are_alike_take_no_more_room_than_one() {
    let pod = |index| {
        format!(
            "- {{kind: Pod, metadata: {{namespace: shop, name: db-{index}, ownerReferences: [{{kind: StatefulSet, name: db, controller: true}}]}}, spec: {{containers: [{{image: db}}]}}}}\n"
        )
    };
    let inventory = Inventory::example(&(0..100).map(pod).collect::<String>());
    assert_eq!(inventory.uses().count(), 1);
}
