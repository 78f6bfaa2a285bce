//! Landlock's rules, for what mounts cannot say.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{OFlags, fcntl_getfl};

use super::mounts::kind_of;
use super::programs::Programs;
use super::view::View;
use crate::policy::may_cover;
use crate::runtime::sandbox::doctor::no_landlock;
use crate::runtime::sandbox::{During, Error};
use crate::sys;

/// Before this version, Landlock refuses every move from one folder to another.
pub const ALLOWS_MOVES: u32 = 2;
/// From this version on, Landlock keeps a sandbox's signals inside it.
pub const GUARDS_SIGNALS: u32 = 6;
/// From this version on, Landlock keeps a sandbox from the Unix sockets of others.
pub const GUARDS_SOCKETS: u32 = 9;

/// `None` where the kernel has no Landlock and the run can do without.
pub fn rules(
    view: &View,
    veiled: &[PathBuf],
    programs: Option<&Programs>,
    streams: &[OwnedFd; 3],
) -> Result<Option<RulesetCreated>, Error> {
    match (sys::landlock_version(), programs, veiled.first()) {
        (0, Some(_), _) => Err(no_landlock("`shell: false`")),
        (0, _, Some(path)) => Err(no_landlock(&format!("hiding {}", path.display()))),
        (0, None, None) => Ok(None),
        _ => build(view, veiled, programs, streams).map(Some).during("set up Landlock"),
    }
}

fn build(
    view: &View,
    veiled: &[PathBuf],
    programs: Option<&Programs>,
    streams: &[OwnedFd; 3],
) -> Result<RulesetCreated, RulesetError> {
    let write = AccessFs::from_write(ABI::V3);
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V3) | AccessFs::ResolveUnix)?
        .scope(Scope::Signal)?
        .create()?;
    let mut allow = |path: &Path, access: BitFlags<AccessFs>| match PathFd::new(path) {
        Ok(file) => (&mut rules).add_rule(PathBeneath::new(file, access)).map(drop),
        Err(_) => Ok(()),
    };

    allow(Path::new("/"), AccessFs::ReadDir.into())?;
    for path in all_but(Path::new("/"), veiled) {
        allow(&path, AccessFs::ReadFile.into())?;
    }
    match programs {
        Some(programs) => {
            programs.files().try_for_each(|file| allow(file, AccessFs::Execute.into()))
        }
        None => allow(Path::new("/"), AccessFs::Execute.into()),
    }?;
    // Read-only mounts leave named pipes writable, and so the host's processes behind them.
    allow(Path::new("/dev"), write)?;
    for (path, area) in view.areas.iter().filter(|(_, area)| !area.is_mediated) {
        allow(
            path,
            if view.withholds_writing(area) { write & !AccessFs::WriteFile } else { write },
        )?;
    }

    // Through /proc/self/fd a stream can be opened anew, on the host's mount and in any mode.
    let is_file = |stream: &&OwnedFd| {
        kind_of(stream).is_ok_and(|kind| kind.is_file() || kind.is_char_device() || kind.is_fifo())
    };
    for stream in streams.iter().filter(is_file) {
        let access = match fcntl_getfl(stream).unwrap_or(OFlags::RDONLY) & OFlags::RWMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
            _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
        };
        // Nameless pipes take no rule, and need none.
        let _ = (&mut rules).add_rule(PathBeneath::new(stream, access));
    }
    Ok(rules)
}

/// The fewest files and folders that cover all that is in `path` now, but for the `veiled`.
fn all_but(path: &Path, veiled: &[PathBuf]) -> Vec<PathBuf> {
    if path.is_symlink() || veiled.iter().any(|veiled| may_cover(veiled, path)) {
        return Vec::new();
    }
    if !veiled.iter().any(|veiled| may_cover(path, veiled)) {
        return vec![path.to_owned()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.flat_map(|entry| all_but(&entry.path(), veiled)).collect()
}
