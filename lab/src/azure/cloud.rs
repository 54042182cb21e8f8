//! Azure's host names. `lab/cluster` resolves them and puts them in the certificate.

/// The audience of a federated credential, unless it says otherwise.
pub const FEDERATION_AUDIENCE: &str = "api://AzureADTokenExchange";
/// Follows a public registry's host to make one that is not Azure's, yet resolves and is trusted.
pub const LOOK_ALIKE_SUFFIX: &str = ".look-alike.test";
/// Where builds are uploaded, and their logs are read.
pub(super) const BLOB_HOST: &str = "builds.blob.core.windows.net";
/// The region of every regional login server.
pub const REGION: &str = "westeurope";
/// A registry that does not exist, so DNS does not know it.
pub const UNRESOLVABLE_REGISTRY: &str = "missing.azurecr.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Public,
    UsGovernment,
    China,
    /// A private cloud, with its own registry audience.
    Custom,
}

impl Cloud {
    pub const ALL: [Self; 4] = [Self::Public, Self::UsGovernment, Self::China, Self::Custom];

    fn login_host(self) -> &'static str {
        match self {
            Self::Public => "login.microsoftonline.com",
            Self::UsGovernment => "login.microsoftonline.us",
            Self::China => "login.chinacloudapi.cn",
            Self::Custom => "login.cloud.test",
        }
    }

    pub fn authority(self) -> String {
        format!("https://{}", self.login_host())
    }

    pub fn management_host(self) -> &'static str {
        match self {
            Self::Public => "management.azure.com",
            Self::UsGovernment => "management.usgovcloudapi.net",
            Self::China => "management.chinacloudapi.cn",
            Self::Custom => "management.cloud.test",
        }
    }

    pub fn registry_suffix(self) -> &'static str {
        match self {
            Self::Public => ".azurecr.io",
            Self::UsGovernment => ".azurecr.us",
            Self::China => ".azurecr.cn",
            Self::Custom => ".azurecr.cloud.test",
        }
    }

    pub fn registry_audience(self) -> &'static str {
        match self {
            Self::Custom => "https://containerregistry.cloud.test",
            _ => "https://containerregistry.azure.net",
        }
    }

    pub fn management_audience(self) -> String {
        format!("https://{}/", self.management_host())
    }

    pub fn is_registry_audience(self, audience: &str) -> bool {
        audience.trim_end_matches('/') == self.registry_audience()
    }

    pub fn is_management_audience(self, audience: &str) -> bool {
        let host = audience.trim_end_matches('/').strip_prefix("https://");
        host == Some(self.management_host())
            || (self == Self::Public && host == Some("management.core.windows.net"))
    }

    pub(super) fn knows_audience(self, audience: &str) -> bool {
        // Terraform asks for one to learn who it is.
        let is_graph = self == Self::Public && audience == "https://graph.microsoft.com";
        self.is_registry_audience(audience) || self.is_management_audience(audience) || is_graph
    }

    pub(super) fn with_login_host(host: &str) -> Option<Self> {
        if host == "login.partner.microsoftonline.cn" {
            return Some(Self::China);
        }
        Self::ALL
            .into_iter()
            .find(|cloud| cloud.login_host() == host)
    }
}
