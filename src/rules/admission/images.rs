//! What is kept of the images in a pod's review. Its size does not follow the length of their text.

use std::fmt;

use json_patch::jsonptr::PointerBuf;

use crate::rules::access::image::{self, Image};

/// How many items of each of a pod's lists are read. No real pod comes near this.
pub const MAX_IMAGES: usize = 1024;

/// The lists of a pod's spec that can name an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum ImageList {
    Containers,
    InitContainers,
    EphemeralContainers,
    Volumes,
}

#[derive(Debug)]
pub struct PodImage {
    list: ImageList,
    index: usize,
    pub name: ImageName,
    pub always_pulls: bool,
}

/// An image without its tag or digest.
#[derive(Debug, PartialEq, Eq)]
pub enum ImageName {
    /// The runtime's own id of an image, or the start of one.
    Id,
    Named {
        /// As written.
        host: String,
        /// `None` if the image names no host, or is not valid.
        repository: Option<String>,
    },
}

impl PodImage {
    pub fn new(list: ImageList, index: usize, text: &str, pull_policy: Option<&str>) -> Self {
        Self {
            list,
            index,
            name: ImageName::of(text),
            always_pulls: pull_policy == Some("Always"),
        }
    }

    pub fn pull_policy_path(&self) -> PointerBuf {
        let mut path = PointerBuf::from_tokens(["spec", self.list.into()]);
        path.push_back(self.index);
        if self.list == ImageList::Volumes {
            path.push_back("image");
            path.push_back("pullPolicy");
        } else {
            path.push_back("imagePullPolicy");
        }
        path
    }
}

impl ImageName {
    pub fn of(text: &str) -> Self {
        if image::is_id(text) {
            return Self::Id;
        }
        Self::Named {
            host: image::host(text).into(),
            repository: Image::parse(text).map(|image| image.repository.into()),
        }
    }

    /// Whether the two are known to differ in their tag or digest at most.
    pub fn is_same_repository(&self, other: &Self) -> bool {
        self.repository().is_some() && self == other
    }

    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Id => None,
            Self::Named { host, .. } => Some(host),
        }
    }

    /// With its host.
    pub fn repository(&self) -> Option<(&str, &str)> {
        match self {
            Self::Id => None,
            Self::Named { host, repository } => Some((host, repository.as_deref()?)),
        }
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.host(), self.repository()) {
            (_, Some((host, repository))) => write!(f, "{host}/{repository}"),
            (Some(host), None) => write!(f, "an image on {host}"),
            (None, None) => f.write_str("an image given by its id"),
        }
    }
}
