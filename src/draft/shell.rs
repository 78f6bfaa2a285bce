//! Finds the programs that shell text starts, in one pass and whatever the text is.

use std::collections::HashSet;
use std::mem::take;
use std::sync::LazyLock;

use regex::Regex;

use super::known;
use crate::manifest::pattern;

#[derive(Debug, PartialEq)]
pub struct Command {
    /// Counts from 0.
    pub line: usize,
    pub program: String,
    /// Whether a pipe or `$(…)` joins it to another.
    pub is_joined: bool,
}

/// The command being read. Each `$(` or `(` sets it aside for an inner one.
#[derive(Default)]
struct Frame {
    word: String,
    program: Option<(usize, String)>,
    /// The character that ends the quoting in force.
    quote: Option<char>,
    is_joined: bool,
}

#[derive(Default)]
struct Lexer {
    line: usize,
    frame: Frame,
    outer: Vec<Frame>,
    functions: HashSet<String>,
    commands: Vec<Command>,
}

pub fn commands(text: &str) -> Vec<Command> {
    static CASE_LABEL: LazyLock<Regex> = pattern!(r#"^\s*[\w*?|"'./-]+\)"#);
    static HEREDOC: LazyLock<Regex> = pattern!(r#"(?:^|[^<])<<-?\s*["']?([A-Za-z]\w*)"#);
    let mut lexer = Lexer::default();
    let mut heredoc_end = None;
    for (number, line) in text.lines().enumerate() {
        if let Some(end) = heredoc_end {
            heredoc_end = (line.trim() != end).then_some(end);
            continue;
        }
        lexer.line = number;
        let is_plain = lexer.outer.is_empty() && lexer.frame.quote.is_none();
        let label = CASE_LABEL.find(line).filter(|_| is_plain);
        lexer.read_line(&line[label.map_or(0, |label| label.end())..]);
        heredoc_end = HEREDOC.captures(line).and_then(|found| Some(found.get(1)?.as_str()));
    }
    lexer.end_command();
    let Lexer { mut commands, functions, .. } = lexer;
    commands.retain(|command| !functions.contains(&command.program));
    commands
}

impl Lexer {
    fn read_line(&mut self, line: &str) {
        let mut chars = line.chars().peekable();
        while let Some(c) = chars.next() {
            match (self.frame.quote, c) {
                (Some(end), c) if c == end => self.frame.quote = None,
                (Some('\''), c) => self.frame.word.push(c),
                (_, '\\') => match chars.next() {
                    Some(escaped) => self.frame.word.push(escaped),
                    None => return self.end_word(),
                },
                (_, '$') if chars.next_if_eq(&'(').is_some() => {
                    self.frame.word.push('$');
                    self.descend(true);
                }
                (Some(_), c) => self.frame.word.push(c),
                (None, '\'' | '"') => self.frame.quote = Some(c),
                (None, '#') if self.frame.word.is_empty() => break,
                (None, '(') if chars.next_if_eq(&')').is_some() => {
                    self.end_word();
                    self.functions.extend(self.frame.program.take().map(|(_, name)| name));
                }
                // An array or arithmetic, whose words are no commands.
                (None, '(') if self.frame.word.ends_with('=') || self.is_at_start_of_inner() => {
                    self.frame.word.push('$');
                    self.frame.quote = Some(')');
                }
                (None, '(') => self.descend(false),
                (None, ')') => {
                    self.end_command();
                    self.frame = self.outer.pop().unwrap_or_default();
                }
                (None, '|') if chars.next_if_eq(&'|').is_none() => {
                    self.frame.is_joined = true;
                    self.end_command();
                    self.frame.is_joined = true;
                }
                (None, '&') if self.frame.word.ends_with('>') => self.frame.word.push(c),
                (None, ';' | '&' | '|') => self.end_command(),
                (None, c) if c.is_whitespace() => self.end_word(),
                (None, c) => self.frame.word.push(c),
            }
        }
        if self.frame.quote.is_none() {
            self.end_command();
        }
    }

    fn is_at_start_of_inner(&self) -> bool {
        !self.outer.is_empty() && self.frame.word.is_empty() && self.frame.program.is_none()
    }

    fn descend(&mut self, is_joined: bool) {
        self.outer.push(take(&mut self.frame));
        self.frame.is_joined = is_joined;
    }

    fn end_word(&mut self) {
        let word = take(&mut self.frame.word);
        if !word.is_empty() && !word.contains('=') && !known::LEAD_INS.has(&word) {
            self.frame.program.get_or_insert((self.line, word));
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        if let Some((line, program)) = self.frame.program.take() {
            let is_joined = take(&mut self.frame.is_joined);
            self.commands.push(Command { line, program, is_joined });
        }
    }
}
