//! The serving certificate changes, and the API server never stops trusting it.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use lab::{A_WHILE, Installation, Lab, Setup, Traffic, eventually, kubectl, throughout, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::time::sleep;

async fn install(setup: &Setup, tls: Value) -> Result<Traffic> {
    let pullkey = &setup.pullkey;
    let values = json!({"replicaCount": 2, "tls": tls});
    pullkey.install(values).await?;
    pullkey.traffic(std::slice::from_ref(&setup.registry)).await
}

/// What each replica shows a new connection. An error unless the `caBundle` vouches for it.
async fn served(pullkey: &Installation) -> Result<Vec<Vec<u8>>> {
    let mut certificates = Vec::new();
    for replica in pullkey.replicas().await? {
        certificates.push(replica.certificate().await?);
    }
    ensure!(certificates.len() == 2, "a replica is missing");
    Ok(certificates)
}

/// Waits until `accept` likes every replica's certificate, and fails if one is ever not trusted.
/// The pods alone would not show that, because the API server keeps its connections.
async fn stays_trusted_until(pullkey: &Installation, accept: impl Fn(&[u8]) -> bool) -> Result<()> {
    eventually("every replica serves the new certificate", || async {
        sleep(Duration::from_millis(500)).await;
        match served(pullkey).await {
            Ok(all) if !all.iter().all(|der| accept(der)) => anyhow::bail!("one does not"),
            outcome => Ok(outcome.map(drop)),
        }
    })
    .await?
}

#[tokio::test]
async fn the_built_in_ca_and_certificate_rotate_by_themselves() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let traffic = install(&setup, json!({"validity": "60s"})).await?;
    let first = served(&setup.pullkey).await?;
    // As after a restore. Some clusters would refuse pullkey a write that changes its owners.
    let disown = json!({"metadata": {"ownerReferences": null}});
    let (home, tls) = (
        &setup.pullkey.namespace,
        format!("{}-tls", setup.pullkey.name),
    );
    home.merge::<Secret>(&tls, disown).await?;
    let rotation = stays_trusted_until(&setup.pullkey, |der| first.iter().all(|old| old != der));
    let name = "Rotation of the built-in CA and certificate";
    traffic.during(name, rotation).await?.unharmed()?;
    assert_eq!(
        home.api::<Secret>()
            .get(&tls)
            .await?
            .metadata
            .owner_references,
        None
    );

    let remove = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    kubectl(&["patch", "mutatingwebhookconfiguration", &setup.pullkey.name])
        .args(&["--type=json", "--patch", &remove.to_string()])
        .run()
        .await?;
    eventually("the caBundle is back", || served(&setup.pullkey)).await?;
    let ours = [setup.pullkey.secret_name()];
    let mut pod = lab::idle_pod(&setup.image);
    pod["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    let dry_run = || traffic.namespace.post("pods?dryRun=All", &pod);
    until("pods are patched again", dry_run, |reply| {
        lab::pull_secrets(&reply.body).ends_with(&ours)
    })
    .await?;
    Ok(())
}

/// What cert-manager would put in a Secret.
#[derive(Clone)]
struct Supplied {
    der: Vec<u8>,
    certificate: String,
    key: String,
    authority: String,
}

fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

impl Supplied {
    fn issue(authority: &CertifiedIssuer<KeyPair>, pullkey: &Installation) -> Result<Self> {
        let host = format!("{}.{}.svc", pullkey.name, pullkey.namespace.name);
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new([host])?.signed_by(&key, authority)?;
        Ok(Self {
            der: certificate.der().to_vec(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            authority: authority.pem(),
        })
    }

    async fn store(&self, pullkey: &Installation) -> Result<()> {
        let files = [
            ("tls.crt", self.certificate.as_bytes()),
            ("tls.key", self.key.as_bytes()),
            ("ca.crt", self.authority.as_bytes()),
        ];
        pullkey.namespace.put_secret("serving", &files).await
    }

    async fn install(&self, setup: &Setup) -> Result<Traffic> {
        self.store(&setup.pullkey).await?;
        install(setup, json!({"source": "secret", "secretName": "serving"})).await
    }

    async fn comes_into_use(&self, pullkey: &Installation) -> Result<()> {
        self.store(pullkey).await?;
        stays_trusted_until(pullkey, |der| der == self.der).await
    }
}

#[tokio::test]
async fn supplied_files_rotate_and_a_half_written_pair_keeps_the_last_good_one() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let pullkey = &setup.pullkey;
    let ca = authority("only")?;
    let (first, second) = (
        Supplied::issue(&ca, pullkey)?,
        Supplied::issue(&ca, pullkey)?,
    );
    let traffic = first.install(&setup).await?;

    let half_written = async {
        let key = first.key.clone();
        Supplied {
            key,
            ..second.clone()
        }
        .store(pullkey)
        .await?;
        pullkey.logged("keeping the last good certificate").await?;
        throughout(A_WHILE, "the old pair is served", || async {
            ensure!(served(pullkey).await?.iter().all(|der| *der == first.der));
            Ok(())
        })
        .await
    };
    let tally = traffic.during("A half-written pair", half_written).await?;
    tally.unharmed()?;

    let name = "Rotation of a supplied certificate";
    traffic
        .during(name, second.comes_into_use(pullkey))
        .await?
        .unharmed()?;

    // The switch to a new CA takes an overlap, but its first step does not.
    let new_ca = async {
        let third = Supplied::issue(&authority("new")?, pullkey)?;
        third.store(pullkey).await?;
        until(
            "the caBundle has the new CA",
            || pullkey.replicas(),
            |replicas| String::from_utf8_lossy(&replicas[0].ca_bundle).contains(&third.authority),
        )
        .await?;
        served(pullkey).await.map(drop)
    };
    traffic
        .during("A supplied CA joins the old one", new_ca)
        .await?
        .unharmed()
}

#[tokio::test]
#[ignore = "waits out the overlap of 30 s between two CAs: ./dev test --slow"]
async fn a_supplied_ca_rotates() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.prepare().await?;
    let old = Supplied::issue(&authority("old")?, &setup.pullkey)?;
    let new = Supplied::issue(&authority("new")?, &setup.pullkey)?;
    let traffic = old.install(&setup).await?;
    let rotation = new.comes_into_use(&setup.pullkey);
    traffic
        .during("Rotation of a supplied CA", rotation)
        .await?
        .unharmed()
}
