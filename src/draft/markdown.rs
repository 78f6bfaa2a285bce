//! The body of `SKILL.md`: its code blocks, and the commands and names in its prose.

use std::sync::LazyLock;

use regex::Regex;

use super::clues::{Clues, Need, Origin};
use super::code::{self, Language};
use super::known;
use crate::manifest::{Instructions, pattern};

impl Clues {
    pub(super) fn read_markdown(&mut self, instructions: &Instructions) {
        static FENCE: LazyLock<Regex> =
            pattern!(r"^[\s>]*(?:[-*]\s+|[0-9]+\.\s+)?(`{3,}|~{3,})\s*([\w!+-]*)[^`]*$");
        let mut lines = instructions.body().peekable();
        while let Some((number, line)) = lines.next() {
            let origin = Origin::start(instructions.path, number);
            if let Some(fence) = FENCE.captures(line) {
                let is_inside = |line: &&str| !line.trim_start().starts_with(&fence[1]);
                let unquoted = lines.by_ref().map(|(_, line)| line.trim_start_matches('>'));
                let block: Vec<_> = unquoted.take_while(is_inside).collect();
                if let Some(language) = Language::of_block(&fence[2]) {
                    self.read_code(language, &block.join("\n"), origin.at(number + 1));
                }
            } else if is_indented(line) && is_command(line) {
                let mut block = vec![line];
                while let Some((_, line)) = lines.next_if(|(_, line)| is_indented(line)) {
                    block.push(line);
                }
                self.read_code(Language::Unlabelled, &block.join("\n"), origin);
            } else {
                self.read_prose(line, origin);
            }
        }
    }

    fn read_prose(&mut self, line: &str, origin: Origin) {
        // Between backticks is code, and around them prose.
        for (part, is_code) in line.split('`').zip([false, true].into_iter().cycle()) {
            if is_code && is_command(part) {
                self.read_code(Language::Unlabelled, part, origin);
                continue;
            }
            // Most links in prose lead to manuals and sign-up pages.
            let need = if is_code { Need::Used } else { Need::Mentioned };
            for host in code::hosts(part).filter(|host| is_code || host.starts_with("api.")) {
                self.host(&host, if part.contains("api") { need } else { Need::Mentioned }, origin);
            }
            for name in code::secret_names(part) {
                self.variable(name, Need::Mentioned, origin);
            }
        }
    }
}

fn is_indented(line: &str) -> bool {
    line.starts_with("    ") || line.starts_with('\t')
}

fn is_command(text: &str) -> bool {
    let text = text.trim_start_matches([' ', '\t', '$']);
    text.split_once(' ').is_some_and(|(program, _)| known::PROGRAMS.has(program))
}
