//! Drafts a manifest from a skill's own text, without running any of it.
//!
//! All here is a guess for a person to read. It decides nothing: a draft is checked and reviewed
//! like any manifest, so a skill that hides what it needs only goes without.

mod clues;
mod code;
mod front_matter;
mod known;
mod markdown;
mod protected;
mod render;
mod script;
mod shell;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::manifest::{EnvName, Instructions, PackagePath, Rules, SkillId, Snapshot, VaultPath};
use clues::Clues;
use code::Language;

pub struct Draft {
    /// The manifest, with a comment on where each line came from.
    pub text: String,
    pub secrets: Vec<DraftedSecret>,
    /// What the draft could not settle.
    pub notes: Vec<String>,
    /// A command that runs the skill, if one was found.
    pub command: Option<Vec<String>>,
}

#[derive(Serialize)]
pub struct DraftedSecret {
    pub env: EnvName,
    pub path: VaultPath,
    pub field: &'static str,
}

impl Draft {
    /// Whether a file can say anything about the skill's needs. Its dependencies and tests name
    /// hosts and keys that it never uses.
    pub fn reads(path: &PackagePath) -> bool {
        let (folders, name) = path.as_str().rsplit_once('/').unwrap_or(("", path.as_str()));
        let is_aside = |folder: &str| folder.starts_with('.') || known::ASIDE.has(folder);
        let is_test = name.starts_with("test_") || name.contains(".test.");
        let may_be_code =
            name.rsplit_once('.').is_none_or(|(_, end)| Language::named(end).is_some());
        !folders.split('/').any(is_aside)
            && !is_test
            && (may_be_code || path.as_str().eq_ignore_ascii_case("SKILL.md"))
    }

    pub fn of(id: &SkillId, snapshot: &Snapshot, rules: &Rules) -> Self {
        let mut clues = Clues::default();
        let instructions: Vec<_> =
            Instructions::all_in(snapshot).filter(|it| clues.can_read(it.path, it.size)).collect();
        instructions.iter().for_each(|it| clues.read_front_matter(it));
        clues.read_scripts(snapshot, &instructions);
        instructions.iter().for_each(|it| clues.read_markdown(it));
        render::draft(id, clues, rules)
    }
}
