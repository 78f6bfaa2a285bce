//! The names that a run must leave as they are, and which of them bear on each write grant.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::grants::locate;
use super::plan::{Guard, Writable};
use super::{Error, Spec};
use crate::links::{Found, Inode, Trail, names_behind, shared_with};
use crate::manifest::{FilePath, ProtectedId};
use crate::policy::may_cover;

#[derive(Default)]
pub struct Guarded<'a>(Vec<Name<'a>>);

struct Name<'a> {
    guard: Guard,
    stores: Vec<PathBuf>,
    /// The protected resource that it stands for, which a manifest can declare.
    resource: Option<&'a FilePath>,
}

impl<'a> Guarded<'a> {
    pub fn find(spec: &Spec<'a>, hidden: Vec<Trail>) -> Result<Self, Error> {
        let (Spec { manifest, rules, .. }, mut guarded) = (spec, Self::default());
        // These are not searched: the state folder holds every skill's home.
        let alone = |path: PathBuf| {
            let linked = fs::symlink_metadata(&path).ok().as_ref().and_then(Inode::if_linked);
            (path, Found { linked: BTreeSet::from_iter(linked), stores: Vec::new() })
        };
        let hidden = hidden.into_iter().flat_map(Trail::names).map(alone);
        guarded.add(hidden, "it holds credentials", None);
        let search = |path| {
            let path = locate(spec, path)?;
            names_behind(&path).map_err(cannot_guard(&path))
        };
        for denied in &manifest.files.deny_write {
            let names = search(denied)?;
            guarded.add(names, &format!("`deny_write` has {denied}"), None);
        }
        for (id, place) in manifest.undeclared_resources(rules) {
            let mut names = search(place)?;
            // A symlink to a declared one, as from CLAUDE.md to AGENTS.md, leaves it its grant.
            for (_, declared) in manifest.protected_writes(rules) {
                names.remove(&locate(spec, declared)?);
            }
            guarded.add(names, &format!("it is the protected resource {id}"), Some((id, place)));
        }
        Ok(guarded)
    }

    fn add(
        &mut self,
        names: impl IntoIterator<Item = (PathBuf, Found)>,
        reason: &str,
        resource: Option<(&ProtectedId, &'a FilePath)>,
    ) {
        let (id, resource) = resource.unzip();
        self.0.extend(names.into_iter().map(|(path, Found { linked, stores })| {
            let allow_with = id.map(|id| format!("files.write: [{id}]"));
            let guard = Guard { path, linked, reason: reason.to_owned(), allow_with };
            Name { guard, stores, resource }
        }));
    }

    /// A grant that is shown `at` a place, with the guards that bear on it.
    pub fn writable(
        &self,
        at: &Path,
        source: PathBuf,
        declared: Option<&FilePath>,
    ) -> Result<Writable, Error> {
        let mut guards = Vec::new();
        for Name { guard, stores, resource } in &self.0 {
            // A grant of a part of a protected folder was reviewed as a protected write.
            if resource.zip(declared).is_some_and(|(whole, part)| whole.covers(part)) {
                continue;
            }
            let mut guard = guard.clone();
            // Init can search a store within the grant, if it comes to that.
            for store in stores.iter().filter(|store| !store.starts_with(at)) {
                guard.linked.extend(shared_with(store, &source).map_err(cannot_guard(store))?);
            }
            if may_cover(at, &guard.path) || may_cover(&guard.path, at) || !guard.linked.is_empty()
            {
                guards.push(guard);
            }
        }
        Ok(Writable { source, guards })
    }
}

fn cannot_guard(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let cause = format!("cannot guard {}: {error}", path.display());
        Error::new(cause, "make that folder readable, or guard a narrower path")
    }
}
