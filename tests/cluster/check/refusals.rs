//! Whatever Azure answers gets a cause, a fix, the code and the correlation id.

use std::time::Duration;

use anyhow::Result;
use lab::azure::{Fault, NoRole, UNRESOLVABLE_REGISTRY};
use serde_json::json;

use super::{Workstation, worst_finding};

const ENTRA_CODES: [(u32, &str); 20] = [
    (7_000_215, "Use the secret's value"),
    (7_000_222, "Create a new one"),
    (7_000_218, "no secret or assertion"),
    (7_000_112, "Enable it"),
    (700_016, "not the object id"),
    (90_002, "Check the tenant id"),
    (900_382, "Set authorityHost"),
    (70_011, "cloud.registryAudience"),
    (70_021, "that matches the token"),
    (700_211, "for this issuer"),
    (700_212, "for this audience"),
    (700_213, "for this subject"),
    (70_025, "no federated credentials"),
    (700_024, "Check the clock"),
    (700_027, "With a certificate, register it"),
    (7_000_274, "publish its current keys"),
    (90_061, "discovery document"),
    (50_166, "discovery document"),
    (501_661, "discovery document"),
    (53_003, "Look the code up"),
];

#[tokio::test]
async fn each_entra_code_is_explained_whatever_its_status_and_line_ends() -> Result<()> {
    let desk = Workstation::new().await?;
    let mut cases = Vec::new();
    for (code, advice) in ENTRA_CODES {
        for (crlf, status) in [(true, 400), (false, 401)] {
            let estate = desk.estate()?;
            estate.tenant.set(|switches| {
                switches.forced_error = Some(code);
                switches.error_status = Some(status);
                switches.crlf = crlf;
            });
            let trailer = format!("(AADSTS{code}, correlation id ");
            cases.push(estate.case().fails(&[advice, &trailer]));
        }
    }
    let reports = desk.expect(&cases).await?;
    let finding = worst_finding(&reports[0]);
    assert_eq!(finding["code"], "AADSTS7000215");
    assert!(finding["correlationId"].is_string());
    Ok(())
}

#[tokio::test]
async fn each_of_acrs_refusals_is_explained() -> Result<()> {
    let desk = Workstation::new().await?;
    let mut cases = Vec::new();
    for (reply, code) in [
        (NoRole::Unauthorized, "(HTTP 401 UNAUTHORIZED, correlation"),
        (NoRole::EmptyBody, "(HTTP 401, correlation"),
        (NoRole::Forbidden, "(HTTP 403 DENIED, correlation"),
    ] {
        let estate = desk.estate()?;
        estate.registry.revoke(&estate.application);
        estate.registry.set(|switches| switches.no_role = reply);
        cases.push(estate.case().fails(&["no role", "Assign it AcrPull", code]));
    }
    let (estate, stranger) = (desk.estate()?, desk.estate()?);
    estate.registry.fail(&Fault::Firewall);
    let address = format!("refused {}", desk.lab.ip);
    let missing = estate.case().with("server", UNRESOLVABLE_REGISTRY);
    cases.extend([
        estate.case().fails(&["firewall", &address, "403 DENIED"]),
        missing.fails(&["not found in DNS"]),
        stranger.case_as(estate.identity).fails(&["another tenant"]),
    ]);
    desk.expect(&cases).await?;
    Ok(())
}

#[tokio::test]
async fn an_answer_that_is_no_answer_is_explained_from_entra_and_from_acr() -> Result<()> {
    let desk = Workstation::new().await?;
    let mut cases = Vec::new();
    for (fault, cause) in [
        (Fault::Hang, "did not answer within 15 s"),
        (Fault::Throttled(Duration::from_hours(1)), "is throttling"),
        (Fault::Unavailable, "is failing"),
        (Fault::Html(200), "answered without a token"),
        (Fault::Html(403), "a proxy"),
        (Fault::Html(502), "HTTP 502"),
        (Fault::Oversized, "limit of 4 MiB"),
    ] {
        let (at_entra, at_acr) = (desk.estate()?, desk.estate()?);
        at_entra.tenant.fail(&fault);
        at_acr.registry.fail(&fault);
        cases.extend([at_entra, at_acr].map(|estate| estate.case().fails(&[cause])));
    }
    desk.expect(&cases).await?;
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_is_not_trusted_is_explained() -> Result<()> {
    let desk = Workstation::new().await?;
    let cases = [desk
        .estate()?
        .case()
        .fails(&["not trusted", "SSL_CERT_FILE"])];
    let other_ca = rcgen::generate_simple_self_signed(["other.test".into()])?;
    let roots = desk.files.write("roots.pem", other_ca.cert.pem())?;
    let check = desk.check_of(&cases, json!({}))?;
    desk.expect_of(check.env("SSL_CERT_FILE", roots), &cases)
        .await?;
    let check = desk.check_of(&cases, json!({}))?;
    let said = check.env("SSL_CERT_FILE", "absent.pem").failure().await?;
    assert!(
        said.contains("cannot read SSL_CERT_FILE, which is absent.pem"),
        "{said}"
    );
    Ok(())
}
