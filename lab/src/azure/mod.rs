//! A strict stand-in for Entra, ACR, ARM and the instance metadata service.
//!
//! One [`Azure`] serves every test at once. Each test makes its own [`Tenant`], and every switch,
//! fault and record belongs to one tenant, [`Registry`] or [`Machine`].

mod acr;
mod acr_token;
mod arm;
mod blobs;
mod catalog;
mod cli;
mod cloud;
mod directory;
mod distribution;
mod entra;
mod faults;
mod handles;
mod http;
mod imds;
mod issuer;
mod journal;
mod jwt;
mod lag;
#[cfg(test)]
mod recorded;
mod roles;
mod server;
mod switches;
#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc};

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

pub use self::{
    acr::TOKEN_USER,
    arm::{ArmRole, ArmSwitches, Build, OtherSubscription},
    cli::AzureCli,
    cloud::{Cloud, FEDERATION_AUDIENCE, LOOK_ALIKE_SUFFIX, REGION, UNRESOLVABLE_REGISTRY},
    directory::{
        Directory, EntraToken, FederatedCredential, NamedToken, Password, PrincipalKind,
        PrincipalRecord, RegistryRecord, TenantRecord,
    },
    faults::Fault,
    handles::{Principal, Registry, Tenant},
    imds::Machine,
    journal::{Call, Endpoint},
    jwt::claims_of,
    roles::{Condition, Mode, Role, RoleAssignment},
    switches::{CatalogSwitches, Claims, NoRole, PageFault, RegistrySwitches, TenantSwitches},
};

/// The stand-in. Clones share one state.
#[derive(Clone)]
pub struct Azure(Arc<State>);

struct State {
    address: IpAddr,
    /// Where the servers run: a test's own runtime ends with the test.
    runtime: Handle,
    signer: jwt::Signer,
    directory: Mutex<Directory>,
    faults: faults::Faults,
    journal: journal::Journal,
    backends: distribution::Backends,
}

impl Azure {
    /// An empty Azure whose servers will listen on `address` and run on the current runtime.
    pub fn new(address: IpAddr) -> Result<Self> {
        Ok(Self(Arc::new(State {
            address,
            runtime: Handle::try_current()?,
            signer: jwt::Signer::generate()?,
            directory: Mutex::default(),
            faults: faults::Faults::default(),
            journal: journal::Journal::default(),
            backends: distribution::Backends::default(),
        })))
    }

    /// Everything that exists in Azure, to read or change. Every request waits while it is held.
    pub fn directory(&self) -> MutexGuard<'_, Directory> {
        self.0.directory.lock()
    }

    /// The requests that reached a host which is no registry, such as a look-alike.
    pub fn calls_to(&self, host: &str) -> Vec<Call> {
        self.0.journal.calls(host)
    }

    /// A password, assertion or token, issued or received, that shows in `text`: plainly or as a
    /// docker config's `auth`.
    pub fn leak_in(&self, text: &str) -> Option<String> {
        self.0.journal.leak_in(text)
    }

    /// Signs a token and remembers it as a secret.
    fn sign(&self, claims: &serde_json::Value) -> Result<String> {
        let token = self.0.signer.sign(claims)?;
        self.0.journal.note_secret(&token);
        Ok(token)
    }
}

/// Unix seconds.
fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn seconds(duration: std::time::Duration) -> i64 {
    duration.as_secs().cast_signed()
}
