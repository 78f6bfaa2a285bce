//! Changes to a file that leave its name alone.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{
    Access, AtFlags, CWD, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, access, chmod,
    chownat, ftruncate, open, utimensat,
};
use rustix::io::Errno;

use super::held::Held;
use crate::runtime::sandbox::paths::name_of;

pub enum Alteration {
    /// Only asks whether it could.
    Ask(Access),
    Length(u64),
    Mode(Mode),
    Owner(u32, u32),
    /// The address of two times, and the nanoseconds in the unit of their fractions, if they have any.
    Times(u64, Option<i64>),
    Attribute,
}

impl Alteration {
    pub fn sets_group_id(&self) -> bool {
        matches!(self, Self::Mode(mode) if mode.contains(Mode::SGID))
    }

    /// Archivers set the mode and owner that a folder already has, which is no change.
    pub fn changes_access_to(&self, found: &Metadata) -> bool {
        let differs = |wanted, now| wanted != u32::MAX && wanted != now;
        match *self {
            Self::Mode(mode) => mode.bits() != found.mode() & 0o7777,
            Self::Owner(user, group) => differs(user, found.uid()) || differs(group, found.gid()),
            _ => false,
        }
    }

    pub fn apply(self, held: &Held, file: &File, found: &Metadata) -> Result<(), Errno> {
        // This name leads to the very file, and no further even if that is a symlink.
        let name = name_of(file);
        match self {
            Self::Ask(how) => access(name, how),
            Self::Length(length) => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                ftruncate(open(name, flags, Mode::empty())?, length)
            }
            Self::Mode(_) if found.is_symlink() => Err(Errno::OPNOTSUPP),
            Self::Mode(_) if self.sets_group_id() && !found.is_dir() => Err(Errno::PERM),
            Self::Mode(mode) => chmod(name, mode),
            Self::Owner(user, group) => {
                let user = (user != u32::MAX).then(|| Uid::from_raw(user));
                let group = (group != u32::MAX).then(|| Gid::from_raw(group));
                chownat(file, "", user, group, AtFlags::EMPTY_PATH)
            }
            Self::Times(address, unit) => {
                utimensat(CWD, name, &times(held, address, unit)?, AtFlags::empty())
            }
            // Programs that copy attributes know this answer from other file systems.
            Self::Attribute => Err(Errno::OPNOTSUPP),
        }
    }
}

fn times(held: &Held, address: u64, unit: Option<i64>) -> Result<Timestamps, Errno> {
    let number = |index: u64| {
        let mut bytes = [0; 8];
        held.read(address.wrapping_add(8 * index), &mut bytes).map(|()| i64::from_ne_bytes(bytes))
    };
    let time = |index| match unit {
        _ if address == 0 => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        None => Ok(Timespec { tv_sec: number(index)?, tv_nsec: 0 }),
        Some(unit) => {
            let tv_nsec = number(2 * index + 1)?.saturating_mul(unit);
            Ok::<_, Errno>(Timespec { tv_sec: number(2 * index)?, tv_nsec })
        }
    };
    Ok(Timestamps { last_access: time(0)?, last_modification: time(1)? })
}
