//! Following and comparing paths.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(super) use crate::policy::may_cover;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// Where an absolute path leads, whether or not anything is there. `read_link` is asked about
/// each step.
pub fn walk(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Result<Option<PathBuf>, Errno>,
) -> Result<PathBuf, Errno> {
    let mut rest = path.to_owned();
    'restart: for _ in 0..=MAX_LINKS {
        let mut place = PathBuf::from("/");
        let mut steps = rest.components();
        while let Some(step) = steps.next() {
            if step == Component::ParentDir {
                place.pop();
            } else if let Component::Normal(name) = step {
                let next = place.join(name);
                if let Some(link) = read_link(&next)? {
                    rest = place.join(link).join(steps.as_path());
                    continue 'restart;
                }
                place = next;
            }
        }
        return Ok(place);
    }
    Err(Errno::LOOP)
}

/// The symlinks on the way along a path, and its end. A loop ends at its last link.
pub struct Trail {
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut links = Vec::new();
        let end = walk(path, |step| {
            Ok(fs::read_link(step).ok().inspect(|_| links.push(step.to_owned())))
        });
        let end = end.ok().or_else(|| links.last().cloned()).unwrap_or_else(|| path.to_owned());
        Self { links, end }
    }

    /// Every name that decides what the path means.
    pub fn names(self) -> impl Iterator<Item = PathBuf> {
        self.links.into_iter().chain([self.end])
    }
}

/// Opens `path` below `folder`, and fails rather than follow a symlink.
pub fn open_exactly(
    folder: impl AsFd,
    path: &Path,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd, Errno> {
    let path = Path::new(".").join(path.trim_prefix("/"));
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    openat2(folder, path, flags | OFlags::CLOEXEC, mode, resolve)
}

/// A handle on whatever is at `path` below `folder`, even a symlink.
pub fn pin(folder: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    open_exactly(folder, path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
}

/// A name for an open file, for system calls that take no handle.
pub fn name_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// What a file is under any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }

    pub fn of(metadata: &fs::Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    /// The inode, if it is a file that has another name too.
    pub fn if_linked(metadata: &fs::Metadata) -> Option<Self> {
        (metadata.is_file() && metadata.nlink() > 1).then(|| Self::of(metadata))
    }
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn relative_path() -> impl Strategy<Value = String> {
        let step = prop::sample::select(&["a", "b", "x", "y", ".", ".."][..]);
        prop::collection::vec(step, 1..5).prop_map(|steps| steps.join("/"))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_walk_ends_where_the_kernel_does(
            links in prop::array::uniform3(relative_path()),
            paths in prop::collection::vec(relative_path(), 20),
        ) {
            let root = tempfile::tempdir().unwrap();
            fs::create_dir_all(root.path().join("a/b")).unwrap();
            for (name, target) in ["x", "a/y", "a/b/x"].iter().zip(links) {
                symlink(target, root.path().join(name)).unwrap();
            }
            for path in paths.iter().map(|path| root.path().join(path)) {
                let end = Trail::of(&path).end;
                if let Ok(real) = fs::canonicalize(&path) {
                    prop_assert_eq!(end, real);
                }
            }
        }
    }

    #[test]
    fn covering_goes_by_whole_names_in_any_case() {
        let covers = |outer, inner| may_cover(Path::new(outer), Path::new(inner));
        assert!(covers("/w/SOUL.md", "/w/soul.MD"));
        assert!(covers("/w/SOUL.md", "/w/\u{17f}OUL.md/x"));
        assert!(!covers("/w/SOUL.md", "/w/SOUL.md.bak"));
        assert!(!covers("/w/SOUL.md", "/w"));
    }
}
