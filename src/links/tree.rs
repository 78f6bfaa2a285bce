//! Visiting a file or folder and all below it, with no symlink followed.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use walkdir::{DirEntry, WalkDir};

/// A symlink to `/` would otherwise have the whole machine searched.
const MAX_ENTRIES: usize = 1_000_000;

pub struct Step<T> {
    pub path: PathBuf,
    pub found: io::Result<T>,
}

/// What `inspect` finds of each entry that is to be entered.
pub fn tree<T>(
    top: &Path,
    enter: impl FnMut(&DirEntry) -> bool,
    inspect: impl Fn(&DirEntry) -> io::Result<T>,
) -> impl Iterator<Item = Step<T>> {
    let entries = WalkDir::new(top).follow_root_links(false).into_iter().filter_entry(enter);
    entries.map(move |entry| match entry {
        Ok(entry) => Step { found: inspect(&entry), path: entry.into_path() },
        Err(error) => Step {
            path: error.path().unwrap_or(top).to_owned(),
            found: Err(error.into_io_error().unwrap_or(ErrorKind::Other.into())),
        },
    })
}

/// The same where no skill can move or close anything, so that some errors can be passed over.
pub fn guarded_tree<T>(
    top: &Path,
    enter: impl FnMut(&DirEntry) -> bool,
    inspect: impl Fn(&DirEntry) -> io::Result<T>,
) -> impl Iterator<Item = io::Result<(PathBuf, T)>> {
    tree(top, enter, inspect).enumerate().filter_map(|(count, Step { path, found })| {
        let cause = match found {
            _ if count >= MAX_ENTRIES => format!("over {MAX_ENTRIES} files in one guarded folder"),
            Ok(found) => return Some(Ok((path, found))),
            Err(error) if is_harmless(&error, &path) => return None,
            Err(error) => format!("{}: {error}", path.display()),
        };
        Some(Err(io::Error::other(cause)))
    })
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
