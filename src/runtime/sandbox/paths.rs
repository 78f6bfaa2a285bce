//! Opening files so that no symlink can redirect it.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// Opens `path` below `folder`, and fails rather than follow a symlink.
pub fn open_exactly(
    folder: impl AsFd,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    let path = Path::new(".").join(path.trim_prefix("/"));
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(folder, path, flags | OFlags::CLOEXEC, mode, resolve)
}

/// A handle on whatever is at `path` below `folder`, even a symlink.
pub fn pin(folder: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    open_exactly(folder, path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
}

/// A name for an open file, for system calls that take no handle.
pub fn name_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}
