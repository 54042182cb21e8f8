//! Ways in which real subscriptions differ from the plain case.

use anyhow::Result;
use lab::{
    Lab,
    azure::{LOOK_ALIKE_SUFFIX, Mode, OtherSubscription, Role},
};
use serde_json::Value;

use super::{
    User,
    clients::{assert_az_parses, az_lines},
};
use crate::check::assert_says;

#[tokio::test]
async fn a_user_without_mfa_is_given_the_login_that_mends_it() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.tenant.set_arm(|arm| arm.demands_mfa = true);
    let refused = user.try_setup(&["--yes"]).await?;
    assert_eq!(refused.code, Some(1));
    let login = format!(
        "az login --tenant={} --scope=https://management.azure.com/.default --claims-challenge=eyJ",
        user.tenant.id
    );
    assert_says(&refused.stderr, &["multi-factor", "az logout", &login]);
    assert_az_parses(az_lines(&refused.stderr)).await
}

#[tokio::test]
async fn a_policy_on_regions_is_quoted_and_met_with_a_location() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.tenant
        .set_arm(|arm| arm.only_location = Some("swedencentral"));
    let refused = user.try_setup(&["--yes"]).await?.stderr;
    assert_says(
        &refused,
        &[
            "--location",
            "ARM says: The request PUT",
            "RequestDisallowedByPolicy",
        ],
    );
    for tool in ["az", "terraform"] {
        assert_says(
            &user
                .setup(&["--location=swedencentral", "--emit", tool])
                .await?
                .stdout,
            &["swedencentral"],
        );
    }
    user.setup(&["--location", "Sweden Central"])
        .await
        .map(drop)
}

#[tokio::test]
async fn a_registry_with_no_mode_is_a_legacy_one() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    user.tenant.set_arm(|arm| arm.omits_legacy_mode = true);
    user.setup(&[]).await?;
    assert_eq!(user.roles(), [Role::AcrPull]);
    Ok(())
}

#[tokio::test]
async fn a_condition_that_arm_would_refuse_changes_nothing() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Abac).await?;
    let flags: Vec<_> = (0..70)
        .map(|index| format!("--repository=shop/service-number-{index:02}"))
        .collect();
    let args = |count| -> Vec<_> {
        flags[..count]
            .iter()
            .map(String::as_str)
            .chain(["--team=shop"])
            .collect()
    };
    user.is_refused(&args(70), 2, &["Azure allows 8192", "shop/*"])
        .await?;
    user.setup(&args(60)).await.map(drop)
}

#[tokio::test]
async fn other_subscriptions_neither_stop_the_search_nor_confuse_it() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let [closed, other] =
        ["1", "2"].map(|digit| format!("{}-1111-1111-1111-111111111111", digit.repeat(8)));
    let own = user.tenant.aks_cluster("prod", "prod.example");
    let (far, clusters): (Vec<_>, Vec<_>) = ["prod", "edge"]
        .iter()
        .map(|name| user.tenant.aks_cluster_in(&other, name, "other.example"))
        .unzip();
    user.tenant.set_arm(|arm| {
        arm.other_subscriptions = vec![
            OtherSubscription {
                id: closed.clone(),
                clusters: None,
            },
            OtherSubscription {
                id: other,
                clusters: Some(clusters),
            },
        ];
    });
    user.is_refused(&["--kubelet-identity=prod"], 2, &["several resources"])
        .await?;
    for (name, kubelet) in [("prod", &own), ("edge", &far[1])] {
        let args = [
            "--kubelet-identity",
            name,
            "--subscription",
            &user.tenant.subscription,
            "--dry-run",
            "--output=json",
        ];
        let plan: Value = serde_json::from_str(&user.setup(&args).await?.stdout)?;
        assert_eq!(plan["plan"]["identity"]["clientId"], kubelet.client_id);
    }
    let missing = user.command_for("nosuch", &[])?.failure().await?;
    assert_says(
        &missing,
        &["Found no registry", "1 could not be read", &closed],
    );
    Ok(())
}

#[tokio::test]
async fn an_operation_is_not_followed_away_from_arm() -> Result<()> {
    let user = User::owner(&Lab::join().await?, Mode::Legacy).await?;
    let elsewhere = format!("{}{LOOK_ALIKE_SUFFIX}", user.registry.host);
    user.tenant
        .set_arm(|arm| arm.operation_host = Some(elsewhere.clone()));
    user.forget_the_image()?;
    assert_says(
        &user.try_setup(&["--install", "--yes"]).await?.stderr,
        &["another host"],
    );
    assert!(user.lab.azure.calls_to(&elsewhere).is_empty());
    Ok(())
}
