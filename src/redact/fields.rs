//! Secrets in a call's arguments and state, of which a reviewer must see all the rest.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{REDACTED, Redactor, names_secret};
use crate::secret::Secret;

/// Stands for a word that only the proposer says is a secret.
pub const CONCEALED: &str = "[hidden by the proposer]";
/// What a runtime measures. The names in it are those of files, such as `deploy.secret`.
const MEASURED: [&str; 3] = ["files", "uncommitted", "links"];
const WORD_MARKS: &str = "_-./+~%!^";
/// A word may hold them, and they also set one off, as in `user:word@host` or `name=word`.
const JOINTS: &str = "=:,@";

type Fields = Map<String, Value>;

impl Redactor {
    /// For a reviewer. Knows those of `secrets` that can be hidden in `shown`.
    pub fn concealing<'a>(secrets: impl Iterator<Item = &'a Secret>, shown: &[&Fields]) -> Self {
        let mut redactor = Self { is_told: true, ..Self::default() };
        secrets.for_each(|secret| redactor.learn(secret.clone()));
        let texts = open_texts(shown);
        redactor.values.retain(|it| is_word(it.expose()) && stands_whole(it.expose(), &texts));
        redactor
    }

    /// Whether taking the known values out of `shown` would take more than whole plain words.
    pub fn would_mislead(&self, shown: &[&Fields]) -> bool {
        let texts = open_texts(shown);
        self.values.iter().any(|secret| !stands_whole(secret.expose(), &texts))
    }

    /// What a reviewer may see of a tool's arguments. Inside a text, only a plain word is taken
    /// out: anything more could be a command, an option or a host that poses as a password.
    pub fn for_review(&self, arguments: &Fields) -> Fields {
        self.fields(arguments, false)
    }

    pub fn state(&self, state: &Fields) -> Fields {
        let part = |(name, value): (&String, &Value)| {
            let shown = match value {
                Value::Object(files) if MEASURED.contains(&name.as_str()) => files
                    .iter()
                    .map(|(path, it)| (self.text(path), self.value(it, false)))
                    .collect(),
                _ => self.value(value, holds_secret(name)),
            };
            (self.text(name), shown)
        };
        state.iter().map(part).collect()
    }

    fn fields(&self, fields: &Fields, is_secret: bool) -> Fields {
        let field = |(name, value): (&String, _)| {
            (self.text(name), self.value(value, is_secret || holds_secret(name)))
        };
        fields.iter().map(field).collect()
    }

    fn value(&self, value: &Value, is_secret: bool) -> Value {
        match value {
            Value::String(_) | Value::Number(_) if is_secret => REDACTED.into(),
            Value::String(text) => {
                self.places(text, |it| is_word(it.trim_matches(['"', '\'']))).into()
            }
            Value::Array(items) => items.iter().map(|item| self.value(item, is_secret)).collect(),
            Value::Object(fields) => self.fields(fields, is_secret).into(),
            other => other.clone(),
        }
    }

    /// The known values that are anywhere in `fields`.
    pub fn found_in(&self, fields: &Fields) -> Vec<Secret> {
        let texts = texts(fields);
        let is_found = |secret: &&Secret| texts.iter().any(|(it, _)| it.contains(secret.expose()));
        self.values.iter().filter(is_found).cloned().collect()
    }
}

/// The values under names such as `password`, at any depth.
pub fn named_secrets(arguments: &Fields) -> Vec<Secret> {
    let secrets = texts(arguments).into_iter().filter(|(_, is_secret)| *is_secret);
    secrets.map(|(text, _)| text.into_owned().into()).collect()
}

/// Every name and value, and whether it is a secret by its name.
fn texts(fields: &Fields) -> Vec<(Cow<'_, str>, bool)> {
    fn add<'a>(fields: &'a Fields, is_secret: bool, found: &mut Vec<(Cow<'a, str>, bool)>) {
        for (name, value) in fields {
            found.push((name.into(), false));
            let (is_secret, mut values) = (is_secret || holds_secret(name), vec![value]);
            while let Some(value) = values.pop() {
                match value {
                    Value::String(text) => found.push((text.into(), is_secret)),
                    Value::Number(n) if is_secret => found.push((n.to_string().into(), true)),
                    Value::Array(items) => values.extend(items),
                    Value::Object(inner) => add(inner, is_secret, found),
                    _ => {}
                }
            }
        }
    }
    let mut found = Vec::new();
    add(fields, false, &mut found);
    found
}

fn open_texts<'a>(shown: &[&'a Fields]) -> Vec<Cow<'a, str>> {
    let texts = shown.iter().flat_map(|fields| texts(fields));
    texts.filter(|(_, is_secret)| !is_secret).map(|(text, _)| text).collect()
}

fn holds_secret(name: &str) -> bool {
    let folded = name.to_ascii_lowercase();
    // Most keys, such as an `issue_key`, are what a reviewer most needs to see.
    match folded.strip_suffix("key") {
        Some(kind) => ["api", "secret", "private", "access"].iter().any(|it| kind.contains(it)),
        None => names_secret(&folded),
    }
}

fn continues_word(c: char) -> bool {
    c.is_alphanumeric() || WORD_MARKS.contains(c)
}

fn is_word(text: &str) -> bool {
    !text.starts_with('-') && text.chars().all(|c| continues_word(c) || JOINTS.contains(c))
}

/// Whether `secret` is a whole plain word wherever it is in `texts`.
fn stands_whole(secret: &str, texts: &[Cow<str>]) -> bool {
    let is_plain = is_word(secret);
    texts.iter().all(|text| {
        text.match_indices(secret).all(|(at, _)| {
            let (before, after) = (&text[..at], &text[at + secret.len()..]);
            is_plain && !before.ends_with(continues_word) && !after.starts_with(continues_word)
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(value: Value) -> Fields {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn nothing_hides_from_a_reviewer_as_a_secret() {
        let shown = |text: &str| Redactor::default().value(&text.into(), false);
        assert_eq!(
            shown("go --token 'a1' https://me:a2@h.test"),
            "go --token [redacted] https://[redacted]@h.test"
        );
        for text in [
            "go --token $(evil)",
            "go --no-auth --force",
            "go --no-auth production",
            "go --bypass 'review' bypass=all",
            "go --note 'token ' --force ''",
            "https://evil.test#@good.test",
        ] {
            assert_eq!(shown(text), text);
        }
    }

    #[test]
    fn only_whole_plain_words_can_be_concealed() {
        for (text, secret, may) in [
            ("login a1b2c3", "a1b2c3", true),
            ("login 'x=a1b2c3'; ls", "a1b2c3", true),
            ("login", "not; there", true),
            ("make release; rm -rf data", "; rm -rf data", false),
            ("push --force", "--force", false),
            ("rm data/../../etc", "/../../etc", false),
            ("a1b2c3 to a1b2c3.evil.test", "a1b2c3", false),
        ] {
            let (arguments, secret) =
                (object(json!({"x": [text]})), Secret::from(secret.to_owned()));
            let mut redactor = Redactor::default();
            redactor.learn(secret.clone());
            assert_eq!(redactor.would_mislead(&[&arguments]), !may, "{text}");
            let expected = if may { text.replace(secret.expose(), CONCEALED) } else { text.into() };
            let redactor = Redactor::concealing([&secret].into_iter(), &[&arguments]);
            assert_eq!(redactor.for_review(&arguments)["x"][0], expected);
        }
    }

    #[test]
    fn a_name_hides_all_beneath_it_unless_it_is_a_file_or_only_ends_alike() {
        let plain = json!({"bypass": "review", "no_auth": "prod", "issue_key": "OPS-1"});
        let arguments = object(json!({"credentials": {"user": "me", "value": [7]}, "a": plain}));
        assert_eq!(
            Redactor::default().for_review(&arguments),
            object(json!({"credentials": {"user": REDACTED, "value": [REDACTED]}, "a": plain}))
        );
        let files = json!({"deploy.secret": "a".repeat(64)});
        let state = |token| object(json!({"files": files, "uncommitted": files, "token": token}));
        assert_eq!(Redactor::default().state(&state("abc")), state(REDACTED));
    }
}
