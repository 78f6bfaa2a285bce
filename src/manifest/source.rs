//! From a manifest as written, in the native or the OWASP form, to the normalised one.

use std::collections::BTreeMap;
use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::check::{self, Subject};
use super::diagnostics::{Diagnostic, Fault};
use super::host::parse_port;
use super::reader::{Fields, Reader};
use super::tree::{Documents, Node, Value};
use super::{
    Capability, Credentials, Diagnostics, Endpoint, EnvName, Files, HostRule, Manifest, Network,
    RiskTier, Rules, SecretBinding, SkillId, VaultGrant,
};
use crate::text::BOM;

const MAX_BYTES: usize = 256 * 1024;
pub(super) const JUSTIFICATION: &str = "identity_files_write_justification";

/// On top in the native form, and under `permissions` in the OWASP form.
pub(super) const SECTIONS: [&str; 7] =
    ["files", "network", "shell", "binaries", "tools", "env", "credentials"];
const OWASP_SECTIONS: [&str; 2] = ["permissions", "requires"];
/// An editor's pointer, and what the OWASP form says about a skill. Nobody has verified it, so it is
/// neither used nor hashed.
pub(super) const INFORMATION: [&str; 11] = [
    "$schema",
    "name",
    "version",
    "description",
    "platforms",
    "author",
    "scan_status",
    "signature",
    "content_hash",
    "changelog",
    "protected_resources",
];

/// A manifest or a rules file as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// `what` is the kind of file, for messages.
    pub(super) fn read(what: &str, name: String, file: impl Read) -> Result<Self, Diagnostic> {
        let mut bytes = Vec::new();
        let read = file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|error| Diagnostic::in_file(&name, error))? > MAX_BYTES {
            return Err(too_large(what, &name));
        }
        match String::from_utf8(bytes) {
            Ok(text) => Ok(Self { name, text }),
            Err(error) => {
                let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
                let mut diagnostic = Diagnostic::in_file(
                    name,
                    format_args!("{what} is not UTF-8; save it as UTF-8"),
                );
                diagnostic.line = Some(valid.filter(|byte| **byte == b'\n').count() + 1);
                Err(diagnostic)
            }
        }
    }

    /// Reads the manifest and applies every rule; the operator's only if `rules` are given.
    pub fn parse(&self, id: &SkillId, rules: Option<&Rules>) -> Result<Manifest, Diagnostics> {
        if self.text.len() > MAX_BYTES {
            return Err(too_large("the manifest", &self.name).into());
        }
        let text = plain_lines(&self.text);
        let mut reader = Reader::default();
        let manifest = match only_document(&text) {
            Ok(root) => reader.manifest(root.as_ref()),
            Err(fault) => {
                reader.faults.push(fault);
                Manifest::default()
            }
        };
        let Reader { mut faults, spans } = reader;
        let breaches = check::breaches(&manifest, id, rules).into_iter();
        faults.extend(
            breaches
                .map(|(subject, message)| Fault { span: spans.get(&subject).cloned(), message }),
        );
        Diagnostics::refuse_faults(&self.name, &text, faults).map(|()| manifest)
    }
}

/// Drops a byte-order mark, and makes every line end a line feed.
pub(crate) fn plain_lines(text: &str) -> String {
    text.trim_start_matches(BOM).replace("\r\n", "\n").replace('\r', "\n")
}

fn too_large(what: &str, name: &str) -> Diagnostic {
    let limit = MAX_BYTES / 1024;
    Diagnostic::in_file(name, format_args!("{what} is over the limit of {limit} KB"))
}

fn only_document(text: &str) -> Result<Option<Node>, Fault> {
    // The parser would take a NUL for the end, and what follows it would go unread.
    if let Some(at) = text.find('\0') {
        return Err(Fault::at(&(at..at + 1), "the manifest holds a NUL; save it as UTF-8 text"));
    }
    let mut documents = Documents::of(text);
    let root = documents.next_document()?;
    match documents.next_document()? {
        Some(extra) => Err(Fault::at(
            &extra.span,
            "a second document begins here; remove it, or the `---` before it",
        )),
        None => Ok(root),
    }
}

impl Reader {
    fn manifest(&mut self, root: Option<&Node>) -> Manifest {
        let fields = self.sections(root);
        let mut manifest = Manifest {
            files: self.files(fields.get("files")),
            network: self.network(fields.get("network")),
            binaries: self
                .list(fields.get("binaries"), |reader, node| reader.subject("binaries", node)),
            tools: self.list(fields.get("tools"), Self::parse),
            env: self.env(fields.get("env")),
            credentials: self.credentials(fields.get("credentials")),
            ..Manifest::default()
        };
        for section in SECTIONS {
            if let Some((key, _)) = fields.entry(section) {
                self.mark(Subject::key(section), key);
            }
        }
        if let Some(node) = fields.get("risk_tier") {
            // An unreadable tier stands in as one that no rule objects to, as it is an error already.
            manifest.risk_tier =
                self.choice(node, "a risk tier", RiskTier::VARIANTS).unwrap_or(RiskTier::L2);
        }
        if let Some(node) = fields.get("shell") {
            manifest.shell = self.choice(node, "a truth value", &[true, false]).unwrap_or_default();
            self.mark(Subject::key("shell"), node);
        }
        if let Some((key, node)) = fields.entry(JUSTIFICATION) {
            manifest.justification =
                node.text().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
            if !matches!(node.value, Value::Null) {
                self.text(node);
            }
            self.mark(Subject::key(JUSTIFICATION), key);
        }
        manifest
    }

    /// The top-level fields, with those that the OWASP form nests lifted among them.
    fn sections<'a>(&mut self, root: Option<&'a Node>) -> Fields<'a> {
        let on_top = [&["risk_tier", JUSTIFICATION][..], &SECTIONS, &OWASP_SECTIONS, &INFORMATION];
        let mut top = self.fields(root, &on_top.concat());
        if let Some(owasp) = OWASP_SECTIONS.into_iter().find(|name| top.get(name).is_some()) {
            for (name, (key, _)) in
                SECTIONS.into_iter().filter_map(|name| Some((name, top.entry(name)?)))
            {
                self.fault(key, format_args!(
                    "`{name}` is in the native form but `{owasp}` is in the OWASP form; move `{name}` under `permissions`"
                ));
            }
        }
        let nested = [
            ("permissions", [&SECTIONS[..], &[JUSTIFICATION]].concat()),
            ("requires", vec!["binaries", "min_runtime_version"]),
        ];
        for (parent, known) in nested {
            let lifted = self.fields(top.get(parent), &known);
            for name in ["binaries", JUSTIFICATION] {
                if let (Some(_), Some((key, _))) = (top.get(name), lifted.entry(name)) {
                    self.fault(key, format_args!("`{name}` is given twice; keep one"));
                }
            }
            top.extend(lifted);
        }
        top
    }

    fn files(&mut self, node: Option<&Node>) -> Files {
        let keys = ["read", "write", "deny_write"];
        let fields = self.fields(node, &keys);
        let [read, write, deny_write] =
            keys.map(|key| self.list(fields.get(key), |reader, node| reader.subject(key, node)));
        Files { read, write, deny_write }
    }

    fn network(&mut self, node: Option<&Node>) -> Network {
        let fields = self.fields(node, &["allow", "deny"]);
        if let Some(deny) = fields.get("deny") {
            let items = if let Value::List(items) = &deny.value {
                items
            } else {
                std::slice::from_ref(deny)
            };
            if items.iter().any(|item| item.text() != Some("*")) {
                self.fault(deny, "`deny` can only be \"*\", as all that `allow` omits is denied; remove it and narrow `allow`");
            }
        }
        Network { allow: self.list(fields.get("allow"), Self::host_rule) }
    }

    fn host_rule(&mut self, node: &Node) -> Option<HostRule> {
        if !matches!(node.value, Value::Map(_)) {
            return self.subject::<Endpoint>("allow", node).map(HostRule::from);
        }
        let fields = self.fields(Some(node), &["host", "port", "methods", "paths"]);
        let (methods, paths) = (self.limits(&fields, "methods"), self.limits(&fields, "paths"));
        let host = self.required(&fields, "host", node)?;
        let mut endpoint: Endpoint = self.parse(host)?;
        if let Some(port) = fields.get("port") {
            if host.text().is_some_and(|text| text.contains(':')) {
                self.fault(port, "the port is given twice; keep one");
            }
            endpoint.port = self.parse_with(port, parse_port)?;
        }
        self.mark(Subject::item("allow", &endpoint), host);
        Some(HostRule { methods, paths, ..endpoint.into() })
    }

    fn env(&mut self, node: Option<&Node>) -> BTreeMap<EnvName, String> {
        let settings = self.entries(node).into_iter().filter_map(|(name, value)| {
            self.subject("env", name).zip(self.text(value).map(str::to_owned))
        });
        settings.collect()
    }

    fn credentials(&mut self, node: Option<&Node>) -> Credentials {
        let fields = self.fields(node, &["ttl", "uses", "vault", "secrets"]);
        for key in ["ttl", "uses"] {
            if let Some(node) = fields.get(key) {
                self.mark(Subject::key(key), node);
            }
        }
        Credentials {
            ttl: fields.get("ttl").and_then(|node| self.parse(node)).unwrap_or_default(),
            uses: fields.get("uses").and_then(|node| self.parse(node)).unwrap_or_default(),
            vault: Vec::from_iter(self.list(fields.get("vault"), Self::vault_grant)),
            secrets: Vec::from_iter(self.list(fields.get("secrets"), Self::secret)),
        }
    }

    fn vault_grant(&mut self, node: &Node) -> Option<VaultGrant> {
        let fields = self.fields(Some(node), &["path", "capabilities"]);
        let path =
            self.required(&fields, "path", node).and_then(|path| self.subject("vault", path));
        let capabilities = self.whole(|reader| {
            let listed = reader.required(&fields, "capabilities", node);
            Some(reader.list(listed, |reader, node| {
                reader.choice(node, "a capability", Capability::VARIANTS)
            }))
        });
        // A stand-in for unreadable capabilities lets the rules still judge the path.
        Some(VaultGrant {
            path: path?,
            capabilities: capabilities.unwrap_or([Capability::Read].into()),
        })
    }

    fn secret(&mut self, node: &Node) -> Option<SecretBinding> {
        self.whole(|reader| {
            let fields =
                reader.fields(Some(node), &["path", "field", "env", "file", "hosts", "prefix"]);
            let path_node = reader.required(&fields, "path", node);
            let path = path_node.and_then(|path| reader.parse(path));
            let field =
                reader.required(&fields, "field", node).and_then(|field| reader.parse(field));
            let env = fields.get("env").and_then(|name| reader.subject("secrets.env", name));
            let file = fields.get("file").and_then(|name| reader.subject("secrets.file", name));
            let prefix = fields.get("prefix").and_then(|prefix| reader.parse(prefix));
            let hosts = reader.limits(&fields, "hosts");
            let secret = SecretBinding { path: path?, field: field?, env, file, hosts, prefix };
            reader.mark(Subject::secret("secrets", &secret), path_node?);
            if let Some(hosts) = fields.get("hosts") {
                reader.mark(Subject::secret("secrets.hosts", &secret), hosts);
            }
            Some(secret)
        })
    }
}
