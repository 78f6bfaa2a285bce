//! YAML, and so JSON, as a tree that knows where each value was written.
//!
//! Scalars stay text: `no` and `1.10` mean what the key that holds them says they mean.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::diagnostics::Fault;

const MAX_DEPTH: usize = 16;

pub struct Node {
    pub span: Range<usize>,
    pub value: Value,
}

pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// The first document of `text`, unless it has a fault.
    pub fn parse(text: &str) -> Option<Self> {
        Documents::of(text).next_document().ok()?
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }
}

/// The documents of a text that are not empty, parsed as they are asked for.
pub(super) struct Documents<'a> {
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
}

impl<'a> Documents<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, events: Parser::new_from_str(text) }
    }

    pub fn next_document(&mut self) -> Result<Option<Node>, Fault> {
        loop {
            match self.node(0)? {
                Some(Node { value: Value::Null, .. }) => {}
                document => return Ok(document),
            }
        }
    }

    /// The next value, or `None` at the end of the collection or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        while let Some(next) = self.events.next() {
            let (event, span) = next.map_err(|error| self.syntax_fault(&error))?;
            let span = span.byte_range().unwrap_or_default();
            let value = match event {
                // An alias can multiply a small file, and hides from its reader what it grants.
                Event::Alias { .. } => {
                    return Err(Fault::at(&span, "aliases are not allowed; write the value out"));
                }
                Event::Scalar { tag: Some(_), .. }
                | Event::SequenceStart { tag: Some(_), .. }
                | Event::MappingStart { tag: Some(_), .. } => {
                    return Err(Fault::at(
                        &span,
                        "tags are not allowed; remove the `!`, or quote the value",
                    ));
                }
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. }
                    if is_null(&value, &span) =>
                {
                    Value::Null
                }
                Event::Scalar { value, .. } => Value::Text(value.into_owned()),
                Event::SequenceStart { .. } => Value::List(self.children(&span, depth)?),
                Event::MappingStart { .. } => {
                    let mut nodes = self.children(&span, depth)?.into_iter();
                    Value::Map(std::iter::from_fn(|| nodes.next().zip(nodes.next())).collect())
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            return Ok(Some(Node { span, value }));
        }
        Ok(None)
    }

    fn children(&mut self, span: &Range<usize>, depth: usize) -> Result<Vec<Node>, Fault> {
        if depth == MAX_DEPTH {
            return Err(Fault::at(span, format_args!("values are nested over {MAX_DEPTH} deep")));
        }
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }

    fn syntax_fault(&self, error: &ScanError) -> Fault {
        let at = error.marker().byte_offset().unwrap_or_default();
        if let Some(fault) = pasted_in(self.text, at) {
            return fault;
        }
        let (before, rest) = self.text.split_at_checked(at).unwrap_or_default();
        let help = match rest.chars().next() {
            Some('*') => "put quotes around a value that begins with `*`",
            Some('{') => "put quotes around a value that holds `${…}`",
            _ if rest.starts_with('\t') || before.ends_with('\t') => "indent with spaces",
            _ => "check the indentation, quotes and brackets up to here",
        };
        Fault::at(&(at..at), format_args!("cannot parse this: {}; {help}", error.info()))
    }
}

/// What pasting leaves in a file. The parser reads it as text, and stumbles only further on.
pub(crate) fn pasted_in(text: &str, stumbled_at: usize) -> Option<Fault> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '\t']);
        let message = if content.starts_with("```") {
            Some("this is a Markdown fence; remove the line")
        } else if content.starts_with("//") {
            Some("`//` begins no comment here; use `#`, or remove the line")
        } else if is_spaced_oddly(content) {
            Some("this line has a no-break space; type a plain space instead")
        } else {
            None
        };
        if let Some(message) = message.filter(|_| start <= stumbled_at) {
            return Some(Fault::at(&(start..start + line.len()), message));
        }
        start += line.len();
    }
    None
}

/// Whether a no-break space stands where syntax needs a plain one, and not in a value or a comment.
fn is_spaced_oddly(line: &str) -> bool {
    let marks = [":\u{a0}", "-\u{a0}", "=\u{a0}", "\u{a0}="];
    line.starts_with('\u{a0}') || marks.iter().any(|mark| line.contains(mark))
}

/// A bare `~` is left as text, since in a manifest it is the skill's home.
fn is_null(plain: &str, span: &Range<usize>) -> bool {
    span.is_empty() || matches!(plain, "" | "null" | "Null" | "NULL")
}
