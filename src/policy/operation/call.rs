//! What a skill asks to do: a tool and its arguments.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::manifest::{ToolGlob, ToolName};
use crate::text::{Invalid, require_plain_key, serde_as_text};

/// In memory, a value can take a hundred times the room that it takes as text.
const MAX_VALUES: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tool {
    /// `skillkey run` or `skillkey mcp`, with a `command` and `options`.
    Run,
    /// With a `command`.
    Shell,
    /// With a `path`, and `recursive` for the search of a folder.
    Read,
    /// With a `path`.
    Write,
    /// With a `method`, and a `url` or a list of it and its redirects.
    Fetch,
    /// One that the manifest's `tools` must name.
    Named(ToolName),
}

serde_as_text!(Tool);

impl Tool {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Run => "@run",
            Self::Shell => "@shell",
            Self::Read => "@read",
            Self::Write => "@write",
            Self::Fetch => "@fetch",
            Self::Named(name) => name.as_str(),
        }
    }

    /// Hosts call a server's tool `mcp__<server>__<tool>`. It also goes by its own name.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let own = self.as_str().strip_prefix("mcp__").and_then(|rest| rest.split_once("__"));
        [self.as_str()].into_iter().chain(own.map(|(_, own)| own))
    }

    pub(super) fn is(&self, glob: &ToolGlob) -> bool {
        self.names().any(|name| glob.matches(name))
    }
}

impl FromStr for Tool {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut built_in =
            [Self::Run, Self::Shell, Self::Read, Self::Write, Self::Fetch].into_iter();
        built_in
            .find(|tool| tool.as_str() == text)
            .map_or_else(|| text.parse().map(Self::Named), Ok)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A JSON object in which no key comes twice, so that the tool cannot read other values than
/// those that were judged. `null` reads as an empty one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Object(pub Map<String, Value>);

impl Object {
    /// For a document that may have more values than a call.
    pub(crate) fn from_json(text: &[u8], max_values: usize) -> serde_json::Result<Self> {
        let mut from = serde_json::Deserializer::from_slice(text);
        Self::read(&mut from, max_values).and_then(|object| from.end().map(|()| object))
    }

    fn read<'de, D: Deserializer<'de>>(from: D, max_values: usize) -> Result<Self, D::Error> {
        let reader = Unambiguous { values: &Cell::new(0), max_values };
        match reader.deserialize(from)? {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Null => Ok(Self::default()),
            _ => Err(de::Error::custom("expected an object")),
        }
    }

    /// Canonical JSON holds numbers as doubles, so two integers above 2^53 can hash alike.
    pub fn has_exact_hash(&self) -> bool {
        fn is_exact(value: &Value) -> bool {
            match value {
                Value::Number(n) => n.as_f64().is_some_and(|n| n.abs() < 2f64.powi(53)),
                Value::Array(items) => items.iter().all(is_exact),
                Value::Object(fields) => fields.values().all(is_exact),
                _ => true,
            }
        }
        self.values().all(is_exact)
    }
}

impl Deref for Object {
    type Target = Map<String, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const N: usize> From<[(&str, Value); N]> for Object {
    fn from(fields: [(&str, Value); N]) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::read(from, MAX_VALUES)
    }
}

/// Reads any JSON value, and refuses a repeated key.
#[derive(Clone, Copy)]
struct Unambiguous<'a> {
    values: &'a Cell<usize>,
    max_values: usize,
}

impl<'de> DeserializeSeed<'de> for Unambiguous<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.values.update(|count| count + 1);
        if self.values.get() > self.max_values {
            let limit = self.max_values;
            return Err(de::Error::custom(format_args!("it is over the limit of {limit} values")));
        }
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $scalar:ty),+) => {$(
        fn $visit<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )+};
}

impl<'de> Visitor<'de> for Unambiguous<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            require_plain_key(&key)?;
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format_args!("the key `{key:.80}` comes twice")));
            }
            fields.insert(key, entries.next_value_seed(self)?);
        }
        Ok(fields.into())
    }
}
