//! Walks a chain one link at a time, for the commands that tell a person what is wrong.

pub mod registry;

use serde::Serialize;

use crate::rules::problem::Problem;

/// One link of a chain. The field names are part of the JSON output.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub link: &'static str,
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
    pub fn on(self, link: &'static str, message: impl Into<String>) -> Finding {
        Finding {
            link,
            status: self,
            message: message.into(),
            code: None,
            correlation_id: None,
        }
    }

    pub fn on_problem(self, link: &'static str, problem: &Problem) -> Finding {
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
