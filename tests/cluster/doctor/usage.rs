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
