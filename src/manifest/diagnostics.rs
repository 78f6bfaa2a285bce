//! What is wrong with a manifest, where, and the likely fix.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;

use crate::text::Inert;

/// More than this many would bury the first, and each costs a pass over the file.
const MAX_REPORTED: usize = 100;

/// A fault in the text of a manifest. Like every message in this module, its own reads
/// "what is wrong; what to do".
#[derive(Debug)]
pub(crate) struct Fault {
    pub span: Option<Range<usize>>,
    pub message: String,
}

impl Fault {
    pub fn at(span: &Range<usize>, message: impl fmt::Display) -> Self {
        Self { span: Some(span.clone()), message: message.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub message: String,
    pub help: Option<String>,
    /// The line, made inert: before the fault, the fault, and after it.
    #[serde(skip)]
    excerpt: Option<Box<[String; 3]>>,
}

impl Diagnostic {
    pub fn new(message: impl fmt::Display) -> Self {
        let whole = message.to_string();
        let (message, help) = match whole.rsplit_once("; ") {
            Some((message, help)) => (message, Some(shorten(help))),
            None => (whole.as_str(), None),
        };
        Self {
            file: None,
            line: None,
            column: None,
            message: shorten(message),
            help,
            excerpt: None,
        }
    }

    pub(crate) fn in_file(file: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self { file: Some(file.to_string()), ..Self::new(message) }
    }

    fn locate(&mut self, text: &str, span: &Range<usize>) {
        let Some((head, tail)) = text.split_at_checked(span.start) else { return };
        let before = head.rsplit('\n').next().unwrap_or(head);
        let rest = tail.split('\n').next().unwrap_or(tail);
        let (fault, after) = rest.split_at_checked(span.len()).unwrap_or((rest, ""));
        self.line = Some(head.matches('\n').count() + 1);
        self.column = Some(before.chars().count() + 1);
        self.excerpt =
            Some(Box::new([before, fault, after].map(|part| Inert(shorten(part)).to_string())));
    }

    fn render(&self, level: Level<'static>) -> String {
        let mut group = match (self.excerpt.as_deref(), self.line, &self.file) {
            (Some(parts @ [before, fault, _]), Some(line), Some(file)) => {
                let snippet = Snippet::source(parts.concat())
                    .path(Inert(file).to_string())
                    .line_start(line)
                    .annotation(
                        AnnotationKind::Primary.span(before.len()..before.len() + fault.len()),
                    );
                level.primary_title(Inert(&self.message).to_string()).element(snippet)
            }
            _ => Group::with_title(level.primary_title(Inert(self.headline()).to_string())),
        };
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(Inert(help).to_string()));
        }
        Renderer::plain().render(&[group])
    }

    fn headline(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: {}", self.message),
            (Some(file), None) => format!("{file}: {}", self.message),
            (None, _) => self.message.clone(),
        }
    }

    /// As a compiler would show a warning. Safe for a terminal.
    pub fn render_as_warning(&self) -> String {
        self.render(Level::WARNING)
    }
}

/// Keeps both ends of a long text, since a quoted value is followed by what is wrong with it.
fn shorten(text: &str) -> String {
    const KEPT: usize = 160;
    if text.len() <= 2 * KEPT {
        return text.to_owned();
    }
    let head = &text[..text.floor_char_boundary(KEPT)];
    format!("{head}…{}", &text[text.ceil_char_boundary(text.len() - KEPT)..])
}

/// Every error that was found, in the order of the file. Displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    /// Fails if there are any `errors`.
    pub(super) fn refuse_any(
        mut errors: impl ExactSizeIterator<Item = Diagnostic>,
    ) -> Result<(), Self> {
        let mut reported: Vec<_> = errors.by_ref().take(MAX_REPORTED).collect();
        if errors.len() > 0 {
            reported
                .push(Diagnostic::new(format_args!("{} more errors are not shown", errors.len())));
        }
        if reported.is_empty() { Ok(()) } else { Err(Self(reported)) }
    }

    pub(super) fn refuse_faults(
        file: &str,
        text: &str,
        mut faults: Vec<Fault>,
    ) -> Result<(), Self> {
        faults.sort_by_key(|fault| fault.span.as_ref().map(|span| span.start));
        Self::refuse_any(faults.into_iter().map(|fault| {
            let mut diagnostic = Diagnostic::in_file(file, fault.message);
            if let Some(span) = &fault.span {
                diagnostic.locate(text, span);
            }
            diagnostic
        }))
    }

    pub(super) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub fn items(&self) -> &[Diagnostic] {
        &self.0
    }

    /// As a compiler would show them, on several lines. Safe for a terminal.
    pub fn render(&self) -> String {
        self.0.iter().map(|error| error.render(Level::ERROR) + "\n").collect::<Vec<_>>().join("\n")
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|error| match &error.help {
            Some(help) => format!("{} ({help})", error.headline()),
            None => error.headline(),
        });
        Inert(lines.collect::<Vec<_>>().join("; ")).fmt(f)
    }
}

impl std::error::Error for Diagnostics {}
