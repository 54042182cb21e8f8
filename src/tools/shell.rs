//! Commands that are printed for the user to run. Whatever a name holds, it stays text.

use std::path::PathBuf;

/// The cluster that a printed command should reach.
#[derive(Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

impl Target {
    /// How a kubectl command starts.
    pub fn kubectl(&self) -> String {
        self.start("kubectl", "context")
    }

    /// How one of pullkey's own commands starts.
    pub fn pullkey(&self, command: &str) -> String {
        self.start(&format!("pullkey {command}"), "context")
    }

    /// How a Helm command starts.
    pub fn helm(&self) -> String {
        self.start("helm", "kube-context")
    }

    fn start(&self, program: &str, context_flag: &str) -> String {
        let mut words = vec![program.to_owned()];
        if let Some(path) = &self.kubeconfig {
            words.push(flag("kubeconfig", &path.display().to_string()));
        }
        if let Some(context) = &self.context {
            words.push(flag(context_flag, context));
        }
        words.join(" ")
    }
}

/// One word to a POSIX shell.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=".contains(c);
    // zsh expands a leading `=`.
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn join(words: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| quote(word.as_ref())).collect();
    quoted.join(" ")
}

/// `--NAME=VALUE`, in which no value can pass for another flag.
pub fn flag(name: &str, value: &str) -> String {
    format!("--{name}={}", quote(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_shell_would_expand_is_quoted() {
        for word in [
            "{a,b}", "~", "a!b", "*", "a?", "[ab]", "$a", "`a`", "a b", "#", "=a", "",
        ] {
            assert_eq!(quote(word), format!("'{word}'"));
        }
        assert_eq!(join(&["a/b=c", "it's"]), r"a/b=c 'it'\''s'");
    }

    #[test]
    fn each_program_is_given_the_cluster_in_its_own_flags() {
        let target = Target {
            kubeconfig: Some("my config".into()),
            context: Some("prod".into()),
        };
        assert_eq!(
            target.kubectl(),
            "kubectl --kubeconfig='my config' --context=prod"
        );
        assert_eq!(
            target.helm(),
            "helm --kubeconfig='my config' --kube-context=prod"
        );
    }
}
