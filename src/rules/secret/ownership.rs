//! When a Secret of pullkey's is another installation's to look after, and when it has to go.

use jiff::Timestamp;

use super::{Contents, Observed};
use crate::rules::access::grants::OptIn;

/// The other installation that is renewing the Secret of `namespace`, so that this one must leave it.
///
/// A tenant can write that claim. So it counts only if `is_installed` finds pullkey's account under
/// that name, outside the tenant's namespace, and never against `pullkey/inject=disabled`.
pub fn other_owner<'a>(
    namespace: &str,
    opt_in: &OptIn,
    secret: &'a Contents,
    is_installed: impl FnOnce(&str) -> bool,
    now: Timestamp,
) -> Option<&'a str> {
    let writer = secret.written_by.as_deref()?;
    let (home, _) = writer.split_once('/')?;
    let still_works = secret.last_expiry.is_some_and(|expiry| expiry > now);
    (*opt_in != OptIn::Disabled && home != namespace && still_works && is_installed(writer))
        .then_some(writer)
}

/// When our Secret is to be emptied and then removed, or `None` while it is to be kept.
pub fn goes_at(opt_in: &OptIn, secret: &Contents) -> Option<Timestamp> {
    match opt_in {
        // Whoever put it there would put it back.
        _ if secret.is_copy => None,
        OptIn::Selected(grants) if !grants.is_empty() => None,
        OptIn::Selected(_) | OptIn::Disabled => Some(Timestamp::MIN),
        OptIn::Unselected if secret.is_empty() => Some(Timestamp::MIN),
        // A label that merely vanished is often an accident, so what still works may stay. A Secret
        // with no entry of ours left in it has been taken back by somebody.
        OptIn::Unselected => secret.last_expiry,
    }
}

pub fn is_going(opt_in: &OptIn, secret: &Contents, now: Timestamp) -> bool {
    goes_at(opt_in, secret).is_some_and(|at| at <= now)
}

/// Whether the Secret is going and still holds something. One that cannot be patched is only deleted.
pub fn must_be_emptied(opt_in: &OptIn, secret: &Contents, now: Timestamp) -> bool {
    is_going(opt_in, secret, now) && !secret.is_empty() && secret.unpatchable.is_none()
}

/// Whether no account should have pullkey's reference any more.
pub fn has_left(opt_in: &OptIn, secret: Option<&Observed>, now: Timestamp) -> bool {
    let is_over = |ours: &Contents| ours.deleted || is_going(opt_in, ours, now);
    opt_in.grants().is_empty() && secret.is_none_or(|secret| secret.ours().is_some_and(is_over))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::{secret::entitlement::Entitlement, time::minute};

    fn granted() -> OptIn {
        OptIn::Selected([Entitlement::example("a.azurecr.io", "").grant].into())
    }

    #[test]
    fn only_a_vanished_label_waits_for_expiry_and_a_secret_refilled_by_hand_outlives_it() {
        for (opt_in, last_expiry, intact, goes) in [
            (granted(), Some(200), true, None),
            (OptIn::Disabled, Some(200), true, Some(Timestamp::MIN)),
            (
                OptIn::Selected([].into()),
                Some(200),
                true,
                Some(Timestamp::MIN),
            ),
            (OptIn::Unselected, Some(200), true, Some(minute(200))),
            (OptIn::Unselected, None, true, Some(Timestamp::MIN)),
            (OptIn::Unselected, None, false, None),
        ] {
            let secret = Contents {
                last_expiry: last_expiry.map(minute),
                intact,
                ..Contents::default()
            };
            assert_eq!(goes_at(&opt_in, &secret), goes, "{opt_in:?}");
        }
    }

    #[test]
    fn another_installation_keeps_a_secret_only_while_its_claim_is_credible() {
        for (opt_in, writer, is_installed, now, is_kept) in [
            (granted(), "b/other", true, 1, true),
            (OptIn::Unselected, "b/other", true, 1, true),
            (granted(), "b/other", false, 1, false),
            (granted(), "b/other", true, 180, false),
            (granted(), "shop/default", true, 1, false),
            (OptIn::Disabled, "b/other", true, 1, false),
        ] {
            let secret = Contents {
                last_expiry: Some(minute(180)),
                written_by: Some(writer.into()),
                ..Contents::default()
            };
            let owner = other_owner("shop", &opt_in, &secret, |_| is_installed, minute(now));
            assert_eq!(owner, is_kept.then_some(writer), "{opt_in:?} {writer}");
        }
    }
}
