//! Which programs may start under `shell: false`.
//!
//! Landlock enforces the list. Init looks at each start too, to say why it is refused and to turn
//! away what Landlock cannot: a memory file, and a loader that is run as a program.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::filter::{Rule, hold};
use super::held::{Answer, Held, Outcome};
use super::names::Name;
use super::view::{View, parent};
use crate::links::{Inode, Trail};
use crate::manifest::names_a_shell;
use crate::runtime::sandbox::paths::is_program;
use crate::runtime::sandbox::plan::Plan;
use crate::runtime::sandbox::{Denial, DenialKind, Error};

/// git cannot clone without starting these parts of itself.
const GIT_FOLDERS: [&str; 2] = ["../lib/git-core", "../libexec/git-core"];
const GIT_PARTS: [&str; 3] = ["git", "git-remote-http", "git-remote-https"];

/// The kernel's own limit on scripts that interpret scripts.
const MAX_INTERPRETERS: usize = 5;

pub fn rules() -> [Rule; 2] {
    [hold(libc::SYS_execve, &[]), hold(libc::SYS_execveat, &[])]
}

/// Finds programs as a shell in the workspace would.
#[derive(Clone)]
pub struct Search {
    workspace: PathBuf,
    path: Vec<PathBuf>,
}

impl Search {
    pub fn new(plan: &Plan) -> Self {
        Self { workspace: plan.workspace.clone(), path: plan.path.clone() }
    }

    fn all(&self, word: &OsStr) -> impl Iterator<Item = PathBuf> {
        let is_path = word.as_bytes().contains(&b'/');
        let folders = if is_path { std::slice::from_ref(&self.workspace) } else { &self.path };
        folders.iter().map(move |folder| folder.join(word)).filter(|path| is_program(path))
    }

    pub fn command(&self, word: &OsStr) -> Result<PathBuf, Error> {
        self.all(word).next().ok_or_else(|| {
            Error::new(
                format!("the skill sees no program `{}`", word.display()),
                "check its name and that it is executable; the skill's own files are in $SKILL_DIR",
            )
        })
    }

    /// The programs that a start of `program` goes through, beginning with itself.
    fn chain(&self, program: &Path) -> Vec<Link> {
        let mut chain = vec![Link { file: program.to_owned(), is_started: true }];
        for _ in 0..MAX_INTERPRETERS {
            let Some(line) = chain.last().and_then(|link| first_line(&link.file)) else { break };
            let mut words = line.split_whitespace();
            let Some(file) = words.next().map(PathBuf::from) else { break };
            let named = words.find(|word| !word.starts_with('-') && !word.contains('='));
            let named = named.filter(|_| file.ends_with("env"));
            chain.push(Link { file, is_started: false });
            let found = named.and_then(|word| self.all(word.as_ref()).next());
            chain.extend(found.map(|file| Link { file, is_started: true }));
        }
        chain
    }

    /// How `binaries` would name it.
    fn entry(&self, program: &Path) -> String {
        let is_on_path =
            |name: &&OsStr| self.all(name).any(|it| Inode::at(it) == Inode::at(program));
        let whole: PathBuf = program.components().collect();
        program.file_name().filter(is_on_path).unwrap_or(whole.as_os_str()).display().to_string()
    }
}

struct Link {
    file: PathBuf,
    /// By a system call, and not by the kernel on its way.
    is_started: bool,
}

pub struct Programs {
    search: Search,
    entries: Vec<String>,
    startable: BTreeSet<Inode>,
    files: BTreeSet<PathBuf>,
}

impl Programs {
    pub fn new(binaries: &[String], command: &Path, search: Search) -> Result<Self, Error> {
        let mut listed: Vec<_> =
            binaries.iter().flat_map(|name| search.all(name.as_ref())).collect();
        let mut entries = binaries.to_vec();
        if binaries.is_empty() {
            listed.push(command.to_owned());
            entries.push(search.entry(command));
        }
        let mut programs =
            Self { search, entries, startable: BTreeSet::new(), files: BTreeSet::new() };
        for program in &listed {
            programs.allow(program);
            if program.ends_with("git") {
                let folders =
                    GIT_FOLDERS.map(|folder| parent(&Trail::of(program).end).join(folder));
                let parts =
                    folders.iter().flat_map(|folder| GIT_PARTS.map(|part| folder.join(part)));
                parts.for_each(|part| programs.allow(&part));
            }
        }
        // Naming a script is as good as naming its interpreter and then the script.
        if programs.search.chain(command).last().is_some_and(|link| programs.has(&link.file)) {
            programs.allow(command);
        }
        if programs.has(command) {
            return Ok(programs);
        }
        let Denial { target, reason, allow_with, .. } = programs.denial(command, command);
        let fix = allow_with.map_or("name the program itself".to_owned(), |entry| {
            format!("`{entry}` in the manifest would allow it")
        });
        Err(Error::new(format!("{target} may not start: {reason}"), fix))
    }

    fn allow(&mut self, program: &Path) {
        let chain = self.search.chain(program);
        if chain.iter().any(|link| is_shell(&link.file) || is_loader(&link.file)) {
            return;
        }
        for Link { file, is_started } in chain.into_iter().filter(|link| is_program(&link.file)) {
            self.startable.extend(Inode::at(&file).filter(|_| is_started));
            self.files.extend(loader_of(&file).filter(|loader| is_loader(loader)));
            self.files.insert(file);
        }
    }

    fn has(&self, program: &Path) -> bool {
        Inode::at(program).is_some_and(|inode| self.startable.contains(&inode))
    }

    /// All that the kernel opens in order to start the allowed programs.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    pub fn judge(&self, held: &Held, view: &View) -> Outcome {
        let name = match (held.call, held.arguments) {
            (libc::SYS_execve, [path, ..]) => {
                Name { folder: libc::AT_FDCWD, address: Some(path), flags: 0 }
            }
            (_, [folder, path, _, _, flags, _]) => {
                Name { folder: folder as i32, address: Some(path), flags: flags as i32 }
            }
        };
        let (program, _) = name.resolve(held, view)?;
        rustix::fs::stat(&program)?;
        if self.has(&program) {
            return Ok(Answer::Proceed);
        }
        if !is_program(&program) {
            return Err(Errno::ACCESS);
        }
        let link = Name { flags: name.flags | libc::AT_SYMLINK_NOFOLLOW, ..name };
        let (named, _) = link.resolve(held, view)?;
        Ok(Answer::Deny(self.denial(&program, &named)))
    }

    fn denial(&self, program: &Path, named: &Path) -> Denial {
        let chain = self.search.chain(program);
        let (reason, allow_with) = if chain.iter().any(|link| is_shell(&link.file)) {
            ("the manifest allows no shell", Some("shell: true".to_owned()))
        } else if is_loader(program) || program.starts_with("/proc") {
            ("only a program's own file can be started", None)
        } else {
            let entries = [self.entries.join(", "), self.search.entry(named)].join(", ");
            ("it is not in `binaries`", Some(format!("binaries: [{entries}]")))
        };
        let target = named.display().to_string();
        Denial { kind: DenialKind::Program, target, reason: reason.to_owned(), allow_with }
    }
}

fn file_names(program: &Path) -> impl Iterator<Item = String> {
    Trail::of(program).names().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
}

fn is_shell(program: &Path) -> bool {
    file_names(program).any(|name| names_a_shell(&name))
}

fn is_loader(program: &Path) -> bool {
    file_names(program).last().is_some_and(|name| name.starts_with("ld-") && name.contains(".so"))
}

/// What follows a script's `#!`.
fn first_line(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(is_program(program).then_some(program)?)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    Some(String::from_utf8_lossy(line).into_owned())
}

/// The `PT_INTERP` of a 64-bit ELF file.
fn loader_of(program: &Path) -> Option<PathBuf> {
    let file = File::open(program).ok()?;
    let bytes = |at: u64, length: u64| {
        let mut bytes = vec![0; length.min(libc::PATH_MAX as u64) as usize];
        file.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    };
    let number = |at, length| {
        Some(bytes(at, length)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    bytes(0, 5).filter(|magic| magic == b"\x7fELF\x02")?;
    let (table, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    let mut headers = (0..count).map(|index| table.saturating_add(index * size));
    let header = headers.find(|&header| number(header, 4) == Some(libc::PT_INTERP.into()))?;
    let name = bytes(number(header + 8, 8)?, number(header + 32, 8)?)?;
    Some(OsStr::from_bytes(name.strip_suffix(&[0])?).into())
}
