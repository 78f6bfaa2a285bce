//! Text from outside: parsing it into types once, and showing it without letting it act.

use std::error::Error;
use std::fmt::{self, Write};

/// Declares a string that only its `FromStr` can make, and that serde reads through `FromStr` too.
macro_rules! parsed_string {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = <Self as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use parsed_string;

/// Makes serde write a type as its `Display` and read it through its `FromStr`.
macro_rules! serde_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Gives each type that is written as one scalar its JSON Schema.
macro_rules! scalars {
    ($($name:ident $schema:tt)*) => {$(
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    )*};
}
pub(crate) use scalars;

/// Why a piece of text is not the thing it was given as. The message stands on its own.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Shows a value on a terminal with every character escaped that could move the cursor, start a
/// new line, hide text or reorder it.
pub(crate) struct Inert<T>(pub T);

impl<T: fmt::Display> fmt::Display for Inert<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| {
            if is_invisible(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// Control characters, and those that set direction, take no room or pass for a blank.
pub(crate) fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Whether all of `text` fits `glob`, in which `*` stands for any text.
pub(crate) fn glob_matches(glob: &str, text: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_circumfix(start, end);
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))
        })
        .is_some()
}

/// The byte-order mark, which editors and Windows shells put before UTF-8.
pub(crate) const BOM: &str = "\u{feff}";

pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes)
}

/// Texts that a case-blind reader takes for the same fold alike, also `ſ` and `s`.
pub(crate) fn fold_case(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

/// A program that uses serde_json can take the text under one of these keys for JSON, and read that
/// in place of the object which was judged.
pub(crate) fn require_plain_key<E: serde::de::Error>(key: &str) -> Result<(), E> {
    match key.starts_with("$serde_json::private::") {
        true => Err(E::custom(format_args!(
            "the key `{key:.80}` has a meaning of its own to some readers"
        ))),
        false => Ok(()),
    }
}

/// One word for a POSIX shell: as it is if it has only letters, digits and the `plain` punctuation.
pub(crate) fn shell_word(word: &str, plain: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || plain.contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The innermost cause, which is the only useful part of most transport errors.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_word_back() {
        for word in ["", "a/b", "a b", "it's", "$HOME", "*", "a\nb", "\\", "~"] {
            let script = format!("set -- {}; printf '%s:%s' $# \"$1\"", shell_word(word, "/"));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("1:{word}"));
        }
    }

    #[test]
    fn text_cannot_drive_the_terminal() {
        let shown = Inert("ok\x1b[2J\r\n\u{202e}gnp.exe é").to_string();
        assert_eq!(shown, r"ok\u{1b}[2J\r\n\u{202e}gnp.exe é");
    }
}
