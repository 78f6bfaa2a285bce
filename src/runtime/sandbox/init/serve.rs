//! Init's life from the command's start to its end.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::RecvFlags;
use rustix::process::{Pid, Signal};
use rustix::stdio::stdin;
use rustix::termios::isatty;

use super::files::Files;
use super::held::Held;
use super::job::{self, Job};
use super::launch::{self, Launch};
use super::mounts::kind_of;
use super::programs::{self, Programs, Search};
use super::view::View;
use super::{access, filter, limits, processes, report, sockets};
use crate::runtime::sandbox::plan::Plan;
use crate::runtime::sandbox::wire::{self, Report};
use crate::runtime::sandbox::{Denial, DenialKind, During, Error};
use crate::sys;

/// How often a suspended run is checked.
const WHILE_SUSPENDED: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub fn serve(plan: Plan, view: View, streams: [OwnedFd; 3]) -> Result<u8, Error> {
    if streams.iter().any(|stream| kind_of(stream).is_ok_and(|kind| kind.is_dir())) {
        let cause = "a standard stream is a folder, which would lead out of the sandbox";
        return Err(Error::new(cause, "redirect it to a file"));
    }
    if streams.iter().any(sockets::can_be_pointed_elsewhere) {
        let cause = "a standard stream is a socket that could be turned on the host's network";
        return Err(Error::new(
            cause,
            "put a pipe between them, as in `cat | skillkey run … 2>&1 | cat`",
        ));
    }
    let has_terminal = streams.iter().any(isatty);
    if !has_terminal {
        job::leave_terminal()?;
    }
    let search = Search::new(&plan);
    let program = search.command(&plan.command.first().cloned().unwrap_or_default())?;
    let programs = plan.binaries.as_ref().map(|names| Programs::new(names, &program, search));
    let programs = programs.transpose()?;
    let landlock = access::rules(&view, &plan.veiled, programs.as_ref(), &streams)?;
    let in_memory = view.areas.iter().filter(|(_, area)| area.is_in_memory);
    let in_memory = in_memory.map(|(path, _)| path.clone()).collect();
    let files = Files::new(view, plan.veiled.clone());

    let starts = programs.iter().flat_map(|_| programs::rules());
    let filter = filter::compile(
        starts
            .chain(job::rules())
            .chain(processes::rules())
            .chain(sockets::rules())
            .chain(files.rules()),
    );
    let children = sys::watch_children().during("watch the command")?;
    let (launch, listener) =
        Launch::begin(launch::command(&plan, &program, streams), landlock, filter)?;
    let mut calls = Calls {
        listener: Arc::new(listener.fd),
        survive_signals: listener.calls_survive_signals,
        files,
        programs,
        served: plan.tcp.clone(),
        denials: Vec::new(),
        last_start: None,
    };
    while let [false, _] = ready([launch.finished.as_fd(), calls.listener.as_fd()], None)? {
        calls.answer_next();
    }
    let job = Job::new(launch.finish()?, has_terminal);
    report(&Report::Started);
    limits::watch(plan.limits, in_memory)?;
    drop(plan);
    until_exit(job, calls, &children)
}

fn until_exit(mut job: Job, mut calls: Calls, children: &OwnedFd) -> Result<u8, Error> {
    loop {
        calls.denials.drain(..).for_each(|denial| report(&Report::Denied(denial)));
        let [order, child, call] = if let Some(suspension) = &mut job.suspension {
            let [order, child] = ready([stdin(), children.as_fd()], Some(&WHILE_SUSPENDED))?;
            if !order {
                suspension.enforce();
            }
            [order, child, false]
        } else {
            ready([stdin(), children.as_fd(), calls.listener.as_fd()], None)?
        };
        if order {
            let (order, _) =
                wire::receive(stdin(), RecvFlags::empty()).during("hear the supervisor")?;
            job.obey(&order);
        }
        if child {
            sys::take_pending(Signal::CHILD);
            if let Some(status) = job.reap() {
                return Ok(status);
            }
        }
        if call {
            calls.answer_next();
        }
    }
}

fn ready<const N: usize>(
    fds: [BorrowedFd; N],
    wait: Option<&Timespec>,
) -> Result<[bool; N], Error> {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    retry_on_intr(|| poll(&mut fds, wait)).during("wait for the command")?;
    Ok(fds.map(|fd| !fd.revents().is_empty()))
}

/// Answers the system calls that the filter holds.
struct Calls {
    listener: Arc<OwnedFd>,
    survive_signals: bool,
    files: Files,
    programs: Option<Programs>,
    served: Vec<SocketAddr>,
    denials: Vec<Denial>,
    last_start: Option<(Pid, Denial)>,
}

impl Calls {
    fn answer_next(&mut self) {
        // Once the last process has gone, the listener is ready for ever but a read would block.
        let mut listener = [PollFd::new(&self.listener, PollFlags::IN)];
        let _ = poll(&mut listener, Some(&Timespec::default()));
        let has_call = listener.iter().any(|fd| fd.revents().contains(PollFlags::IN));
        let Some(held) = has_call.then(|| Held::receive(&self.listener)).flatten() else { return };

        let outcome = match (held.call, &self.programs) {
            (libc::SYS_execve | libc::SYS_execveat, Some(programs)) => {
                programs.judge(&held, &self.files.view)
            }
            (libc::SYS_kill, _) => return job::signal_own_group(held, self.survive_signals),
            (libc::SYS_prlimit64, _) => processes::resource_limits(&held),
            (libc::SYS_ioctl, _) => job::change_foreground(&held),
            (libc::SYS_connect, _) => sockets::connect(&held, &self.files.view, &self.served),
            (libc::SYS_socketpair, _) => sockets::packet_pair(&held),
            _ => self.files.change(&held),
        };
        let thread = held.thread;
        let Some(denial) = held.answer(outcome) else { return };
        // A search of PATH meets one program in several folders.
        if denial.kind == DenialKind::Program {
            let last = self.last_start.replace((thread, denial.clone()));
            if last.is_some_and(|(id, last)| id == thread && last.allow_with == denial.allow_with) {
                return;
            }
        }
        self.denials.push(denial);
    }
}
