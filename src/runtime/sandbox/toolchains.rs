//! Programs installed outside the system's folders: pyenv, nvm, conda, virtualenvs and lone files.
//!
//! A skill may have left symlinks in the workspace or a write grant in an earlier run. So such a
//! link shows nothing, but for the Python installation that a virtualenv is built on.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::paths::is_program;
use super::system;
use crate::home::user_homes;
use crate::links::Trail;

/// What an installation needs to run. Its other entries may hold settings and tokens.
const PARTS: [&str; 6] = ["bin", "lib", "lib64", "libexec", "ssl", "pyvenv.cfg"];

/// Version managers: the folder's name, the variable and the file that choose the version.
const MANAGERS: [(&str, &str, &str); 3] = [
    ("pyenv", "PYENV_VERSION", ".python-version"),
    ("rbenv", "RBENV_VERSION", ".ruby-version"),
    ("nodenv", "NODENV_VERSION", ".node-version"),
];

pub fn host_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
}

pub struct Toolchains<'a> {
    workspace: &'a Path,
    writable: Vec<PathBuf>,
    installations: BTreeSet<PathBuf>,
    /// Files, folders and symlinks to show, read-only. Some do not exist.
    pub shown: BTreeSet<PathBuf>,
    /// The sandbox's `PATH`.
    pub path: Vec<PathBuf>,
}

impl<'a> Toolchains<'a> {
    /// Finds the installations on the caller's `PATH`, and wherever the named programs are.
    pub fn find(programs: &[&OsStr], workspace: &'a Path, writable: Vec<PathBuf>) -> Self {
        let mut found = Self {
            workspace,
            writable,
            installations: BTreeSet::new(),
            shown: BTreeSet::new(),
            path: Vec::new(),
        };
        let (paths, names): (Vec<&OsStr>, Vec<_>) =
            programs.iter().partition(|program| program.as_encoded_bytes().contains(&b'/'));
        for program in paths.into_iter().map(|path| workspace.join(path)) {
            found.add_program(&program);
            if let Some(folder) = program.parent().filter(|folder| !system::holds(folder))
                && found.add_installation_of(folder)
            {
                found.path.push(folder.to_owned());
            }
        }
        let folders = host_path().into_iter().flat_map(|folder| behind_shims(folder, workspace));
        for folder in folders.chain(system::PATH.map(PathBuf::from)) {
            if found.path.contains(&folder) {
                continue;
            }
            let mut is_useful = system::holds(&folder) || found.add_installation_of(&folder);
            for name in &names {
                is_useful |= found.add_program(&folder.join(name));
            }
            if is_useful || folder.starts_with(workspace) {
                found.path.push(folder);
            }
        }
        found
    }

    /// Shows a program with its installation, or else alone. Says whether there is one.
    fn add_program(&mut self, program: &Path) -> bool {
        if !is_program(program) {
            return false;
        }
        let trail = Trail::of(program);
        if system::holds(&trail.end) {
            self.shown.extend(trail.names());
        } else if self.may_be_planted(&trail.links) {
            self.add_base_python(trail);
        } else {
            if let Some(folder) = trail.end.parent() {
                self.add_installation_of(folder);
            }
            self.shown.extend(trail.names());
        }
        true
    }

    fn may_be_planted(&self, links: &[PathBuf]) -> bool {
        let mut open = self.writable.iter().map(PathBuf::as_path).chain([self.workspace]);
        open.any(|folder| links.iter().any(|link| link.starts_with(folder)))
    }

    /// Shows the installation that `folder` is a part of. Says whether there is one.
    fn add_installation_of(&mut self, folder: &Path) -> bool {
        let Trail { links, end } = Trail::of(folder);
        let Some(prefix) = end.parent().filter(|_| end.ends_with("bin")) else { return false };
        if self.may_be_planted(&links)
            || !self.installations.contains(prefix) && !is_installation(prefix)
        {
            return false;
        }
        self.shown.extend(links);
        if self.installations.insert(prefix.to_owned()) {
            self.shown.extend(PARTS.map(|part| prefix.join(part)));
            // Installed straight into a home or a project, `share` holds much more than its own.
            let is_shared = prefix.ends_with(".local")
                || prefix == self.workspace
                || user_homes().any(|home| home == prefix);
            if !is_shared {
                self.shown.insert(prefix.join("share"));
            }
            if prefix.join("pyvenv.cfg").is_file() {
                self.add_base_python(Trail::of(&end.join("python")));
            }
        }
        true
    }

    /// Only an interpreter beside its standard library counts, which no virtualenv has.
    fn add_base_python(&mut self, Trail { links, end }: Trail) {
        let Some((bin, name)) = end.parent().zip(end.file_name()) else { return };
        let is_python =
            ["python", "pypy"].iter().any(|start| name.to_string_lossy().starts_with(start));
        if is_python
            && !system::holds(bin)
            && bin.parent().is_some_and(has_standard_library)
            && self.add_installation_of(bin)
        {
            self.shown.extend(links);
        }
    }
}

fn has_standard_library(prefix: &Path) -> bool {
    fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten().any(|entry| {
        entry.file_name().as_encoded_bytes().starts_with(b"py")
            && entry.path().join("os.py").is_file()
    })
}

fn is_installation(prefix: &Path) -> bool {
    let marks = ["pyvenv.cfg", "conda-meta", "include/node", "lib/ruby"];
    !system::holds(prefix)
        && prefix.parent().is_some()
        && (marks.iter().any(|mark| prefix.join(mark).exists()) || has_standard_library(prefix))
}

/// Shims are shell scripts, so a folder of them gives way to the folders of the chosen versions.
fn behind_shims(folder: PathBuf, workspace: &Path) -> Vec<PathBuf> {
    let Some(root) = folder.parent().filter(|_| folder.ends_with("shims")) else {
        return vec![folder];
    };
    let manager = MANAGERS.iter().find(|(name, ..)| root.to_string_lossy().ends_with(name));
    let Some((_, variable, file)) = manager else { return Vec::new() };
    let files = workspace.ancestors().map(|folder| folder.join(file)).chain([root.join("version")]);
    let chosen = env::var(variable)
        .ok()
        .or_else(|| files.filter(|file| file.is_file()).find_map(|f| fs::read_to_string(f).ok()))
        .unwrap_or_default();
    let installed = fs::read_dir(root.join("versions")).into_iter().flatten().flatten();
    let installed: Vec<_> = installed.flat_map(|entry| entry.file_name().into_string()).collect();
    let versions = chosen.split([':', ' ', '\r', '\n']).filter_map(|name| newest(name, &installed));
    versions.map(|version| root.join("versions").join(version).join("bin")).collect()
}

/// `3.11` stands for the newest `3.11.x`.
fn newest<'a>(wanted: &str, installed: &'a [String]) -> Option<&'a String> {
    let rest = |version: &str| match version.strip_prefix(wanted)? {
        "" => Some(vec![u32::MAX]),
        rest => rest.strip_prefix('.')?.split('.').map(|number| number.parse().ok()).collect(),
    };
    let matches = installed.iter().filter_map(|version| Some((rest(version)?, version)));
    matches.max().map(|(_, version)| version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_exact_or_the_newest_that_it_begins() {
        let installed = ["3.1.4", "3.11.9", "3.11.10", "3.12", "3.12.1", "mine"].map(String::from);
        let pick = |wanted| newest(wanted, &installed).map(String::as_str);
        assert_eq!(pick("3.11"), Some("3.11.10"));
        assert_eq!(pick("3.1"), Some("3.1.4"));
        assert_eq!(pick("3.12"), Some("3.12"));
        assert_eq!(pick("mine"), Some("mine"));
        assert_eq!([pick(""), pick("system"), pick("../..")], [None; 3]);
    }
}
