//! Signing and checking JSON Web Tokens with RSA.

use anyhow::{Context, Result, bail};
use aws_lc_rs::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{
        RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, RSA_PSS_2048_8192_SHA256, RSA_PSS_SHA256,
        RsaKeyPair, RsaPublicKeyComponents,
    },
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL};
use serde_json::{Value, json};

use super::now;

/// An RSA key and its self-signed certificate.
pub(super) struct Signer {
    key: RsaKeyPair,
    key_id: String,
    pub key_pem: String,
    pub certificate: rcgen::Certificate,
    pub public: PublicKey,
}

impl Signer {
    pub fn generate() -> Result<Self> {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256)?;
        let certificate = rcgen::CertificateParams::default().self_signed(&pair)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate.der())?;
        let x509_parser::public_key::PublicKey::RSA(rsa) = parsed.public_key().parsed()? else {
            bail!("the generated key is not RSA");
        };
        let modulus = rsa.modulus.strip_prefix(&[0]).unwrap_or(rsa.modulus);
        Ok(Self {
            key: RsaKeyPair::from_pkcs8(pair.serialized_der())?,
            key_id: key_id(parsed.public_key().raw),
            key_pem: pair.serialize_pem(),
            public: PublicKey {
                modulus: modulus.to_vec(),
                exponent: rsa.exponent.to_vec(),
            },
            certificate,
        })
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        self.sign_with(
            &json!({"alg": "RS256", "typ": "JWT", "kid": self.key_id}),
            claims,
        )
    }

    pub fn sign_with(&self, header: &Value, claims: &Value) -> Result<String> {
        let message = [header, claims]
            .map(|part| BASE64URL.encode(part.to_string()))
            .join(".");
        let padding = if header["alg"] == "PS256" {
            &RSA_PSS_SHA256
        } else {
            &RSA_PKCS1_SHA256
        };
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(
            padding,
            &SystemRandom::new(),
            message.as_bytes(),
            &mut signature,
        )?;
        Ok(format!("{message}.{}", BASE64URL.encode(signature)))
    }
}

/// The id by which the registry finds a key: 240 bits of its hash, in base 32, in groups of four.
fn key_id(public_key_info: &[u8]) -> String {
    const ALPHABET: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    let hash = digest(&SHA256, public_key_info);
    let bit = |index: usize| usize::from(hash.as_ref()[index / 8] >> (7 - index % 8) & 1);
    let letter = |index: usize| {
        char::from(ALPHABET[(0..5).fold(0, |sum, offset| sum * 2 + bit(index * 5 + offset))])
    };
    let groups: Vec<String> = (0..12)
        .map(|group| (0..4).map(|offset| letter(group * 4 + offset)).collect())
        .collect();
    groups.join(":")
}

#[derive(Clone, Debug)]
pub(super) struct PublicKey {
    pub modulus: Vec<u8>,
    pub exponent: Vec<u8>,
}

impl PublicKey {
    pub fn from_jwk(jwk: &Value) -> Option<Self> {
        let part = |name: &str| BASE64URL.decode(jwk[name].as_str()?).ok();
        Some(Self {
            modulus: part("n")?,
            exponent: part("e")?,
        })
    }
}

/// A token that has been split and decoded, but not yet checked.
pub(super) struct Jwt<'a> {
    pub header: Value,
    pub claims: Value,
    message: &'a str,
    signature: Vec<u8>,
}

impl<'a> Jwt<'a> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let decode = |part| serde_json::from_slice(&BASE64URL.decode(part).ok()?).ok();
        Some(Self {
            header: decode(header)?,
            claims: decode(claims)?,
            message,
            signature: BASE64URL.decode(signature).ok()?,
        })
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let algorithm = match self.header["alg"].as_str() {
            Some("RS256") => &RSA_PKCS1_2048_8192_SHA256,
            Some("PS256") => &RSA_PSS_2048_8192_SHA256,
            _ => return false,
        };
        RsaPublicKeyComponents {
            n: &key.modulus,
            e: &key.exponent,
        }
        .verify(algorithm, self.message.as_bytes(), &self.signature)
        .is_ok()
    }

    pub fn is_current(&self) -> bool {
        let time = |claim: &str| self.claims[claim].as_i64();
        time("exp").is_some_and(|end| now() < end) && time("nbf").is_none_or(|start| start <= now())
    }

    pub fn is_for(&self, audience: &str) -> bool {
        match &self.claims["aud"] {
            Value::Array(audiences) => audiences.iter().any(|each| each == audience),
            single => single == audience,
        }
    }
}

/// A token's claims, unchecked.
pub fn claims_of(token: &str) -> Result<Value> {
    Ok(Jwt::parse(token).context("the token is not a JWT")?.claims)
}
