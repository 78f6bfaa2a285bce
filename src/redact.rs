//! Keeps secrets out of the text that goes into the ledger, which can never be edited.

mod fields;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::OsString;
use std::sync::LazyLock;

use regex::{Captures, Regex};

pub use fields::{CONCEALED, named_secrets};

use crate::secret::Secret;

const REDACTED: &str = "[redacted]";
/// Shorter values, such as `true`, turn up in innocent text.
const SHORTEST_VALUE: usize = 6;
const SHORTEST_TOKEN: usize = 14;
const MAX_LINE_CHARS: usize = 4000;
/// How the name of a variable, an option or a header ends when its value is a secret.
const SECRET_NAMES: &str = "token|secret|pass|password|passwd|passphrase|key|credential|credentials|auth|authorization|cookie";
/// Words that end like such a name, and words that make a switch of one, as in `--no-auth`.
const LOOKALIKES: &str = "bypass|compass|monkey|hotkey";
const NEGATIONS: &str = "no|skip|without|disable";
/// A command, the short option that takes its password, and whether a blank may follow that.
const PASSWORD_OPTIONS: [(&str, &str, bool); 5] = [
    ("mysql", "-p", false),
    ("mariadb", "-p", false),
    ("sshpass", "-p", true),
    ("login", "-p", true),
    ("redis-cli", "-a", true),
];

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
        &innocent(),
        r"(://)[!-.0-~]+(@)",
        &format!(r"((?:Bearer|Basic|\B--?[a-z-]*{name}) +){value}"),
        &format!(r#"({name}["']?(?:=|: *)["']?(?:(?i:bearer|basic|token) +)?){value}"#),
    ])
});

/// This and each of `SHORT_OPTIONS` can look far ahead in vain. In one pattern with others, it would
/// do so again for each of their matches on the way, in quadratic time.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| any_of(&[r"(\B(?:-u|--user)[ =][!-9;-~]*:)[!-~]+"]));

/// A quoted value in such a place, which only a command that is one line of text has.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    let (name, value) = (format!(r"(?i:{SECRET_NAMES}|\B-u|\B--user)"), r#"(?u:'[^']*'|"[^"]*")"#);
    any_of(&[&innocent(), &format!("({name}(?:=| +)){value}")])
});

static SHORT_OPTIONS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let value = r#"(?u:'[^']*'|"[^"]*"|[^\s'";&|]+)"#;
    PASSWORD_OPTIONS.map(|(command, option, may_be_apart)| {
        // The class is what does not end a command: all but `&`, `;` and `|`.
        let gap = if may_be_apart { " *" } else { "" };
        any_of(&[&format!(r"(\b{command}[ -%'-:<-{{}}~]*? '?{option}{gap}){value}")])
    })
});

/// A name that leads no secret. It has no group, and comes first so that no other pattern takes it.
fn innocent() -> String {
    let switch = format!(r"(?:\B-+|\b)(?:{NEGATIONS})[-_]?(?:{SECRET_NAMES})");
    format!(r#"(?i:(?:\B-[a-z-]*)?(?:{LOOKALIKES})|{switch})["']?[ =:]"#)
}

#[expect(clippy::expect_used, reason = "the patterns are constant, and the tests compile them")]
fn any_of(patterns: &[&str]) -> Regex {
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("a valid pattern")
}

fn names_secret(word: &str) -> bool {
    SECRET_NAMES.split('|').any(|name| word.ends_with(name)) && !is_innocent(word)
}

fn is_innocent(word: &str) -> bool {
    let negated = NEGATIONS.split('|').find_map(|no| word.trim_start_matches('-').strip_prefix(no));
    let is_name =
        |rest: &str| SECRET_NAMES.split('|').any(|it| it == rest.trim_matches(['-', '_']));
    negated.is_some_and(is_name) || LOOKALIKES.split('|').any(|it| word.ends_with(it))
}

#[derive(Default)]
pub struct Redactor {
    /// Longest first, in case one holds another.
    values: Vec<Secret>,
    /// The values are secrets only by a proposer's word, which a reviewer is to know.
    is_told: bool,
}

impl Redactor {
    pub fn new(environment: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let mut redactor = Self::default();
        for (name, value) in environment {
            let name = name.to_string_lossy().to_ascii_lowercase();
            let value = value.to_string_lossy();
            // `SSH_AUTH_SOCK` and the like hold a path.
            if name.rsplit('_').take(2).any(names_secret) && !is_innocent(&name) && !is_path(&value)
            {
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
        let mark = if self.is_told { CONCEALED } else { REDACTED };
        let known = |text: String, value: &Secret| text.replace(value.expose(), mark);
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
        let mut awaited = None;
        let redact = |(before, argument): (Cow<str>, Cow<str>)| {
            if let Some((_, option, may_be_apart)) = awaited {
                if may_be_apart && before == option {
                    awaited = None;
                    return REDACTED.to_owned();
                }
                if argument.starts_with(option) && argument != option {
                    awaited = None;
                    return format!("{option}{REDACTED}");
                }
            }
            let program = argument.rsplit('/').next().unwrap_or_default();
            awaited = PASSWORD_OPTIONS.into_iter().find(|it| program.starts_with(it.0)).or(awaited);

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

    fn places(&self, text: &str, may_hide: impl Fn(&str) -> bool) -> String {
        let hide = |found: &Captures| {
            let (mut lead, end) = (String::new(), found.get(2).map_or("", |end| end.as_str()));
            found.expand("$1$3$4", &mut lead);
            let value = found[0].strip_circumfix(&lead, end);
            match !lead.is_empty() && value.is_none_or(&may_hide) {
                true => format!("{lead}{REDACTED}{end}"),
                false => found[0].to_owned(),
            }
        };
        let hide_all = |text: String, places: &Regex| places.replace_all(&text, hide).into_owned();
        let mut text = self.text(text);
        if PASSWORD_OPTIONS.iter().any(|(command, ..)| text.contains(command)) {
            text = SHORT_OPTIONS.iter().fold(text, hide_all);
        }
        [&*QUOTED, &PLACES, &LOGIN].into_iter().fold(text, hide_all)
    }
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
    fn a_line_loses_what_a_list_of_arguments_does() {
        for (line, expected) in [
            ("mysql -u me -pHunter2 db", "mysql -u me -p[redacted] db"),
            ("/bin/mysqldump -pHunter2", "/bin/mysqldump -p[redacted]"),
            ("sshpass -p abc ssh -p 22 h", "sshpass -p [redacted] ssh -p 22 h"),
            ("docker login -p abc", "docker login -p [redacted]"),
            ("go --no-auth --token abc", "go --no-auth --token [redacted]"),
            ("go --bypass-token abc", "go --bypass-token [redacted]"),
            ("go bypass=1,dbpass=abc", "go bypass=1,dbpass=[redacted]"),
            ("mysql -p db", "mysql -p db"),
            ("go --no-auth production --bypass all", "go --no-auth production --bypass all"),
        ] {
            assert_eq!(Redactor::default().line(line), expected);
            assert_eq!(recorded(&line.split(' ').collect::<Vec<_>>()), expected);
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
