//! The operator's lists of what is allowed and what is banned.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::check::Subject;
use super::vault_path::spellings;
use super::{FilePath, HostPattern, Manifest, Rules, VaultPath};
use crate::text::Invalid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "T: Deserialize<'de> + Ord"))]
pub struct Fence<T> {
    /// If absent, anything that is not banned. If empty, nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed: Option<BTreeSet<T>>,
    /// Wins over `allowed`.
    pub banned: BTreeSet<T>,
}

impl<T> Default for Fence<T> {
    fn default() -> Self {
        Self { allowed: None, banned: BTreeSet::new() }
    }
}

/// A name that stands for many hosts, files or secrets.
pub trait Area: Display {
    fn lies_within(&self, allowed: &Self) -> bool;
    /// Whether any part of this is banned. Asking for what surrounds a ban does not evade it.
    fn touches(&self, banned: &Self) -> bool;
}

impl<T: Area> Fence<T> {
    pub(super) fn entries(&self) -> impl Iterator<Item = &T> {
        self.allowed.iter().flatten().chain(&self.banned)
    }

    /// Why `area` may not be used, under the rules' table of this name.
    pub fn objection(&self, table: &str, area: &T) -> Option<String> {
        if let Some(ban) = self.banned.iter().find(|ban| area.touches(ban)) {
            return Some(banned(table, area, ban));
        }
        let is_allowed = self.allowed.as_ref()?.iter().any(|allowed| area.lies_within(allowed));
        (!is_allowed).then(|| {
            format!(
                "`{area}` is not in the operator's `{table}.allowed`; ask the operator to add it"
            )
        })
    }
}

fn banned(table: &str, area: impl Display, ban: impl Display) -> String {
    format!("`{area}` runs into `{ban}` in the operator's `{table}.banned`; narrow or remove it")
}

impl Area for HostPattern {
    fn lies_within(&self, allowed: &Self) -> bool {
        self == allowed
            || allowed.as_str().strip_prefix('*').is_some_and(|end| self.as_str().ends_with(end))
    }

    /// A ban on a name is one on all names below it too.
    fn touches(&self, banned: &Self) -> bool {
        self.lies_within(banned)
            || banned.lies_within(self)
            || self.as_str().strip_suffix(banned.as_str()).is_some_and(|rest| rest.ends_with('.'))
    }
}

impl Area for FilePath {
    fn lies_within(&self, allowed: &Self) -> bool {
        allowed.covers(self)
    }

    fn touches(&self, banned: &Self) -> bool {
        banned.covers(self) || self.covers(banned)
    }
}

/// An operator's entry is a prefix, with or without its final `/*`.
impl Area for VaultPath {
    fn lies_within(&self, allowed: &Self) -> bool {
        format!("{self}/").starts_with(&folder(allowed))
    }

    fn touches(&self, banned: &Self) -> bool {
        let path = format!("{self}/");
        spellings(&folder(banned)).any(|banned| path.starts_with(&banned) || self.covers(&banned))
    }
}

fn folder(path: &VaultPath) -> String {
    format!("{}/", path.as_str().trim_end_matches("/*"))
}

impl Rules {
    /// What in the manifest the operator's lists keep out.
    pub(super) fn objections(&self, manifest: &Manifest) -> Vec<(Subject, String)> {
        let Manifest { network, credentials, .. } = manifest;
        let mut found = Vec::new();
        for rule in &network.allow {
            let objection = self.hosts.objection("hosts", &rule.host);
            found.extend(objection.map(|why| (Subject::item("allow", rule.endpoint()), why)));
        }
        for (key, path) in manifest.paths() {
            let objection = match self.locate(&path) {
                place @ FilePath::Absolute(_) => self.paths.objection("paths", place),
                place => self.path_ban(place, FilePath::clone),
            };
            found.extend(objection.map(|why| (Subject::item(key, &path), why)));
        }
        for grant in &credentials.vault {
            let objection = self.vault.objection("vault", &grant.path);
            found.extend(objection.map(|why| (Subject::item("vault", &grant.path), why)));
        }
        for secret in &credentials.secrets {
            let objection = self.vault.objection("vault", &secret.path);
            found.extend(objection.map(|why| (Subject::secret("secrets", secret), why)));
        }
        found
    }

    fn path_ban(
        &self,
        place: &FilePath,
        resolve: impl Fn(&FilePath) -> FilePath,
    ) -> Option<String> {
        let mut bans = self.paths.banned.iter().map(|ban| resolve(self.locate(ban)));
        bans.find(|ban| place.touches(ban)).map(|ban| banned("paths", place, ban))
    }

    /// Judges the folder that a run is to work in, which must hold no symbolic link. Only now is it
    /// known where `${WORKSPACE}` leads, so the bans on paths are applied again.
    pub fn check_workspace(&self, manifest: &Manifest, workspace: &str) -> Result<(), Invalid> {
        if !workspace.starts_with('/') || workspace.split('/').any(|name| name == "..") {
            return Err(Invalid(format!(
                "the workspace `{workspace}` is not a plain absolute path"
            )));
        }
        let root = FilePath::Absolute(workspace.to_owned());
        match self.workspaces.objection("workspaces", &root) {
            Some(why) => Err(Invalid(why)),
            None => self.check_bans(manifest, Path::new(workspace), Path::to_owned),
        }
    }

    /// Applies the bans with their paths and the run's passed through `follow`. On the run's own
    /// machine that follows symbolic links, so that `/var/run` leads around no ban on `/run`.
    pub fn check_bans(
        &self,
        manifest: &Manifest,
        workspace: &Path,
        follow: impl Fn(&Path) -> PathBuf,
    ) -> Result<(), Invalid> {
        let resolve = |path: &FilePath| {
            let place = match path {
                FilePath::Workspace(rest) => workspace.join(rest),
                FilePath::Absolute(path) => path.into(),
                FilePath::Home(_) | FilePath::Protected(_) => return path.clone(),
            };
            FilePath::Absolute(follow(&place).display().to_string())
        };
        let root = FilePath::Absolute(workspace.display().to_string());
        let mut roots = self.workspaces.banned.iter().map(resolve);
        let objection = match roots.find(|ban| root.touches(ban)) {
            Some(ban) => Some(banned("workspaces", &root, ban)),
            None if self.paths.banned.is_empty() => None,
            None => (manifest.paths())
                .find_map(|(_, path)| self.path_ban(&resolve(self.locate(&path)), resolve)),
        };
        objection.map_or(Ok(()), |why| Err(Invalid(why)))
    }
}

impl Manifest {
    /// Every path that a run would see, with the key that names it.
    fn paths(&self) -> impl Iterator<Item = (&'static str, FilePath)> {
        let read = self.files.read.iter().map(|path| ("read", path.clone()));
        let write = self.files.write.iter().map(|path| ("write", path.clone()));
        read.chain(write).chain(self.program_paths().map(|path| ("binaries", path)))
    }

    /// The programs that are named by an absolute path.
    pub(super) fn program_paths(&self) -> impl Iterator<Item = FilePath> {
        self.binaries.iter().filter_map(|program| FilePath::place(program.as_str()).ok())
    }
}
