//! The agent's own files in code: which are only named, and which are written.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::clues::{Clues, Need, Origin, record};
use super::code::{located, only_group};
use crate::manifest::pattern;

static FILE: LazyLock<Regex> = pattern!(r"\b(?:SOUL|MEMORY|AGENTS)\.md\b");

/// In this and in `REDIRECT`, the group that matches is what is written to.
static WRITE: LazyLock<Regex> = pattern!(
    r#"(?x)
      \bopen(?:Sync)?\( ((?:[^(),] | \((?:[^()]|\([^()]*\))*\))*) ,\s* (?:mode\s*=\s*)? ["'](?:[wax]|rb?\+)
    | (?:(?:[wW]rite|append)(?:Text)?File(?:Sync)? | File\.write | file_put_contents)\(
        ((?:[^(),] | \((?:[^()]|\([^()]*\))*\))*)
    | ((?:[\w.] | \((?:[^()]|\([^()]*\))*\))+)
        \.(?:write_text\( | write_bytes\( | open\(\s* (?:mode\s*=\s*)? ["'][wax])"#
);
static REDIRECT: LazyLock<Regex> = pattern!(r">+[ \t]*([^\s;|]+)|\btee\b([^|;<\n]*)");

impl Clues {
    pub(super) fn find_protected_files(&mut self, code: &str, is_shell: bool, origin: Origin) {
        static ASSIGNMENT: LazyLock<Regex> =
            pattern!(r"(?m)^[^=(\n]*?([\w.]+)[ \t]*(?::[^=\n]*)?=([^=\n].*)");
        static NO_LONGER_ITS_PATH: LazyLock<Regex> =
            pattern!(r"\b(?:read\w*|open|cat|dirname|parent)\b");
        if !FILE.is_match(code) {
            return;
        }
        for (origin, file) in located(&FILE, code, origin) {
            record(&mut self.read, file[0].to_owned(), Need::Used, origin);
        }
        let mut writes = Vec::from_iter(located(&WRITE, code, origin));
        if is_shell {
            writes.extend(located(&REDIRECT, code, origin));
        }
        writes.sort_by_key(|(origin, _)| origin.line);
        let mut assignments = located(&ASSIGNMENT, code, origin).peekable();
        let mut holders = HashMap::new();
        for (origin, write) in writes {
            while let Some((_, set)) = assignments.next_if(|(at, _)| at.line <= origin.line) {
                let value = set.get(2).map_or("", |value| value.as_str());
                match file_in(value, &holders).filter(|_| !NO_LONGER_ITS_PATH.is_match(value)) {
                    Some(file) => holders.insert(only_group(&set), file),
                    None => holders.remove(only_group(&set)),
                };
            }
            if let Some(file) = file_in(only_group(&write), &holders) {
                record(&mut self.written, file.to_owned(), Need::Used, origin);
            }
        }
    }
}

/// The protected file that an expression names, itself or by a variable that holds its path.
fn file_in<'a>(expression: &'a str, holders: &HashMap<&str, &'a str>) -> Option<&'a str> {
    let mut names = expression.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    let named = FILE.find(expression).map(|file| file.as_str());
    named.or_else(|| names.find_map(|name| holders.get(name).copied()))
}
