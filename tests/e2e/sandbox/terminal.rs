//! A run started from an interactive shell on a real terminal.

use rustix::termios::{Winsize, tcsetwinsize};

use super::case::{Case, WRITER, as_each_user, text};
use crate::support::{Run, Terminal, eventually};

/// In it, `$RUN` starts a command as a skill.
fn shell(case: &Case) -> Terminal {
    let run = format!("{} run {} --", text(&case.binary()), text(&case.skill(WRITER).dir));
    let mut shell = case.command("setsid");
    shell
        // Whoever started the tests may be ignoring the keys' signals, as a background job does.
        .args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-ib"])
        .env("RUN", run)
        .env("PS1", "% ");
    let mut terminal =
        Terminal::open(|side| shell.stdin(side()).stdout(side()).stderr(side()).start());
    terminal.press("stty -echo; echo $((6 * 7))\n").shows("42");
    terminal
}

/// Of the run's processes, which alone have this workspace in their environment.
fn states(case: &Case) -> String {
    let processes = r#"$(grep -lsz "^WORKSPACE=$PWD$" /proc/*/environ)"#;
    case.on_host(&format!("for p in {processes}; do cut -d' ' -f3 ${{p%/*}}/stat || true; done"))
}

#[test]
fn a_run_that_will_not_stay_stopped_is_killed() {
    as_each_user(|case| {
        let mut terminal = shell(case);
        terminal.press("$RUN python3 '$SKILL_DIR/kernel.py' wakes_itself\n").shows("ready");
        terminal.press("\x1a").shows("Stopped");
        eventually("no process is left", || states(case).is_empty());
        terminal.press("fg; echo status $?\n").shows("status 137");
    });
}

#[test]
fn keys_and_window_sizes_reach_the_command() {
    as_each_user(|case| {
        let mut terminal = shell(case);
        terminal.press("$RUN python3 '$SKILL_DIR/signals.py'\n").shows("ready");
        let size = Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&terminal.keys, size).unwrap();
        terminal
            .shows("SIGWINCH 97 31")
            .press("\x03")
            .shows("SIGINT")
            .press("\x1c")
            .shows("SIGQUIT");
        terminal.press("\x1a").shows("Stopped");
        terminal.press("bg; kill %1; wait $!; echo status $?\n").shows("status 7");

        terminal.press("$RUN sh -c 'tty; read a </dev/tty; echo got $a; exec sleep 120'\n");
        terminal.shows("/dev/").press("it\n").shows("got it").press("\x03").shows("% ");
        terminal.press("echo status $?\n").shows("status 130");
    });
}

#[test]
fn ctrl_z_stops_the_whole_run_and_fg_resumes_it() {
    as_each_user(|case| {
        let mut terminal = shell(case);
        // `sleep` waking up can interrupt `kill`.
        let script = "setsid sleep 120 & echo ready; read a; echo got $a; until kill -TSTP 0; do :; done; read a; exit 3";
        let resumed = || eventually("both processes are awake", || states(case) == "S\nS\n");
        terminal.press(&format!("$RUN sh -c '{script}' $PWD\n")).shows("ready");
        terminal.press("\x1a").shows("Stopped");
        eventually("both processes are stopped", || states(case) == "T\nT\n");
        terminal.press("fg\n").shows("sleep");
        resumed();
        terminal.press("it\n").shows("got it").shows("Stopped");
        // In the background, reading the terminal stops it.
        terminal.press("bg\n").shows("Stopped");
        terminal.press("fg; echo status $?\n").shows("sleep");
        resumed();
        terminal.press("\n").shows("status 3");
    });
}

#[test]
fn a_shell_inside_has_job_control_and_the_caller_gets_the_terminal_back() {
    as_each_user(|case| {
        let mut terminal = shell(case);
        let caller = "$RUN env PS1=in: bash --norc --noediting -i; echo back; read a; echo got $a";
        terminal.press(&format!("sh -c '{caller}'\n")).shows("in:");
        terminal.press("sh -c 'echo ready; exec sleep 120'\n").shows("ready");
        terminal.press("\x1a").shows("Stopped").shows("in:").press("kill -9 $$\n").shows("back");
        terminal.press("it\n").shows("got it");
    });
}

#[test]
fn the_callers_terminal_cannot_be_typed_into_taken_or_overheard() {
    as_each_user(|case| {
        let mut terminal = shell(case);
        let probe = "$RUN python3 '$SKILL_DIR/kernel.py'";
        terminal.press(&format!("{probe} cannot_type\n")).shows("passed");
        terminal.press(&format!("{probe} cannot_take_terminal & wait\n")).shows("passed");
        terminal.press(": | $RUN cat /dev/tty 2>&1 | cat\n").shows("No such device or address");
    });
}
