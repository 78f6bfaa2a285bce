//! What the author declares: `allowed-tools`, and OpenClaw's metadata.

use std::sync::LazyLock;

use regex::Regex;

use super::clues::{Clues, Need, Origin};
use crate::manifest::{Entry, Instructions, Node, Value, pattern};

/// The names that OpenClaw has had.
const OPENCLAW: [&str; 4] = ["openclaw", "clawdbot", "clawdis", "moltbot"];

impl Clues {
    pub(super) fn read_front_matter(&mut self, instructions: &Instructions) {
        for entry in instructions.entries() {
            let origin = Origin::start(instructions.path, entry.line);
            match entry.key {
                "allowed-tools" | "allowed_tools" => {
                    self.allowed_tools(entry.value, origin.by("allowed-tools"));
                }
                "metadata" => self.metadata(&entry, origin),
                _ => {}
            }
        }
    }

    /// A list, or text with commas or spaces: the entries look the same in each.
    fn allowed_tools(&mut self, tools: &str, origin: Origin) {
        static TOOL: LazyLock<Regex> =
            pattern!(r"\b(Bash|WebFetch)\b(?:\(\s*(?:domain:)?([^():\s]*))?");
        for tool in TOOL.captures_iter(tools) {
            match (&tool[1], tool.get(2).map_or("*", |limit| limit.as_str())) {
                ("Bash", "*") => self.needs_shell(origin),
                ("Bash", program) => self.program(program, Need::Required, origin),
                (_, host) => self.host(host, Need::Required, origin),
            }
        }
    }

    fn metadata(&mut self, entry: &Entry, origin: Origin) {
        let Some(metadata) = entry.parse() else {
            if OPENCLAW.iter().any(|name| entry.value.contains(name)) {
                self.note(format_args!(
                    "{origin}: `metadata` is not YAML, so add what it requires yourself"
                ));
            }
            return;
        };
        // The standard allows only strings in `metadata`, so some authors put JSON in one.
        let embedded = |node: &Node| node.text().and_then(Node::parse);
        let metadata = embedded(&metadata).unwrap_or(metadata);
        for section in OPENCLAW.iter().filter_map(|name| metadata.get(name)) {
            self.openclaw(embedded(section).as_ref().unwrap_or(section), origin);
        }
    }

    fn openclaw(&mut self, section: &Node, origin: Origin) {
        let required = |key| texts(section.get("requires").and_then(|requires| requires.get(key)));
        for name in texts(section.get("primaryEnv")) {
            self.credentials.extend(name.parse().ok());
            self.variable(name, Need::Required, origin.by("primaryEnv"));
        }
        for name in required("env") {
            self.variable(name, Need::Required, origin.by("requires.env"));
        }
        for variable in items(section.get("envVars")) {
            let is_optional = variable.get("required").and_then(Node::text) == Some("false");
            let need = if is_optional { Need::Optional } else { Need::Required };
            if let Some(name) = variable.get("name").unwrap_or(variable).text() {
                self.variable(name, need, origin.by("envVars"));
            }
        }
        for name in required("bins") {
            self.program(name, Need::Required, origin.by("requires.bins"));
        }
        for name in required("anyBins") {
            self.program(name, Need::Mentioned, origin.by("requires.anyBins"));
        }
    }
}

/// The items of a list. A single value counts as a list of one.
fn items(node: Option<&Node>) -> &[Node] {
    match node {
        Some(Node { value: Value::List(items), .. }) => items,
        Some(single) => std::slice::from_ref(single),
        None => &[],
    }
}

fn texts(node: Option<&Node>) -> impl Iterator<Item = &str> {
    items(node).iter().filter_map(Node::text).flat_map(|text| text.split([',', ' ']))
}
