//! What a check is given, and what it returns.

use std::collections::BTreeMap;

use crate::{
    k8s::api::{
        Reply, {self},
    },
    rules::stuck::fields::Pod,
    tools::{
        cluster::{events::Warnings, flux::FluxObject, registry::SignIn},
        finding::{Finding, Status, sentence},
    },
};

/// What only the doctor reads or tries, in a namespace that is owed a Secret.
pub struct Trials {
    /// The account of the pod that was asked about, or `default`.
    pub account: String,
    pub dry_run: Reply<Pod>,
    pub flux: api::Result<Vec<FluxObject>>,
    /// Image Updater's list of registries, if it runs here.
    pub image_updater: Option<String>,
    pub warnings: Warnings,
    pub sign_ins: Vec<SignIn>,
    /// Those that the user asked about, and those that pods are failing to pull.
    pub images: Vec<String>,
    /// For each of them that the registry was asked for, its manifest and its tags.
    pub pulls: BTreeMap<String, Vec<Finding>>,
    /// Whether the user named an image or a pod.
    pub has_subject: bool,
}

pub type Judgement = Result<Vec<Finding>, NotChecked>;

/// Why a link could not be checked, as a sentence.
#[derive(Debug)]
pub struct NotChecked(pub String);

impl From<&api::Error> for NotChecked {
    fn from(error: &api::Error) -> Self {
        Self(sentence(error))
    }
}

impl From<&str> for NotChecked {
    fn from(why: &str) -> Self {
        Self(why.into())
    }
}

impl Trials {
    /// Whether the Secret's credential has just fetched that image's manifest.
    pub fn has_fetched(&self, image: &str) -> bool {
        let manifest = self.pulls.get(image).and_then(|findings| findings.first());
        manifest.is_some_and(|manifest| manifest.status == Status::Ok)
    }
}

#[cfg(test)]
impl Trials {
    /// One in which nothing has been tried.
    pub fn example() -> Self {
        Self {
            account: "default".into(),
            dry_run: Reply {
                object: Ok(Pod::default()),
                warnings: Vec::new(),
            },
            flux: Ok(Vec::new()),
            image_updater: None,
            warnings: Warnings::default(),
            sign_ins: Vec::new(),
            images: Vec::new(),
            pulls: BTreeMap::new(),
            has_subject: false,
        }
    }
}
