//! Keeps secrets out of the text that goes into the ledger, which can never be edited.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::secret::Secret;

const REDACTED: &str = "[redacted]";
/// Shorter values, such as `true`, turn up in innocent text.
const SHORTEST_VALUE: usize = 6;
const SHORTEST_TOKEN: usize = 14;
const MAX_LINE_CHARS: usize = 4000;
/// How the name of a variable, an option or a header ends when its value is a secret.
const SECRET_NAMES: &str = "token|secret|pass|password|passwd|passphrase|key|credential|credentials|auth|authorization|cookie";

/// Vault's and OpenBao's tokens, our keys, and those of well-known services.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    any_of(&[
        r"(?:hv[sbr]\.|skk_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-)[\w-]{10,}",
        r"\b(?:[sbr]\.[0-9A-Za-z]{24}|(?:sk[-_]|AKIA|AIza|eyJ)[\w-]{16})[\w.-]*",
    ])
});

/// Places in a command where a secret goes. The second group follows it, and the others lead it.
static PLACES: LazyLock<Regex> = LazyLock::new(|| {
    let (name, value) = (format!("(?i:{SECRET_NAMES})"), r#"[!#-%(-:<-~]+"#);
    any_of(&[
        r"(://)[!-.0-~]+(@)",
        r"((?:^| )(?:-u|--user)[ =][!-9;-~]*:)[!-~]+",
        &format!(r"((?:Bearer|Basic|(?:^| )--?[a-z-]*{name}) +){value}"),
        &format!(r#"({name}["']?(?:=|: *)["']?(?:(?i:bearer|basic|token) +)?){value}"#),
    ])
});

/// A quoted value in such a place, which only a command that is one line of text has.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    let (name, value) = (format!("(?i:{SECRET_NAMES}| -u| --user)"), r#"(?u:'[^']*'|"[^"]*")"#);
    any_of(&[&format!("({name}(?:=| +)){value}")])
});

#[expect(clippy::expect_used, reason = "the patterns are constant, and the tests compile them")]
fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("a valid pattern")
}

fn names_secret(word: &str) -> bool {
    SECRET_NAMES.split('|').any(|name| word.ends_with(name))
}

#[derive(Default)]
pub struct Redactor {
    /// Longest first, in case one holds another.
    values: Vec<Secret>,
}

impl Redactor {
    pub fn new(environment: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let mut redactor = Self::default();
        for (name, value) in environment {
            let name = name.to_string_lossy().to_ascii_lowercase();
            let value = value.to_string_lossy();
            // `SSH_AUTH_SOCK` and the like hold a path.
            if name.rsplit('_').take(2).any(names_secret) && !is_path(&value) {
                redactor.learn(value.into_owned().into());
            }
        }
        redactor
    }

    pub fn learn(&mut self, value: Secret) {
        let value = value.expose().trim();
        if value.len() >= SHORTEST_VALUE && !self.values.iter().any(|old| old.expose() == value) {
            self.values.push(value.to_owned().into());
            self.values.sort_by_key(|value| Reverse(value.expose().len()));
        }
    }

    /// Takes out known values and whatever has the shape of a token.
    pub fn text(&self, text: &str) -> String {
        let known = |text: String, value: &Secret| text.replace(value.expose(), REDACTED);
        let text = self.values.iter().fold(text.to_owned(), known);
        // Most commands need neither pattern, and compiling them would slow every start.
        let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c));
        if words.all(|word| word.len() < SHORTEST_TOKEN) {
            return text;
        }
        TOKENS.replace_all(&text, REDACTED).into_owned()
    }

    /// Also takes out whatever stands where a secret would.
    pub fn command(&self, command: &[OsString]) -> Vec<String> {
        let arguments = command.iter().map(|argument| argument.to_string_lossy());
        let before = std::iter::once("".into()).chain(arguments.clone());
        let redact = |(before, argument): (Cow<str>, Cow<str>)| {
            let is_login = matches!(&*before, "-u" | "--user") && argument.contains(':');
            let is_secret_option = before.starts_with('-')
                && !before.contains('=')
                && names_secret(&before.to_ascii_lowercase());
            if is_login || is_secret_option && !argument.starts_with("--") {
                return REDACTED.to_owned();
            }
            if !argument.contains([' ', '=', ':']) {
                return self.text(&argument);
            }
            self.places(&argument, |_| true)
        };
        before.zip(arguments).map(redact).collect()
    }

    /// The same for a command that is one line of text, and cut short for the ledger.
    pub fn line(&self, line: &str) -> String {
        self.places(line, |_| true).chars().take(MAX_LINE_CHARS).collect()
    }

    /// What a reviewer may see of a tool's arguments. Inside a text, only a plain word is taken
    /// out: anything more could be a command, an option or a host that poses as a password.
    pub fn for_review(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        let field = |(name, value): (&String, _)| (self.text(name), self.field(name, value));
        fields.iter().map(field).collect()
    }

    fn field(&self, name: &str, value: &Value) -> Value {
        let folded = name.to_ascii_lowercase();
        // Most keys, such as an `issue_key`, are what a reviewer most needs to see.
        let is_secret = match folded.strip_suffix("key") {
            Some(kind) => ["api", "secret", "private", "access"].iter().any(|it| kind.contains(it)),
            None => names_secret(&folded),
        };
        match value {
            Value::String(_) | Value::Number(_) if is_secret => REDACTED.into(),
            Value::String(text) => self.places(text, is_plain_word).into(),
            Value::Array(items) => items.iter().map(|item| self.field(name, item)).collect(),
            Value::Object(fields) => self.for_review(fields).into(),
            other => other.clone(),
        }
    }

    fn places(&self, text: &str, may_hide: impl Fn(&str) -> bool) -> String {
        let hide = |found: &Captures| {
            let (mut lead, end) = (String::new(), found.get(2).map_or("", |end| end.as_str()));
            found.expand("$1$3$4$5", &mut lead);
            let value = found[0].strip_prefix(&lead).and_then(|rest| rest.strip_suffix(end));
            match value.is_none_or(&may_hide) {
                true => format!("{lead}{REDACTED}{end}"),
                false => found[0].to_owned(),
            }
        };
        PLACES.replace_all(&QUOTED.replace_all(&self.text(text), hide), hide).into_owned()
    }

    /// The known values that are anywhere in `fields`.
    pub fn found_in(&self, fields: &Map<String, Value>) -> Vec<Secret> {
        fn holds(value: &Value, secret: &str) -> bool {
            match value {
                Value::String(text) => text.contains(secret),
                Value::Array(items) => items.iter().any(|item| holds(item, secret)),
                Value::Object(fields) => fields.values().any(|field| holds(field, secret)),
                _ => false,
            }
        }
        let is_found = |secret: &&Secret| fields.values().any(|it| holds(it, secret.expose()));
        self.values.iter().filter(is_found).cloned().collect()
    }
}

fn is_plain_word(value: &str) -> bool {
    let word = value.trim_matches(['"', '\'']);
    !word.starts_with('-')
        && word.chars().all(|c| c.is_alphanumeric() || "_-./+=:~%!^,@".contains(c))
}

fn is_path(value: &str) -> bool {
    value.starts_with('/') && std::path::Path::new(value).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(command: &[&str]) -> String {
        let environment =
            [("MY_API_KEY", "from-the-caller"), ("SSH_AUTH_SOCK", "/usr/bin"), ("LANG", "C.UTF-8")];
        let redactor = Redactor::new(environment.map(|(n, v)| (n.into(), v.into())).into_iter());
        redactor.command(&command.iter().map(OsString::from).collect::<Vec<_>>()).join(" ")
    }

    #[test]
    fn secrets_are_left_out() {
        let vault_token = format!("hvs.{}", "A".repeat(90));
        let old_vault_token = format!("s.{}", "a".repeat(24));
        let key = format!("x=skk_{}", "0".repeat(64));
        for (command, expected) in [
            (&["vault", "login", &vault_token][..], "vault login [redacted]"),
            (&["echo", &old_vault_token, &key], "echo [redacted] x=[redacted]"),
            (&["echo", "hvs.0123456789"], "echo [redacted]"),
            (&["sh", "-c", "go from-the-caller"], "sh -c go [redacted]"),
            (&["tool", "--api-key", "a b", "x"], "tool --api-key [redacted] x"),
            (&["tool", "--password=abc"], "tool --password=[redacted]"),
            (&["sh", "-c", "tool --token abc; ls"], "sh -c tool --token [redacted]; ls"),
            (&["-H", "Authorization: Bearer abc"], "-H Authorization: Bearer [redacted]"),
            (&["curl", "-u", "me:abc"], "curl -u [redacted]"),
            (&["sh", "-c", "curl -u me:abc x"], "sh -c curl -u me:[redacted] x"),
            (
                &["https://me:abc@h.test/?key=abc&q=1"],
                "https://[redacted]@h.test/?key=[redacted]&q=1",
            ),
            (&[r#"{"secret": "abc"}"#], r#"{"secret": "[redacted]"}"#),
        ] {
            assert_eq!(recorded(command), expected);
        }
    }

    #[test]
    fn nothing_hides_from_a_reviewer_as_a_secret() {
        let shown = |text: &str| Redactor::default().field("command", &text.into());
        assert_eq!(
            shown("go --token 'a1' https://me:a2@h.test"),
            "go --token [redacted] https://[redacted]@h.test"
        );
        for text in [
            "go --token $(evil)",
            "go --no-auth --force",
            "go --note 'token ' --force ''",
            "https://evil.test#@good.test",
        ] {
            assert_eq!(shown(text), text);
        }
        assert_eq!(Redactor::default().line("go --password 'a $b'"), "go --password [redacted]");
    }

    #[test]
    fn ordinary_commands_are_kept() {
        for command in [
            &["/usr/bin/python3", "-u", "task-runner-for-everything.py", "C.UTF-8"][..],
            &["vault", "kv", "get", "-field", "key", "secret/skills/git/api"],
            &["curl", "https://api.test:8443/@scope/name"],
        ] {
            assert_eq!(recorded(command), command.join(" "));
        }
    }
}
