//! What the decision and an approval need to know of this machine's files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};
use sha2::{Digest as _, Sha256};

use crate::ledger::FileHashes;
use crate::links::{Inode, names_behind};
use crate::manifest::Digest;
use crate::policy::{Access, Machine, without_dots};

#[derive(Default)]
pub struct ThisMachine {
    /// The paths that led elsewhere, for the broker, which cannot see them.
    pub links: BTreeMap<String, String>,
}

impl Machine for ThisMachine {
    fn follow(&mut self, path: &Path, access: Access) -> Result<PathBuf, String> {
        let real = lead(path).map_err(|error| format!("cannot be followed: {error}"))?;
        let is_linked = || fs::metadata(&real).is_ok_and(|file| Inode::if_linked(&file).is_some());
        // The other name may be that of a protected file, and nothing tells us where it is.
        if access == Access::Write && is_linked() {
            return Err("is a hard link, so a write would change another file too".into());
        }
        if real != without_dots(path) {
            self.links.insert(path.display().to_string(), real.display().to_string());
        }
        Ok(real)
    }

    fn names_behind(&mut self, path: &Path) -> Result<Vec<PathBuf>, String> {
        let names = names_behind(&self.follow(path, Access::Unknown)?);
        Ok(names.map_err(|error| format!("cannot be guarded: {error}"))?.into_keys().collect())
    }
}

/// Where an absolute path leads, whether or not anything is there yet.
fn lead(path: &Path) -> io::Result<PathBuf> {
    let mut missing = Vec::new();
    for start in path.ancestors() {
        let real = match fs::canonicalize(start) {
            Ok(real) => real,
            Err(error) if !is_absent(&error) => return Err(error),
            // A write through a link to nothing creates its target.
            Err(_) => match (fs::read_link(start), start.components().next_back()) {
                (Ok(target), _) => lead(&start.with_file_name(target))?,
                (_, Some(Component::Normal(name))) => {
                    missing.push(name);
                    continue;
                }
                // Once the folder is made, what follows the `..` could be a link.
                _ => return Err(io::Error::other("a `..` comes after a folder that is not there")),
            },
        };
        return Ok(missing.iter().rev().fold(real, |place, name| place.join(name)));
    }
    Err(ErrorKind::NotFound.into())
}

fn is_absent(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename)
}

pub fn hashes<'a>(root: &Path, paths: impl Iterator<Item = &'a str>) -> Result<FileHashes, String> {
    let entry = |path: &str| match hash(root, Path::new(path)) {
        Ok(digest) => Ok((path.to_owned(), digest)),
        Err(error) => Err(format!("`{path}`: {error}")),
    };
    paths.map(entry).collect()
}

/// `None` if nothing is there. A skill may have put a link or a pipe in the file's place.
pub fn hash(root: &Path, path: &Path) -> io::Result<Option<Digest>> {
    let real = lead(&root.join(path))?;
    if !real.starts_with(root) {
        return Err(io::Error::other(format!(
            "it leads out of the project, to {}",
            real.display()
        )));
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let mut file = match open(&real, flags, Mode::empty()).map_err(io::Error::from) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => File::from(opened?),
    };
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(buffer.get(..count).unwrap_or_default());
    }
    Ok(Some(Digest::finish(hasher)))
}
