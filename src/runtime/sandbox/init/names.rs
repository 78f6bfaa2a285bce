//! Where a held call's path leads for its caller.

use std::cell::Cell;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::held::Held;
use super::view::{View, parent};
use crate::links::{Inode, walk};

/// How a call names a file.
#[derive(Clone, Copy)]
pub struct Name {
    pub folder: i32,
    /// `None` for the descriptor `folder` itself.
    pub address: Option<u64>,
    /// `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH` count.
    pub flags: i32,
}

/// What the kernel reads into a path's last characters, and `Path` drops.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Plain,
    Slash,
    Dots,
}

impl Ending {
    fn of(path: &Path) -> Self {
        let bytes = path.as_os_str().as_bytes();
        match bytes.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) {
            Some(b"." | b"..") => Self::Dots,
            _ if bytes.ends_with(b"/") => Self::Slash,
            _ => Self::Plain,
        }
    }
}

impl Name {
    /// The path is absolute and has no symlinks, but for its end if that is not to be followed.
    pub fn resolve(self, held: &Held, view: &View) -> Result<(PathBuf, Ending), Errno> {
        let path = self.address.map(|address| held.text(address)).transpose()?.unwrap_or_default();
        let may_be_empty = self.address.is_none() || self.flags & libc::AT_EMPTY_PATH != 0;
        if path.as_os_str().is_empty() && !may_be_empty {
            return Err(Errno::NOENT);
        }
        let ending = Ending::of(&path);
        let follow = self.flags & libc::AT_SYMLINK_NOFOLLOW == 0 || ending == Ending::Dots;
        Ok((locate(held, view, self.folder, &path, follow)?, ending))
    }
}

pub fn locate(
    held: &Held,
    view: &View,
    folder: i32,
    path: &Path,
    follow: bool,
) -> Result<PathBuf, Errno> {
    let own = PathBuf::from(format!("/proc/{}", held.thread.as_raw_pid()));
    let start = match folder {
        libc::AT_FDCWD => own.join("cwd"),
        descriptor => own.join(format!("fd/{descriptor}")),
    };
    // A link in /proc to what has no path here can only be the end: init's own lead to the host.
    let at_dead_end = Cell::new(false);
    let go_on = || if at_dead_end.get() { Err(Errno::NOENT) } else { Ok(()) };
    let read_link = |step: &Path| {
        go_on()?;
        if step == Path::new("/proc/self") || step == Path::new("/proc/thread-self") {
            return Ok(Some(own.clone()));
        }
        match fs::read_link(step) {
            Ok(said) if step.starts_with("/proc") => {
                let target = true_target(view, step, &said);
                at_dead_end.set(target.is_none());
                Ok(target)
            }
            target => Ok(target.ok()),
        }
    };
    match path.file_name().filter(|_| !follow) {
        Some(last) => {
            let folder = walk(&start.join(parent(path)), read_link)?;
            go_on().map(|()| folder.join(last))
        }
        None => walk(&start.join(path), read_link),
    }
}

/// /proc names a file that init opened from the root of init's mount, and not from the sandbox's.
fn true_target(view: &View, link: &Path, said: &Path) -> Option<PathBuf> {
    let (file, rest) = (Inode::at(link)?, said.strip_prefix("/").ok()?);
    let roots = [Path::new("/")].into_iter().chain(view.areas.keys().map(PathBuf::as_path));
    let mut paths = roots.map(|root| root.iter().chain(rest).collect::<PathBuf>());
    paths.find(|path| Inode::at(path) == Some(file))
}
