//! Flags and completions.

use anyhow::Result;
use lab::{Command, Lab, pullkey};

#[tokio::test]
async fn a_question_that_cannot_be_asked_exits_with_2() -> Result<()> {
    let lab = Lab::join().await?;
    let setup = lab.shared().await?;
    let namespace = setup.namespace().await?;
    for (args, words) in [
        (&["-n", "no-such-namespace"][..], "does not exist"),
        (&["-n", &namespace.name, "--pod", "absent"], "not found"),
        (
            &["-n", &namespace.name, "--pod", "deploy/absent"],
            "not found",
        ),
        (&["--pod", "service/api"], "deploy/NAME"),
        (&["-n", "a/b"], "lower-case"),
        (&["--image", "api:1"], "with its registry"),
        (&["--installation", "pullkey"], "pullkey-system/pullkey"),
        (&["--context", "absent"], "kubeconfig"),
    ] {
        let output = pullkey(&["doctor"]).args(args).output().await?;
        assert_eq!((output.code, &*output.stdout), (Some(2), ""), "{args:?}");
        assert!(output.stderr.contains(words), "{output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_or_a_proxy_works_as_for_kubectl_or_is_named_without_its_password()
-> Result<()> {
    let lab = Lab::join().await?;
    let namespace = lab.shared().await?.namespace().await?;
    let (good, directory) = (std::env::var("KUBECONFIG")?, tempfile::tempdir()?);
    let file = |name: &str, text: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, text).map(|()| path.display().to_string())
    };
    let broken = file(
        "broken",
        "users:\n- name: me\n  user: {token: hunter2, [}\n",
    )?;
    let plugin = file(
        "plugin",
        "{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], clusters: [{name: a, cluster: {server: 'https://127.0.0.1:1'}}], \
        users: [{name: a, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: absent-kubelogin}}}]}",
    )?;
    for (variable, value, words) in [
        ("KUBECONFIG", &*format!("/gone:{good}"), &*namespace.name),
        ("KUBECONFIG", "/gone", "no kubeconfig at /gone"),
        ("KUBECONFIG", &broken, "broken: it is not valid"),
        ("KUBECONFIG", &plugin, "signs in with absent-kubelogin"),
        (
            "HTTPS_PROXY",
            "me:hunter2@127.0.0.1:1",
            "cannot use the cluster at",
        ),
        (
            "HTTPS_PROXY",
            "socks5://me:hunter2@127.0.0.1:1",
            "cannot use the cluster at",
        ),
        (
            "HTTPS_PROXY",
            "ftp://me:hunter2@127.0.0.1:1",
            "must be http://",
        ),
    ] {
        let status = pullkey(&["status", "-n", &namespace.name])
            .env("NO_PROXY", "other.test")
            .env(variable, value);
        let said = status.output().await?.text();
        assert!(
            said.contains(words) && !said.contains("hunter2"),
            "{value}: {said}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn bash_accepts_the_completions() -> Result<()> {
    let script =
        "source <(pullkey completions bash); COMP_WORDS=(pullkey doctor --po); COMP_CWORD=2
                  _pullkey pullkey --po doctor; echo \"${COMPREPLY[@]}\"";
    assert_eq!(
        Command::new("bash", &["-c", script]).run().await?,
        "--pod\n"
    );
    Ok(())
}
