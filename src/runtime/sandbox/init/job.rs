//! Signals and job control.
//!
//! The command stays in its caller's process group and session, so the terminal treats it as it
//! would any command. What that would let it do to the caller is held for init or refused.

use std::mem;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait,
};
use rustix::termios::tcgetpgrp;

use super::access::GUARDS_SIGNALS;
use super::filter::{Rule, Test, hold, refuse};
use super::held::{Answer, Held, Outcome};
use super::processes::{self, Status};
use super::report;
use crate::runtime::sandbox::wire::{FORWARDED, Order, Report};
use crate::runtime::sandbox::{During, Error};
use crate::sys;

pub fn rules() -> Vec<Rule> {
    let mut rules = vec![
        hold(libc::SYS_kill, &[Test::is(0, 0)]),
        hold(libc::SYS_ioctl, &[Test::is(1, libc::TIOCSPGRP as u32)]),
    ];
    // On a terminal, signal-driven input would signal whichever job is in the foreground.
    if sys::landlock_version() < GUARDS_SIGNALS {
        let by_flag = [Test::is(1, libc::F_SETFL as u32), Test::has_any(2, libc::O_ASYNC as u32)];
        rules.push(refuse(libc::SYS_fcntl, &by_flag, Errno::PERM));
        rules.push(refuse(libc::SYS_ioctl, &[Test::is(1, libc::FIOASYNC as u32)], Errno::PERM));
    }
    rules
}

/// A command that was handed no terminal, as by an agent, must not read its user's keys.
pub fn leave_terminal() -> Result<(), Error> {
    match open_terminal() {
        Err(Errno::NXIO) => Ok(()),
        terminal => terminal.and_then(sys::leave_terminal).during("leave the caller's terminal"),
    }
}

fn open_terminal() -> Result<OwnedFd, Errno> {
    open("/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

pub struct Job {
    command: Pid,
    /// Whether a person can resume the run. If not, a command that stops itself must not put its
    /// supervisor to sleep.
    has_terminal: bool,
    asked_to_stop: bool,
    stopped_by: Option<i32>,
    pub suspension: Option<Suspension>,
}

/// While the supervisor sleeps, nothing would act on a revocation. So the run must sleep too.
#[derive(Default)]
pub struct Suspension {
    context_switches: u64,
    stirrings: u32,
}

impl Suspension {
    /// A timer of the run's own can wake it. Stopping and resuming take a few checks as well.
    const MAX_STIRRINGS: u32 = 20;

    pub fn enforce(&mut self) {
        let switches = |id| Status::of(id).number("voluntary_ctxt_switches");
        let now = processes::all().filter_map(switches).sum();
        self.stirrings += u32::from(mem::replace(&mut self.context_switches, now) != now);
        sys::signal_all(if self.stirrings > Self::MAX_STIRRINGS {
            Signal::KILL
        } else {
            Signal::STOP
        });
    }
}

impl Job {
    pub fn new(command: Pid, has_terminal: bool) -> Self {
        // These may have come before there was a command to get them too.
        FORWARDED.into_iter().for_each(|signal| _ = sys::take_pending(signal));
        Self { command, has_terminal, asked_to_stop: false, stopped_by: None, suspension: None }
    }

    pub fn obey(&mut self, order: &Order) {
        match *order {
            Order::Signal(number) => Signal::from_named_raw(number).map_or((), |s| self.forward(s)),
            Order::Resume => {
                (self.suspension, self.asked_to_stop, self.stopped_by) = (None, false, None);
                sys::signal_all(Signal::CONT);
            }
            Order::Start => {}
        }
        self.suspend_if_stopped();
    }

    fn forward(&mut self, signal: Signal) {
        if signal == Signal::TSTP && self.suspension.is_some() {
            return;
        }
        self.asked_to_stop |= signal == Signal::TSTP;
        // Init is in the caller's group too, so it can tell what was sent to all of that.
        let _ = match (sys::take_pending(signal), Status::of(self.command).group()) {
            (false, _) => kill_process(self.command, signal),
            (true, Some(own_group)) => kill_process_group(own_group, signal),
            (true, None) => Ok(()),
        };
    }

    /// Returns the command's status once it has ended, and by then no other process is left.
    pub fn reap(&mut self) -> Option<u8> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((process, change))) = wait(changes) {
            if process != self.command {
                continue;
            }
            if let Some(status) = exit_status(change) {
                sys::signal_all(Signal::KILL);
                while wait(WaitOptions::empty()).is_ok() {}
                return Some(status);
            }
            self.stopped_by = change.stopping_signal();
        }
        self.suspend_if_stopped();
        None
    }

    /// The supervisor stops too, so that the shell shows its prompt.
    fn suspend_if_stopped(&mut self) {
        if let Some(signal) = self.stopped_by
            && (self.asked_to_stop || self.has_terminal)
            && self.suspension.is_none()
            // The supervisor has yet to pass on this Ctrl-Z. Done later, that would stop the run twice.
            && !sys::is_pending(Signal::TSTP)
        {
            self.suspension = Some(Suspension::default());
            sys::signal_all(Signal::STOP);
            report(&Report::Suspended(signal));
        }
    }
}

fn exit_status(change: WaitStatus) -> Option<u8> {
    let status = change.exit_status().or(change.terminating_signal().map(|signal| 128 + signal));
    status.map(|status| status as u8)
}

/// `kill(0, …)` reaches only the sandbox's share of the caller's process group.
pub fn signal_own_group(held: Held, survives_signals: bool) {
    // No process can return to the caller's group or session, as it cannot name them.
    if Status::of(held.thread).group().is_some() {
        held.answer(Ok(Answer::Proceed));
        return;
    }
    let [_, number, ..] = held.arguments;
    let members: Vec<_> = processes::all().filter(|&id| Status::of(id).group().is_none()).collect();
    let send = || members.iter().for_each(|&id| sys::signal(id, number as i32));
    // Where the signal would restart the call, it has to come second.
    if survives_signals {
        send();
        held.answer(Ok(Answer::Done));
    } else {
        held.answer(Ok(Answer::Done));
        send();
    }
}

/// The run may pass the caller's terminal among its processes, but not take it from another job.
pub fn change_foreground(held: &Held) -> Outcome {
    if !Status::of(held.thread).is_in_callers_session() {
        return Ok(Answer::Proceed);
    }
    let terminal = open_terminal().or(Err(Errno::NOTTY))?;
    // Only a group of the sandbox has an ID here, and only the background fails to read.
    let is_ours = tcgetpgrp(&terminal).is_ok()
        || rustix::io::read(&terminal, &mut [0u8; 0]) != Err(Errno::IO);
    if is_ours { Ok(Answer::Proceed) } else { Err(Errno::PERM) }
}
