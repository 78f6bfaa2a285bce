//! Long work shows on a terminal how far it has come. Each command here is held up halfway.

use std::fs;
use std::io::{self, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use rustix::pipe::fcntl_setpipe_size;
use rustix::process::Signal;

use crate::support::{Run, Terminal, World};

fn on_terminal(mut command: Command, output: impl Into<Stdio>) -> Terminal {
    command.env("TERM", "xterm").stdin(Stdio::piped()).stdout(output);
    Terminal::open(|side| command.stderr(side()).start())
}

fn feed(terminal: &mut Terminal, text: &str, lines: usize) {
    let part: String = text.split_inclusive('\n').take(lines).collect();
    terminal.process.0.stdin.as_mut().unwrap().write_all(part.as_bytes()).unwrap();
}

#[test]
fn a_terminal_gets_a_count_and_a_clock_and_a_pipe_gets_neither() {
    let world = World::start();
    let skill = world.reader("watched");
    (0..20).for_each(|_| drop(world.issue(&skill)));
    let key = world.export("export");

    let mut verify =
        on_terminal(world.command(["ledger", "verify", "-", "--key", &key]), Stdio::null());
    feed(&mut verify, &fs::read_to_string(world.path("export")).unwrap(), 30);
    verify.shows("verifying entries 30 (").shows("s)");

    let mut ingest = on_terminal(world.command(["ledger", "ingest"]), Stdio::null());
    feed(&mut ingest, &fs::read_to_string(world.path("audit.log")).unwrap(), 7);
    ingest.shows("sending lines 7 (");

    let (_unread, small) = io::pipe().unwrap();
    fcntl_setpipe_size(&small, 4096).unwrap();
    on_terminal(world.command(["ledger", "export"]), small).shows_like("exporting entries [1-9]");

    for args in [&["ledger", "export"][..], &["ledger", "verify", "export", "--key", &key]] {
        assert_eq!(world.run(args).exits(0).stderr, "");
    }

    // Takes calls and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (args, doing) in [
        (&["reconcile", "--export", "export", "--key", &key][..], "comparing with Vault (1s)"),
        (&["revoke", "--direct", &skill.id, "--reason", "a test"], "cutting access (1s)"),
    ] {
        let mut command = world.command(args);
        command.env("VAULT_ADDR", format!("http://{}", silent.local_addr().unwrap()));
        on_terminal(command, Stdio::null()).shows(doing);
    }

    world.broker.signal(Signal::STOP);
    on_terminal(world.command(["reconcile"]), Stdio::null()).shows("reconciling (1s)");
    let revoke = ["revoke", &skill.id, "--reason", "a test"];
    on_terminal(world.command(revoke), Stdio::null()).shows("cutting access (");
}
