//! The JWT by which an application proves that it holds a certificate's key.
//!
//! `azure_identity` has its own, but that needs OpenSSL and cannot read the PEM that `az` writes.

use std::path::Path;

use aws_lc_rs::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{KeyPair, RSA_PSS_SHA256, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use secrecy::SecretString;
use serde_json::json;

use crate::config::text;

const VALID_SECONDS: i64 = 600;

pub struct Signer {
    key: RsaKeyPair,
    thumbprint: String,
}

impl Signer {
    /// Reads a PEM file that holds the key and its certificate, in any order and among others.
    pub fn read(path: &Path) -> Result<Self, String> {
        let pem = text::read(path).map_err(|error| error.to_string())?;
        Self::parse(&pem).map_err(|problem| format!("{} {problem}", path.display()))
    }

    fn parse(pem: &str) -> Result<Self, &'static str> {
        if !pem.contains("-----BEGIN") {
            return Err("is not PEM; convert a .pfx with `openssl pkcs12 -in FILE -noenc`");
        } else if pem.contains("ENCRYPTED PRIVATE KEY") || pem.contains("4,ENCRYPTED") {
            return Err("holds an encrypted key; decrypt it with `openssl pkey -in FILE`");
        }
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            Ok(key) => RsaKeyPair::from_pkcs8(key.secret_der()),
            Err(_) => {
                return Err("holds no private key; it needs the key and the certificate, in PEM");
            }
        };
        let key =
            key.map_err(|_| "holds a key that Entra does not take; use RSA of 2048 bits or more")?;
        let certifies_key = |der: &CertificateDer| {
            x509_parser::parse_x509_certificate(der).is_ok_and(|(_, certificate)| {
                *certificate.public_key().subject_public_key.data == *key.public_key().as_ref()
            })
        };
        let certificate = CertificateDer::pem_slice_iter(pem.as_bytes())
            .flatten()
            .find(certifies_key)
            .ok_or(
                "holds no certificate for its key; append the one that is registered in Entra",
            )?;
        let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &certificate));
        Ok(Self { key, thumbprint })
    }

    pub fn sign(&self, client_id: &str, token_endpoint: &str) -> Result<SecretString, String> {
        let now = Timestamp::now().as_second();
        let header = json!({ "alg": "PS256", "typ": "JWT", "x5t#S256": self.thumbprint });
        let claims = json!({
            "aud": token_endpoint,
            "iss": client_id,
            "sub": client_id,
            "jti": uuid::Uuid::new_v4().to_string(),
            "iat": now,
            "nbf": now,
            "exp": now + VALID_SECONDS,
        });
        let message = [header, claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key
            .sign(
                &RSA_PSS_SHA256,
                &SystemRandom::new(),
                message.as_bytes(),
                &mut signature,
            )
            .map_err(|_| "the certificate's key could not sign")?;
        Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(algorithm: &'static rcgen::SignatureAlgorithm) -> (String, String) {
        let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
        let certificate = rcgen::CertificateParams::default()
            .self_signed(&key)
            .unwrap();
        (key.serialize_pem(), certificate.pem())
    }

    #[test]
    fn the_certificate_that_matches_the_key_is_found_or_the_cause_is_named() {
        let (key, certificate) = pair(&rcgen::PKCS_RSA_SHA256);
        let (curve_key, other) = pair(&rcgen::PKCS_ECDSA_P256_SHA256);
        let thumbprint = |pem: String| Signer::parse(&pem).map(|signer| signer.thumbprint);
        let expected = thumbprint(format!("{key}{certificate}")).unwrap();
        assert_eq!(
            thumbprint(format!("Bag Attributes\n{other}{certificate}{key}")),
            Ok(expected)
        );
        assert!(
            thumbprint(certificate)
                .unwrap_err()
                .contains("no private key")
        );
        assert!(
            thumbprint(format!("{key}{other}"))
                .unwrap_err()
                .contains("no certificate")
        );
        assert!(
            thumbprint(format!("{curve_key}{other}"))
                .unwrap_err()
                .contains("RSA")
        );
    }
}
