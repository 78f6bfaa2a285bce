//! The normalised manifest. Its JSON is what is hashed and stored, and is itself a manifest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::host::HTTPS;
use super::{
    Credentials, Digest, Endpoint, EnvName, FilePath, HostName, HostPattern, ManifestHash, Method,
    PathPattern, Program, ToolName, is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    #[serde(skip_serializing_if = "is_default")]
    pub risk_tier: RiskTier,
    #[serde(skip_serializing_if = "is_default")]
    pub files: Files,
    #[serde(skip_serializing_if = "is_default")]
    pub network: Network,
    #[serde(skip_serializing_if = "is_default")]
    pub shell: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub binaries: BTreeSet<Program>,
    #[serde(skip_serializing_if = "is_default")]
    pub tools: BTreeSet<ToolName>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<EnvName, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Credentials,
    #[serde(rename = "identity_files_write_justification", skip_serializing_if = "is_default")]
    pub justification: Option<String>,
}

impl Manifest {
    /// The identity of this manifest together with the package whose digest is given.
    #[expect(clippy::expect_used, reason = "only non-finite numbers have no canonical form")]
    pub fn hash(&self, package_digest: &Digest) -> ManifestHash {
        let hashed = serde_json::json!({ "manifest": self, "package_digest": package_digest });
        Digest::of(&serde_json_canonicalizer::to_vec(&hashed).expect("a manifest holds no floats"))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
pub enum RiskTier {
    L0,
    #[default]
    L1,
    L2,
    L3,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    #[serde(skip_serializing_if = "is_default")]
    pub allow: BTreeSet<HostRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostRule {
    pub host: HostPattern,
    #[serde(default = "https", skip_serializing_if = "is_https")]
    pub port: u16,
    /// If empty, any method.
    #[serde(default, skip_serializing_if = "is_default")]
    pub methods: BTreeSet<Method>,
    /// If empty, any path.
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
