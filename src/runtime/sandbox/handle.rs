//! The supervisor's hold on a sandbox.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::future::poll_fn;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::task::Poll;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::process::{Signal, getpgrp, pidfd_send_signal, test_kill_process_group};
use rustix::stdio::{dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self as signals, SignalKind};

use super::bwrap::Bwrap;
use super::plan::{Plan, staged_name};
use super::wire::{self, FORWARDED, Order, Report};
use super::{During, Error, Event, Sockets, Spec, paths, sys, system};
use crate::manifest::SnapshotFile;

const KILLED: u8 = 128 + 9;

/// Starts bubblewrap and returns at once. The sandbox dies with the calling thread.
pub fn boot() -> Result<Booting, Error> {
    let (bwrap, socket) = Bwrap::spawn()?;
    Ok(Booting { socket, bwrap })
}

/// An empty sandbox. Dropping it ends it.
pub struct Booting {
    // Closed first, which makes init leave, and so bubblewrap.
    socket: OwnedFd,
    bwrap: Bwrap,
}

impl Booting {
    /// Fills the sandbox and starts the command. A command that is refused is an error.
    pub async fn start(mut self, spec: Spec<'_>) -> Result<(Sandbox, Sockets), Error> {
        let made_up = system::made_up_files();
        let made_up = made_up.iter().map(|(path, text)| (Path::new(path), text.as_bytes()));
        let given =
            spec.files.iter().map(|(path, text)| (path.as_path(), text.expose().as_bytes()));
        let public = spec.public_files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..]));
        let files: BTreeMap<_, _> = made_up.chain(public).chain(given).collect();
        let plan = Plan::new(&spec, files.keys().map(PathBuf::from).collect())?;

        let [init, own_dir] = self.ready()?;
        fill(&paths::name_of(&own_dir), &spec, files.into_values()).during("copy the skill")?;
        let mut sandbox = Sandbox::new(self, init).during("watch the sandbox")?;
        let plan = in_memory(&plan).during("write the sandbox's plan")?;
        let streams = [plan.as_fd(), stdin(), stdout(), stderr()];
        wire::send(&sandbox.socket, &Order::Start, &streams).during("reach the sandbox")?;
        let sockets = sandbox.started().await?;
        let_go_of_streams().during("hand over standard input and output")?;
        Ok((sandbox, sockets))
    }

    /// Blocks for what is left of bubblewrap's few milliseconds.
    pub(super) fn ready(&mut self) -> Result<[OwnedFd; 2], Error> {
        if let Ok((Report::Ready, fds)) = wire::receive(&self.socket, RecvFlags::empty())
            && let Ok(fds) = fds.try_into()
        {
            return Ok(fds);
        }
        Err(self.bwrap.failure())
    }
}

/// Writes straight into the sandbox's memory, so that nothing touches the host's disk.
fn fill<'a>(own_dir: &Path, spec: &Spec, files: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
    let write = |path: &Path, bytes: &[u8], mode| {
        let path = own_dir.join(path);
        let create = || File::options().write(true).create_new(true).mode(mode).open(&path);
        let in_new_folder = |_| path.parent().map_or(Ok(()), fs::create_dir_all).and(create());
        create().or_else(in_new_folder)?.write_all(bytes)
    };
    for SnapshotFile { path, bytes, executable } in &spec.snapshot.files {
        let mode = if *executable { 0o755 } else { 0o644 };
        write(&Path::new("skill").join(path.as_str()), bytes, mode)?;
    }
    files.enumerate().try_for_each(|(index, bytes)| write(&staged_name(index), bytes, 0o400))
}

/// So that the other end of a pipe notices when the command closes its own.
fn let_go_of_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
}

fn in_memory(plan: &Plan) -> io::Result<File> {
    let mut file = File::from(memfd_create("plan", MemfdFlags::CLOEXEC)?);
    file.write_all(&serde_json::to_vec(plan)?)?;
    Ok(file)
}

/// Dropping it kills the run and waits for the kernel to clear up, so drop it last.
pub struct Sandbox {
    socket: AsyncFd<OwnedFd>,
    /// A pidfd. It turns readable once init is gone, which is after all that ran under it.
    init: AsyncFd<OwnedFd>,
    signals: Vec<(Signal, signals::Signal)>,
    /// If the run began in its foreground.
    terminal: Option<File>,
    status: Option<u8>,
    bwrap: Bwrap,
}

impl Sandbox {
    fn new(Booting { socket, bwrap }: Booting, init: OwnedFd) -> io::Result<Self> {
        let listen =
            |signal: Signal| Ok((signal, signals::signal(SignalKind::from_raw(signal.as_raw()))?));
        let signals = FORWARDED.into_iter().map(listen);
        // The terminal sends these to the whole job. The supervisor stops only when the run has.
        [Signal::TTIN, Signal::TTOU].into_iter().for_each(sys::ignore);
        let terminal = File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()));
        Ok(Self {
            socket: sys::await_reads(socket)?,
            init: sys::await_reads(init)?,
            signals: signals.collect::<io::Result<_>>()?,
            terminal,
            status: None,
            bwrap,
        })
    }

    async fn started(&mut self) -> Result<Sockets, Error> {
        let mut sockets = Sockets { tcp: Vec::new(), udp: Vec::new() };
        loop {
            let Ok((report, mut fds)) = receive(&self.socket).await else {
                return Err(self.bwrap.failure());
            };
            match (report, fds.pop()) {
                (Report::Tcp, Some(fd)) => sockets.tcp.push(
                    tokio::net::TcpListener::from_std(fd.into()).during("take over a socket")?,
                ),
                (Report::Udp, Some(fd)) => sockets
                    .udp
                    .push(tokio::net::UdpSocket::from_std(fd.into()).during("take over a socket")?),
                (Report::Started, _) => return Ok(sockets),
                (Report::Failed(error), _) => return Err(error),
                _ => return Err("it spoke out of turn").during("start the sandbox"),
            }
        }
    }

    /// Safe to cancel. Signals reach the command only while this is being awaited.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(status) = self.status {
                return Event::Exited(status);
            }
            tokio::select! {
                // A Ctrl-Z must be passed on before its effect is, or it would stop the run twice.
                biased;
                signal = next_signal(&mut self.signals) => self.order(Order::Signal(signal.as_raw())),
                report = receive(&self.socket) => match report {
                    Ok((Report::Denied(denial), _)) => return Event::Denied(denial),
                    Ok((Report::Suspended(signal), _)) => self.suspend(signal),
                    Ok((Report::Exited(status), _)) => self.end(status),
                    _ => self.kill().await,
                },
            }
        }
    }

    /// Returns once every process of the run is gone.
    pub async fn kill(&mut self) {
        if self.status.is_none() {
            self.kill_init();
            let _ = self.init.readable().await;
            self.end(KILLED);
        }
    }

    fn kill_init(&self) {
        // It fails only if init is gone already.
        let _ = pidfd_send_signal(&self.init, Signal::KILL);
    }

    /// Gives the user's shell its prompt back.
    fn suspend(&self, signal: i32) {
        sys::stop_by(signal);
        self.order(Order::Resume);
    }

    fn end(&mut self, status: u8) {
        self.status = Some(status);
        // A shell in the sandbox cannot name our process group to give the terminal back.
        if let Some(terminal) = &self.terminal
            && tcgetpgrp(terminal).and_then(test_kill_process_group) == Err(Errno::SRCH)
        {
            let _ = tcsetpgrp(terminal, getpgrp());
        }
    }

    fn order(&self, order: Order) {
        // If init is gone, the next read says so.
        let _ = wire::send(&self.socket, &order, &[]);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill_init();
    }
}

async fn receive(socket: &AsyncFd<OwnedFd>) -> io::Result<(Report, Vec<OwnedFd>)> {
    socket.async_io(Interest::READABLE, |socket| wire::receive(socket, RecvFlags::DONTWAIT)).await
}

async fn next_signal(signals: &mut [(Signal, signals::Signal)]) -> Signal {
    poll_fn(|context| {
        let mut streams = signals.iter_mut();
        streams
            .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal))
            .map_or(Poll::Pending, Poll::Ready)
    })
    .await
}
