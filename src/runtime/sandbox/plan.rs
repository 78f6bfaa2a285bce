//! All that init needs to know about a run, worked out on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::grants::{self, Grants};
use super::toolchains::Toolchains;
use super::{During, Error, HOME_DIR, Limits, SECRETS_DIR, SKILL_DIR, Spec, system};
use crate::links::Inode;
use crate::policy::may_cover;
use crate::secret::Secret;

/// The caller's variables that a command keeps, with all that begin with `LC_`.
const KEPT_VARIABLES: [&str; 6] = ["COLORTERM", "LANG", "LANGUAGE", "NO_COLOR", "TERM", "TZ"];

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub mounts: Mounts,
    /// Hidden paths within a mount. No mount on top would keep them hidden: the host may create or
    /// replace them during the run, and a mount falls off a name that is replaced.
    pub veiled: Vec<PathBuf>,
    /// Where the supervisor's files go, in the order of their [`staged_name`].
    pub files: Vec<PathBuf>,
    pub terminal: Option<PathBuf>,
    pub workspace: PathBuf,
    pub command: Vec<OsString>,
    pub path: Vec<PathBuf>,
    pub env: Vec<Variable>,
    /// The manifest's `binaries`, unless it has `shell: true`.
    pub binaries: Option<Vec<String>>,
    pub limits: Limits,
    pub tcp: Vec<SocketAddr>,
    pub udp: Vec<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    #[serde(serialize_with = "Secret::send")]
    pub value: Secret,
}

/// By place in the sandbox, outer ones first.
#[derive(Serialize, Deserialize)]
pub struct Mounts(pub BTreeMap<PathBuf, Content>);

#[derive(Serialize, Deserialize)]
pub enum Content {
    /// The host's file or folder of the same path.
    ReadOnly,
    Writable(Writable),
    Symlink(PathBuf),
    /// A read-only folder that holds nothing but further mounts.
    Empty,
    /// A writable folder in memory.
    Scratch,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Writable {
    /// On the host. It need not exist yet.
    pub source: PathBuf,
    pub guards: Vec<Guard>,
}

/// A name, and all below it, that must stay as it is, present or absent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Guard {
    pub path: PathBuf,
    /// Files at or below it that had other names at the start. Init searches for more if it can.
    pub linked: BTreeSet<Inode>,
    pub reason: String,
    pub allow_with: Option<String>,
}

impl Writable {
    pub fn guard_of(&self, path: &Path) -> Option<&Guard> {
        self.guards.iter().find(|guard| may_cover(&guard.path, path))
    }
}

impl Mounts {
    /// The innermost mount that `path` is in.
    pub fn holding<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Content)> {
        path.ancestors().find_map(|at| Some((at, self.0.get(at)?)))
    }

    pub fn shows_host(&self, path: &Path) -> bool {
        match self.holding(path) {
            Some((_, content)) => matches!(content, Content::ReadOnly | Content::Writable(_)),
            None => system::holds(path),
        }
    }

    fn show(&mut self, path: PathBuf) {
        let Ok(found) = fs::symlink_metadata(&path) else { return };
        if !self.shows_host(&path) {
            let link = found.is_symlink().then(|| fs::read_link(&path).ok()).flatten();
            self.0.insert(path, link.map_or(Content::ReadOnly, Content::Symlink));
        }
    }
}

pub fn staged_name(index: usize) -> PathBuf {
    format!("files/{index}").into()
}

impl Plan {
    pub fn new(spec: &Spec, files: Vec<PathBuf>) -> Result<Self, Error> {
        let command: Vec<_> = spec.command.iter().map(|word| expand_skill_dir(word)).collect();
        let binaries: Vec<_> = spec.manifest.binaries.iter().map(ToString::to_string).collect();
        let programs = command.first().map(OsString::as_os_str).into_iter();
        let programs: Vec<_> = programs.chain(binaries.iter().map(OsStr::new)).collect();
        let workspace = spec.workspace.path();
        let grants = grants::resolve(spec)?;
        let Toolchains { shown, path, .. } =
            Toolchains::find(&programs, workspace, grants.writable());
        let (mounts, veiled) = lay_out(grants, shown, workspace);
        Ok(Self {
            mounts,
            veiled,
            files,
            terminal: terminal(),
            workspace: workspace.to_owned(),
            env: environment(spec, &path)?,
            command,
            path,
            binaries: (!spec.manifest.shell).then_some(binaries),
            limits: spec.limits,
            tcp: spec.tcp.clone(),
            udp: spec.udp.clone(),
        })
    }
}

fn lay_out(
    Grants { mounts, hidden }: Grants,
    toolchains: impl IntoIterator<Item = PathBuf>,
    workspace: &Path,
) -> (Mounts, Vec<PathBuf>) {
    let mut mounts = Mounts(mounts);
    mounts.0.entry("/tmp".into()).or_insert(Content::Scratch);
    mounts.0.insert("/dev/shm".into(), Content::Scratch);
    // An undeclared workspace is there, but empty, even where it lies in a folder such as /usr/src.
    let is_granted = mounts.holding(workspace).is_some() && mounts.shows_host(workspace);
    let holds_system = system::PATH.iter().any(|folder| Path::new(folder).starts_with(workspace));
    if !is_granted && !holds_system {
        mounts.0.entry(workspace.to_owned()).or_insert(Content::Empty);
    }
    for path in system::settings().chain(toolchains) {
        if !hidden.iter().any(|hidden| path.starts_with(hidden)) {
            mounts.show(path);
        }
    }

    let veiled: Vec<_> = hidden.into_iter().filter(|path| mounts.shows_host(path)).collect();
    for folder in veiled.iter().filter(|path| path.is_dir()) {
        if mounts.shows_host(folder) {
            mounts.0.insert(folder.clone(), Content::Empty);
        }
    }

    // Folders on the way to a mount would otherwise be as writable as /tmp, and lose what they take.
    if matches!(mounts.0.get(Path::new("/tmp")), Some(Content::Scratch)) {
        let in_tmp = mounts.0.keys().filter(|path| path.starts_with("/tmp"));
        let tops = in_tmp.map(|path| path.iter().take(3).collect::<PathBuf>());
        for top in tops.collect::<Vec<_>>() {
            mounts.0.entry(top).or_insert(Content::Empty);
        }
    }
    (mounts, veiled)
}

/// Without a shell, nothing else would let a command name the skill's own files.
fn expand_skill_dir(word: &OsStr) -> OsString {
    let expanded = word.to_str().and_then(|word| {
        let rest = word.strip_prefix("$SKILL_DIR").or(word.strip_prefix("${SKILL_DIR}"))?;
        (rest.is_empty() || rest.starts_with('/')).then(|| format!("{SKILL_DIR}{rest}"))
    });
    expanded.map_or_else(|| word.to_owned(), OsString::from)
}

fn terminal() -> Option<PathBuf> {
    let streams = [rustix::stdio::stdin(), rustix::stdio::stderr(), rustix::stdio::stdout()];
    let name = streams.iter().find_map(|stream| rustix::termios::ttyname(stream, []).ok())?;
    name.into_string().ok().map(PathBuf::from)
}

/// Of two variables with one name, the later wins.
fn environment(spec: &Spec, path: &[PathBuf]) -> Result<Vec<Variable>, Error> {
    let kept = env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        (KEPT_VARIABLES.contains(&name.as_str()) || name.starts_with("LC_"))
            .then_some((name, value.into_string().ok()?))
    });
    let declared = spec.manifest.env.iter().map(|(name, value)| (name.to_string(), value.clone()));
    let path = env::join_paths(path).during("put the programs' folders on PATH")?;
    let workspace = spec.workspace.path().to_string_lossy();
    let own = [
        ("PATH", &*path.to_string_lossy()),
        ("HOME", HOME_DIR),
        ("PWD", &workspace),
        ("WORKSPACE", &workspace),
        ("SKILL_DIR", SKILL_DIR),
        ("SKILLKEY_SECRETS_DIR", SECRETS_DIR),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let plain = kept.chain(declared).chain(own).map(|(name, value)| (name, Secret::from(value)));
    let all = plain.chain(spec.env.iter().cloned());
    Ok(all.map(|(name, value)| Variable { name, value }).collect())
}
