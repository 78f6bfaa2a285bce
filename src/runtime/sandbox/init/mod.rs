//! Process 1 of the sandbox. When it ends, the kernel kills every other.

mod access;
mod alteration;
mod calls;
mod files;
mod filter;
mod guards;
mod held;
mod job;
mod launch;
mod limits;
mod mounts;
mod names;
mod processes;
mod programs;
mod serve;
mod sockets;
mod view;

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::{env, process};

use rustix::net::RecvFlags;
use rustix::process::{
    DumpableBehavior, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open,
    set_dumpable_behavior,
};
use rustix::stdio::stdin;

use super::plan::Plan;
use super::wire::{self, Order, Report};
use super::{During, Error, OWN_DIR};
use crate::sys;

pub const ARGUMENT: &str = "--sandbox-init";

/// Takes the process over if bubblewrap started it as a sandbox's init. Call it before all else.
pub fn init_if_requested() -> Option<ExitCode> {
    if process::id() != 1 || env::args_os().nth(1)? != ARGUMENT {
        return None;
    }
    if let Err(error) = prepare() {
        // The supervisor explains this as it does bubblewrap's own complaints.
        eprintln!("{}", error.cause);
        return Some(ExitCode::FAILURE);
    }
    report(&run().map_or_else(Report::Failed, Report::Exited));
    Some(ExitCode::SUCCESS)
}

/// What needs no plan is done while the supervisor talks to the broker.
fn prepare() -> Result<(), Error> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during("close init's memory")?;
    sys::hide_inherited_descriptors().during("close inherited files")?;
    mounts::make_dev().during("mount /dev")?;
    let this = pidfd_open(getpid(), PidfdFlags::empty()).during("open init's own process")?;
    pidfd_getfd(&this, 0, PidfdGetfdFlags::empty()).during("use pidfd_getfd")?;
    let own_dir = File::open(OWN_DIR).during("open the sandbox's own folder")?;
    wire::send(stdin(), &Report::Ready, &[this.as_fd(), own_dir.as_fd()])
        .during("reach the supervisor")
}

fn run() -> Result<u8, Error> {
    let (mut plan, streams) = receive_plan().during("read the sandbox's plan")?;
    let view = view::View::build(&mut plan)?;
    sockets::hand_out(&plan)?;
    serve::serve(plan, view, streams)
}

fn receive_plan() -> io::Result<(Plan, [OwnedFd; 3])> {
    let (_, fds): (Order, _) = wire::receive(stdin(), RecvFlags::empty())?;
    let [plan, streams @ ..] = <[OwnedFd; 4]>::try_from(fds).or(Err(io::ErrorKind::InvalidData))?;
    let mut plan = File::from(plan);
    plan.rewind()?;
    Ok((serde_json::from_reader(BufReader::new(plan))?, streams))
}

fn report(report: &Report) {
    // If the supervisor is gone, the next read says so.
    let _ = wire::send(stdin(), report, &[]);
}
