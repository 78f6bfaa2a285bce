//! Scripts and code blocks. They are searched, not parsed, so broken or unknown code still tells.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::clues::{Clues, Need, Origin};
use super::{known, shell};
use crate::manifest::pattern;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Shell,
    /// A code block that may hold commands, or their output.
    Unlabelled,
    Other {
        interpreter: Option<&'static str>,
    },
}

impl Language {
    /// By a file's extension, or the label of a code block.
    pub fn named(name: &str) -> Option<Self> {
        let interpreter = match name.to_ascii_lowercase().as_str() {
            "sh" | "bash" | "zsh" | "shell" => return Some(Self::Shell),
            "py" | "python" | "python3" => Some("python3"),
            "js" | "mjs" | "cjs" | "javascript" | "node" => Some("node"),
            "rb" | "ruby" => Some("ruby"),
            "pl" | "perl" => Some("perl"),
            "php" => Some("php"),
            "ts" | "mts" | "typescript" | "go" | "http" => None,
            _ => return None,
        };
        Some(Self::Other { interpreter })
    }

    /// None for data, whose URLs are samples, and for `!`, which the agent's host runs.
    pub fn of_block(label: &str) -> Option<Self> {
        match label {
            "" | "console" | "curl" | "shell-session" | "terminal" => Some(Self::Unlabelled),
            label => Self::named(label),
        }
    }
}

impl Clues {
    /// `origin` is that of the first line.
    pub(super) fn read_code(&mut self, language: Language, text: &str, origin: Origin) {
        static INSTALL: LazyLock<Regex> = pattern!(
            r"^[\s$]*(?:sudo\s+)?(?:(?:python3? -m |uv )?pip3?|pipx|npm|pnpm|yarn|brew|apt|apt-get|cargo|go|gem|uv tool)\s+(?:install|i|add|tap)\b|\|\s*(?:sudo\s+)?(?:ba)?sh\b"
        );
        let is_shell = !matches!(language, Language::Other { .. });
        let mut lines: Vec<_> = without_comments(text, is_shell).collect();
        // Installing is done once, and not in the sandbox.
        lines
            .iter_mut()
            .filter(|line| is_shell && INSTALL.is_match(line))
            .for_each(|line| *line = "");
        let code = lines.join("\n");
        let numbered = || (origin.line..).map(|line| origin.at(line)).zip(lines.iter().copied());

        numbered().for_each(|(origin, line)| self.find_hosts(line, origin));
        self.find_curl_hosts(&code, origin);
        self.find_protected_files(&code, is_shell, origin);
        if is_shell {
            self.find_shell_variables(&code, numbered());
            self.find_commands(&code, language == Language::Shell, origin);
        } else {
            numbered().for_each(|(origin, line)| self.find_children(line, origin));
        }
        if let Language::Other { interpreter: Some(interpreter) } = language
            && origin.line > 1
        {
            self.program(interpreter, Need::Mentioned, origin.by("a code block"));
        }
        // Shell commands often hold a program in another language.
        if ["environ", "getenv", "Getenv", ".env", "ENV[", "ENV{", "ENV."]
            .iter()
            .any(|way| code.contains(way))
        {
            numbered().for_each(|(origin, line)| self.find_variables(line, is_shell, origin));
            self.find_unpacked_variables(&code, origin);
        }
    }

    fn find_hosts(&mut self, line: &str, origin: Origin) {
        static BARE: LazyLock<Regex> = pattern!(
            r#"(?:\b(?:host|hostname|HOST|\w+_HOST)["']?\s*[:=]|HTTPSConnection\()\s*["']([\w.-]+(?::[0-9]+)?)["']"#
        );
        static MESSAGE: LazyLock<Regex> = pattern!(
            r#"^\s*(?:print\(f?|console\.\w+\(|raise \w+\(f?|throw new \w+\(|sys\.exit\(f?|echo )["'`][^"'`$]*://|(?:Referer|User-Agent)["']?\s*:"#
        );
        if !line.contains('.') {
            return;
        }
        let bare = BARE.captures_iter(line).map(|found| found[1].to_owned());
        let found: Vec<_> = hosts(line).chain(bare).collect();
        let is_message = !found.is_empty() && MESSAGE.is_match(line);
        for host in found {
            self.host(&host, if is_message { Need::Mentioned } else { Need::Used }, origin);
        }
    }

    /// Given no scheme, curl speaks plain HTTP.
    fn find_curl_hosts(&mut self, code: &str, origin: Origin) {
        static CURL: LazyLock<Regex> = pattern!(
            r#"(?x) \bcurl (?:[\ \t]|\\\n)+
            (?: (?: -[sSLfikvgGI]+ | -X[A-Z]+ | --(?:silent|show-error|fail[\w-]*|location|compressed|get)
                  | -[\w-]+ [\ \t]+ (?:"[^"]*"|'[^']*'|[^\s"'|;])+ )
                (?:[\ \t]|\\\n)+ )*
            ["']? ([\w-]+(?:\.[\w-]+)+) (:[0-9]+)? (?:[/?"'\s]|$)"#
        );
        for (origin, found) in located(&CURL, code, origin) {
            let port = found.get(2).map_or(":80", |port| port.as_str());
            self.host(&format!("{}{port}", &found[1]), Need::Used, origin);
        }
    }

    fn find_unpacked_variables(&mut self, code: &str, origin: Origin) {
        static UNPACKED: LazyLock<Regex> = pattern!(r"\{([^{}]*)\}\s*=\s*(?:process|Bun)\.env\b");
        for (origin, found) in located(&UNPACKED, code, origin) {
            secret_names(&found[1]).for_each(|name| self.variable(name, Need::Used, origin));
        }
    }

    fn find_variables(&mut self, line: &str, is_shell: bool, origin: Origin) {
        static READ: LazyLock<Regex> = pattern!(
            r#"(?:environ(?:\.get)?|[gG]etenv|\.env(?:\.get)?|\bENV(?:\.fetch)?)\s*[(\[{]\s*["']?([A-Z]\w*)["'}]|(?:environ(?:\.get)?|getenv)\s*[(\[]\s*["'](\w+)|(?:process|Bun)\.env\??\.(\w+)"#
        );
        static QUOTED: LazyLock<Regex> = pattern!(r#"["']([A-Z][A-Z0-9]*_[A-Z0-9_]+)["']"#);
        for found in READ.captures_iter(line) {
            self.variable(only_group(&found), Need::Used, origin);
        }
        // Many scripts read their variables through a function of their own.
        for found in QUOTED.captures_iter(line).filter(|found| known::sounds_secret(&found[1])) {
            self.variable(&found[1], if is_shell { Need::Mentioned } else { Need::Used }, origin);
        }
    }

    fn find_shell_variables<'a>(
        &mut self,
        code: &str,
        lines: impl Iterator<Item = (Origin<'a>, &'a str)>,
    ) {
        static COMPUTED: LazyLock<Regex> = pattern!(r#"\b([A-Z]\w*)="?(?:`|\$\(|\$\{?(\w+))"#);
        static USE: LazyLock<Regex> = pattern!(r"\$\{?([A-Z]\w*)|\bexport\s+([A-Z]\w*)=");
        let (mut computed, mut defaulted) = (HashSet::new(), HashSet::new());
        for found in COMPUTED.captures_iter(code) {
            let name = only_group(&found);
            let is_own_value = found.get(2).is_some_and(|from| from.as_str() == name);
            if is_own_value { &mut defaulted } else { &mut computed }.insert(name);
        }
        for (origin, line) in lines {
            for found in USE.captures_iter(line) {
                let name = only_group(&found);
                let is_exported = found.get(2).is_some();
                let is_local = computed.contains(name) && !defaulted.contains(name) && !is_exported;
                if !known::sounds_secret(name) {
                    continue;
                }
                self.variable(name, if is_local { Need::Mentioned } else { Need::Used }, origin);
                if !is_exported {
                    self.needs_shell(origin.by("a shell expands a secret"));
                }
            }
        }
    }

    fn find_commands(&mut self, code: &str, is_surely_shell: bool, origin: Origin) {
        for command in shell::commands(code) {
            let origin = origin.at(origin.line + command.line);
            let name = command.program.as_str();
            let is_plausible = is_surely_shell
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && !name.contains(['.', '/'])
                && !known::NOT_PROGRAMS.has(name);
            if is_plausible || known::PROGRAMS.has(name) {
                self.program(name, Need::Used, origin);
                if command.is_joined {
                    self.needs_shell(origin.by("a pipeline"));
                }
            }
        }
    }

    fn find_children(&mut self, line: &str, origin: Origin) {
        static SHELL: LazyLock<Regex> = pattern!(
            r#"shell\s*[=:]\s*[tT]rue|os\.(?:system|popen)\(|\bexecSync\(|(?:^|[^.\w]|child_process\.)exec\(\s*["'`]"#
        );
        static PROGRAM: LazyLock<Regex> = pattern!(
            r#"(?:subprocess\.\w+|Popen|check_output|\b(?:spawn|execFile)(?:Sync)?|\bexecSync|(?:^|[^.\w])exec|exec\.Command|os\.system|shutil\.which)\(\s*[\[(]?\s*f?["'`]([\w.+-]+)|(?:^\s*|\b(?:cmd|command|args)\s*=\s*)\[\s*["']([\w.+-]+)["'],"#
        );
        if SHELL.is_match(line) {
            self.needs_shell(origin.by("starts a shell"));
        }
        for found in PROGRAM.captures_iter(line) {
            let name = only_group(&found);
            // A list on a line of its own may be a command, or any data.
            if !found[0].trim_start().starts_with('[') || known::PROGRAMS.has(name) {
                self.program(name, Need::Used, origin);
            }
        }
    }
}

/// The hosts of the URLs in `text`, with their ports. A first label that is filled in later
/// becomes a wildcard.
pub fn hosts(text: &str) -> impl Iterator<Item = String> {
    static URL: LazyLock<Regex> = pattern!(
        r#"\b(?:http|ws)(s?)://(?:[^\s/@"'`]+@)?(\$?\{[^}/\s]+\}\.|\$\w+\.|<[\w-]+>\.)?([\w.-]+)(:[0-9]+)?([{$]?)"#
    );
    URL.captures_iter(text).filter_map(|url| {
        // In `https://api.${DOMAIN}` the host is unknown; in `https://a.example${path}` it is not.
        if !url[5].is_empty() && url[3].ends_with(['.', '-']) {
            return None;
        }
        let wildcard = if url.get(2).is_some() { "*." } else { "" };
        let usual_port = if url[1].is_empty() { ":80" } else { "" };
        let port = url.get(4).map_or(usual_port, |port| port.as_str());
        Some(format!("{wildcard}{}{port}", url[3].trim_end_matches('.')))
    })
}

/// The words in `text` that look like the names of secret variables.
pub fn secret_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| {
        word.contains('_')
            && !word.contains(|c: char| c.is_ascii_lowercase())
            && !word.starts_with("YOUR_")
            && known::sounds_secret(word)
    })
}

/// The matches in `code`, which starts at `origin`, each with the line where it begins.
pub fn located<'a>(
    pattern: &Regex,
    code: &'a str,
    mut origin: Origin<'a>,
) -> impl Iterator<Item = (Origin<'a>, Captures<'a>)> {
    let mut counted = 0;
    pattern.captures_iter(code).map(move |found| {
        let start = found.get_match().start();
        origin.line += code[counted..start].matches('\n').count();
        counted = start;
        (origin, found)
    })
}

/// The first group that took part in a match.
pub fn only_group<'a>(found: &Captures<'a>) -> &'a str {
    found.iter().skip(1).flatten().next().map_or("", |group| group.as_str())
}

/// Each line, or an empty one in place of a comment or a docstring.
fn without_comments(text: &str, is_shell: bool) -> impl Iterator<Item = &str> {
    let (mut in_quotes, mut in_docstring) = (false, false);
    text.lines().map(move |line| {
        let start = line.trim_start();
        let was_docstring = in_docstring || (!in_quotes && start.starts_with(r#"""""#));
        in_quotes ^= line.matches(r#"""""#).count() % 2 == 1;
        in_docstring = was_docstring && in_quotes;
        let is_comment = start.starts_with('#')
            || (!is_shell
                && (was_docstring
                    || ["//", "/*", "* "].iter().any(|mark| start.starts_with(mark))));
        if is_comment { "" } else { line }
    })
}
