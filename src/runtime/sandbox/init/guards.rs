//! Whether a change would touch a guarded name.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::Path;

use crate::runtime::sandbox::aliases::Aliases;
use crate::runtime::sandbox::paths::{Inode, may_cover};
use crate::runtime::sandbox::plan::Guard;
use crate::runtime::sandbox::{Denial, DenialKind};

/// The guards of one writable place.
#[derive(Default)]
pub struct Guards(Vec<(Guard, OnceCell<BTreeSet<Inode>>)>);

impl Guards {
    pub fn new(guards: &[Guard]) -> Self {
        Self(guards.iter().map(|guard| (guard.clone(), OnceCell::new())).collect())
    }

    /// For making or removing `path`.
    pub fn on_name(&self, path: &Path) -> Result<(), Denial> {
        self.check(path, |guard, _| may_cover(&guard.path, path))
    }

    /// For a move, a symlink or a change of access, which bears on every name below `path` too.
    pub fn on_tree(&self, path: &Path) -> Result<(), Denial> {
        self.check(path, |guard, _| may_cover(&guard.path, path) || may_cover(path, &guard.path))
    }

    /// For changing a file, which may have a guarded name besides `path`.
    pub fn on_file(&self, path: &Path, file: &Metadata) -> Result<(), Denial> {
        self.on_name(path)?;
        let Some(inode) = Inode::if_linked(file) else { return Ok(()) };
        self.check(path, |guard, below| {
            guard.linked.contains(&inode)
                || Inode::at(&guard.path) == Some(inode)
                || linked_since(guard, below).is_none_or(|linked| linked.contains(&inode))
        })
    }

    fn check(
        &self,
        path: &Path,
        applies: impl Fn(&Guard, &OnceCell<BTreeSet<Inode>>) -> bool,
    ) -> Result<(), Denial> {
        let Some((guard, _)) = self.0.iter().find(|(guard, below)| applies(guard, below)) else {
            return Ok(());
        };
        Err(Denial {
            kind: DenialKind::File,
            target: path.display().to_string(),
            reason: guard.reason.clone(),
            allow_with: guard.allow_with.clone(),
        })
    }
}

/// The host may have made links since the start. `None` if there is no telling.
fn linked_since<'a>(
    guard: &Guard,
    known: &'a OnceCell<BTreeSet<Inode>>,
) -> Option<&'a BTreeSet<Inode>> {
    known.get().or_else(|| {
        let linked = Aliases::below(&guard.path).ok()?.linked;
        Some(known.get_or_init(|| linked))
    })
}
