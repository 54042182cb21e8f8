//! What the kubelet's message says about a failed pull.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    InvalidName,
    /// The pod's pull policy forbids a pull.
    NeverPull,
    NotFound,
    Firewall,
    /// Which registries do to anonymous clients first.
    Throttled,
    RegistryFailing,
    Unreachable,
    /// The image or the node is at fault, and no credential would help.
    Unrelated,
    /// The kubelet had no credential to offer.
    Anonymous,
    TokenRefused,
    /// The token was accepted, but not for this repository.
    Denied,
}

/// The first that fits counts. Each phrase has a blank, so that no image's name can hold it.
const PHRASES: [(Symptom, &[&str]); 9] = [
    (
        Symptom::Unrelated,
        &[
            "no match for platform",
            "could not fetch content descriptor",
            "unexpected media type",
            "no space left",
            "pull QPS exceeded",
        ],
    ),
    (Symptom::NotFound, &[": not found", "manifest unknown"]),
    (
        Symptom::Firewall,
        &["403 Forbidden", "is not allowed access"],
    ),
    (Symptom::Throttled, &["429 Too Many", "toomanyrequests: "]),
    (
        Symptom::RegistryFailing,
        &[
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
            "failed to do request",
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
            (
                "toomanyrequests: You have reached your pull rate limit",
                Some(Symptom::Throttled),
            ),
            (
                "no match for platform in manifest: not found",
                Some(Symptom::Unrelated),
            ),
            (
                "could not fetch content descriptor sha256:1 from remote: not found",
                Some(Symptom::Unrelated),
            ),
            (
                "unexpected media type text/html for sha256:1: not found",
                Some(Symptom::Unrelated),
            ),
            ("pull QPS exceeded", Some(Symptom::Unrelated)),
            (
                "[failed to do request: Get \"https://blob.example\": EOF, failed to fetch anonymous token: 401 Unauthorized]",
                Some(Symptom::Unreachable),
            ),
            (
                "failed to do request: http: server gave HTTP response to HTTPS client",
                Some(Symptom::Unreachable),
            ),
            ("Back-off pulling image \"a.azurecr.io/x509:403\"", None),
        ] {
            assert_eq!(Symptom::of(message), symptom, "{message}");
        }
    }
}
