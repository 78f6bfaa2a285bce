//! The supervisor's hold on a sandbox.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::Poll;

use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::process::{Signal, getpgrp, pidfd_send_signal, test_kill_process_group};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self as signals, SignalKind};

use super::bwrap::Bwrap;
use super::wire::{self, FORWARDED, Order, Report};
use super::{During, Error, Event, Sockets};
use crate::sys;

/// As if by `SIGKILL`, which is how a stopped run ends.
pub const KILLED: u8 = 128 + 9;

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
    pub(super) fn new(bwrap: Bwrap, socket: OwnedFd, init: OwnedFd) -> io::Result<Self> {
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

    pub(super) async fn start(&mut self, fds: &[BorrowedFd<'_>]) -> Result<Sockets, Error> {
        wire::send(&self.socket, &Order::Start, fds).during("reach the sandbox")?;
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
                // A flood of reports must not hold up a signal.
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
