//! Files that a test hands to a program.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{azure::Principal, unique};

/// A directory that is removed when it is dropped.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Makes or replaces a file in one step, as the kubelet does, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<String> {
        let (draft, path) = (NamedTempFile::new_in(self.path())?, self.path().join(name));
        fs::write(&draft, contents)?;
        draft.persist(&path)?;
        Ok(path.display().to_string())
    }

    /// Saves new credentials of `application`, and returns its entry for `identities`.
    pub fn service_principal(&self, application: &Principal) -> Result<Value> {
        let file = self.write(&unique("sp"), application.add_credentials().to_string())?;
        Ok(json!({"type": "servicePrincipal", "credentialsFile": file}))
    }
}

/// `text` as Windows PowerShell's `>` saves it: UTF-16 with a byte order mark and CRLF.
pub fn from_powershell(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}
