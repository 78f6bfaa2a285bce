//! The system calls that change files, reduced to a few requests.

use libc::{AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::fs::{Access, FileType, Mode, OFlags, RenameFlags};

use super::alteration::Alteration;
use super::filter::{SYS_FCHMODAT2, Test};
use super::names::Name;

pub enum Request {
    Open(Name, OFlags, Mode),
    /// With the address of a symlink's target, if that is the kind.
    Make(Name, FileType, Mode, u64),
    Remove(Name, bool),
    Rename(Name, Name, RenameFlags),
    Link(Name, Name),
    Alter(Name, Alteration),
}

pub struct Call {
    pub number: c_long,
    /// Without which the call changes nothing.
    pub test: Option<Test>,
    pub decode: fn([u64; 6]) -> Request,
}

const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
const CWD: u64 = AT_FDCWD as u64;
pub const CHANGING: OFlags = OFlags::RWMODE.union(OFlags::CREATE).union(OFlags::TRUNC);

fn at(folder: u64, address: u64, flags: u64) -> Name {
    Name { folder: folder as i32, address: Some(address), flags: flags as i32 }
}

fn descriptor(number: u64) -> Name {
    Name { folder: number as i32, address: None, flags: 0 }
}

/// The name itself, and not what it may point to.
fn entry(folder: u64, address: u64) -> Name {
    at(folder, address, NOFOLLOW)
}

fn mode(bits: u64) -> Mode {
    Mode::from(bits as u32 & 0o7777)
}

fn open(folder: u64, address: u64, flags: u64, bits: u64) -> Request {
    let flags = OFlags::from_bits_retain(flags as u32);
    let is_exact =
        flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
    Request::Open(at(folder, address, if is_exact { NOFOLLOW } else { 0 }), flags, mode(bits))
}

fn make(name: Name, kind: u32, bits: u64) -> Request {
    let kind = Some(kind & libc::S_IFMT).filter(|&kind| kind != 0).unwrap_or(libc::S_IFREG);
    Request::Make(name, FileType::from_raw_mode(kind), mode(bits), 0)
}

fn symlink(name: Name, target: u64) -> Request {
    Request::Make(name, FileType::Symlink, Mode::empty(), target)
}

fn rename([from_folder, from, to_folder, to, ..]: [u64; 6], flags: u64) -> Request {
    let flags = RenameFlags::from_bits_retain(flags as u32);
    Request::Rename(entry(from_folder, from), entry(to_folder, to), flags)
}

fn link([from_folder, from, to_folder, to, flags, _]: [u64; 6]) -> Request {
    let follow = if flags & AT_SYMLINK_FOLLOW as u64 == 0 { NOFOLLOW } else { 0 };
    Request::Link(at(from_folder, from, flags | follow), entry(to_folder, to))
}

fn ask(name: Name, access: u64) -> Request {
    Request::Alter(name, Alteration::Ask(Access::from_bits_retain(access as _)))
}

fn chmod(name: Name, bits: u64) -> Request {
    Request::Alter(name, Alteration::Mode(mode(bits)))
}

fn chown(name: Name, user: u64, group: u64) -> Request {
    Request::Alter(name, Alteration::Owner(user as u32, group as u32))
}

fn touch(name: Name, times: u64, unit: Option<i64>) -> Request {
    let name = Name { address: name.address.filter(|&address| address != 0), ..name };
    Request::Alter(name, Alteration::Times(times, unit))
}

fn attribute(name: Name) -> Request {
    Request::Alter(name, Alteration::Attribute)
}

fn call(number: c_long, decode: fn([u64; 6]) -> Request) -> Call {
    Call { number, test: None, decode }
}

impl Call {
    fn with_any(self, argument: u32, bits: u32) -> Self {
        Self { test: Some(Test::has_any(argument, bits)), ..self }
    }

    fn opening(self, argument: u32, reads_too: bool) -> Self {
        if reads_too { self } else { self.with_any(argument, CHANGING.bits()) }
    }
}

const ASKS_TO_WRITE: u32 = libc::W_OK as u32;

pub fn moves() -> Vec<Call> {
    vec![
        call(libc::SYS_renameat2, |a| rename(a, a[4])),
        call(libc::SYS_renameat, |a| rename(a, 0)),
        call(libc::SYS_linkat, link),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_rename, |a| rename([CWD, a[0], CWD, a[1], 0, 0], 0)),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_link, |a| link([CWD, a[0], CWD, a[1], 0, 0])),
    ]
}

/// Changes of mode that ask for the set-group-ID bit.
pub fn set_group_id() -> Vec<Call> {
    vec![
        call(libc::SYS_fchmod, |a| chmod(descriptor(a[0]), a[1])).with_any(1, libc::S_ISGID),
        call(libc::SYS_fchmodat, |a| chmod(at(a[0], a[1], 0), a[2])).with_any(2, libc::S_ISGID),
        call(SYS_FCHMODAT2, |a| chmod(at(a[0], a[1], a[3]), a[2])).with_any(2, libc::S_ISGID),
        #[cfg(target_arch = "x86_64")]
        call(libc::SYS_chmod, |a| chmod(at(CWD, a[0], 0), a[1])).with_any(1, libc::S_ISGID),
    ]
}

/// A call that is missing here meets the read-only mount.
pub fn all(reads_too: bool) -> Vec<Call> {
    let mut calls = moves();
    calls.extend(set_group_id().into_iter().map(|call| Call { test: None, ..call }));
    calls.extend([
        call(libc::SYS_openat, |a| open(a[0], a[1], a[2], a[3])).opening(2, reads_too),
        call(libc::SYS_mkdirat, |a| make(entry(a[0], a[1]), libc::S_IFDIR, a[2])),
        call(libc::SYS_mknodat, |a| make(entry(a[0], a[1]), a[2] as u32, a[2])),
        call(libc::SYS_symlinkat, |a| symlink(entry(a[1], a[2]), a[0])),
        call(libc::SYS_unlinkat, |a| {
            Request::Remove(entry(a[0], a[1]), a[2] as i32 == AT_REMOVEDIR)
        }),
        call(libc::SYS_truncate, |a| Request::Alter(at(CWD, a[0], 0), Alteration::Length(a[1]))),
        call(libc::SYS_faccessat, |a| ask(at(a[0], a[1], 0), a[2])).with_any(2, ASKS_TO_WRITE),
        call(libc::SYS_faccessat2, |a| ask(at(a[0], a[1], a[3]), a[2])).with_any(2, ASKS_TO_WRITE),
        call(libc::SYS_fchown, |a| chown(descriptor(a[0]), a[1], a[2])),
        call(libc::SYS_fchownat, |a| chown(at(a[0], a[1], a[4]), a[2], a[3])),
        call(libc::SYS_utimensat, |a| touch(at(a[0], a[1], a[3]), a[2], Some(1))),
        call(libc::SYS_setxattr, |a| attribute(at(CWD, a[0], 0))),
        call(libc::SYS_lsetxattr, |a| attribute(entry(CWD, a[0]))),
        call(libc::SYS_fsetxattr, |a| attribute(descriptor(a[0]))),
        call(libc::SYS_removexattr, |a| attribute(at(CWD, a[0], 0))),
        call(libc::SYS_lremovexattr, |a| attribute(entry(CWD, a[0]))),
        call(libc::SYS_fremovexattr, |a| attribute(descriptor(a[0]))),
    ]);
    #[cfg(target_arch = "x86_64")]
    calls.extend([
        call(libc::SYS_open, |a| open(CWD, a[0], a[1], a[2])).opening(1, reads_too),
        call(libc::SYS_creat, |a| {
            open(CWD, a[0], (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, a[1])
        }),
        call(libc::SYS_mkdir, |a| make(entry(CWD, a[0]), libc::S_IFDIR, a[1])),
        call(libc::SYS_mknod, |a| make(entry(CWD, a[0]), a[1] as u32, a[1])),
        call(libc::SYS_symlink, |a| symlink(entry(CWD, a[1]), a[0])),
        call(libc::SYS_unlink, |a| Request::Remove(entry(CWD, a[0]), false)),
        call(libc::SYS_rmdir, |a| Request::Remove(entry(CWD, a[0]), true)),
        call(libc::SYS_access, |a| ask(at(CWD, a[0], 0), a[1])).with_any(1, ASKS_TO_WRITE),
        call(libc::SYS_chown, |a| chown(at(CWD, a[0], 0), a[1], a[2])),
        call(libc::SYS_lchown, |a| chown(entry(CWD, a[0]), a[1], a[2])),
        call(libc::SYS_utime, |a| touch(at(CWD, a[0], 0), a[1], None)),
        call(libc::SYS_utimes, |a| touch(at(CWD, a[0], 0), a[1], Some(1000))),
        call(libc::SYS_futimesat, |a| touch(at(a[0], a[1], 0), a[2], Some(1000))),
    ]);
    calls
}
