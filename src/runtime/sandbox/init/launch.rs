//! Starting the command.
//!
//! Capabilities, Landlock and seccomp belong to a thread. So one thread gives up all that the
//! command must not have, starts it and ends, while init's main thread keeps what it had.

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use landlock::{RulesetCreated, RulesetStatus};
use libc::sock_filter;
use rustix::process::Pid;
use rustix::thread::{
    CapabilitySet, CapabilitySets, remove_capability_from_bounding_set, set_capabilities,
    set_no_new_privs,
};

use super::limits::OWN_THREADS;
use crate::runtime::sandbox::plan::Plan;
use crate::runtime::sandbox::{During, Error, doctor};
use crate::sys::{self, Listener};

pub fn command(plan: &Plan, program: &Path, [input, output, errors]: [OwnedFd; 3]) -> Command {
    let mut command = Command::new(program);
    if let Some((name, arguments)) = plan.command.split_first() {
        command.arg0(name).args(arguments);
    }
    command.env_clear().envs(plan.env.iter().map(|it| (&it.name, it.value.expose())));
    command.current_dir(&plan.workspace).stdin(input).stdout(output).stderr(errors);
    let processes = plan.limits.max_processes.map(|most| u64::from(most.get()) + OWN_THREADS);
    sys::before_exec(&mut command, processes);
    command
}

/// The start itself may be held, so the listener must be answered until this is `finished`.
pub struct Launch {
    thread: JoinHandle<Result<Pid, Error>>,
    pub finished: PipeReader,
}

impl Launch {
    pub fn begin(
        mut command: Command,
        landlock: Option<RulesetCreated>,
        filter: Vec<sock_filter>,
    ) -> Result<(Self, Listener), Error> {
        let (finished, running) = io::pipe().during("make a pipe")?;
        let (sender, receiver) = mpsc::channel();
        let launcher = move || {
            let _until_done = running;
            sender.send(confine(landlock, &filter)?).during("hand over the seccomp listener")?;
            let child = command.spawn().map_err(|error| {
                let cause = format!("cannot start {}: {error}", command.get_program().display());
                Error::new(cause, "check that the skill can see the program and its interpreter")
            })?;
            Ok(Pid::from_child(&child))
        };
        let launch = Self {
            thread: thread::Builder::new().spawn(launcher).during("start a thread")?,
            finished,
        };
        match receiver.recv() {
            Ok(listener) => Ok((launch, listener)),
            Err(error) => launch.finish().and(Err(error).during("confine the command")),
        }
    }

    pub fn finish(self) -> Result<Pid, Error> {
        self.thread.join().or(Err("it panicked")).during("start the command")?
    }
}

fn confine(landlock: Option<RulesetCreated>, filter: &[sock_filter]) -> Result<Listener, Error> {
    // With nothing in the bounding set, not even root regains a capability by starting a program.
    for bit in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(rustix::io::Errno::INVAL) => break,
            dropped => dropped.during("drop capabilities")?,
        }
    }
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .and_then(|()| set_no_new_privs(true))
        .during("drop capabilities")?;
    if let Some(rules) = landlock
        && rules.restrict_self().during("apply Landlock")?.ruleset == RulesetStatus::NotEnforced
    {
        return Err("the kernel ignored the rules").during("apply Landlock");
    }
    sys::install_filter(filter).map_err(doctor::no_seccomp)
}
