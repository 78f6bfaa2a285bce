//! Which files are scripts, what starts each, and which one runs the skill.

use std::collections::HashMap;

use super::clues::{Clues, Need, Origin};
use super::code::Language;
use crate::manifest::{
    Instructions, PackagePath, Snapshot, SnapshotFile, names_a_shell, plain_lines,
};

/// Larger files are bundles or data.
const MAX_SCANNED_BYTES: usize = 1024 * 1024;

struct Script<'a> {
    path: &'a PackagePath,
    text: String,
    language: Language,
    /// The program and its arguments. Empty if that is unknown.
    interpreter: Vec<String>,
}

impl<'a> Script<'a> {
    fn of(file: &'a SnapshotFile) -> Option<Self> {
        let head = file.bytes.get(..MAX_SCANNED_BYTES).unwrap_or(&file.bytes);
        let text = plain_lines(&String::from_utf8_lossy(head));
        let named = shebang(&text);
        let by_extension =
            file.path.as_str().rsplit_once('.').and_then(|(_, end)| Language::named(end));
        let (language, interpreter) = match (named.first(), by_extension) {
            (Some(name), _) if names_a_shell(name) => (Language::Shell, named),
            (Some(_), _) => (Language::Other { interpreter: None }, named),
            (None, Some(language @ Language::Other { interpreter })) => {
                (language, Vec::from_iter(interpreter))
            }
            (None, language) => (language?, vec!["bash"]),
        };
        let interpreter = interpreter.into_iter().map(str::to_owned).collect();
        Some(Self { path: &file.path, text, language, interpreter })
    }

    fn is_meant_to_be_run(&self) -> bool {
        let marks = ["__main__", "require.main", "import.meta.main"];
        self.text.starts_with("#!") || marks.iter().any(|mark| self.text.contains(mark))
    }
}

/// The program that a `#!` line names, then its arguments.
fn shebang(text: &str) -> Vec<&str> {
    let line = text.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    let is_for_env =
        |word: &&str| name(word) == "env" || word.starts_with('-') || word.contains('=');
    let mut words = line.split_whitespace().skip_while(is_for_env);
    words.next().map(name).into_iter().chain(words).collect()
}

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The file names in the instructions, each with the first line that has it.
fn mentions(all: &[Instructions]) -> HashMap<String, usize> {
    let mut mentions = HashMap::new();
    for instructions in all {
        for (number, line) in instructions.body() {
            let words = line.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
            for path in words.map(|word| word.trim_end_matches('.')) {
                if path.contains(['.', '/']) {
                    mentions.entry(name(path).to_owned()).or_insert(number);
                }
            }
        }
    }
    mentions
}

impl Clues {
    /// Notes a file that is too large.
    pub(super) fn can_read(&mut self, path: &PackagePath, size: usize) -> bool {
        if size > MAX_SCANNED_BYTES {
            self.note(format_args!("{path} is over 1 MB and was not read"));
        }
        size <= MAX_SCANNED_BYTES
    }

    pub(super) fn read_scripts(&mut self, snapshot: &Snapshot, instructions: &[Instructions]) {
        let (mentions, mut commands) = (mentions(instructions), Vec::new());
        for file in &snapshot.files {
            let Some(script) = Script::of(file) else { continue };
            if !self.can_read(&file.path, file.bytes.len()) {
                continue;
            }
            let (origin, name) = (Origin::start(script.path, 1), name(script.path.as_str()));
            if let Some(program) = script.interpreter.first() {
                self.program(program, Need::Used, origin.by("its interpreter"));
                let mention = mentions.get(name);
                let rank = (mention.is_none(), !script.is_meant_to_be_run(), mention);
                let mut command = script.interpreter.clone();
                command.push(format!("$SKILL_DIR/{}", script.path));
                commands.extend((name != "__init__.py").then_some((rank, command)));
            }
            self.read_code(script.language, &script.text, origin);
        }
        self.command = commands.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, words)| words);
    }
}
