//! Who pullkey is to Entra, from the file and from Azure's environment variables.

use std::{env, path::PathBuf};

use secrecy::SecretString;
use url::Url;

use super::{
    Error, cloud,
    file::{
        IdentityType, {self},
    },
    syntax,
};

/// The audience that Entra expects of a Kubernetes token unless it was told another.
pub const FEDERATION_AUDIENCE: &str = "api://AzureADTokenExchange";
/// The identity of an entry that names none.
pub const DEFAULT_IDENTITY: &str = "default";
pub const METADATA_ENDPOINT: &str = "http://169.254.169.254/";

#[derive(Clone, Debug)]
pub enum Identity {
    /// A service principal, or a managed identity that trusts the cluster's tokens.
    Application {
        principal: Principal,
        proof: Proof,
    },
    /// A service principal whose ids are in a file that may be replaced at any time.
    CredentialsFile {
        path: PathBuf,
        certificate: Option<PathBuf>,
        authority: Option<String>,
    },
    Managed {
        id: ManagedId,
        endpoint: Url,
    },
    /// Each namespace names its own application.
    Namespace {
        default_tenant: String,
        audience: String,
        authority: Option<String>,
    },
    AzureCli {
        tenant: Option<String>,
    },
}

/// A user name and a password that are copied as they are.
#[derive(Clone, Debug)]
pub struct Static {
    pub username: String,
    pub password_file: PathBuf,
}

/// An entry of `identities`.
#[derive(Clone)]
pub(super) enum Defined {
    Azure(Identity),
    Static(Static),
}

/// An application in a tenant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub tenant: String,
    pub client_id: String,
    /// Overrides the authority of the registry's cloud.
    pub authority: Option<String>,
}

/// How an application shows that it is itself. Files are read for each sign-in.
#[derive(Clone, Debug)]
pub enum Proof {
    Secret(SecretString),
    SecretFile(PathBuf),
    CertificateFile(PathBuf),
    Token(SecretString),
    /// With the audience that the token is projected for, which the chart takes from the same key.
    TokenFile(PathBuf, String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManagedId {
    System,
    Client(String),
    Object(String),
    Resource(String),
}

impl Identity {
    /// The `type` that users write.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Application {
                proof: Proof::Token(_) | Proof::TokenFile(..),
                ..
            } => "workloadIdentity",
            Self::Application { .. } | Self::CredentialsFile { .. } => "servicePrincipal",
            Self::Managed { .. } => "managedIdentity",
            Self::Namespace { .. } => "namespace",
            Self::AzureCli { .. } => "azureCli",
        }
    }
}

/// Azure's environment variables, which fill in what the file leaves out.
#[derive(Debug, Default)]
pub struct Environment {
    pub tenant_id: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretString>,
    pub token_file: Option<PathBuf>,
    pub authority_host: Option<String>,
    /// Whether `az login` is the default identity when nothing else gives one.
    pub workstation: bool,
}

impl Environment {
    pub fn of_process() -> Self {
        let var = |name| {
            let value = env::var(name).ok()?;
            Some(value.trim().to_owned()).filter(|value| !value.is_empty())
        };
        Self {
            tenant_id: var("AZURE_TENANT_ID"),
            client_id: var("AZURE_CLIENT_ID"),
            client_secret: var("AZURE_CLIENT_SECRET").map(Into::into),
            token_file: var("AZURE_FEDERATED_TOKEN_FILE").map(Into::into),
            authority_host: var("AZURE_AUTHORITY_HOST"),
            workstation: false,
        }
    }

    /// The identity of whoever runs the command.
    pub fn own_identity(&self) -> Result<Identity, Error> {
        implied(self).unwrap_or(Ok(Identity::AzureCli { tenant: None }))
    }
}

/// The default identity when the file has none. A managed identity is never assumed.
pub(super) fn implied(env: &Environment) -> Option<Result<Identity, Error>> {
    let mut keys = Keys {
        name: DEFAULT_IDENTITY,
        raw: file::Identity::default(),
        env,
    };
    if env.client_secret.is_some() {
        Some(keys.service_principal())
    } else if env.token_file.is_some() {
        Some(keys.workload())
    } else {
        (env.workstation && env.client_id.is_none()).then(|| keys.azure_cli())
    }
}

pub(super) fn validate(
    name: &str,
    raw: file::Identity,
    env: &Environment,
) -> Result<Defined, Error> {
    let mut keys = Keys { name, raw, env };
    let defined = match keys.raw.r#type {
        Some(IdentityType::WorkloadIdentity) => Defined::Azure(keys.workload()?),
        Some(IdentityType::ServicePrincipal) => Defined::Azure(keys.service_principal()?),
        Some(IdentityType::ManagedIdentity) => Defined::Azure(keys.managed()?),
        Some(IdentityType::Namespace) => Defined::Azure(Identity::Namespace {
            default_tenant: keys.required_tenant()?,
            audience: keys.audience(),
            authority: keys.authority()?,
        }),
        Some(IdentityType::AzureCli) => Defined::Azure(keys.azure_cli()?),
        Some(IdentityType::Static) => Defined::Static(keys.password()?),
        None => {
            let advice = "is missing; choose workloadIdentity, servicePrincipal, \
                          managedIdentity, namespace, azureCli or static";
            return Err(keys.error("type", advice));
        }
    };
    let Some(key) = keys.unused() else {
        return Ok(defined);
    };
    let r#type = match defined {
        Defined::Azure(identity) => identity.type_name(),
        Defined::Static(_) => "static",
    };
    Err(keys.error(
        &key,
        &format!("has no use in this {type} identity; remove it"),
    ))
}

/// An identity's keys. Each is taken as it is used, so that whatever remains is a mistake.
struct Keys<'a> {
    name: &'a str,
    raw: file::Identity,
    env: &'a Environment,
}

impl Keys<'_> {
    fn workload(&mut self) -> Result<Identity, Error> {
        let principal = self.principal()?;
        let token_file = self.raw.token_file.take().or(self.env.token_file.clone());
        let advice =
            "is missing; set it or AZURE_FEDERATED_TOKEN_FILE to a projected account token";
        let proof = Proof::TokenFile(
            token_file.ok_or_else(|| self.error("tokenFile", advice))?,
            self.audience(),
        );
        Ok(Identity::Application { principal, proof })
    }

    fn service_principal(&mut self) -> Result<Identity, Error> {
        let certificate = self.raw.certificate_file.take();
        if let Some(path) = self.raw.credentials_file.take() {
            return Ok(Identity::CredentialsFile {
                path,
                certificate,
                authority: self.authority()?,
            });
        }
        let principal = self.principal()?;
        let advice = "is missing; set it, certificateFile or credentialsFile";
        let proof = certificate
            .map(Proof::CertificateFile)
            .or_else(|| self.raw.client_secret_file.take().map(Proof::SecretFile))
            .or_else(|| {
                self.if_default(self.env.client_secret.as_ref())
                    .map(Proof::Secret)
            })
            .ok_or_else(|| self.error("clientSecretFile", advice))?;
        Ok(Identity::Application { principal, proof })
    }

    fn managed(&mut self) -> Result<Identity, Error> {
        let id = if let Some(id) = self.raw.client_id.take() {
            ManagedId::Client(syntax::guid(&id).map_err(|why| self.error("clientId", why))?)
        } else if let Some(id) = self.raw.object_id.take() {
            ManagedId::Object(syntax::guid(&id).map_err(|why| self.error("objectId", why))?)
        } else if let Some(id) = self.raw.resource_id.take() {
            if !id
                .trim()
                .to_ascii_lowercase()
                .starts_with("/subscriptions/")
            {
                let advice = "must start with /subscriptions/; a GUID goes in clientId or objectId";
                return Err(self.error("resourceId", advice));
            }
            ManagedId::Resource(id.trim().into())
        } else {
            ManagedId::System
        };
        let endpoint = self.raw.endpoint.take();
        let endpoint = Url::parse(endpoint.as_deref().unwrap_or(METADATA_ENDPOINT))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
            .ok_or_else(|| self.error("endpoint", "must be an HTTP address with no path"))?;
        Ok(Identity::Managed { id, endpoint })
    }

    fn azure_cli(&mut self) -> Result<Identity, Error> {
        self.tenant().map(|tenant| Identity::AzureCli { tenant })
    }

    fn password(&mut self) -> Result<Static, Error> {
        // A colon would end the name in HTTP's Basic authentication.
        let is_fit = |name: &String| {
            !name.is_empty() && !name.contains(|c: char| c == ':' || c.is_control())
        };
        let username = self.raw.username.take().filter(is_fit);
        let advice =
            "is missing, or has a colon or a control character; give the registry's user name";
        let username = username.ok_or_else(|| self.error("username", advice))?;
        let file = self.raw.password_file.take();
        let advice = "is missing; set it to the file that holds the password or token";
        Ok(Static {
            username,
            password_file: file.ok_or_else(|| self.error("passwordFile", advice))?,
        })
    }

    fn principal(&mut self) -> Result<Principal, Error> {
        let tenant = self.required_tenant()?;
        let client_id = self.raw.client_id.take();
        let advice = "is missing; set it (or AZURE_CLIENT_ID, for the default identity)";
        let client_id = client_id
            .or_else(|| self.if_default(self.env.client_id.as_ref()))
            .ok_or_else(|| self.error("clientId", advice))?;
        Ok(Principal {
            tenant,
            client_id: syntax::guid(&client_id).map_err(|why| self.error("clientId", why))?,
            authority: self.authority()?,
        })
    }

    fn audience(&mut self) -> String {
        self.raw
            .audience
            .take()
            .unwrap_or(FEDERATION_AUDIENCE.into())
    }

    fn tenant(&mut self) -> Result<Option<String>, Error> {
        let tenant = self.raw.tenant_id.take().or(self.env.tenant_id.clone());
        let tenant = tenant.as_deref().map(syntax::tenant).transpose();
        tenant.map_err(|why| self.error("tenantId", why))
    }

    fn required_tenant(&mut self) -> Result<String, Error> {
        self.tenant()?
            .ok_or_else(|| self.error("tenantId", "is missing; set it or AZURE_TENANT_ID"))
    }

    fn authority(&mut self) -> Result<Option<String>, Error> {
        match (self.raw.authority_host.take(), &self.env.authority_host) {
            (Some(host), _) => cloud::authority(&host)
                .map(Some)
                .map_err(|why| self.error("authorityHost", why)),
            (None, Some(host)) => cloud::authority(host)
                .map(Some)
                .map_err(|why| Error::new("AZURE_AUTHORITY_HOST", why)),
            (None, None) => Ok(None),
        }
    }

    /// A named identity must not turn into the environment's because a key was forgotten.
    fn if_default<T: Clone>(&self, value: Option<&T>) -> Option<T> {
        value.filter(|_| self.name == DEFAULT_IDENTITY).cloned()
    }

    fn unused(&self) -> Option<String> {
        let keys = serde_json::to_value(&self.raw).ok()?;
        let mut keys = keys.as_object()?.iter();
        keys.find_map(|(key, value)| (!value.is_null()).then(|| key.clone()))
    }

    fn error(&self, key: &str, advice: &str) -> Error {
        Error::new(format!("identities.{}.{key}", self.name), advice)
    }
}
