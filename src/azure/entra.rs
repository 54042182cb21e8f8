//! Signs an identity in to Entra, through `azure_identity` on our own transport.
//!
//! Each sign-in builds a new credential. That reads every file afresh, and leaves caching and
//! retrying to the broker, which has deadlines to keep.

use std::{fmt::Display, path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use azure_core::{
    Bytes,
    cloud::CustomConfiguration,
    credentials::{Secret, TokenCredential},
    error::ErrorKind,
    http::{
        AsyncRawResponse, ClientMethodOptions, ClientOptions, HttpClient, Request, RetryOptions,
        StatusCode, Transport, headers::Headers,
    },
};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Http, assertion::Signer, claims::Claims, explain};
use crate::{
    config::{
        Identity, ManagedId, Principal, Proof,
        credentials::{CredentialsFile, read_secret},
    },
    rules::problem::{Kind, Problem},
};

/// `az` is a large Python program, and slow to start.
pub const CLI_DEADLINE: Duration = Duration::from_mins(1);
/// On Windows it is a batch file, which is not found by its bare name.
pub const AZ: &str = if cfg!(windows) { "az.cmd" } else { "az" };
const METADATA_PATH: &str = "/metadata/identity/oauth2/token";

/// An Entra access token for `scope`. The identity's own authority wins over `authority`.
pub async fn sign_in(
    http: &Http,
    identity: &Identity,
    authority: &str,
    scope: &str,
) -> Result<SecretString, Problem> {
    match identity {
        Identity::Application { principal, proof } => {
            as_application(http, principal, proof, authority, scope).await
        }
        Identity::CredentialsFile { path, certificate, authority: own } => {
            let (principal, proof) = from_file(path, certificate.as_deref(), own.as_ref()).map_err(misconfigured)?;
            as_application(http, &principal, &proof, authority, scope).await
        }
        Identity::Managed { id, endpoint } => as_managed(http, id, endpoint, scope).await,
        Identity::AzureCli { tenant } => as_user(tenant.clone(), scope).await,
        Identity::Namespace { .. } => Err(Kind::Misconfigured.because(
            "A `namespace` identity signs in with a token of that namespace, so it works only in the cluster.",
        )),
    }
}

/// The application that `identity` signs in as, if it is one and its file says which.
pub fn application(identity: &Identity) -> Option<Principal> {
    match identity {
        Identity::Application { principal, .. } => Some(principal.clone()),
        Identity::CredentialsFile {
            path,
            certificate,
            authority,
        } => Some(
            from_file(path, certificate.as_deref(), authority.as_ref())
                .ok()?
                .0,
        ),
        _ => None,
    }
}

fn from_file(
    path: &Path,
    certificate: Option<&Path>,
    authority: Option<&String>,
) -> Result<(Principal, Proof), String> {
    let mut file = CredentialsFile::read(path)?;
    file.principal.authority = authority.cloned().or(file.principal.authority);
    // The file's own certificate path is one on the machine where `az` ran.
    let proof = certificate
        .map(|path| Proof::CertificateFile(path.into()))
        .or(file.proof);
    let missing = || {
        format!(
            "{} holds neither a secret nor a certificate's path",
            path.display()
        )
    };
    Ok((file.principal, proof.ok_or_else(missing)?))
}

pub fn misconfigured(why: impl Display) -> Problem {
    Kind::Misconfigured.because(format!("The identity cannot be used: {why}."))
}

/// What is sent to Entra as proof.
enum Evidence {
    Secret(SecretString),
    Assertion(SecretString),
}

impl Evidence {
    fn gather(proof: &Proof, principal: &Principal, authority: &str) -> Result<Self, String> {
        Ok(match proof {
            Proof::Secret(secret) => Self::Secret(secret.clone()),
            Proof::SecretFile(path) => Self::Secret(read_secret(path)?),
            Proof::Token(token) => Self::Assertion(token.clone()),
            Proof::TokenFile(path, _) => Self::Assertion(read_secret(path)?),
            Proof::CertificateFile(path) => {
                let endpoint = format!("{authority}/{}/oauth2/v2.0/token", principal.tenant);
                Self::Assertion(Signer::read(path)?.sign(&principal.client_id, &endpoint)?)
            }
        })
    }
}

#[derive(Debug)]
struct Assertion(SecretString);

#[async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.expose_secret().into())
    }
}

async fn as_application(
    http: &Http,
    principal: &Principal,
    proof: &Proof,
    authority: &str,
    scope: &str,
) -> Result<SecretString, Problem> {
    let authority = principal.authority.as_deref().unwrap_or(authority);
    let evidence = Evidence::gather(proof, principal, authority).map_err(misconfigured)?;
    let assertion = match &evidence {
        Evidence::Assertion(assertion) => Claims::of(assertion),
        Evidence::Secret(_) => Claims::default(),
    };
    let transport = SignInTransport::new(http, Destination::Entra(principal.clone(), assertion));
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = authority.into();
    let client_options = ClientOptions {
        cloud: Some(Arc::new(cloud.into())),
        ..transport.options()
    };

    let (tenant, client_id) = (principal.tenant.clone(), principal.client_id.clone());
    match evidence {
        Evidence::Secret(secret) => {
            let secret = Secret::new(secret.expose_secret().to_owned());
            let options = ClientSecretCredentialOptions { client_options };
            let credential = ClientSecretCredential::new(&tenant, client_id, secret, Some(options));
            transport.token(credential, scope).await
        }
        Evidence::Assertion(assertion) => {
            let options = Some(ClientAssertionCredentialOptions { client_options });
            let credential =
                ClientAssertionCredential::new(tenant, client_id, Assertion(assertion), options);
            transport.token(credential, scope).await
        }
    }
}

async fn as_managed(
    http: &Http,
    id: &ManagedId,
    endpoint: &Url,
    scope: &str,
) -> Result<SecretString, Problem> {
    let transport = SignInTransport::new(http, Destination::Metadata(endpoint.clone()));
    let options = ManagedIdentityCredentialOptions {
        user_assigned_id: match id.clone() {
            ManagedId::System => None,
            ManagedId::Client(id) => Some(UserAssignedId::ClientId(id)),
            ManagedId::Object(id) => Some(UserAssignedId::ObjectId(id)),
            ManagedId::Resource(id) => Some(UserAssignedId::ResourceId(id)),
        },
        client_options: transport.options(),
    };
    transport
        .token(ManagedIdentityCredential::new(Some(options)), scope)
        .await
}

async fn as_user(tenant_id: Option<String>, scope: &str) -> Result<SecretString, Problem> {
    let options = AzureCliCredentialOptions {
        tenant_id,
        ..Default::default()
    };
    let token = async {
        AzureCliCredential::new(Some(options))?
            .get_token(&[scope], None)
            .await
    };
    match tokio::time::timeout(CLI_DEADLINE, token).await {
        Ok(Ok(token)) => Ok(token.token.secret().into()),
        Ok(Err(error)) => Err(explain::azure_cli(&error.to_string())),
        Err(_) => {
            Err(Kind::Unavailable.because("`az` did not answer within a minute. Try `az login`."))
        }
    }
}

/// The transport of one sign-in. It explains a refusal itself, because `azure_identity` loses
/// the code of any reply whose description has an escape, and retries the metadata service for
/// over a minute whatever its options say.
#[derive(Debug)]
struct SignInTransport {
    http: Http,
    destination: Destination,
    problem: Mutex<Option<Problem>>,
}

#[derive(Debug)]
enum Destination {
    /// With the claims of the assertion, if one is sent.
    Entra(Principal, Claims),
    /// Stands in for the address that `azure_identity` hard-codes.
    Metadata(Url),
}

impl SignInTransport {
    fn new(http: &Http, destination: Destination) -> Arc<Self> {
        Arc::new(Self {
            http: http.clone(),
            destination,
            problem: Mutex::default(),
        })
    }

    fn options(self: &Arc<Self>) -> ClientOptions {
        ClientOptions {
            transport: Some(Transport::new(self.clone())),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        }
    }

    async fn token(
        &self,
        credential: azure_core::Result<Arc<impl TokenCredential>>,
        scope: &str,
    ) -> Result<SecretString, Problem> {
        let credential = credential.map_err(misconfigured)?;
        match credential.get_token(&[scope], None).await {
            Ok(token) if !token.token.secret().is_empty() => Ok(token.token.secret().into()),
            // The library's own errors can quote the reply, so they go no further.
            _ => Err(self.problem.lock().take().unwrap_or_else(|| {
                explain::no_token(match self.destination {
                    Destination::Entra(..) => "Entra",
                    Destination::Metadata(_) => "The instance metadata service",
                })
            })),
        }
    }

    async fn deliver(&self, request: &Request) -> Result<Vec<u8>, Problem> {
        let mut builder = match &self.destination {
            Destination::Entra(..) => self
                .http
                .client
                .post(request.url().clone())
                .body(Bytes::from(request.body())),
            Destination::Metadata(endpoint) => {
                let mut url = endpoint.clone();
                url.set_path(METADATA_PATH);
                url.set_query(request.url().query());
                self.http.direct.get(url)
            }
        };
        for (name, value) in request.headers().iter() {
            builder = builder.header(name.as_str(), value.as_str());
        }
        let reply = self.http.send(builder).await?;
        match &self.destination {
            _ if reply.status.is_success() => Ok(reply.body),
            Destination::Entra(principal, assertion) => {
                Err(explain::entra(&reply, principal, assertion))
            }
            Destination::Metadata(_) => Err(explain::metadata(&reply)),
        }
    }
}

#[async_trait]
impl HttpClient for SignInTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let body = self.deliver(request).await.map_err(|problem| {
            *self.problem.lock() = Some(problem);
            azure_core::Error::with_message(ErrorKind::Credential, "refused")
        })?;
        Ok(AsyncRawResponse::from_bytes(
            StatusCode::Ok,
            Headers::new(),
            body,
        ))
    }
}
