//! Making the command's changes where it sees only a read-only mount (see [`super::view`]).
//!
//! Each path is resolved once, checked against the guards, and then opened without following any
//! symlink. Changes are made one at a time, so none can alter what another's path means.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, linkat, mkdirat, mknodat, open, openat,
    renameat_with, symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::process::umask;

use super::access::ALLOWS_MOVES;
use super::alteration::Alteration;
use super::calls::{self, CHANGING, Call, Request};
use super::filter::{Rule, hold};
use super::held::{Answer, Held, Outcome};
use super::names::{Ending, Name};
use super::processes::Status;
use super::view::{Area, View, parent};
use crate::policy::may_cover;
use crate::runtime::sandbox::Denial;
use crate::runtime::sandbox::paths::name_of;
use crate::sys;

pub struct Files {
    pub view: View,
    /// Landlock lets the command read no file that is new in the folders above these.
    veiled: Vec<PathBuf>,
    calls: Vec<Call>,
}

/// Why init does not make a change.
enum Stop {
    LeftToKernel,
    Failed(Errno),
    Guarded(Denial),
}

impl From<Errno> for Stop {
    fn from(error: Errno) -> Self {
        Self::Failed(error)
    }
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Guarded(denial)
    }
}

impl Files {
    pub fn new(view: View, veiled: Vec<PathBuf>) -> Self {
        let calls = if view.needs_init() || !veiled.is_empty() {
            calls::all(!veiled.is_empty())
        } else if (1..ALLOWS_MOVES).contains(&sys::landlock_version()) {
            calls::moves().into_iter().chain(calls::set_group_id()).collect()
        } else {
            calls::set_group_id()
        };
        Self { view, veiled, calls }
    }

    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.calls.iter().map(|call| hold(call.number, call.test.as_slice()))
    }

    pub fn change(&mut self, held: &Held) -> Outcome {
        let call = self.calls.iter().find(|call| call.number == held.call).ok_or(Errno::NOSYS)?;
        let request = (call.decode)(held.arguments);
        let sets_group_id = matches!(&request, Request::Alter(_, how) if how.sets_group_id());
        match self.perform(held, request) {
            Ok(answer) => Ok(answer),
            // The kernel would allow it on a file too.
            Err(Stop::LeftToKernel) if sets_group_id => Err(Errno::PERM),
            Err(Stop::LeftToKernel) => Ok(Answer::Proceed),
            Err(Stop::Failed(error)) => Err(error),
            Err(Stop::Guarded(denial)) => Ok(Answer::Deny(denial)),
        }
    }

    fn perform(&mut self, held: &Held, request: Request) -> Result<Answer, Stop> {
        let resolve = |name: Name| name.resolve(held, &self.view).or(Err(Stop::LeftToKernel));
        let entry = |(path, ending): (PathBuf, _), is_folder: bool| match ending {
            Ending::Plain => Ok(path),
            Ending::Slash if is_folder => Ok(path),
            Ending::Slash => self.mediated(&path).and(Err(Errno::NOTDIR.into())),
            Ending::Dots => Err(Stop::LeftToKernel),
        };
        match request {
            Request::Open(name, flags, mode) => {
                let (path, Ending::Plain) = resolve(name)? else { return Err(Stop::LeftToKernel) };
                return self.open(held, &path, flags, mode);
            }
            Request::Make(name, kind, mode, target) => {
                let path = entry(resolve(name)?, kind.is_dir())?;
                self.make(held, &path, kind, mode, target)
            }
            Request::Remove(name, is_folder) => {
                self.remove(&entry(resolve(name)?, is_folder)?, is_folder)
            }
            Request::Rename(from, to, flags) => {
                let from = resolve(from)?;
                let is_folder = from.0.symlink_metadata().is_ok_and(|found| found.is_dir());
                self.rename(&entry(from, is_folder)?, &entry(resolve(to)?, is_folder)?, flags)
            }
            Request::Link(from, to) => {
                self.link(&entry(resolve(from)?, false)?, &entry(resolve(to)?, false)?)
            }
            Request::Alter(name, alteration) => match resolve(name)? {
                (path, ending) if ending == Ending::Plain || path.is_dir() => {
                    self.alter(held, &path, alteration)
                }
                _ => Err(Stop::LeftToKernel),
            },
        }?;
        Ok(Answer::Done)
    }

    fn area(&self, path: &Path) -> Result<&Area, Stop> {
        self.view.area_of(path).ok_or(Stop::LeftToKernel)
    }

    fn mediated(&self, path: &Path) -> Result<&Area, Stop> {
        self.view.area_of(path).filter(|area| area.is_mediated).ok_or(Stop::LeftToKernel)
    }

    fn open(
        &mut self,
        held: &Held,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Answer, Stop> {
        let close_on_exec = flags.contains(OFlags::CLOEXEC);
        let give = move |file| Answer::File { file, close_on_exec };
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        let create = |folder: OwnedFd| {
            umask(Status::of(held.thread).umask());
            openat(folder, last(path), flags | OFlags::EXCL, mode)
        };
        if flags.contains(OFlags::PATH) {
            return Err(Stop::LeftToKernel);
        }
        if flags.contains(OFlags::CREATE) && self.view.awaits(path, FileType::RegularFile) {
            match self.view.deliver(path, create) {
                Err(Errno::EXIST) if !is_exclusive => {}
                made => return Ok(give(made?)),
            }
        }

        let is_near_veil =
            |area: &Area| self.veiled.iter().any(|veiled| may_cover(&area.at, veiled));
        let area = self.area(path)?;
        let is_change = flags.intersects(CHANGING);
        if !(is_change && self.view.withholds_writing(area) || is_near_veil(area)) {
            return Err(Stop::LeftToKernel);
        }
        if flags.contains(OFlags::TMPFILE) {
            return Err(Errno::OPNOTSUPP.into());
        }
        if flags.contains(OFlags::CREATE) && matches!(area.pin(path), Err(Errno::NOENT)) {
            area.guards.on_name(path)?;
            match create(area.pin(parent(path))?) {
                Err(Errno::EXIST) => {}
                made => return Ok(give(made?)),
            }
        }
        // Even a descriptor for reading lets its holder change a file on a writable mount.
        let (file, found) = inspect(if is_change { area.pin(path) } else { self.view.pin(path) }?)?;
        if is_exclusive {
            return Err(Errno::EXIST.into());
        }
        if !found.is_file() && !found.file_type().is_fifo() {
            return Err(Stop::LeftToKernel);
        }
        if is_change || self.veiled.iter().any(|veiled| may_cover(veiled, path)) {
            area.guards.on_file(path, &found)?;
        }
        let flags = flags - OFlags::CREATE - OFlags::NOFOLLOW;
        let reopen = move || open(name_of(&file), flags, Mode::empty()).map(give);
        Ok(if found.is_file() { reopen()? } else { Answer::Slow(Box::new(reopen)) })
    }

    fn make(
        &mut self,
        held: &Held,
        path: &Path,
        kind: FileType,
        mode: Mode,
        target: u64,
    ) -> Result<(), Stop> {
        let make = |folder: OwnedFd| {
            umask(Status::of(held.thread).umask());
            match kind {
                FileType::Directory => mkdirat(folder, last(path), mode),
                FileType::Symlink => symlinkat(held.text(target)?, folder, last(path)),
                FileType::RegularFile | FileType::Fifo => {
                    mknodat(folder, last(path), kind, mode, 0)
                }
                _ => Err(Errno::PERM),
            }
        };
        if kind.is_dir() && self.view.awaits(path, kind) {
            return Ok(self.view.deliver(path, make)?);
        }
        let area = self.mediated(path)?;
        if area.pin(path).is_ok() {
            return Err(Errno::EXIST.into());
        }
        if kind.is_symlink() { area.guards.on_tree(path) } else { area.guards.on_name(path) }?;
        Ok(make(folder_of(area, path)?)?)
    }

    fn remove(&self, path: &Path, is_folder: bool) -> Result<(), Stop> {
        let area = self.mediated(path)?;
        area.pin(path)?;
        area.guards.on_name(path)?;
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(unlinkat(folder_of(area, path)?, last(path), flags)?)
    }

    fn rename(&self, from: &Path, to: &Path, flags: RenameFlags) -> Result<(), Stop> {
        let (source, target) = (self.area(from)?, self.area(to)?);
        source.guards.on_tree(from)?;
        target.guards.on_tree(to)?;
        let (source, target) = (folder_of(source, from)?, folder_of(target, to)?);
        Ok(renameat_with(source, last(from), target, last(to), flags)?)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<(), Stop> {
        let (source, target) = (self.area(from)?, self.area(to)?);
        source.guards.on_file(from, &inspect(source.pin(from)?)?.1)?;
        target.guards.on_tree(to)?;
        let flags = AtFlags::empty();
        Ok(linkat(folder_of(source, from)?, last(from), folder_of(target, to)?, last(to), flags)?)
    }

    fn alter(&self, held: &Held, path: &Path, alteration: Alteration) -> Result<(), Stop> {
        let area = if alteration.sets_group_id() { self.area(path) } else { self.mediated(path) }?;
        let (file, found) = inspect(area.pin(path)?)?;
        if found.is_dir() && alteration.changes_access_to(&found) {
            area.guards.on_tree(path)?;
        }
        let allowed = area.guards.on_file(path, &found);
        if let (Alteration::Ask(_), Err(_)) = (&alteration, &allowed) {
            return Err(Errno::ACCESS.into());
        }
        allowed?;
        Ok(alteration.apply(held, &file, &found)?)
    }
}

fn last(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// The area's own root has none that init would change.
fn folder_of(area: &Area, path: &Path) -> Result<OwnedFd, Stop> {
    if path == area.at { Err(Stop::LeftToKernel) } else { Ok(area.pin(parent(path))?) }
}

fn inspect(file: OwnedFd) -> Result<(File, Metadata), Errno> {
    let file = File::from(file);
    let found = file.metadata().or(Err(Errno::IO))?;
    Ok((file, found))
}
