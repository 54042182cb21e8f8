//! What the kubelet's message says about a failed pull.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    InvalidName,
    /// The pod's pull policy forbids a pull.
    NeverPull,
    NotFound,
    Firewall,
    RegistryFailing,
    Unreachable,
    /// The kubelet had no credential to offer.
    Anonymous,
    TokenRefused,
    /// The token was accepted, but not for this repository.
    Denied,
}

/// The first that fits counts. Each phrase has a blank, so that no image's name can hold it.
const PHRASES: [(Symptom, &[&str]); 7] = [
    (Symptom::NotFound, &[": not found", "manifest unknown"]),
    (
        Symptom::Firewall,
        &["403 Forbidden", "is not allowed access"],
    ),
    (
        Symptom::RegistryFailing,
        &[
            "429 Too Many",
            "500 Internal",
            "502 Bad Gateway",
            "503 Service",
            "504 Gateway",
        ],
    ),
    (
        Symptom::Unreachable,
        &[
            "dial tcp",
            "i/o timeout",
            "handshake timeout",
            "x509: ",
            "connection reset",
        ],
    ),
    (
        Symptom::Anonymous,
        &["anonymous token", "no basic auth credentials"],
    ),
    (
        Symptom::TokenRefused,
        &["fetch oauth token", "invalid username/password"],
    ),
    (
        Symptom::Denied,
        &[
            "pull access denied",
            "401 Unauthorized",
            "authentication required",
        ],
    ),
];

impl Symptom {
    pub fn of(message: &str) -> Option<Self> {
        let fits = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        PHRASES
            .iter()
            .find(|(_, phrases)| fits(phrases))
            .map(|(symptom, _)| *symptom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_telling_part_of_a_message_counts() {
        for (message, symptom) in [
            (
                "failed to fetch anonymous token: 401 Unauthorized",
                Some(Symptom::Anonymous),
            ),
            (
                "failed to fetch anonymous token: 403 Forbidden",
                Some(Symptom::Firewall),
            ),
            (
                "failed to fetch oauth token: 401 Unauthorized",
                Some(Symptom::TokenRefused),
            ),
            (
                "failed to fetch oauth token: 503 Service Unavailable",
                Some(Symptom::RegistryFailing),
            ),
            (
                "[pull access denied, a.azurecr.io/api:2: not found]",
                Some(Symptom::NotFound),
            ),
            ("Back-off pulling image \"a.azurecr.io/x509:403\"", None),
        ] {
            assert_eq!(Symptom::of(message), symptom, "{message}");
        }
    }
}
