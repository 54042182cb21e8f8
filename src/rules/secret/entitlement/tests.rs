use std::collections::BTreeMap;

use super::{
    Fit::{Current, Outdated, Revoked},
    *,
};
use crate::{
    config::Settings,
    rules::{
        secret::credential::{Lifetime, USERNAME},
        time::minute,
    },
};

fn principal(client: &str) -> Arc<Principal> {
    Arc::new(Principal {
        tenant: "contoso.example".into(),
        client_id: client.into(),
        authority: None,
    })
}

impl Entitlement {
    /// For `server`, with these further `keys`. The identity `own` is the namespace's, `hub` and
    /// `hub2` are static, and `default` and `other` are two applications.
    pub fn example(server: &str, keys: &str) -> Self {
        let settings = Settings::example(&format!(
            "{{registries: [{{server: {server}, namespaces: ['*'], {keys}}}], identities: {{\
               own: {{type: namespace}}, other: {{type: servicePrincipal, credentialsFile: a}}, \
               default: {{type: servicePrincipal, credentialsFile: b}}, \
               hub: {{type: static, username: me, passwordFile: a}}, \
               hub2: {{type: static, username: me, passwordFile: b}}}}}}"
        ));
        let grant = settings.grants[0].clone();
        let signer = match &*grant.identity_name {
            "own" => bound("uid", "team"),
            "hub" | "hub2" => Signer::of_login("me", &"hunter2".into()),
            name => Signer::Azure(Some(principal(name))),
        };
        Self { grant, signer }
    }

    #[must_use]
    pub fn signed_by(self, signer: Signer) -> Self {
        Self { signer, ..self }
    }

    /// One that lasts three hours from that minute, with these names beside the listed ones.
    pub fn credential(&self, issued: i64, by_prefix: &[&str]) -> Credential {
        let names = self.grant.rights.listed().chain(by_prefix.iter().copied());
        let (username, password) = match self.signer {
            Signer::Static(_) => ("me", "hunter2".into()),
            _ => (USERNAME, format!("token-{issued}")),
        };
        Credential {
            server: self.grant.server.clone(),
            terms: self.terms(),
            lifetime: Lifetime {
                issued_at: minute(issued),
                expires_at: minute(issued + 180),
            },
            names: names.map(Into::into).collect(),
            username: username.into(),
            password: password.into(),
            paths: BTreeMap::new(),
        }
    }
}

fn bound(uid: &str, client: &str) -> Signer {
    Signer::Namespace {
        uid: uid.into(),
        principal: Ok(principal(client)),
    }
}

fn entitled(keys: &str) -> Entitlement {
    Entitlement::example("a.azurecr.io", keys)
}

#[test]
fn an_entry_is_revoked_only_if_it_gives_something_that_is_no_longer_granted() {
    let (shop, both) = ("repositories: [shop/*]", "repositories: [shop/*, base/*]");
    for (was, names, is, fit) in [
        ("", &[][..], "", Current),
        (shop, &["shop/a"], shop, Current),
        (shop, &["shop/a"], both, Outdated),
        (shop, &["shop/a"], "", Outdated),
        (both, &["shop/a"], shop, Outdated),
        (shop, &["shop/a"], "repositories: [shop/a]", Outdated),
        ("", &[], "allowPush: true", Outdated),
        (both, &["shop/a", "base/a"], shop, Revoked),
        (shop, &[], "repositories: [bank/*]", Revoked),
        ("repositories: [a, b]", &[], "repositories: [a]", Revoked),
        ("", &[], shop, Revoked),
        ("allowPush: true", &[], "", Revoked),
    ] {
        let held = entitled(was).credential(0, names);
        assert_eq!(entitled(is).fit(&held), fit, "{was} to {is}");
    }
}

#[test]
fn another_identitys_entry_stays_if_it_lists_granted_names_or_the_name_is_the_same() {
    let mistyped = || Signer::Azure(Some(principal("mistyped")));
    for (was, today, fit) in [
        ("", entitled("").signed_by(mistyped()), Outdated),
        ("", entitled("identity: other"), Revoked),
        ("", entitled("identity: own"), Revoked),
        ("identity: own", entitled(""), Revoked),
        ("repositories: [a]", entitled("identity: other"), Revoked),
        (
            "repositories: [a]",
            entitled("identity: other, repositories: [a]"),
            Outdated,
        ),
        (
            "repositories: [a]",
            entitled("repositories: [b]").signed_by(mistyped()),
            Revoked,
        ),
        (
            "identity: other",
            entitled("").signed_by(entitled("identity: other").signer),
            Current,
        ),
    ] {
        assert_eq!(today.fit(&entitled(was).credential(0, &[])), fit, "{was}");
    }
}

#[test]
fn an_unreadable_credentials_file_keeps_no_entry_whose_rights_are_gone() {
    let held = entitled("repositories: [shop/*]").credential(0, &["shop/a"]);
    for (keys, fit) in [
        ("repositories: [shop/*]", Current),
        ("repositories: [bank/*]", Revoked),
    ] {
        assert_eq!(
            entitled(keys).signed_by(Signer::Azure(None)).fit(&held),
            fit
        );
    }
}

#[test]
fn a_changed_binding_revokes_even_names_that_are_still_granted() {
    let own = || entitled("identity: own, repositories: [a]");
    let invalid = Signer::Namespace {
        uid: "uid".into(),
        principal: Err("not a GUID".into()),
    };
    let held = own().credential(0, &[]);
    assert_eq!(own().fit(&held), Current);
    for signer in [bound("uid", "another"), bound("recreated", "team"), invalid] {
        assert_eq!(own().signed_by(signer).fit(&held), Revoked);
    }
}

#[test]
fn a_static_login_stays_only_while_it_may_be_the_configured_one() {
    let hub = |name: &str| Entitlement::example("docker.io", &format!("identity: {name}"));
    let (held, rotated) = (
        hub("hub").credential(0, &[]),
        Signer::of_login("me", &"new".into()),
    );
    for (today, fit) in [
        (hub("hub"), Current),
        (hub("hub").signed_by(Signer::Static(None)), Current),
        (hub("hub2"), Outdated),
        (hub("hub").signed_by(rotated), Revoked),
        (hub("hub2").signed_by(Signer::Static(None)), Revoked),
    ] {
        assert_eq!(today.fit(&held), fit);
    }
    assert_eq!(entitled("").fit(&held), Revoked);
    assert_eq!(hub("hub").fit(&entitled("").credential(0, &[])), Revoked);
}
