//! Clouds, host names, permission modes, and what a token may do.

use anyhow::Result;
use lab::azure::{Claims, Cloud, Condition, Fault, LOOK_ALIKE_SUFFIX, Mode, Role};
use serde_json::json;

use super::{Case, Estate, Workstation, assert_says};

#[tokio::test]
async fn the_hosts_suffix_chooses_the_cloud() -> Result<()> {
    let desk = Workstation::new().await?;
    let estates = Cloud::ALL.map(|cloud| desk.estate_in(cloud).unwrap());
    for estate in &estates {
        estate
            .registry
            .set(|switches| switches.arm_audience = false);
    }
    let cloud = json!({
        "registrySuffix": Cloud::Custom.registry_suffix(),
        "authorityHost": Cloud::Custom.authority(),
        "registryAudience": Cloud::Custom.registry_audience(),
    });
    let cases = estates.each_ref().map(Estate::case);
    desk.expect_of(desk.check_of(&cases, json!({"cloud": cloud}))?, &cases)
        .await?;

    let [public, _, china, _] = &estates;
    let mut partner = china.case();
    partner.identity["authorityHost"] = "login.partner.microsoftonline.cn".into();
    let elsewhere = public.case_as(china.identity.clone());
    desk.expect(&[partner, elsewhere.fails(&["another cloud"])])
        .await?;
    let mut hosts = china.tenant.calls().into_iter().map(|call| call.host);
    assert!(hosts.any(|host| host == "login.partner.microsoftonline.cn"));
    Ok(())
}

#[tokio::test]
async fn a_hashed_registry_serves_images_at_its_global_and_its_regional_name() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let registry = estate.tenant.hashed_registry();
    registry.grant(&estate.application, Role::AcrPull);
    desk.lab.push(&registry, "shop/api:1").await?;
    for host in [registry.host.clone(), registry.regional_host()] {
        let cases = [estate.case().with("server", host)];
        let check = desk.check_of(&cases, json!({}))?;
        let reports = desk
            .expect_of(check.args(&["--image", "shop/api:1"]), &cases)
            .await?;
        assert_says(&reports[0].to_string(), &["is sha256:", "Listed 1"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_token_goes_to_no_look_alike_host_and_follows_no_redirect() -> Result<()> {
    let desk = Workstation::new().await?;
    let (at_entra, at_acr) = (desk.estate()?, desk.estate()?);
    let look_alike = format!("{}{LOOK_ALIKE_SUFFIX}", at_acr.registry.host);

    let mistaken = [at_acr.case().with("server", look_alike.as_str())];
    let output = desk.run(desk.check_of(&mistaken, json!({}))?).await?;
    assert_eq!(output.code, Some(2));
    assert_says(&output.stderr, &["is not an ACR login server"]);

    at_entra.tenant.fail(&Fault::Redirect(look_alike.clone()));
    at_acr.registry.fail(&Fault::Redirect(look_alike.clone()));
    let refuses = |estate: Estate| estate.case().fails(&["redirect", "HTTP 307"]);
    desk.expect(&[at_entra, at_acr].map(refuses)).await?;
    assert!(desk.lab.azure.calls_to(&look_alike).is_empty());
    Ok(())
}

#[tokio::test]
async fn the_claims_decide_whether_a_token_is_fit_to_hand_out() -> Result<()> {
    use Mode::{Abac, Legacy};
    use Role::{AcrDelete, AcrPull, AcrPush, RepositoryReader, RepositoryWriter};

    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let shaped = |claims, mode, roles: &[Role]| -> Case {
        let registry = estate.tenant.registry();
        registry.switch_to(mode);
        registry.set(|switches| switches.claims = claims);
        for &role in roles {
            registry.grant(&estate.application, role);
        }
        estate.case().with("server", registry.host)
    };
    let case = |mode, roles| shaped(Claims::Current, mode, roles);
    let scoped = |case: Case| case.with("repositories", json!(["shop/api"]));
    let withheld = ["withheld", "`repositories`", "pull-only identity"];
    let cannot_pull = ["cannot pull", "Repository Reader"];

    let reports = desk
        .expect(&[
            case(Abac, &[RepositoryReader]),
            scoped(case(Legacy, &[AcrPush])),
            scoped(case(Abac, &[RepositoryWriter])),
            scoped(shaped(Claims::Capitalised, Legacy, &[AcrPush])),
            shaped(Claims::Capitalised, Legacy, &[AcrPull]),
            case(Legacy, &[AcrPush]).with("allowPush", true),
            case(Abac, &[RepositoryWriter]).with("allowPush", true),
            case(Legacy, &[AcrPush]).fails(&withheld),
            case(Legacy, &[AcrPull, AcrDelete]).fails(&withheld),
            case(Abac, &[RepositoryWriter]).fails(&withheld),
            shaped(Claims::Capitalised, Legacy, &[AcrPush]).fails(&withheld),
            case(Abac, &[AcrPull]).fails(&cannot_pull),
            scoped(case(Abac, &[])).fails(&cannot_pull),
            scoped(case(Legacy, &[AcrDelete])).fails(&cannot_pull),
            case(Legacy, &[AcrDelete])
                .with("allowPush", true)
                .fails(&cannot_pull),
            shaped(Claims::Bare, Legacy, &[AcrPull]).ends("warning", &["unchecked"]),
            scoped(shaped(Claims::Bare, Legacy, &[AcrPush]))
                .ends("warning", &["do not say what they can do"]),
        ])
        .await?;
    assert_eq!(reports[0]["permissionMode"], "abac");
    for report in &reports[..5] {
        assert_eq!(report["rights"], json!(["pull", "metadata_read"]));
    }
    Ok(())
}

#[tokio::test]
async fn a_role_with_an_abac_condition_shows_only_when_its_repository_is_named() -> Result<()> {
    let desk = Workstation::new().await?;
    let estate = desk.estate()?;
    let shop = [Condition::StartsWith("shop/".into())];
    let registry = &estate.registry;
    registry.switch_to(Mode::Abac);
    registry.grant_where(&estate.application, Role::RepositoryWriter, &shop);
    desk.lab.push(registry, "shop/api:1").await?;

    let listing = |names| estate.case().with("repositories", names);
    desk.expect(&[
        estate.case().fails(&["limited to certain", "--image"]),
        listing(json!(["shop/api"])),
        listing(json!(["shop/api", "bank/api"])).fails(&["cannot pull bank/api on"]),
    ])
    .await?;

    let cases = [estate.case().ends("warning", &["whether it can push"])];
    let check = desk.check_of(&cases, json!({}))?;
    desk.expect_of(check.args(&["--image", "shop/api:1"]), &cases)
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_role_that_is_limited_to_the_granted_prefix_is_healthy() -> Result<()> {
    let desk = Workstation::new().await?;
    let [listing, blind] = [desk.estate()?, desk.estate()?];
    for Estate {
        registry,
        application,
        ..
    } in [&listing, &blind]
    {
        registry.switch_to(Mode::Abac);
        registry.grant_where(
            application,
            Role::RepositoryReader,
            &[Condition::StartsWith("shop/".into())],
        );
    }
    listing
        .registry
        .grant(&listing.application, Role::CatalogLister);
    let granted = |estate: &Estate, pattern| estate.case().with("repositories", [pattern]);
    desk.expect(&[
        granted(&listing, "shop/*"),
        granted(&listing, "bank/*").fails(&["cannot pull bank/"]),
        granted(&listing, "{namespace}/*").ends("warning", &["depends on the namespace"]),
        granted(&blind, "shop/*").ends("warning", &["Catalog Lister", "Pods still pull"]),
    ])
    .await?;
    Ok(())
}
