//! Names from the registry's catalog, however it is paged.

use anyhow::Result;
use lab::{
    Lab,
    azure::{CatalogSwitches, LOOK_ALIKE_SUFFIX, PageFault, Role},
    unique,
};
use serde_json::json;

#[tokio::test]
async fn every_page_is_read_and_a_bad_one_keeps_the_names_already_known() -> Result<()> {
    let lab = Lab::join().await?;
    let (tenant, mut server) = (lab.azure.tenant(), lab.local_server().await?);
    let (application, elsewhere) = (tenant.application(), unique("other") + LOOK_ALIKE_SUFFIX);
    let usual = CatalogSwitches::default;
    let own = ["shop/a", "shop/b-c", "shop/z"];
    let mut cases = Vec::new();
    for (switches, fault, warning) in [
        (
            usual(),
            PageFault::Malformed,
            "has a page that cannot be read",
        ),
        (
            CatalogSwitches {
                page_size: 30,
                ..usual()
            },
            PageFault::Endless,
            "has pages without end",
        ),
        (
            CatalogSwitches {
                ignores_punctuation: true,
                ..usual()
            },
            PageFault::Elsewhere(elsewhere.clone()),
            "puts its next page on another host",
        ),
    ] {
        let registry = tenant.registry();
        registry.set(|all| all.catalog = switches);
        registry.list(
            (0..120)
                .flat_map(|number| [format!("bank/{number}"), format!("shop-m/{number}")])
                .chain(own.map(Into::into)),
        );
        cases.push((registry, fault, warning));
    }
    let empty = [false, true].map(|empty_list| {
        let registry = tenant.registry();
        registry.set(|all| all.catalog.empty_list = empty_list);
        registry
    });
    let registries = cases.iter().map(|(registry, ..)| registry).chain(&empty);
    let entries: Vec<_> = registries
        .inspect(|registry| registry.grant(&application, Role::AcrPull))
        .map(|registry| json!({"server": registry.host, "repositories": ["shop/*"]}))
        .collect();
    let identity = server.files.service_principal(&application)?;
    server
        .start(
            json!({"registries": entries, "identities": {"default": identity}, "renewEvery": "3s"}),
        )
        .await?;

    let namespace = server.namespace(json!({})).await?;
    for (registry, fault, warning) in &cases {
        let is_listed = |secret: &lab::PullSecret| secret.scope_for(&registry.host) == own;
        server
            .secret(&namespace, "the prefix is listed", is_listed)
            .await?;
        registry.set(|all| all.catalog.fault = Some(fault.clone()));
        server
            .logged(&format!("{} {warning}", registry.host))
            .await?;
        server
            .secret(
                &server.namespace(json!({})).await?,
                "a newcomer gets the names",
                is_listed,
            )
            .await?;
    }
    assert!(lab.azure.calls_to(&elsewhere).is_empty());

    for registry in &empty {
        assert!(
            !server
                .logs()?
                .contains(&format!("catalog of {}", registry.host))
        );
        registry.list(["shop/new".into()]);
        server
            .secret(&namespace, "a new repository is found", |secret| {
                secret.covers(&registry.host, "shop/new")
            })
            .await?;
    }
    Ok(())
}
