//! Starting a run, and what is left when it cannot start or has ended.

use std::fs;

use super::trial::{OWN_TOKEN, Trial};

#[test]
fn one_changed_byte_refuses_the_run() {
    let trial = Trial::new(OWN_TOKEN);
    trial.sh("true").exits(0);
    let page = trial.dir.join("SKILL.md");
    let approved = fs::read(&page).unwrap();
    fs::write(&page, [&approved[..], b" "].concat()).unwrap();
    let ran = trial.sh("echo started").exits(125).tells("[unknown_version]");
    assert_eq!(ran.stdout, "");
    assert_eq!(trial.ledger("credential_refused").len(), 1);
    fs::write(&page, approved).unwrap();
    trial.sh("true").exits(0);
}

#[test]
fn the_token_is_released_however_the_command_ends() {
    let trial = Trial::new(OWN_TOKEN);
    for (script, status) in [("true", 0), ("exit 7", 7), ("kill -KILL $$", 137)] {
        let token = trial.sh(&format!("echo $VAULT_TOKEN; {script}")).exits(status).stdout;
        assert!(!trial.is_live(token.trim()));
        assert_eq!(trial.ledger("run_ended").last().unwrap()["status"], status);
    }
    assert_eq!(trial.ledger("credential_released").len(), 3);
}

#[test]
fn a_command_that_cannot_start_leaves_no_token() {
    let trial = Trial::new(OWN_TOKEN);
    trial.run(&["no-such-program"]).exits(125).tells("no-such-program");
    assert_eq!(trial.ledger("run_ended")[0]["outcome"], "not_started");
    assert_eq!((trial.ledger("credential_issued").len(), trial.live_tokens()), (1, 0));
}

#[test]
fn bad_settings_are_refused_before_a_token_is_asked_for() {
    let mut trial = Trial::new(OWN_TOKEN);
    let not_pem = trial.dir.join("SKILL.md");
    for (option, told) in [
        ("--workspace=/no/such/folder", "/no/such/folder"),
        ("--resolve=api.test:127.0.0.1", "HOST:PORT:ADDR"),
        ("--upstream-ca=/no/such.pem", "cannot read /no/such.pem"),
        (&format!("--upstream-ca={}", not_pem.display()), "no PEM certificate"),
        ("--for=soon", "a duration such as"),
        ("--for=9h", "8h"),
    ] {
        trial.options = vec![option.into()];
        let ran = trial.sh("echo started").tells(told);
        assert!(ran.status != 0 && ran.stdout.is_empty(), "{ran:?}");
    }
    assert!(trial.ledger("credential_requested").is_empty());
}

#[test]
fn the_token_is_in_no_argument_no_host_file_and_not_the_parents_environment() {
    let trial = Trial::new(OWN_TOKEN);
    let mut run = trial.spawn("echo $VAULT_TOKEN; env | grep -c ^SKILLKEY_TOKEN; read _");
    let token = run.line();
    assert!(trial.is_live(&token));
    assert_eq!(run.line(), "0");

    let holds_token = |bytes: Vec<u8>| memchr::memmem::find(&bytes, token.as_bytes()).is_some();
    let shows = |pid: &u32, file| fs::read(format!("/proc/{pid}/{file}")).is_ok_and(holds_token);
    let processes = run.processes();
    assert!(!processes.iter().any(|pid| shows(pid, "cmdline")));
    // The supervisor and bubblewrap, which are outside the sandbox.
    assert!(!processes[..2].iter().any(|pid| shows(pid, "environ")));
    assert!(processes.iter().any(|pid| shows(pid, "environ")));

    let mut grep = std::process::Command::new("grep");
    let found =
        grep.args(["-rlF", "-D", "skip", &token]).arg(trial.world.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    run.send("");
    run.finish().exits(0);
}

#[test]
fn the_ledger_has_the_command_and_options_without_their_secrets() {
    let mut trial = Trial::new("shell: true");
    trial.options = vec!["--resolve=api.test:443:127.0.0.1:8443".into(), "--for=2m".into()];
    trial.env.push(("DEPLOY_KEY", "from-the-agent".into()));
    let command = ["true", "--token", "t0ps3cret", "https://me:pw@api.test/a", "x from-the-agent"];
    trial.run(&command).exits(0);
    let started = &trial.ledger("run_started")[0];
    assert_eq!(
        started["command"],
        serde_json::json!([
            "true",
            "--token",
            "[redacted]",
            "https://[redacted]@api.test/a",
            "x [redacted]"
        ])
    );
    assert_eq!(
        started["options"],
        serde_json::json!(["--resolve=api.test:443:127.0.0.1:8443", "--for=120s"])
    );
    assert_eq!(started["workspace"], trial.workspace.to_str().unwrap());
}
