//! The other names of what a guarded path holds: the targets of its symlinks, and hard links.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::DirEntry;

use super::tree::{Step, guarded_tree, tree};
use super::{Inode, Trail};

/// Git's objects, or Claude Code's other checkouts. These grow with the project and hold none of its
/// settings, so a search leaves them out until a hard link can matter.
pub struct Store {
    pub path: PathBuf,
    /// A whole search has found no file with several names.
    is_unshared: Cell<bool>,
}

/// Every name that must stay as it is for `path` to read the same, with the stores below it.
pub fn names_behind(path: &Path) -> io::Result<BTreeMap<PathBuf, Vec<Store>>> {
    let mut names = BTreeMap::<_, Vec<Store>>::new();
    let mut left: Vec<_> = Trail::of(path).names().collect();
    while let Some(name) = left.pop() {
        let mut searches = name.ancestors().filter_map(|above| names.get(above));
        if searches.any(|stores| !stores.iter().any(|store| name.starts_with(&store.path))) {
            continue;
        }
        let mut stores = Vec::new();
        let enter = |entry: &DirEntry| {
            let store = Store::at(entry);
            let is_entered = store.is_none();
            stores.extend(store);
            is_entered
        };
        // A folder can be listed and yet keep its links from being read.
        let target =
            |it: &DirEntry| it.path_is_symlink().then(|| fs::read_link(it.path())).transpose();
        for entry in guarded_tree(&name, enter, target) {
            if let (link, Some(_)) = entry? {
                left.extend(Trail::of(&link).names());
            }
        }
        names.insert(name, stores);
    }
    Ok(names)
}

/// The files at or below `top` that have another name too.
pub fn linked_below(top: &Path, left_out: &[Store]) -> io::Result<BTreeSet<Inode>> {
    let left_out: BTreeSet<_> = left_out.iter().map(|store| store.path.as_path()).collect();
    let files = guarded_tree(top, |entry| !left_out.contains(entry.path()), if_linked);
    files.filter_map(|file| file.map(|(_, linked)| linked).transpose()).collect()
}

impl Store {
    fn at(entry: &DirEntry) -> Option<Self> {
        let path = entry.path();
        let is_gits = || path.with_file_name("HEAD").is_file();
        let is_store = entry.depth() > 0
            && entry.file_type().is_dir()
            && (path.ends_with(".claude/worktrees")
                || (path.ends_with("objects") || path.ends_with("lfs")) && is_gits());
        is_store.then(|| Self { path: path.to_owned(), is_unshared: Cell::new(false) })
    }

    /// Its files that may have a name in `grant`. There are none if either has no file with several
    /// names, so the two are searched in step, and the smaller usually ends the search.
    pub fn shared_with(&self, grant: &Path) -> io::Result<BTreeSet<Inode>> {
        if self.is_unshared.get() || !fs::exists(grant).unwrap_or(true) {
            return Ok(BTreeSet::new());
        }
        let mut in_grant = tree(grant, |_| true, if_linked);
        let (mut linked, mut may_share) = (BTreeSet::new(), false);
        for file in guarded_tree(&self.path, |_| true, if_linked) {
            linked.extend(file?.1);
            if !may_share {
                let Some(Step { found, .. }) = in_grant.next() else { return Ok(BTreeSet::new()) };
                may_share = !matches!(found, Ok(None));
            }
        }
        self.is_unshared.set(linked.is_empty());
        Ok(linked)
    }
}

fn if_linked(entry: &DirEntry) -> io::Result<Option<Inode>> {
    Ok(Inode::if_linked(&fs::symlink_metadata(entry.path())?))
}
