use super::*;

const GUID: &str = "11111111-2222-3333-4444-555555555555";

impl Settings {
    /// Settings for a test, whose default identity comes from the environment.
    pub fn example(yaml: &str) -> Self {
        Self::parse(yaml, &[], &environment()).unwrap()
    }
}

fn environment() -> Environment {
    Environment {
        tenant_id: Some("contoso.example".into()),
        client_id: Some(GUID.into()),
        client_secret: Some("s3~cret".into()),
        ..Environment::default()
    }
}

#[test]
fn a_flag_and_the_environment_are_a_whole_configuration() {
    let servers = ["https://Contoso.azurecr.io/".to_owned()];
    let settings = Settings::load(None, &servers, &environment()).unwrap();
    let grant = &settings.grants[0];
    assert_eq!(&*grant.server, "contoso.azurecr.io");
    assert_eq!(grant.identity_type(), "servicePrincipal");
    assert_eq!(grant.rights, Rights::PullOnly);
    assert_eq!(settings.renew_every, Duration::from_mins(30));
    assert_eq!(settings.secret_name, "acr-pull");
    assert!(!format!("{settings:?}").contains("s3~cret"));
}

#[test]
fn az_login_is_a_default_only_on_a_workstation() {
    let load = |workstation| {
        let env = Environment {
            workstation,
            ..Environment::default()
        };
        Settings::load(None, &["a.azurecr.io".into()], &env)
    };
    assert_eq!(load(true).unwrap().grants[0].identity_type(), "azureCli");
    assert!(
        load(false)
            .unwrap_err()
            .to_string()
            .contains("no default identity")
    );
}

#[test]
fn the_suffix_chooses_the_cloud() {
    let settings = Settings::example(
        "cloud: {registrySuffix: acr.example, authorityHost: login.example, registryAudience: 'https://acr.example/'}
registries: [{server: a-b1.azurecr.io}, {server: a.azurecr.us}, {server: a.eastus2.geo.azurecr.cn}, {server: a.acr.example}]",
    );
    let authorities: Vec<_> = settings
        .grants
        .iter()
        .map(|a| &*a.acr().unwrap().cloud.authority)
        .collect();
    assert_eq!(
        authorities,
        [
            "https://login.microsoftonline.com",
            "https://login.microsoftonline.us",
            "https://login.chinacloudapi.cn",
            "https://login.example"
        ]
    );
    assert_eq!(&*settings.grants[2].server.token_issuer(), "a.azurecr.cn");
    assert_eq!(
        settings.grants[3].acr().unwrap().cloud.registry_scope(),
        "https://acr.example/.default"
    );
}

#[test]
fn entries_that_agree_share_one_access() {
    let settings = Settings::example(
        "registries:
  - {server: a.azurecr.io, namespaces: [x], repositories: [b, a]}
  - {server: a.azurecr.io, namespaces: [y], repositories: [a, b, a]}
  - {server: a.azurecr.io}
argocd: {registries: [{server: A.azurecr.io}]}",
    );
    assert_eq!(settings.grants.len(), 2);
}

#[test]
fn each_mistake_names_its_key_and_its_fix() {
    let entry = |keys: &str| format!("registries: [{{server: a.azurecr.io, {keys}}}]");
    let server = |server: &str| format!("registries: [{{server: '{server}'}}]");
    let top = |keys: &str| format!("{}\n{keys}", entry(""));
    let identity = |keys: &str| top(&format!("identities: {{x: {{{keys}}}}}"));
    let cases = [
        (String::new(), "registries", "--registry"),
        ("a: [".into(), "not valid YAML", "line 1"),
        ("s3~cret".into(), "top level", "found text"),
        (top("renewEvry: 5m"), "renewEvry", "renewEvery"),
        (top("renewEvery: 0s"), "renewEvery", "30m"),
        (top("renewEvery: 30"), "renewEvery", "quotes"),
        (top("secretName: Reg_Cred"), "secretName", "lower-case"),
        (
            top("namespaceSelector: {matchLabel: {}}"),
            "namespaceSelector.matchLabel",
            "matchLabels",
        ),
        (
            top("namespaceSelector: {matchExpressions: [{key: a, operator: In}]}"),
            "namespaceSelector",
            "values",
        ),
        (
            top("secretMetadata: {annotations: {pullkey/expires-at: x}}"),
            "secretMetadata.annotations",
            "remove",
        ),
        (
            top("argocd: {registries: [{server: a.azurecr.io, namespaces: [a]}]}"),
            "argocd.registries[0].namespaces",
            "every project",
        ),
        (
            server("x.azurecr.io.example.test"),
            "registries[0].server",
            "not an ACR login server",
        ),
        (
            server("evilazurecr.io"),
            "registries[0].server",
            "not an ACR login server",
        ),
        (
            server("a.azurecr.io/shop"),
            "registries[0].server",
            "repositories",
        ),
        (server("a.azurecr.io:5000"), "registries[0].server", "port"),
        (
            server("http://a.azurecr.io"),
            "registries[0].server",
            "HTTPS",
        ),
        (
            server("me:s3~cret@a.azurecr.io"),
            "registries[0].server",
            "password",
        ),
        (
            server("a.eastus.data.azurecr.io"),
            "registries[0].server",
            "data endpoint",
        ),
        (
            entry("identity: partner"),
            "registries[0].identity",
            "identities",
        ),
        (
            entry("repositories: [shop*]"),
            "registries[0].repositories",
            "a prefix such as shop/*",
        ),
        (
            entry("repositories: ['shop:1']"),
            "registries[0].repositories",
            "no tag",
        ),
        (
            entry("repositories: [a.azurecr.io/shop]"),
            "registries[0].repositories",
            "starts with a registry",
        ),
        (
            entry("repositories: []"),
            "registries[0].repositories",
            "empty",
        ),
        (
            entry("repositories: [a], allowPush: true"),
            "registries[0].allowPush",
            "remove one",
        ),
        (entry("namespaces: []"), "registries[0].namespaces", "empty"),
        (
            entry("namespaces: ['^shop.*']"),
            "registries[0].namespaces",
            "`*`",
        ),
        (
            entry("namespaces: ['*']}, {server: a.azurecr.io, namespaces: [x]"),
            "registries[1].server",
            "never be used",
        ),
        (
            identity("type: servicePrincipal, clientSecret: s3~cret"),
            "identities.x.clientSecret",
            "clientSecretFile",
        ),
        (
            identity("type: servicePrincipal, clientId: s3~cret"),
            "identities.x.clientId",
            "GUID",
        ),
        (
            identity("type: workloadIdentity"),
            "identities.x.clientId",
            "missing",
        ),
        (
            identity(&format!("type: servicePrincipal, clientId: {GUID}")),
            "identities.x.clientSecretFile",
            "missing",
        ),
        (
            identity(&format!(
                "type: managedIdentity, clientId: {GUID}, objectId: {GUID}"
            )),
            "identities.x.objectId",
            "remove",
        ),
        (
            identity("type: namespace, authorityHost: 'http://a.example'"),
            "identities.x.authorityHost",
            "HTTPS",
        ),
    ];
    for (yaml, key, fix) in cases {
        let error = Settings::parse(&yaml, &[], &environment()).unwrap_err();
        assert_eq!(error.key, key, "{error}");
        assert!(error.advice.contains(fix), "{error}");
        assert!(!error.advice.contains("s3~cret"), "{error}");
    }
}
