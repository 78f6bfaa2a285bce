//! What has been found about a skill so far, and where.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::known;
use crate::manifest::{Endpoint, EnvName, PackagePath, Program, names_a_shell};

const MAX_NOTES: usize = 20;

/// Where a clue was found.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: &'a PackagePath,
    pub line: usize,
    /// The first line of the script or code block around it.
    pub passage: usize,
    /// How it shows, if the line alone would not make that plain.
    pub how: &'static str,
}

impl<'a> Origin<'a> {
    pub fn start(file: &'a PackagePath, line: usize) -> Self {
        Self { file, line, passage: line, how: "" }
    }

    pub fn at(self, line: usize) -> Self {
        Self { line, ..self }
    }

    pub fn by(self, how: &'static str) -> Self {
        Self { how, ..self }
    }
}

impl Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = if self.how.is_empty() { "" } else { ", " };
        write!(f, "{:.100}:{}{comma}{}", self.file, self.line, self.how)
    }
}

/// How sure it is that the skill needs a thing. The stronger clue wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Mentioned,
    Used,
    /// The author says that the skill works without it, although its code reads it.
    Optional,
    Required,
}

pub struct Found {
    pub need: Need,
    pub origin: String,
    /// The scripts and code blocks that use it.
    pub passages: BTreeSet<(PackagePath, usize)>,
}

impl Found {
    pub fn is_needed(&self) -> bool {
        matches!(self.need, Need::Used | Need::Required)
    }
}

#[derive(Default)]
pub struct Clues {
    pub variables: BTreeMap<EnvName, Found>,
    /// Variables that hold a credential, whatever their names suggest.
    pub credentials: BTreeSet<EnvName>,
    pub hosts: BTreeMap<Endpoint, Found>,
    pub programs: BTreeMap<Program, Found>,
    pub shell: Option<String>,
    /// Protected files, by name.
    pub read: BTreeMap<String, Found>,
    pub written: BTreeMap<String, Found>,
    pub command: Option<Vec<String>>,
    pub notes: Vec<String>,
}

pub fn record<K: Ord>(found: &mut BTreeMap<K, Found>, key: K, need: Need, origin: Origin) {
    let fresh = || Found { need, origin: origin.to_string(), passages: BTreeSet::new() };
    let entry = found.entry(key).or_insert_with(fresh);
    if need > entry.need {
        (entry.need, entry.origin) = (need, origin.to_string());
    }
    if need == Need::Used {
        entry.passages.insert((origin.file.clone(), origin.passage));
    }
}

impl Clues {
    pub fn variable(&mut self, name: &str, need: Need, origin: Origin) {
        match name.parse::<EnvName>() {
            Ok(name) if name.as_str() == "VAULT_TOKEN" => {
                self.note("it calls Vault itself: list the paths under `credentials.vault`");
            }
            Ok(name) if !name.is_reserved() => record(&mut self.variables, name, need, origin),
            _ => {}
        }
    }

    pub fn host(&mut self, host: &str, need: Need, origin: Origin) {
        let name = host.split(':').next().unwrap_or(host).to_ascii_lowercase();
        if known::NAMESPACES.has(&name) {
            return;
        }
        match host.parse::<Endpoint>() {
            Ok(endpoint) if name.contains('.') => {
                let need = if known::is_placeholder(&name) { Need::Mentioned } else { need };
                record(&mut self.hosts, endpoint, need, origin);
            }
            Err(_) if need != Need::Mentioned && known::is_local_or_numeric(&name) => {
                self.note(format_args!(
                    "{name:.64} cannot be allowed: give the service a name, and map it with `run --resolve`"
                ));
            }
            _ => {}
        }
    }

    pub fn program(&mut self, name: &str, need: Need, origin: Origin) {
        if names_a_shell(name) {
            self.needs_shell(if origin.how.is_empty() {
                origin.by("starts a shell")
            } else {
                origin
            });
        } else if let Ok(program) = name.parse()
            && !name.contains('/')
        {
            record(&mut self.programs, program, need, origin);
        }
    }

    pub fn needs_shell(&mut self, origin: Origin) {
        self.shell.get_or_insert_with(|| origin.to_string());
    }

    pub fn note(&mut self, note: impl Display) {
        let note = note.to_string();
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn is_secret(&self, name: &EnvName) -> bool {
        self.credentials.contains(name) || known::sounds_secret(name.as_str())
    }
}
