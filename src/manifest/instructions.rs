//! `SKILL.md`, as people write it. Nothing in it grants anything, so its faults are only warnings.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::tree::{Documents, Node};
use super::{Diagnostic, PackagePath, SkillId, Snapshot, pattern, plain_lines};

const MAX_FRONT_MATTER_BYTES: usize = 256 * 1024;
const MAX_FLAGGED_COMMANDS: usize = 20;

pub struct Instructions<'a> {
    pub path: &'a PackagePath,
    /// Of the file, in bytes.
    pub size: usize,
    /// With no byte-order mark or no-break space, and with line feeds as line ends.
    text: String,
    /// Where the body begins; zero if there is no front matter.
    body: usize,
}

/// One top-level key of the front matter.
pub struct Entry<'a> {
    pub line: usize,
    pub key: &'a str,
    /// All from the colon up to the next key.
    pub value: &'a str,
}

pub(super) fn is_instructions(path: &PackagePath) -> bool {
    path.as_str().eq_ignore_ascii_case("SKILL.md")
}

impl<'a> Instructions<'a> {
    /// A folder can hold both `SKILL.md` and `skill.md`, and hosts differ in which they read.
    pub fn all_in(snapshot: &'a Snapshot) -> impl Iterator<Item = Self> {
        static FRONT_MATTER: LazyLock<Regex> =
            pattern!(r"(?s)\A\s*---[ \t]*\n(?:.*?\n)??[ \t]*(?:---|\.\.\.)[ \t]*(?:\n|\z)");
        snapshot.files.iter().filter(|file| is_instructions(&file.path)).map(|file| {
            let text = plain_lines(&String::from_utf8_lossy(&file.bytes)).replace('\u{a0}', " ");
            let body = FRONT_MATTER.find(&text).map_or(0, |found| found.end());
            Self { path: &file.path, size: file.bytes.len(), text, body }
        })
    }

    fn front_matter(&self) -> &str {
        &self.text[..self.body]
    }

    /// The lines after the front matter, with their numbers.
    pub fn body(&self) -> impl Iterator<Item = (usize, &str)> {
        (self.front_matter().lines().count() + 1..).zip(self.text[self.body..].lines())
    }

    /// Each key stands alone, so that a stray colon in one value spoils no other.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        static KEY: LazyLock<Regex> = pattern!(r"(?m)^(?:([A-Za-z][\w-]*)[ \t]*:|---|\.\.\.)");
        let text = self.front_matter();
        let text = &text[..text.floor_char_boundary(MAX_FRONT_MATTER_BYTES)];
        let mut keys = KEY.captures_iter(text).peekable();
        let (mut entries, mut line, mut counted) = (Vec::new(), 1, 0);
        while let Some(found) = keys.next() {
            let span = found.get_match().range();
            line += text[counted..span.start].matches('\n').count();
            counted = span.start;
            let end = keys.peek().map_or(text.len(), |next| next.get_match().start());
            let value = &text[span.end..end];
            entries.extend(found.get(1).map(|key| Entry { line, key: key.as_str(), value }));
        }
        entries
    }

    /// What the agent's host would run by itself, outside any sandbox, and on which line.
    fn host_commands(&self) -> impl Iterator<Item = (usize, &'static str)> {
        static HOOKS: LazyLock<Regex> = pattern!(r#"(?:^|[{,?])\s*["']?hooks["']?\s*(?::|$)"#);
        static INLINE: LazyLock<Regex> = pattern!(r"(?:^|[^`\w])!`(?:[^`]|$)|(?:```|~~~)\s*!");
        let hooks = (1..).zip(self.front_matter().lines());
        let hooks = hooks.filter(|(_, line)| HOOKS.is_match(line));
        let inline = self.body().filter(|(_, line)| INLINE.is_match(line));
        (hooks.map(|(number, _)| (number, "`hooks` in the front matter")))
            .chain(inline.map(|(number, _)| (number, "an inline `!` command")))
    }

    fn fault(&self, id: &SkillId) -> Option<String> {
        if self.text.contains('\0') {
            return Some("it is not UTF-8 text, so it cannot be read; save it as UTF-8".to_owned());
        }
        let front_matter = self.front_matter();
        if front_matter.is_empty() {
            return Some("it has no front matter".to_owned());
        }
        let head = &front_matter[..front_matter.floor_char_boundary(MAX_FRONT_MATTER_BYTES)];
        let Ok(root) = Documents::of(head).next_document() else {
            let message =
                "its front matter is not plain YAML; put quotes around values that hold `: `";
            return Some(message.to_owned());
        };
        match root.as_ref().and_then(|root| root.get("name")).and_then(Node::text) {
            Some(name) if name == id.as_str() => None,
            Some(name) => Some(format!(
                "it names the skill `{name}`, but the ID is `{id}`, from the folder or --id"
            )),
            None => Some("its front matter has no `name`".to_owned()),
        }
    }

    /// What is odd or dangerous about the instructions of the skill in `folder`.
    pub fn warnings(folder: &Path, snapshot: &'a Snapshot, id: &SkillId) -> Vec<Diagnostic> {
        let mut all = Self::all_in(snapshot).peekable();
        if all.peek().is_none() {
            return vec![Diagnostic::in_file(folder.display(), "the folder has no SKILL.md")];
        }
        let mut warnings = Vec::new();
        for instructions in all {
            let file = folder.join(instructions.path.as_str());
            let warn = |message| Diagnostic::in_file(file.display(), message);
            warnings.extend(instructions.fault(id).map(warn));
            for (line, what) in instructions.host_commands().take(MAX_FLAGGED_COMMANDS) {
                let mut warning = warn(format!(
                    "the agent's host runs {what} itself, outside the sandbox; remove it, or read \
                     it as code that has all of the agent's rights"
                ));
                warning.line = Some(line);
                warnings.push(warning);
            }
        }
        warnings
    }
}

impl Entry<'_> {
    /// The value as a tree, if it is YAML once the usual slips are mended.
    pub fn parse(&self) -> Option<Node> {
        static STRAY_COLON: LazyLock<Regex> =
            pattern!(r#"(?m)^( *(?:- )?[\w-]+: +)([^\s"'\[{|>#].*:(?: .*)?)$"#);
        let quote = |line: &Captures| format!("{}{}", &line[1], serde_json::json!(line[2]));
        Node::parse(self.value).or_else(|| {
            let spaced = self.value.replace('\t', "  ");
            Node::parse(&STRAY_COLON.replace_all(&spaced, quote))
        })
    }
}
