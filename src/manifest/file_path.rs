//! The files and folders that a manifest can name.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::names::is_made_of;
use super::refuse;
use crate::text::{Invalid, is_invisible, parsed_string, serde_as_text};

const WORKSPACE: &str = "${WORKSPACE}";

/// The protected resources that every broker knows, and their usual files in the workspace.
const STANDARD_RESOURCES: [(&str, &str); 3] = [
    ("agent.identity.agents_config", "AGENTS.md"),
    ("agent.identity.soul", "SOUL.md"),
    ("agent.memory.primary", "MEMORY.md"),
];

/// What the agent's host or git obeys unasked, outside any sandbox. A manifest's hash keeps these as
/// they are written, by ID or by file.
const HOST_RESOURCES: [(&str, &str); 5] = [
    ("claude.instructions", "CLAUDE.md"),
    ("claude.local_instructions", "CLAUDE.local.md"),
    ("claude.mcp_servers", ".mcp.json"),
    ("claude.settings", ".claude"),
    // All of it: the index, `HEAD` and several other files can each lead git to other settings.
    ("git.repository", ".git"),
];

parsed_string! {
    /// Names a file that shapes the agent itself, wherever the operator keeps it.
    ProtectedId
}

impl ProtectedId {
    pub(super) fn standard() -> impl Iterator<Item = (Self, FilePath)> {
        let resource =
            |(id, file): (&str, &str)| (Self(id.into()), FilePath::Workspace(file.into()));
        STANDARD_RESOURCES.into_iter().chain(HOST_RESOURCES).map(resource)
    }

    fn of_file(name: &str) -> Option<Self> {
        let (id, _) = STANDARD_RESOURCES.iter().find(|(_, file)| *file == name)?;
        Some(Self((*id).to_owned()))
    }
}

impl FromStr for ProtectedId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_id = text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.contains('.')
            && !text.contains(char::is_uppercase)
            && text.split('.').all(|word| is_made_of(word, "_-", 64));
        if !is_id {
            refuse!(
                "`{text}` is not a protected ID; use dotted words, as in `agent.memory.primary`"
            );
        }
        Ok(Self(text.to_owned()))
    }
}

/// No path has a `.`, `..` or empty part. The variants are in the order of their written forms.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FilePath {
    /// Relative to the workspace; empty for the workspace itself.
    Workspace(String),
    /// Begins with `/`, and is not the root.
    Absolute(String),
    Protected(ProtectedId),
    /// Relative to the skill's private home; empty for the home itself.
    Home(String),
}

serde_as_text!(FilePath);

impl FilePath {
    /// Whether `other` is this path or lies below it.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Workspace(outer), Self::Workspace(inner))
            | (Self::Absolute(outer), Self::Absolute(inner))
            | (Self::Home(outer), Self::Home(inner)) => Path::new(inner).starts_with(outer),
            _ => self == other,
        }
    }

    /// Reads a path as a place, without taking the standard protected files for their IDs.
    pub(super) fn place(text: &str) -> Result<Self, Invalid> {
        let below =
            |root: &str| text.strip_prefix(root).filter(|r| r.is_empty() || r.starts_with('/'));
        if let Some(rest) = below(WORKSPACE) {
            return Ok(Self::Workspace(clean(text, rest)?));
        }
        if let Some(rest) = below("~") {
            return Ok(Self::Home(clean(text, rest)?));
        }
        if text.starts_with(['$', '~']) {
            refuse!("`{text}` has an unknown root; begin with `{WORKSPACE}/`, `~/` or `/`");
        }
        match (text.starts_with('/'), clean(text, text)?) {
            (true, path) if path.is_empty() => {
                refuse!("`{text}` is the whole file system; name the folders that the skill needs")
            }
            (true, path) => Ok(Self::Absolute(format!("/{path}"))),
            (false, path) => {
                refuse!("`{text}` is a relative path; write `{}`", Self::Workspace(path))
            }
        }
    }
}

fn clean(whole: &str, path: &str) -> Result<String, Invalid> {
    if path.contains(['*', '?', '[', ']', '{', '}', '$']) {
        refuse!("`{whole}` holds a glob or a variable; name a folder, which covers all below it");
    }
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let ends_in_space = parts.last().is_some_and(|name| name.ends_with(char::is_whitespace));
    if path.contains(|c| is_invisible(c) || c == '\\') || ends_in_space {
        refuse!("`{whole}` holds a backslash, an invisible character or a final space; remove it");
    }
    if path.len() > 1024 {
        refuse!("`{whole:.80}…` is over 1024 bytes long; name a folder above it");
    }
    if parts.contains(&"..") {
        refuse!("`{whole}` holds `..`; name the place directly");
    }
    Ok(parts.join("/"))
}

impl FromStr for FilePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(id) = ProtectedId::of_file(text).or_else(|| text.parse().ok()) {
            return Ok(Self::Protected(id));
        }
        let place = Self::place(text)?;
        let id = if let Self::Workspace(file) = &place { ProtectedId::of_file(file) } else { None };
        Ok(id.map_or(place, Self::Protected))
    }
}

impl fmt::Display for FilePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (root, rest) = match self {
            Self::Workspace(rest) => (WORKSPACE, rest.as_str()),
            Self::Home(rest) => ("~", rest.as_str()),
            Self::Absolute(path) => (path.as_str(), ""),
            Self::Protected(id) => (id.as_str(), ""),
        };
        if rest.is_empty() { f.write_str(root) } else { write!(f, "{root}/{rest}") }
    }
}
