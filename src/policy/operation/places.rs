//! Where a call's paths may lead. The grants and guards are located once, for all of its paths.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::{Call, Denial, Machine, Mandate, Tool};
use crate::manifest::{FilePath, TargetRule};
use crate::text::fold_case;

pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// What a named tool does with its path is not known.
    Unknown,
}

pub struct Places<'a> {
    mandate: &'a Mandate,
    root: &'a Path,
    how: Access,
    granted: Folders,
    /// A path must be in each.
    within: Vec<Folders>,
    private: Vec<PathBuf>,
    /// The first that applies is reported.
    guards: Vec<Guard>,
    /// Numbers in `guards`, by the names that they hold for, in one letter case.
    guarded: BTreeMap<PathBuf, Vec<usize>>,
}

struct Guard {
    why: String,
    /// Parts of a protected folder that the manifest declares.
    but: Folders,
}

#[derive(Default)]
struct Folders(BTreeSet<PathBuf>);

impl Folders {
    fn cover(&self, real: &Path) -> bool {
        real.ancestors().any(|above| self.0.contains(above))
    }
}

impl<'a> Places<'a> {
    pub fn new(
        mandate: &'a Mandate,
        Call { tool, project_root: root, .. }: Call<'a>,
        rules: &[&TargetRule],
        machine: &mut dyn Machine,
    ) -> Result<Self, Denial> {
        let how = match tool {
            Tool::Read => Access::Read,
            Tool::Write => Access::Write,
            _ => Access::Unknown,
        };
        let files = &mandate.manifest.files;
        let grants = files.read.iter().filter(|_| how != Access::Write).chain(&files.write);
        let within = rules.iter().filter_map(|rule| rule.within.as_ref());
        let private = mandate.private_paths.iter();
        let mut places = Self {
            granted: mandate.folders(grants, root, machine),
            within: within.map(|within| mandate.folders(within, root, machine)).collect(),
            private: private.map(|it| lead(machine, it).unwrap_or_else(|_| it.clone())).collect(),
            guards: Vec::new(),
            guarded: BTreeMap::new(),
            mandate,
            root,
            how,
        };
        for ban in mandate.rules.paths.banned.iter().filter_map(|ban| mandate.locate(ban, root)) {
            let why = "is in the operator's `paths.banned`".into();
            places.guard(vec![lead(machine, &ban)?], why, Folders::default());
        }
        if how == Access::Write {
            places.guard_from_writes(machine)?;
        }
        Ok(places)
    }

    fn guard_from_writes(&mut self, machine: &mut dyn Machine) -> Result<(), Denial> {
        let (mandate @ Mandate { manifest, rules, .. }, root) = (self.mandate, self.root);
        let behind = |machine: &mut dyn Machine, path| match mandate.locate(path, root) {
            Some(place) => machine.names_behind(&place).map_err(deny_for(&place)),
            None => Ok(Vec::new()),
        };
        for denied in &manifest.files.deny_write {
            let why = format!("is kept from writes by {denied} in `deny_write`");
            self.guard(behind(machine, denied)?, why, Folders::default());
        }
        let (declared, others) = manifest.declared_and_other_resources(rules);
        let declared =
            Vec::from_iter(declared.iter().filter_map(|(_, it)| mandate.locate(it, root)));
        for (id, place) in others {
            let mut names = behind(machine, place)?;
            names.retain(|name| !declared.contains(name));
            let parts = manifest.files.write.iter().filter(|it| place.covers(rules.locate(it)));
            let parts = mandate.folders(parts, root, machine);
            self.guard(names, format!("is the protected resource {id}"), parts);
        }
        Ok(())
    }

    fn guard(&mut self, names: Vec<PathBuf>, why: String, but: Folders) {
        for name in names {
            self.guarded.entry(in_one_case(&name)).or_default().push(self.guards.len());
        }
        self.guards.push(Guard { why, but });
    }

    /// Returns the path as it is written and as it leads, each from the root if it is below it. A
    /// vague one needs no grant.
    pub fn judge(
        &self,
        text: &str,
        is_vague: bool,
        machine: &mut dyn Machine,
    ) -> Result<Vec<String>, Denial> {
        let deny = |rule, why: &str| Denial::new(rule, format_args!("`{text:.200}` {why}"));
        let is_odd = text.starts_with(['~', '$']) || text.starts_with("file:");
        if is_odd || text.contains('\0') || text.contains("..\\") || text.len() > MAX_PATH_BYTES {
            return Err(deny("targets", "is not a plain path, so a tool could read it otherwise"));
        }
        let given = self.root.join(text);
        let written = without_dots(&given);
        let real = machine.follow(&given, self.how).map_err(|why| deny("targets", &why))?;
        // The kernel follows a link before it takes the `..` after it; many libraries do not.
        if written != given && lead(machine, &written)? != real {
            return Err(deny("project_root", "has a `..` after a link"));
        }

        let is_granted = self.granted.cover(&real);
        let names_outside = Path::new(text) == written && !written.starts_with(self.root);
        if !(real.starts_with(self.root) || names_outside && is_granted) {
            return Err(deny("project_root", "leaves the project root"));
        }
        // A skill that declares no files has tools whose paths are on another system.
        let files = &self.mandate.manifest.files;
        let is_local = self.how != Access::Unknown || files.read.len() + files.write.len() > 0;
        if !is_vague && is_local && !is_granted {
            let key = if self.how == Access::Write { "write" } else { "read" };
            let Denial { denied, .. } = deny("targets", &format!("is not in `files.{key}`"));
            let entry = format!("files.{key}: [{}]", self.name(&real));
            return Err(denied.unless(entry).by("targets"));
        }
        if !self.within.iter().all(|within| within.cover(&real)) {
            return Err(deny("targets", "is not `within` the operator's targets for this tool"));
        }
        if let Some(why) = self.guard_of(&real) {
            return Err(deny("targets", why));
        }
        let from_root = |path: PathBuf| path.trim_prefix(self.root).display().to_string();
        Ok(vec![from_root(written), from_root(real)])
    }

    /// Why no grant reaches this place, if so.
    fn guard_of(&self, real: &Path) -> Option<&str> {
        let reveals = |private: &PathBuf| {
            may_cover(private, real) || self.how == Access::Read && may_cover(real, private)
        };
        if self.private.iter().any(reveals) {
            return Some("holds credentials");
        }
        let folded = in_one_case(real);
        let numbers = folded.ancestors().filter_map(|above| self.guarded.get(above)).flatten();
        let mut guards =
            BTreeSet::from_iter(numbers).into_iter().filter_map(|&n| self.guards.get(n));
        guards.find(|guard| !guard.but.cover(real)).map(|guard| guard.why.as_str())
    }

    /// As a manifest would write it.
    fn name(&self, real: &Path) -> FilePath {
        match real.strip_prefix(self.root) {
            Ok(rest) => FilePath::Workspace(rest.display().to_string()),
            Err(_) => FilePath::Absolute(real.display().to_string()),
        }
    }
}

fn lead(machine: &mut dyn Machine, path: &Path) -> Result<PathBuf, Denial> {
    machine.follow(path, Access::Unknown).map_err(deny_for(path))
}

fn deny_for(path: &Path) -> impl FnOnce(String) -> Denial {
    move |why| Denial::new("targets", format_args!("`{}` {why}", path.display()))
}

impl Mandate {
    /// `None` for the private home, which exists only in a sandbox.
    pub fn locate(&self, path: &FilePath, project_root: &Path) -> Option<PathBuf> {
        match self.rules.locate(path) {
            FilePath::Workspace(rest) => Some(project_root.join(rest)),
            FilePath::Absolute(path) => Some(path.into()),
            FilePath::Home(_) | FilePath::Protected(_) => None,
        }
    }

    /// A grant follows no link in the project, where a skill may have made it. One that cannot be
    /// followed covers nothing.
    fn folders<'g>(
        &self,
        grants: impl IntoIterator<Item = &'g FilePath>,
        root: &Path,
        machine: &mut dyn Machine,
    ) -> Folders {
        let follow = |place: PathBuf| match place
            .parent()
            .filter(|_| !place.starts_with(root))
            .zip(place.file_name())
        {
            Some((outer, name)) => Some(lead(machine, outer).ok()?.join(name)),
            None => Some(place),
        };
        let places = grants.into_iter().filter_map(|grant| self.locate(grant, root));
        Folders(places.filter_map(follow).collect())
    }
}

/// Where an absolute path leads if it holds no link.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut place, step| {
        match step {
            Component::ParentDir => _ = place.pop(),
            step => place.push(step),
        }
        place
    })
}

/// Like `starts_with`, but blind to letter case, as some file systems are.
pub fn may_cover(outer: &Path, inner: &Path) -> bool {
    let mut inner = inner.iter();
    outer.iter().all(|a| inner.next().is_some_and(|b| a == b || fold(a) == fold(b)))
}

fn in_one_case(path: &Path) -> PathBuf {
    path.iter().map(fold).collect()
}

fn fold(name: &OsStr) -> String {
    fold_case(&name.to_string_lossy())
}
