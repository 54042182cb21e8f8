//! Flags and completions.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{Command, Lab, Scratch, kubectl, pullkey};
use serde_json::json;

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
    let noisy = file(
        "noisy",
        &std::fs::read_to_string(&plugin)?.replace(
            "absent-kubelogin",
            "sh, args: [-c, 'echo hunter2; echo log in first >&2; exit 1']",
        ),
    )?;
    let bare = file(
        "bare",
        "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {server: '127.0.0.1:1'}}]}",
    )?;
    let view = kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]);
    let mut oidc: serde_json::Value = serde_json::from_str(&view.output().await?.stdout)?;
    oidc["users"][0]["user"] =
        json!({"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2"}}});
    let oidc = file("oidc", &oidc.to_string())?;
    for (variable, value, words) in [
        ("KUBECONFIG", &*noisy, "sh failed (exit status: 1)"),
        ("KUBECONFIG", &format!("/gone:{good}"), &*namespace.name),
        (
            "KUBECONFIG",
            &bare,
            "cannot use the cluster at https://127.0.0.1:1",
        ),
        ("KUBECONFIG", "/gone", "no kubeconfig at /gone"),
        ("KUBECONFIG", &broken, "broken: it is not valid"),
        ("KUBECONFIG", &plugin, "signs in with absent-kubelogin"),
        ("KUBECONFIG", &oidc, "OIDC token, which may have expired"),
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
            "must be an address such as",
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
async fn kubeconfigs_that_kubectl_takes_work() -> Result<()> {
    let lab = Lab::join().await?;
    let (namespace, files) = (
        lab.shared().await?.served_namespace().await?,
        Scratch::new()?,
    );
    let good = kubectl(&["config", "view", "--raw", "--output=json"])
        .json()
        .await?;
    let token = good["users"][0]["user"]["token"].as_str().unwrap();
    let script = "cd \"$0\"; openssl req -new -newkey rsa:2048 -nodes -keyout key -subj /O=system:masters/CN=old |
        openssl x509 -req -CA \"$1/pki/ca.crt\" -CAkey \"$1/pki/ca.key\" -set_serial 1 -out cert; openssl x509 -in cert -text";
    let made = Command::new("sh", &["-c", script])
        .arg(files.path())
        .arg(&lab.directory)
        .run()
        .await?;
    assert!(made.contains("Version: 1"), "{made}");
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let exec = json!({"apiVersion": credential["apiVersion"], "interactiveMode": "Never", "command": "echo", "args": [credential.to_string()]});
    let mut wrapped = BASE64_STANDARD.encode(lab.ca()?);
    wrapped.insert(76, '\n');

    for (changes, user) in [
        (
            json!({}),
            json!({"client-certificate": "cert", "client-key": "key"}),
        ),
        (
            json!({}),
            json!({"tokenFile": files.write("token", format!("{token}\n"))?}),
        ),
        (
            json!({"tls-server-name": ""}),
            json!({"token": "", "client-certificate-data": "", "client-key-data": "", "exec": exec}),
        ),
        (
            json!({"certificate-authority-data": wrapped}),
            json!({"token": token}),
        ),
    ] {
        let mut config = good.clone();
        json_patch::merge(&mut config["clusters"][0]["cluster"], &changes);
        config["users"][0]["user"] = user;
        let flags = [
            "--kubeconfig",
            &files.write("kubeconfig", config.to_string())?,
            "-n",
            &namespace.name,
        ];
        kubectl(&["get", "secrets"]).args(&flags).run().await?;
        let said = pullkey(&["status"]).args(&flags).output().await?;
        assert!(said.stdout.contains(&namespace.name), "{config}: {said:?}");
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
