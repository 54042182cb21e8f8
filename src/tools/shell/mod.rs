//! Commands that are printed for the user to run. Whatever a name holds, it stays text.

pub mod program;

use std::{env, path::PathBuf};

use self::program::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    Posix,
    PowerShell,
}

impl Shell {
    pub fn of_user() -> Self {
        match env::var("PULLKEY_SHELL").as_deref() {
            Ok("powershell" | "pwsh") => Self::PowerShell,
            // Git Bash sets this.
            Err(_) if cfg!(windows) && env::var_os("MSYSTEM").is_none() => Self::PowerShell,
            _ => Self::Posix,
        }
    }

    /// One word to this shell.
    pub fn quote(self, word: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=".contains(c);
        match self {
            // zsh expands a leading `=`.
            _ if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) => {
                word.into()
            }
            Self::Posix => format!("'{}'", word.replace('\'', r"'\''")),
            // It takes curly quotes for straight ones.
            Self::PowerShell => {
                let doubled = "'‘’‚‛".chars().fold(word.to_owned(), |word, mark| {
                    word.replace(mark, &format!("{mark}{mark}"))
                });
                format!("'{doubled}'")
            }
        }
    }

    /// `--NAME=VALUE`, in which no value can pass for another flag.
    pub fn flag(self, name: &str, value: &str) -> String {
        format!("--{name}={}", self.quote(value))
    }
}

/// The cluster that a command should reach, and as whom.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

/// What a program puts before the names of kubectl's flags.
const KUBECTL: &str = "";
const HELM: &str = "kube-";

impl Target {
    /// How a printed kubectl command starts.
    pub fn kubectl(&self) -> String {
        self.start("kubectl", KUBECTL)
    }

    /// How one of pullkey's own printed commands starts.
    pub fn pullkey(&self, command: &str) -> String {
        self.start(&format!("pullkey {command}"), KUBECTL)
    }

    /// How a printed Helm command starts.
    pub fn helm(&self) -> String {
        self.start("helm", HELM)
    }

    pub fn run_kubectl<'a>(&self) -> Program<'a> {
        self.program("kubectl", KUBECTL)
    }

    pub fn run_helm<'a>(&self) -> Program<'a> {
        self.program("helm", HELM)
    }

    fn program<'a>(&self, name: &'static str, prefix: &str) -> Program<'a> {
        let flags = self.flags(prefix).into_iter();
        Program::new(name).args(flags.map(|(name, value)| format!("--{name}={value}")))
    }

    fn start(&self, program: &str, prefix: &str) -> String {
        let mut words = vec![program.to_owned()];
        words.extend(
            self.flags(prefix)
                .iter()
                .map(|(name, value)| flag(name, value)),
        );
        words.join(" ")
    }

    fn flags(&self, prefix: &str) -> Vec<(String, String)> {
        let as_user = if prefix == HELM { "as-user" } else { "as" };
        let file = self.kubeconfig.iter();
        let file = file.map(|path| ("kubeconfig".into(), path.display().to_string()));
        let others = (self.context.iter().map(|name| ("context", name)))
            .chain(self.as_user.iter().map(|name| (as_user, name)))
            .chain(self.as_groups.iter().map(|name| ("as-group", name)))
            .map(|(name, value)| (format!("{prefix}{name}"), value.clone()));
        file.chain(others).collect()
    }
}

/// For the user's shell, like the two below.
pub fn quote(word: &str) -> String {
    Shell::of_user().quote(word)
}

pub fn join(words: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| quote(word.as_ref())).collect();
    quoted.join(" ")
}

pub fn flag(name: &str, value: &str) -> String {
    Shell::of_user().flag(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_shell_would_expand_is_quoted() {
        for word in [
            "{a,b}", "~", "a!b", "*", "a?", "[ab]", "$a", "`a`", "a b", "#", "=a", "",
        ] {
            assert_eq!(Shell::PowerShell.quote(word), quote(word));
            assert_eq!(quote(word), format!("'{word}'"));
        }
        assert_eq!(join(&["a/b=c", "it's"]), r"a/b=c 'it'\''s'");
    }

    #[test]
    fn powershell_has_each_kind_of_quote_doubled() {
        assert_eq!(Shell::PowerShell.flag("a", "it's ’"), "--a='it''s ’’'");
    }

    #[test]
    fn each_program_is_given_the_cluster_in_its_own_flags() {
        let target = Target {
            kubeconfig: Some("my config".into()),
            context: Some("prod".into()),
            as_user: Some("ana".into()),
            as_groups: vec!["ops".into()],
        };
        assert_eq!(
            target.kubectl(),
            "kubectl --kubeconfig='my config' --context=prod --as=ana --as-group=ops"
        );
        assert_eq!(
            target.helm(),
            "helm --kubeconfig='my config' --kube-context=prod --kube-as-user=ana --kube-as-group=ops"
        );
    }
}
