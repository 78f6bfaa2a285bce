//! The supervisor's sockets, and keeping the command from the host's.
//!
//! The network namespace hides all of the host's sockets but those with a path, and a read-only
//! mount does not stop a connection to these. So init makes every connection for the command.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketFlags, SocketType, getpeername, listen, socketpair};
use rustix::stdio::stdin;

use super::access::GUARDS_SOCKETS;
use super::filter::{Rule, Test, hold, refuse};
use super::held::{Answer, Held, Outcome};
use super::mounts::kind_of;
use super::names::locate;
use super::view::View;
use crate::runtime::sandbox::paths::name_of;
use crate::runtime::sandbox::plan::Plan;
use crate::runtime::sandbox::wire::{self, Report};
use crate::runtime::sandbox::{Denial, DenialKind, During, Error, HOME_DIR};
use crate::sys;

const UNIX: [u8; 2] = (libc::AF_UNIX as u16).to_ne_bytes();

pub fn hand_out(plan: &Plan) -> Result<(), Error> {
    let send = |report, socket: OwnedFd| {
        ioctl_fionbio(&socket, true)?;
        wire::send(stdin(), &report, &[socket.as_fd()])
    };
    let tcp = |address| -> io::Result<()> {
        let listener = TcpListener::bind(address)?;
        listen(&listener, libc::SOMAXCONN)?;
        send(Report::Tcp, listener.into())
    };
    let udp = |address| send(Report::Udp, UdpSocket::bind(address)?.into());
    let bound =
        plan.tcp.iter().map(|at| (at, tcp(at))).chain(plan.udp.iter().map(|at| (at, udp(at))));
    bound.into_iter().try_for_each(|(at, bound)| bound.during(format_args!("listen on {at}")))
}

/// A socket stays in the network where it was made. Only a connected Unix socket that is not for
/// datagrams is bound to its peer for good.
pub fn can_be_pointed_elsewhere(stream: &OwnedFd) -> bool {
    match socket_domain(stream) {
        Ok(AddressFamily::UNIX) => {
            socket_type(stream) == Ok(SocketType::DGRAM) || getpeername(stream).is_err()
        }
        other => other != Err(Errno::NOTSOCK),
    }
}

pub fn rules() -> Vec<Rule> {
    let mut rules = vec![hold(libc::SYS_connect, &[])];
    // A datagram can carry a path of its own, with no connection.
    if sys::landlock_version() < GUARDS_SOCKETS {
        let kind_is_not = |kind| Test::is_not(1, kind as u32).under(0xf);
        let datagrams = [
            Test::is(0, libc::AF_UNIX as u32),
            kind_is_not(libc::SOCK_STREAM),
            kind_is_not(libc::SOCK_SEQPACKET),
        ];
        rules.push(refuse(libc::SYS_socket, &datagrams, Errno::ACCESS));
        rules.push(hold(libc::SYS_socketpair, &datagrams));
    }
    rules
}

pub fn connect(held: &Held, view: &View, served: &[SocketAddr]) -> Outcome {
    let [descriptor, pointer, length, ..] = held.arguments;
    let socket = held.borrow(descriptor as i32)?;
    if length as u32 as usize > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::INVAL);
    }
    let mut address = vec![0; length as u32 as usize];
    held.read(pointer, &mut address)?;

    if let Some(target) = internet_address(&address).filter(|&target| leads_out(target, served))
        && socket_type(&socket)? == SocketType::STREAM
    {
        let reason = "the sandbox has no route to it".to_owned();
        let target = target.to_string();
        return Ok(Answer::Deny(Denial {
            kind: DenialKind::Address,
            target,
            reason,
            allow_with: None,
        }));
    }

    let path = address.strip_prefix(&UNIX).and_then(|rest| rest.split(|&byte| byte == 0).next());
    let mut file = None;
    if let Some(path) = path.filter(|path| !path.is_empty()) {
        let path = locate(held, view, libc::AT_FDCWD, Path::new(OsStr::from_bytes(path)), true)?;
        let private =
            view.area_of(&path).filter(|area| area.is_in_memory || path.starts_with(HOME_DIR));
        let Some(area) = private else { return refusal(&path) };
        let pinned = area.pin(&path)?;
        if !kind_of(&pinned)?.is_socket() {
            return Err(Errno::CONNREFUSED);
        }
        address = [&UNIX, name_of(&pinned).as_os_str().as_bytes()].concat();
        file = Some(pinned);
    }

    let may_wait = !fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
    let work = move || {
        let _open_until_connected = file;
        sys::connect(socket, &address).map(|()| Answer::Done)
    };
    if may_wait { Ok(Answer::Slow(Box::new(work))) } else { work() }
}

fn internet_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let address = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address.to_canonical(), u16::from_be_bytes(*port)))
}

/// Such a connection would fail anyway, but with no word on why. The command's own servers are
/// in 127.0.0.0/16, and the supervisor gives hosts their addresses above that.
fn leads_out(target: SocketAddr, served: &[SocketAddr]) -> bool {
    match target.ip() {
        IpAddr::V4(address) if address.is_loopback() => {
            !matches!(address.octets(), [127, 0, ..])
                && served.iter().all(|at| at.port() != target.port())
        }
        address => !address.is_loopback() && !address.is_unspecified(),
    }
}

fn refusal(path: &Path) -> Outcome {
    rustix::fs::stat(path)?;
    Ok(Answer::Deny(Denial {
        kind: DenialKind::File,
        target: path.display().to_string(),
        reason: "a Unix socket outside the private /tmp and home may be the host's".to_owned(),
        allow_with: None,
    }))
}

/// Stands in for a pair of datagram sockets. It keeps messages apart too, but takes no address.
pub fn packet_pair(held: &Held) -> Outcome {
    let [_, kind, _, pointer, ..] = held.arguments;
    let flags = SocketFlags::from_bits_retain(kind as u32 & !0xf);
    let (one, other) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    let give = |end| {
        held.give(end, flags.contains(SocketFlags::CLOEXEC)).map(|n| (n as i32).to_ne_bytes())
    };
    sys::write_memory(held.thread, pointer, &[give(one)?, give(other)?].concat())?;
    Ok(Answer::Done)
}
