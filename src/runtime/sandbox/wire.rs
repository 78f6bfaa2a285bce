//! Messages between the supervisor and init: one JSON packet each, with descriptors attached.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Denial, Error};

/// Room for a denial that names the longest path twice, with every byte escaped.
const MAX_BYTES: usize = 64 << 10;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// The supervisor's signals that are meant for the command.
pub const FORWARDED: [Signal; 10] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
    Signal::WINCH,
];

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the plan in a memory file, then standard input, output and error.
    Start,
    Signal(i32),
    Resume,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With a pidfd of init, and [`super::OWN_DIR`] for the supervisor to fill.
    Ready,
    /// With a bound socket.
    Tcp,
    Udp,
    Started,
    Failed(Error),
    Denied(Denial),
    /// This signal stopped the command. All else is stopped too, until [`Order::Resume`].
    Suspended(i32),
    Exited(u8),
}

pub fn send(socket: impl AsFd, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Fails once the other side is gone.
pub fn receive<M: DeserializeOwned>(
    socket: impl AsFd,
    flags: RecvFlags,
) -> io::Result<(M, Vec<OwnedFd>)> {
    let mut bytes = vec![0; MAX_BYTES];
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let packet = loop {
        match recvmsg(&socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags) {
            // A reset says that the other side left something unread. Its last words follow.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            packet => break packet?,
        }
    };
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(attached) = message {
            fds.extend(attached);
        }
    }
    bytes.truncate(packet.bytes);
    Ok((serde_json::from_slice(&bytes)?, fds))
}
