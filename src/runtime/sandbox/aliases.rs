//! The other names of what a guarded path holds: hard links, and the targets of its symlinks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use super::Error;
use super::paths::{Inode, Trail};

/// A symlink to `/` would otherwise have the whole machine searched.
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Default)]
pub struct Aliases {
    /// Files that have another name too.
    pub linked: BTreeSet<Inode>,
    symlinks: Vec<PathBuf>,
    entries: usize,
}

impl Aliases {
    /// Looks at `top` and all below it, and follows no symlink there.
    pub fn below(top: &Path) -> io::Result<Self> {
        let (mut found, mut left) = (Self::default(), vec![top.to_owned()]);
        while let Some(path) = left.pop() {
            if let Err(error) = found.visit(&path, &mut left)
                && !is_harmless(&error, &path)
            {
                return Err(io::Error::other(format!("{}: {error}", path.display())));
            }
        }
        Ok(found)
    }

    fn visit(&mut self, path: &Path, left: &mut Vec<PathBuf>) -> io::Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "over {MAX_ENTRIES} files in one guarded folder"
            )));
        }
        let file = fs::symlink_metadata(path)?;
        self.linked.extend(Inode::if_linked(&file));
        if file.is_symlink() {
            self.symlinks.push(path.to_owned());
        } else if file.is_dir() {
            for entry in fs::read_dir(path)? {
                left.push(entry?.path());
            }
        }
        Ok(())
    }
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

/// Every name that must stay as it is for `path` to read the same, with its hard-linked files.
pub fn names_behind(path: &Path) -> Result<BTreeMap<PathBuf, BTreeSet<Inode>>, Error> {
    let mut names = BTreeMap::new();
    let mut left: Vec<_> = Trail::of(path).names().collect();
    while let Some(name) = left.pop() {
        if name.ancestors().any(|above| names.contains_key(above)) {
            continue;
        }
        let Aliases { linked, symlinks, .. } = Aliases::below(&name).map_err(|error| {
            let cause = format!("cannot guard {}: {error}", path.display());
            Error::new(cause, "make that folder readable, or guard a narrower path")
        })?;
        left.extend(symlinks.iter().flat_map(|link| Trail::of(link).names()));
        names.insert(name, linked);
    }
    Ok(names)
}
