//! A system call that seccomp holds until init answers.
//!
//! Another thread of the caller can change the arguments at any time. So init either makes the
//! call itself, from its own copy of them, or lets it proceed only where the kernel's own checks
//! are enough.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use libc::{c_long, seccomp_notif_resp};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::processes::Status;
use crate::runtime::sandbox::Denial;
use crate::sys;

/// Calls that may wait at once, each on a thread of init's.
const MAX_WAITING: usize = 256;

pub struct Held {
    listener: Arc<OwnedFd>,
    id: u64,
    pub thread: Pid,
    pub call: c_long,
    pub arguments: [u64; 6],
}

pub type Outcome = Result<Answer, Errno>;

pub enum Answer {
    /// The kernel makes the call after all.
    Proceed,
    Done,
    /// The call returns this file.
    File {
        file: OwnedFd,
        close_on_exec: bool,
    },
    Deny(Denial),
    /// For work that may have to wait for another process.
    Slow(Box<dyn FnOnce() -> Outcome + Send>),
}

impl Held {
    pub fn receive(listener: &Arc<OwnedFd>) -> Option<Self> {
        let call = sys::receive_call(listener).ok()?;
        Some(Self {
            listener: Arc::clone(listener),
            id: call.id,
            thread: Pid::from_raw(call.pid.try_into().ok()?)?,
            call: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// Returns the denial, if that is the answer.
    pub fn answer(self, outcome: Outcome) -> Option<Denial> {
        match outcome {
            Ok(Answer::Proceed) => self.send(Ok(0), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Answer::Done) => self.send(Ok(0), 0),
            Ok(Answer::File { file, close_on_exec }) => {
                self.send(self.give(file, close_on_exec), 0)
            }
            Ok(Answer::Deny(denial)) => {
                self.send(Err(Errno::ACCESS), 0);
                return Some(denial);
            }
            Ok(Answer::Slow(work)) => {
                let twin = Self { listener: Arc::clone(&self.listener), ..self };
                if Arc::strong_count(&self.listener) > MAX_WAITING
                    || thread::Builder::new().spawn(move || twin.answer(work())).is_err()
                {
                    self.send(Err(Errno::AGAIN), 0);
                }
            }
            Err(error) => self.send(Err(error), 0),
        }
        None
    }

    fn send(&self, result: Result<c_long, Errno>, flags: u32) {
        let (val, error) = result.map_or_else(|error| (0, -error.raw_os_error()), |val| (val, 0));
        // It fails only if the caller has stopped waiting.
        let _ = sys::answer_call(
            &self.listener,
            &seccomp_notif_resp { id: self.id, val, error, flags },
        );
    }

    /// Closes init's copy before the caller goes on: a file that is open for writing cannot be run.
    pub fn give(&self, file: OwnedFd, close_on_exec: bool) -> Result<c_long, Errno> {
        sys::give_descriptor(&self.listener, self.id, file, close_on_exec)
    }

    /// A copy of one of the caller's descriptors.
    pub fn borrow(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        let open = |process| pidfd_open(process, PidfdFlags::empty());
        let process = open(self.thread).or_else(|_| open(self.process()?))?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }

    pub fn process(&self) -> Result<Pid, Errno> {
        let id = Status::of(self.thread).number("Tgid");
        id.and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or(Errno::SRCH)
    }

    fn read_some(&self, address: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
        let read = sys::read_memory(self.thread, address, buffer)?;
        // A caller that a signal has sent on its way may have put other data there.
        sys::check_call(&self.listener, self.id).map(|()| read)
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let read = self.read_some(address, buffer)?;
        if read == buffer.len() { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn text(&self, address: u64) -> Result<PathBuf, Errno> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        let read = self.read_some(address, &mut bytes)?;
        let end = memchr::memchr(0, &bytes).filter(|&end| end < read).ok_or(Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(bytes.split_at(end).0).into())
    }
}
