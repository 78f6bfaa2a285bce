//! Revocation, a lost broker and a killed supervisor.

use std::fs;
use std::sync::Arc;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::server::Server;
use super::trial::{OWN_TOKEN, Running, STAND_IN, Trial};
use crate::support::{Options, World, eventually, text};

const DETACHED: &str = "(trap '' TERM HUP; setsid sleep 600 &); echo $VAULT_TOKEN; read _";

fn impatient_world() -> Arc<World> {
    World::with(Options { timing: "run_grace = \"4s\"", ..Options::default() }).into()
}

fn revoke(trial: &Trial, aim: &[&str]) -> Value {
    trial.world.json(["revoke", "--reason", "a test"].iter().chain(aim))
}

/// A zombie is dead, and it may be some time before the machine's init reaps it.
fn is_running(pid: &u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Returns a run with a grandchild that has left its session, the run's token, and its processes.
fn spawn_detached(trial: &Trial) -> (Running, String, Vec<u32>) {
    let mut run = trial.spawn(DETACHED);
    let token = run.line();
    let processes = run.processes();
    assert!(processes.len() >= 5, "{processes:?}");
    (run, token, processes)
}

#[test]
fn revocation_ends_every_process_and_stream_while_a_sibling_goes_on() {
    let [doomed, sibling] = [(); 2].map(|()| {
        let server = Server::start();
        let trial = Trial::new(STAND_IN).against(&server);
        let mut run = trial.spawn(
            "(trap '' TERM HUP; setsid curl -sN https://other.test/events &)
            curl -sN --http1.1 https://api.test/events &
            curl -sN --http2 https://api.test/events",
        );
        assert_eq!([(); 6].map(|()| run.line()).concat(), "data: 0".repeat(3));
        assert_eq!(server.open_connections(), 3);
        (run, trial, server)
    });

    let (mut run, trial, server) = doomed;
    let processes = run.processes();
    revoke(&trial, &[&trial.id]);
    run.finish().exits(137).tells("skillkey: stopped: ").tells("was revoked");
    assert!(!processes.iter().any(is_running));
    eventually("its connections are closed", || server.open_connections() == 0);
    assert_eq!(trial.ledger("run_ended")[0]["outcome"], "stopped");
    trial.sh("true").exits(125).tells("revoked");

    let (mut run, _trial, server) = sibling;
    server.send_next_message();
    assert_eq!((run.line().as_str(), server.open_connections()), ("data: 1", 3));
}

#[test]
fn revoking_a_credential_stops_only_its_own_run() {
    let trial = Trial::new(OWN_TOKEN);
    let (mut first, first_token, processes) = spawn_detached(&trial);
    let (mut second, second_token, _) = spawn_detached(&trial);
    revoke(
        &trial,
        &["--credential", &text(&trial.ledger("credential_issued")[0]["credential_id"])],
    );
    first.finish().exits(137);
    assert!(!processes.iter().any(is_running));
    assert!(!trial.is_live(&first_token) && trial.is_live(&second_token));
    second.send("");
    second.finish().exits(0);
}

#[test]
fn a_run_with_no_credential_or_a_full_terminal_is_stopped_all_the_same() {
    let trial = Trial::new("shell: true");
    let mut run = trial
        .spawn("yes >&2 & echo started; while :; do getent hosts n$((n+=1)).test; sleep 0.1; done");
    run.line();
    eventually("a refusal waits to be printed", || !trial.blocked().is_empty());
    let processes = run.processes();
    revoke(&trial, &[&trial.id]);
    eventually("the command is dead", || !processes[2..].iter().any(is_running));
    run.finish().exits(137);
}

#[test]
fn the_receipt_tells_secrets_that_were_seen_from_those_held_as_stand_ins() {
    let trial =
        Trial::new(&format!("{STAND_IN}\n    - {{path: $OWN/seen, field: key, env: SEEN}}"));
    trial.put("$OWN/seen", json!({"data": {"key": "in the open"}}));
    trial.sh("echo $SEEN").prints("in the open");
    let receipt = revoke(&trial, &[&trial.id]);
    assert_eq!(receipt["rotate"], json!([trial.fill("$OWN/seen")]));
    let held = receipt["held_by_supervisors"].as_object().unwrap();
    assert_eq!(Vec::from_iter(held.keys()), [&trial.fill("$OWN/api")]);
}

#[test]
fn a_run_outlasts_a_brokers_restart_but_not_its_absence() {
    let trial = Trial::in_world(impatient_world(), OWN_TOKEN);
    let (mut run, ..) = spawn_detached(&trial);
    trial.world.broker.restart();
    revoke(&trial, &[&trial.id]);
    run.finish().exits(137).tells("was revoked");

    let trial = Trial::in_world(trial.world.clone(), OWN_TOKEN);
    // One broker that hangs, and one that is gone.
    for signal in [Signal::STOP, Signal::KILL] {
        trial.world.broker.restart();
        let (mut run, token, processes) = spawn_detached(&trial);
        trial.world.broker.signal(signal);
        run.finish().exits(137).tells("the broker has been out of reach for 4s");
        assert!(!processes.iter().any(is_running) && !trial.is_live(&token));
    }
    trial.sh("true").exits(125).tells("cannot reach the broker");
}

/// `SKILLKEY_TEST_RUNS=1000` makes it a soak test.
#[test]
fn after_many_runs_of_which_some_are_killed_nothing_is_left() {
    let trial = Trial::in_world(
        impatient_world(),
        &format!("{STAND_IN}\n  vault: [{{path: $OWN/x, capabilities: [read]}}]"),
    );
    let runs: usize = std::env::var("SKILLKEY_TEST_RUNS").map_or(60, |runs| runs.parse().unwrap());
    for round in 0..runs {
        if round % 6 != 0 {
            trial.sh("true").exits(0);
            continue;
        }
        let (mut run, _, processes) = spawn_detached(&trial);
        run.supervisor.kill();
        eventually("its processes are dead", || !processes.iter().any(is_running));
    }
    eventually("no token is live", || trial.live_tokens() == 0);
    eventually("every run has ended", || trial.ledger("run_ended").len() == runs);
    assert_eq!(
        trial.ledger("run_ended").iter().filter(|it| it["outcome"] == "lost").count(),
        runs.div_ceil(6)
    );
    assert_eq!(trial.ledger("credential_released").len(), 2 * runs);
}
