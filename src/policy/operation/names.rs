//! What the name of an argument says that it holds.

use crate::text::fold_case;

const PATH_ENDINGS: [&str; 6] = ["path", "file", "dir", "directory", "folder", "cwd"];
/// Words that end like a path or a URL, and are neither.
const LOOKALIKES: [&str; 5] = ["xpath", "jsonpath", "jmespath", "redir", "curl"];
/// A path for one tool, and an environment or a language for the next.
const VAGUE_NAMES: [&str; 6] = ["target", "source", "src", "destination", "dest", "dst"];
/// A URL for one tool, and an ID for the next.
const VAGUE_URL_ENDINGS: [&str; 5] = ["uri", "href", "link", "endpoint", "webhook"];

/// The last word of a name, in the singular: `dir` for `outputDirs`, `logfile` for `logfile_name`.
pub struct Noun(String);

impl Noun {
    pub fn of(name: &str) -> Self {
        let (mut spaced, mut after_lowercase) = (String::new(), false);
        for c in name.chars() {
            if after_lowercase && c.is_uppercase() {
                spaced.push(' ');
            }
            spaced.push(c);
            after_lowercase = c.is_lowercase();
        }
        let spaced = fold_case(&spaced);
        let is_gap = |c: char| !c.is_alphabetic();
        let words = singular(spaced.trim_end_matches(is_gap));
        let file = words.strip_suffix("name").map(|rest| rest.trim_end_matches(is_gap));
        let words = file.filter(|rest| rest.ends_with("file")).unwrap_or(&words);
        Self(words.rsplit(is_gap).next().unwrap_or_default().into())
    }

    pub fn is_path(&self) -> bool {
        self.ends_in(&PATH_ENDINGS) && !self.0.ends_with("profile")
    }

    pub fn is_url(&self, value: &str) -> bool {
        let is_web = || url::Url::parse(value).is_ok_and(|it| it.scheme().starts_with("http"));
        self.ends_in(&["url"]) || self.ends_in(&VAGUE_URL_ENDINGS) && is_web()
    }

    fn ends_in(&self, endings: &[&str]) -> bool {
        endings.iter().any(|it| self.0.ends_with(it)) && !LOOKALIKES.contains(&self.0.as_str())
    }
}

pub fn is_vague(name: &str) -> bool {
    VAGUE_NAMES.contains(&singular(&fold_case(name)).as_str())
}

fn singular(word: &str) -> String {
    match word.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => word.trim_suffix('s').into(),
    }
}
