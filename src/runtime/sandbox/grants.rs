//! A manifest's `files`, as places on this host.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use super::guarded::Guarded;
use super::plan::Content;
use super::{Error, HOME_DIR, OWN_DIR, Spec};
use crate::home::{credential_files, state_folder};
use crate::links::Trail;
use crate::manifest::FilePath;

/// The sandbox has its own of these.
const RESERVED: [&str; 3] = ["/proc", "/dev", OWN_DIR];

pub struct Grants {
    /// No read grant lies within another grant.
    pub mounts: BTreeMap<PathBuf, Content>,
    /// Free of symlinks. No grant lies within them.
    pub hidden: Vec<PathBuf>,
}

impl Grants {
    /// The places on the host that the skill can change.
    pub fn writable(&self) -> Vec<PathBuf> {
        let sources = self.mounts.values().filter_map(|content| match content {
            Content::Writable(grant) => Some(grant.source.clone()),
            _ => None,
        });
        sources.collect()
    }
}

pub fn resolve(spec: &Spec) -> Result<Grants, Error> {
    let files = &spec.manifest.files;
    let home = private_home(spec)?;
    let hidden = credential_files().chain(spec.hidden.iter().flat_map(path::absolute));
    let hidden: Vec<_> = hidden.map(|path| Trail::of(&path)).collect();
    let hidden_ends: Vec<_> = hidden.iter().map(|trail| trail.end.clone()).collect();
    let is_hidden = |path: &Path| hidden_ends.iter().any(|hidden| path.starts_with(hidden));
    if is_hidden(spec.workspace.path()) {
        return Err(Error::new(
            format!(
                "the workspace {} is in skillkey's state folder",
                spec.workspace.path().display()
            ),
            "work in another folder, or give the broker a folder of its own with --dir",
        ));
    }
    let can_write = home.is_some() || !files.write.is_empty();
    let guarded = if can_write { Guarded::find(spec, hidden)? } else { Guarded::default() };

    let mut mounts = BTreeMap::new();
    let read = places(spec, files.read.iter().chain(&files.write))?;
    let write = places(spec, files.write.iter())?;
    for (path, declared) in write.iter().filter(|(path, _)| !is_hidden(path)) {
        let is_granted = mounts.iter().any(|(outer, content)| {
            matches!(content, Content::Writable(outer_grant)
                if path.starts_with(outer) && outer_grant.guard_of(path).is_none())
        });
        if is_granted {
            continue;
        }
        let writable = guarded.writable(path, path.clone(), Some(declared))?;
        if writable.guard_of(path).is_none() {
            mounts.insert(path.clone(), Content::Writable(writable));
        }
    }
    for path in read.into_keys().filter(|path| !is_hidden(path) && path.exists()) {
        if !mounts.keys().any(|outer| path.starts_with(outer)) {
            mounts.insert(path, Content::ReadOnly);
        }
    }
    let home = match home {
        Some(source) => Content::Writable(guarded.writable(Path::new(HOME_DIR), source, None)?),
        None => Content::Scratch,
    };
    mounts.insert(HOME_DIR.into(), home);
    Ok(Grants { mounts, hidden: hidden_ends })
}

/// The path in the sandbox, which outside the private home is the path on the host.
pub fn locate(spec: &Spec, path: &FilePath) -> Result<PathBuf, Error> {
    let located: PathBuf = match spec.rules.locate(path) {
        FilePath::Workspace(rest) => spec.workspace.path().join(rest),
        FilePath::Home(rest) => Path::new(HOME_DIR).join(rest),
        FilePath::Absolute(path) => path.into(),
        FilePath::Protected(id) => {
            let cause = format!("the broker knows no protected resource `{id}`");
            return Err(Error::new(cause, "add it to the operator's rules"));
        }
    };
    Ok(located.components().collect())
}

/// Where grants lead on the host, outer ones first.
fn places<'a>(
    spec: &Spec<'a>,
    grants: impl Iterator<Item = &'a FilePath>,
) -> Result<BTreeMap<PathBuf, &'a FilePath>, Error> {
    let grants: Vec<_> = grants.map(|grant| spec.rules.locate(grant)).collect();
    let writable = spec.manifest.files.write.iter().map(|grant| locate(spec, grant));
    let mut untrusted = writable.collect::<Result<Vec<_>, _>>()?;
    untrusted.push(spec.workspace.path().to_owned());
    // Such as /var/run or /home on some systems: a link that no skill can have made.
    let is_the_systems = |link: &PathBuf| {
        fs::symlink_metadata(link).is_ok_and(|link| link.uid() == 0)
            && !untrusted.iter().any(|folder| link.starts_with(folder) && link != folder)
    };

    let mut places = BTreeMap::new();
    for &grant in grants.iter().filter(|grant| !matches!(grant, FilePath::Home(_))) {
        let Trail { links, end } = Trail::of(&locate(spec, grant)?);
        if let Some(link) = links.iter().find(|link| !is_the_systems(link)) {
            if grants.iter().any(|outer| *outer != grant && outer.covers(grant)) {
                continue;
            }
            return Err(Error::new(
                format!("`{grant}` leads through the symlink {}", link.display()),
                "a grant does not follow symlinks, so declare the real path or remove the link",
            ));
        }
        if end.parent().is_none() || RESERVED.iter().any(|reserved| end.starts_with(reserved)) {
            return Err(Error::new(
                format!("`{grant}` is {}, which cannot be granted", end.display()),
                "name the folders that the skill needs, outside /proc and /dev",
            ));
        }
        places.insert(end, grant);
    }
    Ok(places)
}

/// `None` unless the manifest names a path in it: only then is it kept between runs.
fn private_home(spec: &Spec) -> Result<Option<PathBuf>, Error> {
    let files = &spec.manifest.files;
    let mut named = files.read.iter().chain(&files.write).chain(&files.deny_write);
    if !named.any(|path| matches!(spec.rules.locate(path), FilePath::Home(_))) {
        return Ok(None);
    }
    let state = state_folder().unwrap_or_default();
    let home = state.join("homes").join(spec.home_key);
    let made = match home.is_absolute() {
        true => DirBuilder::new().recursive(true).mode(0o700).create(&home),
        false => Err(std::io::ErrorKind::NotFound.into()),
    };
    made.and_then(|()| fs::canonicalize(&home)).map(Some).map_err(|error| {
        Error::new(
            format!("cannot keep the skill's home in {}: {error}", home.display()),
            "set XDG_STATE_HOME to a folder that you can write",
        )
    })
}
