//! Whether a change would touch a guarded name.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::fs::Metadata;
use std::path::Path;

use crate::links::{Inode, linked_below};
use crate::policy::may_cover;
use crate::runtime::sandbox::plan::Guard;
use crate::runtime::sandbox::{Denial, DenialKind};

/// The guards of one writable place.
#[derive(Default)]
pub struct Guards(Vec<(Guard, Searched)>);

/// All files below a guard that have other names, once that matters. `None` if there is no telling.
type Searched = OnceCell<Option<BTreeSet<Inode>>>;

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
        self.check(path, |guard, searched| {
            // The start left the stores out, and the host may have made links since.
            let search = || searched.get_or_init(|| linked_below(&guard.path, &[]).ok());
            guard.linked.contains(&inode)
                || Inode::at(&guard.path) == Some(inode)
                || search().as_ref().is_none_or(|linked| linked.contains(&inode))
        })
    }

    fn check(
        &self,
        path: &Path,
        applies: impl Fn(&Guard, &Searched) -> bool,
    ) -> Result<(), Denial> {
        let Some((guard, _)) = self.0.iter().find(|(guard, searched)| applies(guard, searched))
        else {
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
