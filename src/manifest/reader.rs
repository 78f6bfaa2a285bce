//! Takes typed values out of a tree. It notes each fault and goes on, so one run reports them all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use super::check::Subject;
use super::diagnostics::Fault;
use super::tree::{Node, Value};
use crate::text::Invalid;

#[derive(Default)]
pub(super) struct Reader {
    pub faults: Vec<Fault>,
    /// Where the things that rules are about were written.
    pub spans: HashMap<Subject, Range<usize>>,
}

/// The entries of a mapping, each with its key as written.
pub(super) struct Fields<'a>(Vec<(&'a Node, &'a Node)>);

impl<'a> Fields<'a> {
    pub fn entry(&self, name: &str) -> Option<(&'a Node, &'a Node)> {
        self.0.iter().find(|(key, _)| key.text() == Some(name)).copied()
    }

    pub fn get(&self, name: &str) -> Option<&'a Node> {
        self.entry(name).map(|(_, value)| value)
    }

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }
}

impl Reader {
    pub fn fault(&mut self, node: &Node, message: impl Display) {
        self.faults.push(Fault::at(&node.span, message));
    }

    pub fn mark(&mut self, subject: Subject, node: &Node) {
        self.spans.insert(subject, node.span.clone());
    }

    /// What `read` returns, unless it noted a fault: rules would only mislead about half an entry.
    pub fn whole<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.faults.len();
        read(self).filter(|_| self.faults.len() == before)
    }

    /// The entries of a mapping whose keys are the author's to choose.
    pub fn entries<'a>(&mut self, node: Option<&'a Node>) -> Vec<(&'a Node, &'a Node)> {
        let Some(node) = node else { return Vec::new() };
        let entries = match &node.value {
            Value::Map(entries) => entries.as_slice(),
            Value::Null => &[],
            Value::Text(_) | Value::List(_) => {
                self.fault(
                    node,
                    "expected a mapping; write `key: value` lines, with a space after each `:`",
                );
                &[]
            }
        };
        let mut seen = HashSet::new();
        let mut unique = Vec::new();
        for (key, value) in entries {
            match self.text(key) {
                Some(name) if seen.insert(name) => unique.push((key, value)),
                Some(name) => {
                    self.fault(key, format_args!("duplicate key `{name}`; merge the two into one"))
                }
                None => {}
            }
        }
        unique
    }

    pub fn fields<'a>(&mut self, node: Option<&'a Node>, known: &[&str]) -> Fields<'a> {
        let entries = self.entries(node);
        for (key, _) in &entries {
            if let Some(name) = key.text().filter(|name| !known.contains(name)) {
                self.fault(key, format_args!("unknown key `{name}`; {}", suggest(name, known)));
            }
        }
        Fields(entries)
    }

    pub fn required<'a>(
        &mut self,
        fields: &Fields<'a>,
        name: &str,
        owner: &Node,
    ) -> Option<&'a Node> {
        let value = fields.get(name);
        if value.is_none() && !matches!(owner.value, Value::Text(_) | Value::List(_)) {
            self.fault(owner, format_args!("this entry has no `{name}`; add it"));
        }
        value
    }

    pub fn list<T: Ord>(
        &mut self,
        node: Option<&Node>,
        mut item: impl FnMut(&mut Self, &Node) -> Option<T>,
    ) -> BTreeSet<T> {
        let Some(node) = node else { return BTreeSet::new() };
        match &node.value {
            Value::List(items) => {
                return items.iter().filter_map(|node| item(self, node)).collect();
            }
            Value::Null => {}
            Value::Text(text) => {
                self.fault(node, format_args!("expected a list; write `[\"{text}\"]`"))
            }
            Value::Map(_) => self.fault(node, "expected a list; begin each entry with `- `"),
        }
        BTreeSet::new()
    }

    /// A list that means "anything" when it is absent, and so must not be read that way when empty.
    pub fn limits<T: Ord + FromStr<Err = Invalid>>(
        &mut self,
        fields: &Fields,
        name: &str,
    ) -> BTreeSet<T> {
        let limits = self.whole(|reader| Some(reader.list(fields.get(name), Self::parse)));
        if let Some((key, _)) = fields.entry(name)
            && limits.as_ref().is_some_and(BTreeSet::is_empty)
        {
            self.fault(
                key,
                format_args!("`{name}` is empty; fill it in, or remove it to set no limit"),
            );
        }
        limits.unwrap_or_default()
    }

    pub fn text<'a>(&mut self, node: &'a Node) -> Option<&'a str> {
        match &node.value {
            Value::Text(text) => return Some(text),
            Value::Null => self.fault(node, "a value is missing; give one, or remove the entry"),
            Value::List(_) | Value::Map(_) => {
                self.fault(
                    node,
                    "expected a single value; put quotes around text that holds `: ` or brackets",
                );
            }
        }
        None
    }

    pub fn parse<T: FromStr<Err = Invalid>>(&mut self, node: &Node) -> Option<T> {
        self.parse_with(node, str::parse)
    }

    pub fn parse_with<T>(
        &mut self,
        node: &Node,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        parse(self.text(node)?).map_err(|invalid| self.fault(node, invalid)).ok()
    }

    /// Parses a value that rules can be about, and remembers where it was.
    pub fn subject<T: FromStr<Err = Invalid> + Display>(
        &mut self,
        key: &'static str,
        node: &Node,
    ) -> Option<T> {
        self.parse(node).inspect(|value| self.mark(Subject::item(key, value), node))
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Copy + Display>(
        &mut self,
        node: &Node,
        what: &str,
        choices: &[T],
    ) -> Option<T> {
        self.parse_with(node, |text| {
            let chosen =
                choices.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text));
            chosen
                .copied()
                .ok_or_else(|| Invalid(format!("`{text}` is not {what}; {}", one_of(choices))))
        })
    }
}

fn suggest(name: &str, known: &[&str]) -> String {
    let name = format!("{:.64}", name.to_lowercase());
    let scored = known.iter().map(|key| (strsim::jaro_winkler(&name, key), key));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, key)) if score > 0.8 => format!("did you mean `{key}`?"),
        _ => one_of(known),
    }
}

pub(super) fn one_of(choices: impl IntoIterator<Item = impl Display>) -> String {
    let quoted: Vec<_> = choices.into_iter().map(|choice| format!("`{choice}`")).collect();
    format!("use one of {}", quoted.join(", "))
}
