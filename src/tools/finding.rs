//! What a command has found about one link of a chain, and words that the commands share.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::SerializeDisplay;

use crate::{
    k8s::api,
    rules::{problem::Problem, time::until},
};

/// What follows the one name that stands for several.
pub fn and_more(count: usize) -> String {
    match count {
        0 => String::new(),
        more => format!(" (and {more} more)"),
    }
}

/// What a finding is about. The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, SerializeDisplay)]
#[strum(serialize_all = "lowercase")]
pub enum Link {
    Installation,
    Registration,
    Replicas,
    Rights,
    Leader,
    Service,
    Certificate,
    #[strum(to_string = "own image")]
    OwnImage,
    Backstop,
    Lock,
    #[strum(to_string = "opt-in")]
    OptIn,
    Grant,
    Identity,
    Secret,
    Account,
    Admission,
    Pods,
    Flux,
    ArgoCd,
    #[strum(to_string = "image updater")]
    ImageUpdater,
    Credential,
    Image,
    Manifest,
    Tags,
    // The doctor's chain ends here. The rest belong to other commands.
    Catalog,
    Entry,
    Exchange,
    Expiry,
    #[strum(to_string = "least privilege")]
    LeastPrivilege,
    Leftover,
    Pattern,
    Role,
    Safeguard,
    Static,
    Values,
    Workloads,
}

/// The field names are part of the JSON output.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub link: Link,
    pub status: Status,
    /// What was found and, unless that is fine, the fix.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Ok,
    Warning,
    Failed,
    /// Never to be taken for fine.
    NotChecked,
}

impl Status {
    /// The worst comes first.
    pub fn rank(self) -> u8 {
        match self {
            Self::Failed => 0,
            Self::NotChecked => 1,
            Self::Warning => 2,
            Self::Ok => 3,
        }
    }

    pub fn on(self, link: Link, message: impl Into<String>) -> Finding {
        Finding {
            link,
            status: self,
            message: message.into(),
            code: None,
            correlation_id: None,
        }
    }

    pub fn on_problem(self, link: Link, problem: &Problem) -> Finding {
        Finding {
            code: problem.code.clone(),
            correlation_id: problem.correlation_id.clone(),
            ..self.on(link, problem.to_string())
        }
    }
}

pub fn any_failed(findings: &[Finding]) -> bool {
    findings
        .iter()
        .any(|finding| finding.status == Status::Failed)
}

/// For a link whose objects could not be read.
pub fn unreadable(link: Link, error: &api::Error) -> Finding {
    Status::NotChecked.on(link, sentence(error))
}

pub fn sentence(error: &api::Error) -> String {
    format!("{}.", error.to_string().trim_end_matches('.'))
}

/// Such as `2h 59m`, or `45s` in the last minute.
pub fn time_left(time: Timestamp) -> String {
    time_between(Timestamp::now(), time)
}

pub fn time_between(start: Timestamp, end: Timestamp) -> String {
    let seconds = until(end, start).as_secs();
    let rounded = if seconds < 60 {
        seconds
    } else {
        seconds - seconds % 60
    };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

#[cfg(test)]
impl Finding {
    /// One that has every field.
    pub fn example() -> Self {
        Self {
            code: Some("AADSTS1".into()),
            correlation_id: Some("1".into()),
            ..Status::Failed.on(Link::Identity, "")
        }
    }

    #[track_caller]
    pub fn assert(&self, status: Status, words: &str) {
        assert!(
            self.status == status && self.message.contains(words),
            "expected {status:?} with {words:?}, got {self:?}"
        );
    }
}

#[cfg(test)]
pub fn object<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    serde_json::from_value(serde_saphyr::from_str(yaml).unwrap()).unwrap()
}
