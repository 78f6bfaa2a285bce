//! The other names of what a guarded path holds: hard links, and the targets of its symlinks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use walkdir::{DirEntry, WalkDir};

use super::{Inode, Trail};

/// A symlink to `/` would otherwise have the whole machine searched.
const MAX_ENTRIES: usize = 1_000_000;

/// What a search of one guarded name found.
pub struct Found {
    /// Files that have another name too.
    pub linked: BTreeSet<Inode>,
    /// The folders that it left out: see [`is_store`].
    pub stores: Vec<PathBuf>,
}

/// Every name that must stay as it is for `path` to read the same.
pub fn names_behind(path: &Path) -> io::Result<BTreeMap<PathBuf, Found>> {
    let mut names = BTreeMap::new();
    let mut left: Vec<_> = Trail::of(path).names().collect();
    while let Some(name) = left.pop() {
        if name.ancestors().any(|above| names.contains_key(above)) {
            continue;
        }
        let (mut linked, mut stores) = (BTreeSet::new(), Vec::new());
        let enter = |entry: &DirEntry| {
            let is_left_out = is_store(entry);
            stores.extend(is_left_out.then(|| entry.path().to_owned()));
            !is_left_out
        };
        for file in files_below(&name, enter) {
            let (at, file) = file?;
            linked.extend(Inode::if_linked(&file));
            if file.is_symlink() {
                left.extend(Trail::of(&at).names());
            }
        }
        names.insert(name, Found { linked, stores });
    }
    Ok(names)
}

/// Git's objects and Claude Code's other checkouts grow with the project, and hold none of its
/// settings. To search them would slow every start.
fn is_store(entry: &DirEntry) -> bool {
    let path = entry.path();
    let is_gits = || path.with_file_name("HEAD").is_file();
    entry.depth() > 0
        && entry.file_type().is_dir()
        && (path.ends_with(".claude/worktrees")
            || (path.ends_with("objects") || path.ends_with("lfs")) && is_gits())
}

/// The files of a store that may have a name in `grant`. There are none if either has no file with
/// several names, so the two are searched in step, and the smaller usually ends the search.
pub fn shared_with(store: &Path, grant: &Path) -> io::Result<BTreeSet<Inode>> {
    let mut in_grant = files_below(grant, |_| true);
    let (mut linked, mut may_share) = (BTreeSet::new(), false);
    for file in files_below(store, |_| true) {
        linked.extend(Inode::if_linked(&file?.1));
        if !may_share {
            let Some(granted) = in_grant.next() else { return Ok(BTreeSet::new()) };
            may_share = !granted.is_ok_and(|(_, file)| Inode::if_linked(&file).is_none());
        }
    }
    Ok(linked)
}

/// The files at or below `top`, stores included, that have another name too.
pub fn linked_below(top: &Path) -> io::Result<BTreeSet<Inode>> {
    let linked = files_below(top, |_| true).map(|file| Ok(Inode::if_linked(&file?.1)));
    linked.filter_map(Result::transpose).collect()
}

/// Begins with `top` itself, and follows no symlink.
fn files_below(
    top: &Path,
    enter: impl FnMut(&DirEntry) -> bool,
) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> {
    let entries = WalkDir::new(top).follow_root_links(false).into_iter().filter_entry(enter);
    let inspect = move |(count, entry): (usize, Result<DirEntry, walkdir::Error>)| {
        let path = entry.as_ref().map_or_else(walkdir::Error::path, |it| Some(it.path()));
        let path = path.unwrap_or(top).to_owned();
        let file = match entry {
            _ if count >= MAX_ENTRIES => {
                Err(io::Error::other(format!("over {MAX_ENTRIES} files in one guarded folder")))
            }
            Ok(_) => fs::symlink_metadata(&path),
            Err(error) => Err(error.into_io_error().unwrap_or(ErrorKind::Other.into())),
        };
        match file {
            Ok(file) => Some(Ok((path, file))),
            Err(error) if is_harmless(&error, &path) => None,
            Err(error) => Some(Err(io::Error::other(format!("{}: {error}", path.display())))),
        }
    };
    entries.enumerate().filter_map(inspect)
}

/// Nothing is there, or another user has closed the way, which no skill can have done.
fn is_harmless(error: &io::Error, path: &Path) -> bool {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => true,
        ErrorKind::PermissionDenied => {
            let closed = path.ancestors().find_map(|above| above.symlink_metadata().ok());
            closed.is_some_and(|folder| folder.uid() != geteuid().as_raw())
        }
        _ => false,
    }
}
