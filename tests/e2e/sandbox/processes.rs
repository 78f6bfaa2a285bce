//! Privileges, sockets, signals, pipes, limits and the end of a run.

use std::io::ErrorKind::WouldBlock;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use super::case::{Case, Running, SHELL, WRITER, as_each_user};
use crate::support::{Outcome, Run};

/// The grandchild keeps standard output open for as long as it lives.
const DETACH: &str = "(setsid sh -c 'trap \"\" HUP TERM; echo ready; sleep 120; echo survived' &)";

#[test]
fn a_run_has_no_privileges_and_sees_no_other_process() {
    as_each_user(|case| {
        case.skill(SHELL).passes("kernel", &["no_privileges", &std::process::id().to_string()]);
    });
}

/// `run` lets a caller change the machine that the sandbox meets.
pub fn check_sockets(case: &Case, run: impl Fn(Command) -> Outcome) {
    let stream = UnixListener::bind(case.workspace().join("stream")).unwrap();
    let datagram = UnixDatagram::bind(case.workspace().join("datagram")).unwrap();
    let name = skillkey::secret::random_hex::<8>();
    let nameless =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    for manifest in [WRITER, "shell: true\nfiles: {read: ['${WORKSPACE}']}"] {
        let skill = case.skill(manifest);
        let probe = skill.probe("kernel", &["host_sockets", "stream", "datagram", &name]);
        run(probe).exits(0).says("blocked file");
        run(skill.probe("kernel", &["own_sockets"])).exits(0).says("passed");
    }
    for listener in [stream, nameless] {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), WouldBlock);
    }
    datagram.set_nonblocking(true).unwrap();
    assert_eq!(datagram.recv(&mut [0]).unwrap_err().kind(), WouldBlock);
}

#[test]
fn the_hosts_sockets_are_out_of_reach_and_the_runs_own_work() {
    as_each_user(|case| check_sockets(case, |mut command| command.run()));
}

#[test]
fn status_and_streams_pass_through() {
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        for (script, status) in
            [("exit 0", 0), ("exit 42", 42), ("kill $$", 143), ("kill -9 $$", 137)]
        {
            skill.sh(script).run().exits(status);
        }
        let pipeline = |script: &str| {
            let script = format!(r#"run() {{ "$0" run "$SKILL" -- "$@"; }}; {script}"#);
            case.command("sh")
                .args(["-c", &script])
                .arg(case.binary())
                .env("SKILL", &skill.dir)
                .run()
        };
        assert_eq!(pipeline("head -c 9000000 /dev/zero | run cat | wc -c").stdout, "9000000\n");
        assert_eq!(pipeline("(run yes; echo $? >&2) | head -1").stderr, "141\n");
        assert_eq!(pipeline("trap '' HUP; run sh -c 'kill -HUP $$; echo on'").stdout, "on\n");
        assert_eq!(
            pipeline(r#"run printf '[%s]' '' 'a b' '$HOME' --"#).stdout,
            "[][a b][$HOME][--]"
        );

        let mut closed = Running::start(&mut skill.sh("echo ready; exec >&-; read _; exit 5"));
        assert_eq!(closed.line(), "");
        closed.go_on();
        assert_eq!(closed.finish().0, Some(5));
    });
}

#[test]
fn each_signal_arrives_once_whether_sent_to_the_supervisor_or_its_group() {
    let signals = [
        (Signal::HUP, "SIGHUP\n"),
        (Signal::INT, "SIGINT\n"),
        (Signal::QUIT, "SIGQUIT\n"),
        (Signal::USR1, "SIGUSR1\n"),
        (Signal::USR2, "SIGUSR2\n"),
        (Signal::WINCH, "SIGWINCH\n"),
    ];
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        for to_group in [false, true] {
            let mut run = Running::start(skill.probe("signals", &[]).process_group(0));
            for (signal, name) in signals {
                match to_group {
                    true => kill_process_group(Pid::from_child(&run.process.0), signal).unwrap(),
                    false => run.process.signal(signal),
                }
                assert_eq!(run.line(), name);
            }
            run.process.signal(Signal::TERM);
            assert_eq!(run.finish(), (Some(7), String::new()));
        }
    });
}

#[test]
fn a_signal_that_comes_too_late_leaves_the_status_alone() {
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        for _ in 0..5 {
            let mut run = Running::start(&mut skill.sh("echo ready; read _; exit 42"));
            run.go_on();
            while !run.process.has_exited() {
                run.process.signal(Signal::WINCH);
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
            assert_eq!(run.finish().0, Some(42));
        }
    });
}

pub fn check_own_group(case: &Case, run: impl Fn(Command) -> Outcome) {
    let skill = case.skill(SHELL);
    let inside = "sleep 120 & trap 'echo told' USR1; kill -USR1 0; wait; kill -9 0; sleep 120";
    let mut caller = case.command("sh");
    caller.args(["-c", r#""$0" run "$1" -- sh -c "$2"; echo caller saw $?"#]);
    caller.arg(case.binary()).arg(&skill.dir).arg(inside).process_group(0);
    assert_eq!(run(caller).exits(0).stdout, "told\ncaller saw 137\n");
}

#[test]
fn signalling_its_own_group_does_not_reach_the_caller() {
    as_each_user(|case| check_own_group(case, |mut command| command.run()));
}

#[test]
fn a_detached_grandchild_dies_however_the_run_ends() {
    as_each_user(|case| {
        let (skill, sibling) = (case.skill(SHELL), case.skill(SHELL));
        let script = format!("{DETACH}; read _");
        let start = || Running::start(&mut skill.sh(&script));
        let sibling = Running::start(&mut sibling.sh("echo ready; read _; echo passed"));

        let mut exits = start();
        exits.go_on();
        assert_eq!(exits.finish(), (Some(0), String::new()));
        for (signal, status) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
            let killed = start();
            killed.process.signal(signal);
            assert_eq!(killed.finish(), (status, String::new()));
        }
        let revoked = start();
        // A command that stops itself must not put its supervisor to sleep.
        let stopped = Running::start(&mut skill.sh("echo ready; kill -STOP $$"));
        case.world.json(["revoke", &skill.id, "--reason", "a test", "--no-wait"]);
        assert_eq!(revoked.finish(), (Some(137), String::new()));
        assert_eq!(stopped.finish(), (Some(137), String::new()));
        sibling.passes();
    });
}

#[test]
fn a_run_is_held_to_its_limits() {
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        let run = |options: [&str; 2], command: &[&str]| skill.with(&options, command).run();
        let waits = format!("{DETACH}; sleep 120");
        let late = run(["--timeout", "200ms"], &["sh", "-c", &waits]).exits(137).says("--timeout");
        assert!(!late.stdout.contains("survived") && skill.blocked().contains("--timeout"));
        run(["--timeout", "10m"], &["true"]).exits(0);

        let memory = ["--max-memory", "128M"];
        let takes = "python3 -c 'import time; a = b\"x\" * 50_000_000; time.sleep(120)'";
        let fills = "head -c 80M /dev/zero | tee /tmp/a >/dev/shm/a; sleep 120";
        for script in [&format!("{takes} & {takes} & {takes}"), fills] {
            run(memory, &["sh", "-c", script]).exits(137).says("--max-memory");
        }
        run(memory, &["python3", "$SKILL_DIR/kernel.py", "shares_memory"]).exits(0);

        let forks = run(["--max-processes", "10"], &["python3", "$SKILL_DIR/kernel.py", "forks"]);
        match case.is_root() {
            true => forks.exits(137).says("--max-processes"),
            false => forks.exits(1).says("refused after 9"),
        };
        run(["--max-processes", "1"], &["true"]).exits(0);
    });
}
