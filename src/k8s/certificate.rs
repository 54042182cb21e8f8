//! A certificate, its key and its CA, known to belong together.

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use secrecy::SecretString;

use crate::{
    config::text,
    rules::time::{later, until},
};

/// An API server whose clock is behind must not find the certificate not yet valid.
const BACKDATE: Duration = Duration::from_hours(1);

pub type Certificate = CertificateDer<'static>;

#[derive(Debug)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    pub expires_at: Timestamp,
    /// Empty when somebody else looks after the registration's `caBundle`.
    pub authorities: Vec<Certificate>,
}

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert && self.authorities == other.authorities
    }
}

impl Pair {
    /// From PEM. Files that are half written, or half replaced, are an error.
    pub fn parse(
        chain: &[u8],
        key: &[u8],
        authorities: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Self, String> {
        let chain = certificates(chain).map_err(|why| format!("the certificate {why}"))?;
        let authorities = authorities
            .map(certificates)
            .transpose()
            .map_err(|why| format!("the CA {why}"))?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| "the key is not a whole, unencrypted PEM key")?;
        let expires_at = chain
            .first()
            .and_then(expiry)
            .ok_or("the certificate is not valid X.509")?;
        // rustls does not look at a CA's dates, but the API server does.
        let ca_expires_at = authorities.iter().flatten().filter_map(expiry).max();
        let expires_at = ca_expires_at.map_or(expires_at, |at| at.min(expires_at));
        if expires_at <= now {
            return Err(format!("the certificate or its CA expired at {expires_at}"));
        }
        if let Some(authorities) = &authorities {
            verify(&chain, authorities, now)
                .map_err(|error| format!("the CA does not vouch for the certificate ({error})"))?;
        }
        let key = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .map_err(|error| format!("the key does not go with the certificate ({error})"))?;
        Ok(Self {
            key: key.into(),
            expires_at,
            authorities: authorities.unwrap_or_default(),
        })
    }

    pub fn is_for(&self, host: &str) -> bool {
        let leaf = self
            .key
            .cert
            .first()
            .and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
        leaf.zip(ServerName::try_from(host).ok())
            .is_some_and(|(leaf, name)| verify_server_name(&leaf, &name).is_ok())
    }
}

/// The name that the API server expects of a webhook behind this Service.
pub fn service_host(name: &str, namespace: &str) -> String {
    format!("{name}.{namespace}.svc")
}

fn verify(
    chain: &[Certificate],
    authorities: &[Certificate],
    now: Timestamp,
) -> Result<(), rustls::Error> {
    let (leaf, intermediates) = chain
        .split_first()
        .ok_or(rustls::Error::NoCertificatesPresented)?;
    if authorities.contains(leaf) {
        return Ok(());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    verify_server_cert_signed_by_trust_anchor(
        &ParsedCertificate::try_from(leaf)?,
        &roots,
        intermediates,
        UnixTime::since_unix_epoch(until(now, Timestamp::UNIX_EPOCH)),
        aws_lc_rs::default_provider()
            .signature_verification_algorithms
            .all,
    )
}

pub fn certificates(pem: &[u8]) -> Result<Vec<Certificate>, &'static str> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        Ok(_) => Err("holds no PEM certificate"),
        Err(_) => Err("is cut short or is not PEM"),
    }
}

/// The certificates in a PEM file.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = text::read(path).map_err(|error| error.to_string())?;
    certificates(pem.as_bytes()).map_err(|why| format!("{} {why}", path.display()))
}

pub fn expiry(certificate: &Certificate) -> Option<Timestamp> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()
}

/// In PEM.
pub struct Issued {
    pub certificate: String,
    pub key: SecretString,
    pub authority: String,
}

/// P-256 keys, since a burst of pods is a burst of handshakes and RSA signs far more slowly.
pub fn issue(host: &str, now: Timestamp, validity: Duration) -> Result<Issued, rcgen::Error> {
    let date =
        |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + until(time, Timestamp::UNIX_EPOCH);
    let params = |names: Vec<String>, subject: String| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, subject);
        params.not_before = date(now) - BACKDATE;
        params.not_after = date(later(now, validity));
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = params(Vec::new(), format!("pullkey CA {}", now.as_millisecond()))?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut leaf = params(vec![host.into()], "pullkey webhook".into())?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Issued {
        certificate: leaf.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem().into(),
        authority: authority.pem(),
    })
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn only_a_whole_and_matching_set_is_a_pair() {
        let issue =
            |age| issue("a.b.svc", Timestamp::now() - age, Duration::from_hours(1)).unwrap();
        let (new, other, expired) = (
            issue(Duration::ZERO),
            issue(Duration::ZERO),
            issue(Duration::from_hours(2)),
        );
        let (key, other_key) = (new.key.expose_secret(), other.key.expose_secret());
        let parse = |chain: &str, key: &str, ca: &str| {
            Pair::parse(
                chain.as_bytes(),
                key.as_bytes(),
                Some(ca.as_bytes()),
                Timestamp::now(),
            )
            .map(drop)
        };
        assert_eq!(parse(&new.certificate, key, &new.authority), Ok(()));
        for (result, cause) in [
            (
                parse(&new.certificate[..200], key, &new.authority),
                "cut short",
            ),
            (parse("", key, &new.authority), "no PEM certificate"),
            (
                parse(&new.certificate, &key[..100], &new.authority),
                "not a whole",
            ),
            (
                parse(&new.certificate, other_key, &new.authority),
                "does not go with",
            ),
            (
                parse(&new.certificate, key, &other.authority),
                "does not vouch",
            ),
            (
                parse(
                    &expired.certificate,
                    expired.key.expose_secret(),
                    &expired.authority,
                ),
                "expired",
            ),
        ] {
            assert!(result.as_ref().unwrap_err().contains(cause), "{result:?}");
        }
    }

    #[test]
    fn a_pair_expires_with_its_ca() {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2030, 1, 1);
        let (ca, key) = (
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let leaf = CertificateParams::new(["a.b.svc".into()])
            .unwrap()
            .signed_by(&key, &ca)
            .unwrap();
        let at = |time: &str| {
            Pair::parse(
                leaf.pem().as_bytes(),
                key.serialize_pem().as_bytes(),
                Some(ca.pem().as_bytes()),
                time.parse().unwrap(),
            )
        };
        assert_eq!(
            at("2029-01-01T00:00:00Z").unwrap().expires_at.to_string(),
            "2030-01-01T00:00:00Z"
        );
        assert!(
            at("2031-01-01T00:00:00Z")
                .unwrap_err()
                .contains("its CA expired")
        );
    }
}
