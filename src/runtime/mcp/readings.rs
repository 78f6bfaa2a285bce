//! What any client might read in a server's result.
//!
//! Some readers ignore the letter case of a key, and of two equal keys some keep the first. So
//! every candidate counts.

use std::fmt;

use serde::Deserializer;
use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text::{fold_case, require_plain_key};

/// Of the requests that it holds.
pub fn methods_asked(result: &str) -> serde_json::Result<Vec<String>> {
    let mut methods = Vec::new();
    for questions in values(result, Some("inputrequests"))? {
        for question in values(questions.get(), None)? {
            methods.extend(readings::<String>(question, "method")?);
        }
    }
    Ok(methods)
}

/// Each value that `key`, in lower case, might be taken to have. There must be one.
pub fn readings<T: DeserializeOwned>(
    object: &RawValue,
    key: &'static str,
) -> serde_json::Result<Vec<T>> {
    match values(object.get(), Some(key))? {
        none if none.is_empty() => Err(Error::missing_field(key)),
        some => some.into_iter().map(T::deserialize).collect(),
    }
}

/// Those of an object, or only those whose key folds to `key`. A null has none.
fn values<'a>(json: &'a str, key: Option<&str>) -> serde_json::Result<Vec<&'a RawValue>> {
    serde_json::Deserializer::from_str(json).deserialize_any(Values { key })
}

struct Values<'a> {
    key: Option<&'a str>,
}

impl<'de> Visitor<'de> for Values<'_> {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut values = Vec::new();
        while let Some((key, value)) = entries.next_entry::<String, _>()? {
            require_plain_key(&key)?;
            if self.key.is_none_or(|wanted| fold_case(&key) == wanted) {
                values.push(value);
            }
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_found_under_any_spelling_or_repetition_of_its_keys() {
        for result in [
            r#"{"inputRequests": {"a": {"method": "bad"}}}"#,
            r#"{"InputRequeſts": {"a": {"\u006dethod": "bad"}}}"#,
            r#"{"inputRequests": {"a": {"method": "ping", "Method": "bad"}}}"#,
            r#"{"inputRequests": {"a": {"method": "bad"}, "a": {"method": "ping"}}}"#,
            r#"{"inputRequests": {"a": {"method": "bad"}}, "inputRequests": null}"#,
        ] {
            assert!(methods_asked(result).unwrap().contains(&"bad".into()), "{result}");
        }
        assert!(methods_asked(r#"{"content": {"inputRequests": 1}}"#).unwrap().is_empty());
        for questions in [
            r#"[{"method": "bad"}]"#,
            r#"{"a": ["bad"]}"#,
            r#"{"a": {}}"#,
            r#"{"a": {"method": "ping", "$serde_json::private::RawValue": "{}"}}"#,
        ] {
            assert!(methods_asked(&format!(r#"{{"inputRequests": {questions}}}"#)).is_err());
        }
    }
}
