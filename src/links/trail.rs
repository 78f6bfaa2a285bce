//! Following the symlinks along one path.

use std::fs;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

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
}
