//! Everything that commands print goes through here, so that outside text stays text.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::Failure;
use crate::text::{Inert, shell_word};

#[derive(Clone, Copy)]
pub struct Output {
    json: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    pub fn is_json(self) -> bool {
        self.json
    }

    /// Prints `value` as JSON, or the page that `describe` writes for people.
    pub fn report(
        self,
        value: &impl Serialize,
        describe: impl FnOnce(&mut Page),
    ) -> Result<(), Failure> {
        let mut page = Page::default();
        if self.json {
            page.0 =
                serde_json::to_string_pretty(value).map_err(|error| write_failure(error.into()))?;
            page.0.push('\n');
        } else {
            describe(&mut page);
        }
        print(page.0.as_bytes())
    }

    pub fn fail(self, failure: &Failure) -> ExitCode {
        note(format_args!("error: {} [{}]", failure.detail, failure.code));
        // The line above has already said it, if this cannot.
        let _ = self.report(failure, |_| {});
        failure.exit.into()
    }
}

/// For text that is all our own.
pub fn print(text: &[u8]) -> Result<(), Failure> {
    match io::stdout().write_all(text) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(write_failure),
    }
}

pub fn write_failure(error: io::Error) -> Failure {
    Failure::refused("output_failed", format_args!("cannot write the output: {error}"))
}

/// One line on standard error.
pub fn note(line: impl Display) {
    // In one write, since a skill shares the stream and would break into the line.
    let _ = io::stderr().write_all(format!("{}\n", Inert(line)).as_bytes());
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// One word for a POSIX shell. A skill chooses its files' names, and people paste these commands.
pub fn quote(word: &str) -> String {
    shell_word(word, "/._-+@:")
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A count and the time taken, on standard error if that is a terminal, until it is dropped.
pub fn progress(doing: &'static str) -> ProgressBar {
    spinner(doing, "{spinner} {msg} {human_pos} ({elapsed})")
}

/// The same for work that goes on elsewhere, so that there is nothing to count.
pub async fn waiting<T>(doing: &'static str, work: impl Future<Output = T>) -> T {
    let _shown = spinner(doing, "{spinner} {msg} ({elapsed})");
    work.await
}

/// Reads the answer to a question. `otherwise` says what is then left undone.
pub fn require_yes(otherwise: &str) -> Result<(), Failure> {
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::refused("not_confirmed", otherwise)),
    }
}

fn spinner(doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template);
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner().with_style(style).with_message(doing);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_finish(ProgressFinish::AndClear)
}

/// Text for people, made of lines and cells that cannot act on the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn line(&mut self, line: impl Display) {
        self.0 += &format!("{}\n", Inert(line));
    }

    /// A `name  value` line, aligned with its neighbours.
    pub fn field(&mut self, name: &str, value: impl Display) {
        self.line(format_args!("  {name:<14} {value}"));
    }

    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(Inert)));
        table.column_iter_mut().for_each(|column| {
            column.set_padding((0, 2));
        });
        self.0 += &format!("{}\n", table.trim_fmt());
    }
}
