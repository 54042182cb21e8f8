//! The values that say which image pullkey itself runs.

use std::str::FromStr;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Values, remove};
use crate::config::syntax;

pub const ARCHITECTURE: &str = "kubernetes.io/arch";
const PARTS: [&str; 3] = ["repository", "tag", "digest"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ImageName {
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageSettings {
    pub name: ImageName,
    /// Only for an image that pullkey builds itself.
    pub bootstrap: Option<Bootstrap>,
}

/// What the nodes need to run a self-built image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bootstrap {
    pub secret: String,
    pub architecture: String,
}

impl Values {
    pub fn with_image(&self, ImageSettings { name, bootstrap }: &ImageSettings) -> Self {
        let mut tree = self.0.clone();
        for (key, value) in name.parts() {
            match value {
                Some(value) => tree["image"][key] = json!(value),
                None => remove(&mut tree["image"], key),
            }
        }
        if let Some(Bootstrap {
            secret,
            architecture,
        }) = bootstrap
        {
            if !self.lists_pull_secret(secret) {
                let listed = self.pull_secrets().iter().cloned();
                tree["imagePullSecrets"] = listed.chain([json!({ "name": secret })]).collect();
            }
            tree["nodeSelector"][ARCHITECTURE] = json!(architecture);
        }
        Self(tree)
    }

    /// The assignments for Helm's `--set-string` that do what [`Self::with_image`] does. With these,
    /// Helm reads the user's own text, and not pullkey's reading of it.
    pub fn image_assignments(
        &self,
        ImageSettings { name, bootstrap }: &ImageSettings,
    ) -> Vec<String> {
        let parts = name.parts().into_iter();
        let parts = parts.filter(|(key, value)| value.is_some() || !self.0["image"][key].is_null());
        let mut all: Vec<_> = parts
            .map(|(key, value)| format!("image.{key}={}", value.unwrap_or_default()))
            .collect();
        if let Some(Bootstrap {
            secret,
            architecture,
        }) = bootstrap
        {
            if !self.lists_pull_secret(secret) {
                all.push(format!(
                    "imagePullSecrets[{}].name={secret}",
                    self.pull_secrets().len()
                ));
            }
            all.push(format!(
                "nodeSelector.{}={architecture}",
                ARCHITECTURE.replace('.', r"\.")
            ));
        }
        all
    }

    /// `secret` is the pull Secret of a self-built image, which then goes too, with its architecture.
    pub fn without_image(&self, secret: Option<&str>) -> Self {
        let mut rest = self.0.clone();
        if let Some(image) = rest.get_mut("image") {
            for key in PARTS {
                remove(image, key);
            }
        }
        if let Some(secret) = secret.filter(|secret| self.lists_pull_secret(secret)) {
            let others = self
                .pull_secrets()
                .iter()
                .filter(|entry| entry["name"] != secret);
            rest["imagePullSecrets"] = others.cloned().collect();
            if let Some(selector) = rest.get_mut("nodeSelector") {
                remove(selector, ARCHITECTURE);
            }
        }
        self.tidied(rest)
    }

    pub fn lists_pull_secret(&self, name: &str) -> bool {
        self.pull_secrets()
            .iter()
            .any(|entry| entry["name"] == name)
    }

    fn pull_secrets(&self) -> &[Value] {
        self.0["imagePullSecrets"]
            .as_array()
            .map_or(&[], Vec::as_slice)
    }
}

impl ImageName {
    fn parts(&self) -> [(&'static str, Option<&str>); 3] {
        let [repository, tag, digest] = PARTS;
        [
            (repository, Some(&self.repository)),
            (tag, self.tag.as_deref()),
            (digest, self.digest.as_deref()),
        ]
    }
}

impl From<ImageName> for ImageSettings {
    fn from(name: ImageName) -> Self {
        Self {
            name,
            bootstrap: None,
        }
    }
}

impl FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) = text
            .split_once('@')
            .map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, Some(tag)),
            _ => (name, None),
        };
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.-:".contains(c))
        };
        let is_valid = syntax::is_loose_repository(&repository.replacen(':', "-", 1))
            && [tag, digest].into_iter().flatten().all(is_word);
        let image = Self {
            repository: repository.into(),
            tag: tag.map(Into::into),
            digest: digest.map(Into::into),
        };
        is_valid
            .then_some(image)
            .ok_or("is not a reference such as registry.example/pullkey:0.2.0")
    }
}
