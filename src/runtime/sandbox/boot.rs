//! A sandbox before its command starts. Dropping one ends it.
//!
//! Making the namespaces and copying the skill into them both go on while the broker is asked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::RecvFlags;
use rustix::stdio::{dup2_stdin, dup2_stdout, stderr, stdin, stdout};

use super::bwrap::Bwrap;
use super::plan::{Plan, staged_name};
use super::wire::{self, Report};
use super::{During, Error, Sandbox, Sockets, Spec, paths, system};
use crate::manifest::Snapshot;

/// Starts bubblewrap and returns at once. The sandbox dies with the calling thread.
pub fn boot() -> Result<Empty, Error> {
    let (bwrap, socket) = Bwrap::spawn()?;
    Ok(Empty { socket, bwrap })
}

pub struct Empty {
    // Closed first, which makes init leave, and so bubblewrap.
    socket: OwnedFd,
    bwrap: Bwrap,
}

impl Empty {
    /// Returns at once.
    pub fn fill(self, snapshot: Snapshot) -> Result<Booting, Error> {
        let socket = self.socket.try_clone().during("share the sandbox's socket")?;
        let (sender, filled) = mpsc::channel();
        let copy = move || {
            // On a core that it shares with the caller, the request to the broker is to go first.
            thread::yield_now();
            let Some(inside) = Inside::once_ready(socket) else { return };
            let _ = sender.send(inside.write_skill(&snapshot).map(|()| inside));
        };
        thread::Builder::new().spawn(copy).during("start a thread")?;
        Ok(Booting { sandbox: self, filled })
    }

    pub(super) fn check(mut self) -> Result<(), Error> {
        Inside::once_ready(&self.socket).map(drop).ok_or_else(|| self.bwrap.failure())
    }
}

pub struct Booting {
    sandbox: Empty,
    filled: Receiver<io::Result<Inside>>,
}

impl Booting {
    /// Starts the command. A command that is refused is an error.
    pub async fn start(mut self, spec: Spec<'_>) -> Result<(Sandbox, Sockets), Error> {
        let made_up = system::made_up_files();
        let made_up = made_up.iter().map(|(path, text)| (Path::new(path), text.as_bytes()));
        let given =
            spec.files.iter().map(|(path, text)| (path.as_path(), text.expose().as_bytes()));
        let public = spec.public_files.iter().map(|(path, bytes)| (path.as_path(), &bytes[..]));
        let files: BTreeMap<_, _> = made_up.chain(public).chain(given).collect();
        let plan = Plan::new(&spec, files.keys().map(PathBuf::from).collect())?;
        let plan = in_memory(&plan).during("write the sandbox's plan")?;

        // Blocks for what is left of a few milliseconds.
        let filled = self.filled.recv().map_err(|_| self.sandbox.bwrap.failure())?;
        let inside = filled.during("copy the skill")?;
        for (index, bytes) in files.into_values().enumerate() {
            inside.write(&staged_name(index), bytes, 0o400).during("provide the run's files")?;
        }
        let Empty { socket, bwrap } = self.sandbox;
        let mut sandbox = Sandbox::new(bwrap, socket, inside.init).during("watch the sandbox")?;
        let sockets = sandbox.start(&[plan.as_fd(), stdin(), stdout(), stderr()]).await?;
        let_go_of_streams().during("hand over standard input and output")?;
        Ok((sandbox, sockets))
    }
}

struct Inside {
    init: OwnedFd,
    own_dir: OwnedFd,
}

impl Inside {
    /// `None` if init is gone.
    fn once_ready(socket: impl AsFd) -> Option<Self> {
        let Ok((Report::Ready, fds)) = wire::receive(socket, RecvFlags::empty()) else {
            return None;
        };
        fds.try_into().ok().map(|[init, own_dir]: [_; 2]| Self { init, own_dir })
    }

    fn write_skill(&self, snapshot: &Snapshot) -> io::Result<()> {
        snapshot.files.iter().try_for_each(|file| {
            let mode = if file.is_executable() { 0o755 } else { 0o644 };
            self.write(&Path::new("skill").join(file.path.as_str()), &file.bytes, mode)
        })
    }

    /// Straight into the sandbox's memory, so that nothing touches the host's disk.
    fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let path = paths::name_of(&self.own_dir).join(path);
        let create = || File::options().write(true).create_new(true).mode(mode).open(&path);
        let in_new_folder = |_| path.parent().map_or(Ok(()), fs::create_dir_all).and(create());
        create().or_else(in_new_folder)?.write_all(bytes)
    }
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
