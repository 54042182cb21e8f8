use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use super::*;
use crate::rules::time::minute;

fn template(layout: Layout) -> Template {
    Template::plain("acr-pull", layout)
}

fn two_entries() -> Secret {
    let entry = |server, issued| Entitlement::example(server, "").credential(issued, &[]);
    template(Layout::DockerConfig).render(vec![entry("b.azurecr.io", 10), entry("a.azurecr.io", 0)])
}

fn edit_config(secret: &mut Secret, from: &str, to: &str) {
    let config = secret
        .data
        .as_mut()
        .unwrap()
        .get_mut(DOCKER_CONFIG_KEY)
        .unwrap();
    config.0 = String::from_utf8_lossy(&config.0).replace(from, to).into();
}

/// A prefix with path keys, a whole registry, a namespace's own identity, and two static logins.
fn one_of_each_kind() -> (Vec<Entitlement>, Vec<Credential>) {
    let entitlements = [
        ("a.azurecr.io", "repositories: [pay/client, shop/*, v2/*]"),
        ("b.azurecr.io", "allowPush: true"),
        ("c.azurecr.io", "identity: own"),
        ("docker.io", "identity: hub"),
        ("'r.example:5000'", "identity: hub"),
    ]
    .map(|(server, keys)| Entitlement::example(server, keys));
    let mut credentials = entitlements.each_ref().map(|one| one.credential(0, &[]));
    credentials[0] = entitlements[0].credential(0, &["shop/b", "shop/a", "v2/c"]);
    let paths = [("shop/b", "token-b"), ("v2/", "token-c")];
    credentials[0].paths = paths
        .map(|(path, token)| (path.into(), token.into()))
        .into();
    (entitlements.into(), credentials.into())
}

#[test]
fn format_4_is_written_exactly_and_format_3_opens_whole() {
    let (entitlements, credentials) = one_of_each_kind();
    let template = Template {
        installation: Some("pullkey-system/pullkey".into()),
        ..template(Layout::DockerConfig)
    };
    let rendered = template.render(credentials.clone());
    std::fs::write(
        "src/rules/secret/template/format-4.json",
        serde_json::to_string_pretty(&rendered).unwrap() + "\n",
    )
    .unwrap(); //GEN
    let stored: Secret = serde_json::from_str(include_str!("format-4.json")).unwrap();
    assert_eq!(rendered, stored);

    // Format 3 had each static login under one key.
    let older = serde_json::from_str(include_str!("format-3.json")).unwrap();
    for secret in [&stored, &older] {
        let read = template.read(secret, &[]).credentials;
        assert_eq!(read[0].names, credentials[0].names);
        assert_eq!(template.render(read), stored);
        let observed = template.observe(secret, &entitlements);
        let contents = observed.ours().unwrap();
        assert!(contents.intact && !contents.has_surplus && contents.written_by.is_none());
        let fits: Vec<_> = contents.entries.iter().map(|entry| entry.fit).collect();
        assert_eq!(fits, [Fit::Current; 5]);
    }
}

#[test]
fn each_key_is_spelt_as_the_kubelet_reads_it() {
    let secret = template(Layout::DockerConfig).render(one_of_each_kind().1);
    let config: serde_json::Value =
        serde_json::from_slice(data(&secret, DOCKER_CONFIG_KEY).unwrap()).unwrap();
    let keys = config["auths"].as_object().unwrap().iter();
    let keys: Vec<_> = keys
        .map(|(key, login)| (key.as_str(), login["auth"].is_string()))
        .collect();
    assert_eq!(
        keys,
        [
            ("a.azurecr.io", true),
            ("a.azurecr.io/shop/b", false),
            ("a.azurecr.io/v2/v2/", false),
            ("b.azurecr.io", true),
            ("c.azurecr.io", true),
            ("https://index.docker.io/v1/", true),
            ("r.example:5000", true),
            ("registry-1.docker.io", true),
            ("registry.hub.docker.com", true),
        ]
    );
}

#[test]
fn the_record_does_not_depend_on_a_static_password() {
    let record = |password: &str| {
        let mut login = Entitlement::example("docker.io", "identity: hub").credential(0, &[]);
        login.password = password.into();
        let secret = template(Layout::DockerConfig).render(vec![login]);
        secret.metadata.annotations
    };
    assert_eq!(record("hunter2"), record("another"));
}

#[test]
fn a_damaged_path_key_costs_the_entry_but_not_its_names_and_an_edited_login_shows() {
    let (template, (entitlements, credentials)) =
        (template(Layout::DockerConfig), one_of_each_kind());
    let (scoped, hub) = (&credentials[0], &credentials[3]);
    let mut secret = template.render(credentials.clone());
    edit_config(&mut secret, "token-b", "token-x");
    edit_config(&mut secret, "\"me\"", "\"you\"");
    let observed = template.observe(&secret, &entitlements);
    assert_eq!(observed.entry(&scoped.server), None);
    assert_eq!(
        template.read(&secret, &[]).names(&scoped.server),
        scoped.names
    );
    assert_eq!(observed.entry(&hub.server).unwrap().fit, Fit::Revoked);
}

#[test]
fn memory_keeps_nothing_of_hosts_that_are_not_granted() {
    let template = template(Layout::DockerConfig);
    let mut secret = template.render(one_of_each_kind().1);
    let accounts = ("pullkey/listed-by".into(), "builder,deployer".into());
    secret.annotations_mut().extend([accounts]);
    let nothing = Contents {
        has_surplus: true,
        last_expiry: Some(minute(180)),
        intact: true,
        ..Contents::default()
    };
    assert_eq!(template.observe(&secret, &[]), Observed::Ours(nothing));

    secret.metadata.labels = None;
    let granted = [Entitlement::example("b.azurecr.io", "")];
    let hosts = ["b.azurecr.io", "a.azurecr.io"].map(String::from);
    assert_eq!(
        template.observe(&secret, &granted),
        Observed::Foreign(Some(hosts.into()))
    );
}

#[test]
fn memory_keeps_no_more_names_than_a_secret_can_rightly_have() {
    let shop = [Entitlement::example(
        "a.azurecr.io",
        "repositories: [shop/*]",
    )];
    let names: Vec<_> = (0..5000).map(|n| format!("shop/{n}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let template = template(Layout::DockerConfig);
    let observed = template.observe(&template.render(vec![shop[0].credential(0, &names)]), &shop);
    let kept = &observed.ours().unwrap().entries[0].names;
    assert_eq!(*kept, names[..MAX_NAMES].iter().copied().collect());
}

#[test]
fn damage_costs_only_the_entries_that_it_touches() {
    type Edit = fn(&mut Secret);
    let cases: [(Edit, usize, bool); 8] = [
        (
            |s| _ = s.labels_mut().insert("team".into(), "shop".into()),
            2,
            true,
        ),
        (|s| edit_config(s, "token-10", "token-11"), 1, false),
        (|s| edit_config(s, "\"auth\":\"", "\"auth\":\"x"), 2, false),
        (
            |s| edit_config(s, "{\"auths\":{", "{\"auths\":{\"c.io\":{},"),
            2,
            false,
        ),
        (|s| edit_config(s, "{", "["), 0, false),
        (|s| _ = s.annotations_mut().remove(EXPIRES_AT), 2, false),
        (
            |s| {
                s.annotations_mut()
                    .values_mut()
                    .for_each(|v| *v = v.replace("T03:10", "T09:10"));
            },
            1,
            false,
        ),
        (|s| s.immutable = Some(true), 2, false),
    ];
    for (index, (edit, kept, intact)) in cases.into_iter().enumerate() {
        let mut secret = two_entries();
        edit(&mut secret);
        let observed = template(Layout::DockerConfig).inspect(&secret);
        let contents = observed.ours().unwrap();
        assert_eq!(
            (contents.entries.len(), contents.intact),
            (kept, intact),
            "case {index}"
        );
    }
}

#[test]
fn a_secret_is_ours_by_label_or_by_field_manager() {
    let mut secret = two_entries();
    secret.metadata.labels = None;
    edit_config(&mut secret, "\"b.azurecr.io", "\"https://B.azurecr.io/v1/");
    let hosts = ["a.azurecr.io".to_owned(), "B.azurecr.io".to_owned()];
    assert_eq!(
        template(Layout::DockerConfig).inspect(&secret),
        Observed::Foreign(Some(hosts.into()))
    );
    let ours = ManagedFieldsEntry {
        manager: Some(MANAGER.into()),
        ..Default::default()
    };
    secret.metadata.managed_fields = Some(vec![ours]);
    assert!(is_ours(&secret.metadata));
}

#[test]
fn argo_cd_prefixes_end_in_a_slash_and_read_back() {
    let credential = one_of_each_kind().1.remove(0);
    let expected = [
        ("repo-creds", "a.azurecr.io/"),
        ("repository", "a.azurecr.io"),
        ("repo-creds", "oci://a.azurecr.io/"),
    ];
    for (form, (secret_type, url)) in argocd::Form::ALL.into_iter().zip(expected) {
        let template = template(Layout::ArgoCd(form, credential.server.clone()));
        let secret = template.render(vec![credential.clone()]);
        assert_eq!(secret.labels()[ARGOCD_SECRET_TYPE], secret_type);
        assert_eq!(data(&secret, "url"), Some(url.as_bytes()));
        assert_eq!(
            template.read(&secret, &[]).credentials[0].terms,
            credential.terms
        );
    }
}

#[test]
fn what_is_not_wholly_understood_cannot_be_adopted() {
    let observe = |keys: &[&str], config: &str| {
        template(Layout::DockerConfig).inspect(&Secret {
            type_: Some(DOCKER_CONFIG_TYPE.into()),
            data: Some(
                keys.iter()
                    .map(|&key| (key.into(), ByteString(config.into())))
                    .collect(),
            ),
            ..Secret::default()
        })
    };
    let plain = r#"{"auths": {"a.io": {}}}"#;
    assert_eq!(
        observe(&[DOCKER_CONFIG_KEY], plain),
        Observed::Foreign(Some(["a.io".into()].into()))
    );
    assert_eq!(
        observe(&[DOCKER_CONFIG_KEY, "config.json"], plain),
        Observed::Foreign(None)
    );
    for config in [
        r#"{"Auths": {"b.io": {}}}"#,
        r#"{"auths": {"a.io": {}}, "AUTHS": {"b.io": {}}}"#,
        r#"{"auths": {"b.io": {}}, "auths": {"a.io": {}}}"#,
        r#"{"auths": {}, "credHelpers": {"b.io": "gcloud"}}"#,
        r#"{"b.io": {"auth": "bWU6cHc="}}"#,
        r#"[{"b.io": {}}]"#,
    ] {
        assert_eq!(
            observe(&[DOCKER_CONFIG_KEY], config),
            Observed::Foreign(None),
            "{config}"
        );
    }
}
