//! Service principal credentials in the files that Azure's own tools write.
//!
//! No message here repeats a file's contents.

use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Principal, Proof, cloud, syntax, text};

/// What `az ad sp create-for-rbac` prints, or an AKS node's `azure.json`.
#[derive(Debug)]
pub struct CredentialsFile {
    pub principal: Principal,
    /// `None` when the file names neither a secret nor a certificate.
    pub proof: Option<Proof>,
}

impl CredentialsFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = text::read(path).map_err(|error| error.to_string())?;
        Self::parse(&text).map_err(|problem| format!("{} {problem}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let fields = Fields::parse(text)?;
        let client_id = fields.one_of(&["appId", "clientId", "aadClientId"])?;
        if client_id == Some("msi") || fields.is_true("useManagedIdentityExtension") {
            return Err(
                "describes a managed identity, not a service principal; use `type: \
                        managedIdentity` with its userAssignedIdentityID as the clientId"
                    .into(),
            );
        }
        let client_id = client_id.ok_or(if fields.are_terraform_outputs() {
            "holds all of Terraform's outputs; save the one with the credentials: `terraform output -json NAME`"
        } else {
            "has no client id (appId, clientId or aadClientId)"
        })?;
        let tenant = fields
            .one_of(&["tenant", "tenantId"])?
            .ok_or("has no tenant (tenant or tenantId)")?;
        let authority = fields.one_of(&["activeDirectoryEndpointUrl"])?;
        let secret = fields.one_of(&["password", "clientSecret", "aadClientSecret"])?;
        let certificate = fields.one_of(&[
            "fileWithCertAndPrivateKey",
            "clientCertificate",
            "aadClientCertPath",
        ])?;
        Ok(Self {
            principal: Principal {
                tenant: syntax::tenant(tenant).map_err(|why| format!("has a tenant that {why}"))?,
                client_id: syntax::guid(client_id)
                    .map_err(|why| format!("has a client id that {why}"))?,
                authority: authority
                    .map(cloud::authority)
                    .transpose()
                    .map_err(|why| format!("has an activeDirectoryEndpointUrl that {why}"))?,
            },
            proof: secret
                .map(|secret| Proof::Secret(secret.into()))
                .or_else(|| certificate.map(|path| Proof::CertificateFile(PathBuf::from(path)))),
        })
    }
}

/// A file that holds one secret or token and nothing else.
pub fn read_secret(path: &Path) -> Result<SecretString, String> {
    let text = text::read(path).map_err(|error| error.to_string())?;
    secret_in(&text).map_err(|problem| format!("{} {problem}", path.display()))
}

/// A static password: the whole file, which may be JSON, less the line ends after it.
pub fn read_password(path: &Path) -> Result<SecretString, String> {
    let text = text::read(path).map_err(|error| error.to_string())?;
    let fault = match text.trim_end_matches('\n') {
        "" => "is empty",
        text if text.contains([char::REPLACEMENT_CHARACTER, '\0']) => {
            "is not text; save it as UTF-8"
        }
        text if is_docker_config(text) => {
            "holds a whole docker config, which would give tenants every login in it; put this \
             registry's password under a key of its own, and name that key"
        }
        password => return Ok(password.into()),
    };
    Err(format!("{} {fault}", path.display()))
}

/// In either of its forms: the older one has no `auths` around the logins.
fn is_docker_config(text: &str) -> bool {
    let is_login = |entry: &Value| {
        ["auth", "password", "identitytoken"]
            .iter()
            .any(|key| entry.get(key).is_some())
    };
    let fields: Map<String, Value> = serde_json::from_str(text).unwrap_or_default();
    fields
        .iter()
        .any(|(key, value)| key.eq_ignore_ascii_case("auths") || is_login(value))
}

/// Without `-o tsv`, `az` prints a secret in quotes, and a shell may capture its warnings too.
fn secret_in(text: &str) -> Result<SecretString, &'static str> {
    let is_content = |line: &&str| !line.is_empty() && !line.starts_with("WARNING:");
    let lines: Vec<_> = text.lines().map(str::trim).filter(is_content).collect();
    match lines[..] {
        [] | [r#""""#] => Err("is empty"),
        [first, ..] if first.starts_with('{') && lines.iter().any(|line| line.ends_with('}')) => {
            Err("holds JSON; give a file from `az` as `credentialsFile`")
        }
        [line] => Ok(serde_json::from_str(line).unwrap_or_else(|_| line.into())),
        _ => Err("has several lines; it must hold the secret alone"),
    }
}

/// An object's fields, with any repeats: a map would silently keep the last of two passwords.
#[serde_with::serde_as]
#[derive(Deserialize)]
struct Fields(#[serde_as(as = "serde_with::Map<_, _>")] Vec<(String, Value)>);

impl Fields {
    /// Skips what a shell captured around the object, such as `az`'s WARNING lines.
    fn parse(text: &str) -> Result<Self, String> {
        let opens_object = |line: &str| line.trim_start().starts_with('{');
        let preamble: Vec<_> = text
            .split_inclusive('\n')
            .take_while(|line| !opens_object(line))
            .collect();
        let json = &text[preamble.iter().map(|line| line.len()).sum()..];
        let mut objects = serde_json::Deserializer::from_str(json).into_iter();
        let fields = objects
            .next()
            .ok_or("holds no JSON object; save the output of `az ad sp create-for-rbac -o json`")?
            .map_err(|error| {
                let line = preamble.len() + error.line();
                format!(
                    "is not valid JSON at line {line}, column {}",
                    error.column()
                )
            })?;
        if json[objects.byte_offset()..].lines().any(opens_object) {
            return Err("holds more than one JSON object; keep only the current one".into());
        }
        Ok(fields)
    }

    /// The value under any of `names`, in any case. Null and empty values count as absent.
    fn one_of(&self, names: &[&str]) -> Result<Option<&str>, String> {
        let mut found = self
            .0
            .iter()
            .filter(|(key, _)| names.iter().any(|name| name.eq_ignore_ascii_case(key)))
            .filter_map(|(key, value)| Some((key, value.as_str()?.trim())))
            .filter(|(_, value)| !value.is_empty());
        let Some((key, value)) = found.next() else {
            return Ok(None);
        };
        match found.find(|(_, other)| *other != value) {
            Some((other, _)) => Err(format!(
                "has both {key} and {other}, and they differ; keep one"
            )),
            None => Ok(Some(value)),
        }
    }

    fn are_terraform_outputs(&self) -> bool {
        let is_output = |value: &Value| value.get("sensitive").and(value.get("value")).is_some();
        self.0.iter().any(|(_, value)| is_output(value))
    }

    fn is_true(&self, name: &str) -> bool {
        self.0
            .iter()
            .any(|(key, value)| key == name && value == true)
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    const CLIENT: &str = "11111111-2222-3333-4444-555555555555";

    fn parse(template: &str) -> Result<CredentialsFile, String> {
        CredentialsFile::parse(&template.replace("ID", CLIENT))
    }

    #[test]
    fn each_of_azures_formats_gives_the_same_credentials() {
        for text in [
            r#"{"appId":"ID","displayName":"é","password":"s3~cret","tenant":"a.example"}"#,
            r#"{"clientId":"ID","clientSecret":"s3~cret\n","tenantId":"A.example","activeDirectoryEndpointUrl":null}"#,
            r#"{"aadClientId":"ID","aadClientSecret":"s3~cret","tenantId":"a.example","useManagedIdentityExtension":false,"vmType":3}"#,
            "WARNING: Creating {role}\n\n{\"appId\":\"ID\",\n\"password\":\"s3~cret\",\"tenant\":\"a.example\"}\nWARNING: done\n",
        ] {
            let file = parse(text).unwrap();
            assert_eq!(file.principal.client_id, CLIENT);
            assert_eq!(file.principal.tenant, "a.example");
            assert!(matches!(file.proof, Some(Proof::Secret(s)) if s.expose_secret() == "s3~cret"));
        }
    }

    #[test]
    fn a_password_may_be_json_but_not_a_docker_config() {
        for (text, is_taken) in [
            (
                "{\n  \"type\": \"service_account\",\n  \"private_key\": \"s3~cret\"\n}",
                true,
            ),
            ("robot$a:s3~cret", true),
            (r#"{"auths": {"a.example": {"auth": "s3~cret"}}}"#, false),
            (
                r#"{"a.example": {"username": "me", "password": "s3~cret"}}"#,
                false,
            ),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            match read_password(file.path()) {
                Ok(password) => assert!(is_taken && password.expose_secret() == text),
                Err(why) => {
                    assert!(!is_taken && why.contains("docker config") && !why.contains("s3~cret"));
                }
            }
        }
    }

    #[test]
    fn a_null_password_leaves_the_certificate() {
        let text = r#"{"appId":"ID","password":null,"fileWithCertAndPrivateKey":"/sp.pem","tenant":"a.example"}"#;
        let proof = parse(text).unwrap().proof;
        assert!(
            matches!(proof, Some(Proof::CertificateFile(path)) if path == Path::new("/sp.pem"))
        );
    }

    #[test]
    fn ambiguous_files_name_the_cause_and_never_the_secret() {
        for (text, cause) in [
            ("s3~cret", "no JSON object"),
            ("WARNING\n{\"password\": s3~cret}", "line 2"),
            (
                "{\"password\":\"s3~cret\"}\n{\"password\":\"b\"}",
                "more than one",
            ),
            (r#"{"appId":"s3~cret","tenant":"a.example"}"#, "not a GUID"),
            (r#"{"appId":"ID","password":"s3~cret"}"#, "no tenant"),
            (
                r#"{"sp":{"sensitive":true,"type":"string","value":"s3~cret"}}"#,
                "terraform output -json NAME",
            ),
            (
                r#"{"aadClientId":"msi","aadClientSecret":"msi"}"#,
                "managedIdentity",
            ),
            (
                r#"{"appId":"ID","tenant":"a.example","password":"s3~cret","clientSecret":"b"}"#,
                "they differ",
            ),
        ] {
            let error = parse(text).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("s3~cret"),
                "{error}"
            );
        }
    }
}
