//! The normalised manifest. Its JSON is what is hashed and stored, and is itself a manifest.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::HTTPS;
use super::{
    Ceilings, Credentials, Digest, Endpoint, EnvName, FilePath, HostName, HostPattern,
    ManifestHash, Method, PathPattern, Program, Rules, ToolName, is_default, schema,
};

/// All that a skill may do. A section that is missing grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    #[serde(skip_serializing_if = "is_default")]
    pub risk_tier: RiskTier,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Files,
    #[serde(skip_serializing_if = "is_default")]
    pub network: Network,
    /// Whether it may start a shell and any program that it can see.
    #[serde(skip_serializing_if = "is_default")]
    pub shell: bool,
    /// Without `shell`, the only programs that may start. If empty, the run's command alone.
    #[serde(skip_serializing_if = "is_default")]
    pub binaries: BTreeSet<Program>,
    /// The exact names of the MCP tools that may be called.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: BTreeSet<ToolName>,
    /// Plain settings, never secrets.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::settings")]
    pub env: BTreeMap<EnvName, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Credentials,
    /// Why it writes a protected resource.
    #[serde(rename = "identity_files_write_justification", skip_serializing_if = "is_default")]
    pub justification: Option<String>,
}

impl Manifest {
    /// The most that one of its tokens may have: its own limits, under the operator's for its tier.
    pub fn limits(&self, rules: &Rules) -> Ceilings {
        let ceilings = rules.ceilings(self.risk_tier);
        Ceilings {
            ttl_seconds: self.credentials.ttl_seconds().min(ceilings.ttl_seconds),
            uses: self.credentials.uses().min(ceilings.uses),
        }
    }

    /// The identity of this manifest together with the package whose digest is given.
    #[expect(clippy::expect_used, reason = "only non-finite numbers have no canonical form")]
    pub fn hash(&self, package_digest: &Digest) -> ManifestHash {
        let hashed = serde_json::json!({ "manifest": self, "package_digest": package_digest });
        Digest::of(&serde_json_canonicalizer::to_vec(&hashed).expect("a manifest holds no floats"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::VariantArray)]
pub enum RiskTier {
    L0,
    #[default]
    L1,
    L2,
    L3,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    #[serde(skip_serializing_if = "is_default")]
    pub read: BTreeSet<FilePath>,
    /// These can be read too.
    #[serde(skip_serializing_if = "is_default")]
    pub write: BTreeSet<FilePath>,
    /// Wins over `write`.
    #[serde(skip_serializing_if = "is_default")]
    pub deny_write: BTreeSet<FilePath>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(transform = schema::with_deny)]
pub struct Network {
    /// The only hosts that it can reach, on port 443 unless another is given.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "schema::allow")]
    pub allow: BTreeSet<HostRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HostRule {
    #[schemars(with = "Endpoint")]
    pub host: HostPattern,
    #[serde(default = "https", skip_serializing_if = "is_https")]
    #[schemars(range(min = 1))]
    pub port: u16,
    /// If absent, any method.
    #[schemars(length(min = 1))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: BTreeSet<Method>,
    /// If absent, any path.
    #[schemars(length(min = 1))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: BTreeSet<PathPattern>,
}

fn https() -> u16 {
    HTTPS
}

fn is_https(port: &u16) -> bool {
    *port == HTTPS
}

impl HostRule {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.port }
    }

    pub fn matches(&self, name: &HostName, port: u16) -> bool {
        self.port == port && self.host.matches(name)
    }

    /// Judges a request to this rule's host, by its path as sent and without the query.
    pub fn allows(&self, method: &str, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|allowed| allowed.as_str() == method))
            && (self.paths.is_empty() || self.paths.iter().any(|allowed| allowed.matches(path)))
    }
}

impl From<Endpoint> for HostRule {
    fn from(Endpoint { host, port }: Endpoint) -> Self {
        Self { host, port, methods: BTreeSet::new(), paths: BTreeSet::new() }
    }
}
