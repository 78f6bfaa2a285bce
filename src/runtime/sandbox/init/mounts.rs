//! Mounting by handle, so that no symlink can redirect a mount.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, fstat, mkdirat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use crate::runtime::sandbox::HOST_DIR;
use crate::runtime::sandbox::paths::{open_exactly, pin};
use crate::sys;

pub const WRITABLE: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = WRITABLE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
/// A device can still be written, but not its node's mode or times.
pub const DEVICE: MountAttrFlags = READ_ONLY.difference(MountAttrFlags::MOUNT_ATTR_NODEV);

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub fn make_dev() -> io::Result<()> {
    let (root, host) = (File::open("/")?, File::open(HOST_DIR)?);
    fs::create_dir("/dev")?;
    for path in DEVICES.map(|name| Path::new("/dev").join(name)) {
        attach(&root, copy(pin(&host, &path)?, DEVICE)?, &path)?;
    }
    DEVICE_LINKS.iter().try_for_each(|(link, target)| symlink(target, link))?;
    let terminals = create("devpts", &[("ptmxmode", "0666")], MountAttrFlags::MOUNT_ATTR_NOSUID)?;
    Ok(attach(&root, terminals, Path::new("/dev/pts"))?)
}

/// A new mount of `source` and of all that is mounted below it.
pub fn copy(source: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = open_tree(source, "", how)?;
    sys::restrict_mount(&mount, flags, true)?;
    Ok(mount)
}

pub fn in_memory(size: Option<u64>) -> Result<OwnedFd, Errno> {
    let size = size.map_or("50%".to_owned(), |bytes| bytes.to_string());
    create("tmpfs", &[("mode", "0755"), ("size", &size)], WRITABLE)
}

fn create(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> Result<OwnedFd, Errno> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|&(key, value)| fsconfig_set_string(&context, key, value))?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}

/// Makes the mount point if there is none.
pub fn attach(root: impl AsFd, mount: impl AsFd, at: &Path) -> Result<(), Errno> {
    let point = ensure(root, at, kind_of(&mount)?)?;
    let how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", point, "", how)
}

/// A handle on `path` below `root`. If nothing is there, an empty file or folder is made.
pub fn ensure(root: impl AsFd, path: &Path, kind: FileType) -> Result<OwnedFd, Errno> {
    let root = root.as_fd();
    let (folder, name) = match (pin(root, path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((folder, name))) => (folder, Path::new(name)),
        (found, _) => return found,
    };
    let folder = ensure(root, folder, FileType::Directory)?;
    if kind.is_dir() {
        mkdirat(&folder, name, Mode::from(0o777))?;
        pin(folder, name)
    } else {
        open_exactly(folder, name, OFlags::CREATE | OFlags::EXCL, Mode::from(0o666))
    }
}

pub fn kind_of(file: impl AsFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}
