//! The names that a run must leave as they are, and which of them bear on each write grant.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::grants::locate;
use super::plan::{Guard, Writable};
use super::{Error, Spec};
use crate::links::{Inode, Store, Trail, linked_below, names_behind};
use crate::manifest::{FilePath, ProtectedId};
use crate::policy::may_cover;

#[derive(Default)]
pub struct Guarded<'a>(Vec<Name<'a>>);

struct Name<'a> {
    guard: Guard,
    stores: Vec<Store>,
    /// The protected resource that it stands for, which a manifest can declare.
    resource: Option<&'a FilePath>,
}

impl<'a> Guarded<'a> {
    pub fn find(spec: &Spec<'a>, hidden: Vec<Trail>) -> Result<Self, Error> {
        let (Spec { manifest, rules, .. }, mut guarded) = (spec, Self::default());
        for path in hidden.into_iter().flat_map(Trail::names) {
            // These are not searched: the state folder holds every skill's home.
            let linked = fs::symlink_metadata(&path).ok().as_ref().and_then(Inode::if_linked);
            let (linked, reason) = (BTreeSet::from_iter(linked), "it holds credentials".into());
            let guard = Guard { path, linked, reason, allow_with: None };
            guarded.0.push(Name { guard, stores: Vec::new(), resource: None });
        }
        for denied in &manifest.files.deny_write {
            let reason = format!("`deny_write` has {denied}");
            guarded.add(&locate(spec, denied)?, &[], &reason, None)?;
        }
        let (declared, others) = manifest.declared_and_other_resources(rules);
        let declared = declared.iter().map(|(_, place)| locate(spec, place));
        let declared = declared.collect::<Result<Vec<_>, _>>()?;
        for (id, place) in others {
            let reason = format!("it is the protected resource {id}");
            guarded.add(&locate(spec, place)?, &declared, &reason, Some((id, place)))?;
        }
        Ok(guarded)
    }

    /// Guards each name behind `place`, but for some.
    fn add(
        &mut self,
        place: &Path,
        but: &[PathBuf],
        reason: &str,
        resource: Option<(&ProtectedId, &'a FilePath)>,
    ) -> Result<(), Error> {
        let (id, resource) = resource.unzip();
        let names = names_behind(place).map_err(cannot_guard(place))?;
        for (path, stores) in names.into_iter().filter(|(path, _)| !but.contains(path)) {
            let linked = linked_below(&path, &stores).map_err(cannot_guard(place))?;
            let allow_with = id.map(|id| format!("files.write: [{id}]"));
            let guard = Guard { path, linked, reason: reason.to_owned(), allow_with };
            self.0.push(Name { guard, stores, resource });
        }
        Ok(())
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
            for store in stores.iter().filter(|store| !store.path.starts_with(at)) {
                guard.linked.extend(store.shared_with(&source).map_err(cannot_guard(&store.path))?);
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
