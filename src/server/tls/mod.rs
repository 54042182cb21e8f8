//! The serving certificate: where it comes from, and how one gives way to the next.
//!
//! A source ([`built_in`] or [`files`]) offers its latest good pair. [`rotation`] puts that
//! pair's CA into the webhook registration beside the old one, and serves the pair only once
//! every API server has had time to see it.

pub mod built_in;
mod bundle;
mod files;
mod rotation;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use rustls::{ServerConfig, crypto::aws_lc_rs};
use tokio::sync::{SetOnce, watch};
use tokio_rustls::TlsAcceptor;

pub use self::files::Files;
use self::rotation::{Rotation, Serving};
use super::context::Context;

pub enum CertificateSource {
    /// Made by pullkey, valid for this long, and shared between replicas through a Secret.
    BuiltIn(Duration),
    Files(Files),
}

pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// Set when a certificate is first being served that the API server trusts.
    pub trusted: Arc<SetOnce<()>>,
}

/// With the future that keeps the certificate current. Fails only if `source` names files that
/// hold no good pair.
pub fn new(
    source: CertificateSource,
    context: &Arc<Context>,
) -> Result<(Tls, impl Future<Output = ()> + use<>), String> {
    let (offer, offered) = watch::channel(None);
    let source = match source {
        CertificateSource::BuiltIn(validity) => {
            built_in::keep(context.clone(), validity, offer).boxed()
        }
        CertificateSource::Files(files) => {
            offer.send_replace(Some(files.read()?.into()));
            files.follow(offer).boxed()
        }
    };
    let (serving, trusted) = (Arc::new(Serving::default()), Arc::new(SetOnce::new()));
    let rotation = Rotation {
        context: context.clone(),
        serving: serving.clone(),
        trusted: trusted.clone(),
    };
    let upkeep = async {
        tokio::select! { () = source => {}, () = rotation.run(offered) => {} }
    };

    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(serving);
    config.alpn_protocols = vec![b"http/1.1".into()];
    // The API server never resumes a session, so tickets would only be work.
    config.send_tls13_tickets = 0;
    let acceptor = Arc::new(config).into();
    Ok((Tls { acceptor, trusted }, upkeep))
}
