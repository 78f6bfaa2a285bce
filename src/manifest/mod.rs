//! A skill's manifest and package, parsed into types once.
//!
//! A value's type checks its syntax, which never changes, so a stored manifest always reads back.
//! What may tighten over time, or depends on other values, is in `check`.

mod check;
mod credentials;
mod diagnostics;
mod digest;
mod fence;
mod file_path;
mod host;
mod instructions;
mod model;
mod names;
mod operations;
mod operator_check;
mod package;
mod permission;
mod reader;
mod request;
mod review;
mod rules;
mod schema;
mod shelf;
mod signature;
mod skill;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod vault_path;

pub use digest::{Digest, ManifestHash};
pub use file_path::FilePath;
pub use names::SkillId;

// For the tests of the binary.
#[doc(hidden)]
pub use skill::Location;

pub(crate) use check::names_a_shell;
pub(crate) use credentials::{Capability, Credentials, SecretBinding, Ttl, Uses, VaultGrant};
pub(crate) use diagnostics::{Diagnostic, Diagnostics};
pub(crate) use digest::{FileChange, FileDigests, PackagePath};
pub(crate) use file_path::ProtectedId;
pub(crate) use host::{Endpoint, HTTPS, HostName, HostPattern};
pub(crate) use instructions::{Entry, Instructions};
pub(crate) use model::{Files, HostRule, Manifest, Network, RiskTier};
pub(crate) use names::{EnvName, FieldName, FileName, Program, StandInPrefix, ToolName};
pub(crate) use operations::{
    Binding, Effect, OperatingRole, OperationRule, OperationRules, Pattern, TargetRule, ToolGlob,
};
pub(crate) use package::MANIFEST_NAMES;
pub(crate) use package::{Snapshot, SnapshotFile};
pub(crate) use permission::{Allowance, Quoted};
pub(crate) use request::{Method, PathPattern};
pub(crate) use review::BoundSecrets;
pub(crate) use rules::{Ceilings, Rules, in_days};
pub(crate) use signature::{Distrust, Signature, Signer, Signers};
pub(crate) use skill::{LoadError, Skill};
pub(crate) use source::Source;
pub(crate) use source::plain_lines;
pub(crate) use tree::{Node, Value, pasted_in};
pub(crate) use vault_path::{OwnPrefix, VaultPath};

/// Returns from a `FromStr` with the reason why the text is refused.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::text::Invalid(format!($($message)*)))
    };
}
use refuse;

/// A regular expression that is compiled when it is first used.
macro_rules! pattern {
    ($pattern:expr) => {
        std::sync::LazyLock::new(|| $crate::manifest::compile($pattern))
    };
}
pub(crate) use pattern;

#[expect(clippy::expect_used, reason = "every pattern is a literal that the tests compile")]
pub(crate) fn compile(pattern: &'static str) -> regex::Regex {
    // ASCII classes compile many times faster than Unicode's, and names in code are ASCII.
    let ascii = pattern.replace(r"\w", "[[:word:]]").replace(r"\b", r"(?-u:\b)");
    regex::Regex::new(&ascii).expect("a valid pattern")
}

/// Defaults are left out of the hashed form, so that a field added later changes no hash.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
