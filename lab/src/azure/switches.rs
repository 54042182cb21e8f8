//! Behaviour that has varied in Azure, or that nobody has established. The defaults are today's.

use std::time::Duration;

const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub struct TenantSwitches {
    pub token_lifetime: Duration,
    /// Ends the lines of an error's description with `\r\n`, as Entra did until 2023.
    pub crlf: bool,
    /// Refuses every sign-in with this AADSTS code.
    pub forced_error: Option<u32>,
    /// Replaces the status of refusals: one code has been seen with both 400 and 401.
    pub error_status: Option<u16>,
    /// Refuses every second federated sign-in with AADSTS70021.
    pub flaky_federation: bool,
    /// How long new role assignments and federated credentials take to work.
    pub propagation_delay: Duration,
}

impl Default for TenantSwitches {
    fn default() -> Self {
        Self {
            token_lifetime: Duration::from_secs(3599),
            crlf: false,
            forced_error: None,
            error_status: None,
            flaky_federation: false,
            propagation_delay: Duration::ZERO,
        }
    }
}

#[derive(Clone, Debug)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "the switches are independent"
)]
pub struct RegistrySwitches {
    pub refresh_lifetime: Duration,
    pub access_lifetime: Duration,
    pub claims: Claims,
    /// How the exchange refuses an identity with no role.
    pub no_role: NoRole,
    /// An ABAC registry refuses such an identity too, and does not give it a useless token.
    pub abac_refuses_no_role: bool,
    /// A legacy registry honours `repository:*:pull`.
    pub wildcards: bool,
    /// An access token used as a password for more than it holds gets 401, not a narrower token.
    pub refuse_out_of_scope: bool,
    /// `grant_type=password` works with a token as the password, so clients need not fall back to GET.
    pub password_grant: bool,
    /// The exchange takes Entra tokens that were issued for ARM.
    pub arm_audience: bool,
    /// A password of over 6,089 characters gets 400 and a web page.
    pub limits_passwords: bool,
    /// After a push, manifests are unknown for this long from the first look, as on a geo-replica.
    pub replica_lag: Duration,
    pub catalog: CatalogSwitches,
}

impl Default for RegistrySwitches {
    fn default() -> Self {
        Self {
            refresh_lifetime: 3 * HOUR,
            access_lifetime: HOUR,
            claims: Claims::Current,
            no_role: NoRole::Unauthorized,
            abac_refuses_no_role: false,
            wildcards: false,
            refuse_out_of_scope: false,
            password_grant: false,
            arm_audience: true,
            limits_passwords: true,
            replica_lag: Duration::ZERO,
            catalog: CatalogSwitches::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CatalogSwitches {
    /// No page is longer, whatever `n` asks for.
    pub page_size: usize,
    /// An empty registry gives `[]`, not `null`.
    pub empty_list: bool,
    /// Names are ordered as if they had no punctuation.
    pub ignores_punctuation: bool,
    /// What becomes of every page after the first.
    pub fault: Option<PageFault>,
}

impl Default for CatalogSwitches {
    fn default() -> Self {
        Self {
            page_size: 100,
            empty_list: false,
            ignores_punctuation: false,
            fault: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PageFault {
    Malformed,
    /// It is the first again, link and all.
    Endless,
    /// It is said to be on this host.
    Elsewhere(String),
}

/// The shape of an ACR token's claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claims {
    Current,
    /// `Actions`, `Type` and `Name`, as in 2024.
    Capitalised,
    /// The registered JWT claims alone: nothing about rights.
    Bare,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRole {
    /// 401 `UNAUTHORIZED`, with a correlation id.
    Unauthorized,
    /// 401 with no body.
    EmptyBody,
    /// 403 `DENIED`.
    Forbidden,
}
