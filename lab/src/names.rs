/// `prefix` and six random characters, so that tests in one cluster never meet.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", random(6))
}

/// Lower-case letters and digits.
pub(crate) fn random(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36))
        .take(length)
        .collect()
}

pub(crate) fn guid() -> String {
    uuid::Uuid::new_v4().to_string()
}
