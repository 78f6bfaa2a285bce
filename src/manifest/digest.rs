//! The digests that bind an approval to a package's bytes.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::refuse;
use crate::text::{Invalid, parsed_string};

pub(super) const MAX_FILES: usize = 20_000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_DEPTH: usize = 64;

parsed_string! {
    /// A SHA-256 digest, as 64 lower-case hex digits.
    Digest
}

/// Covers the normalised manifest and the package digest.
pub type ManifestHash = Digest;

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::finish(Sha256::new_with_prefix(bytes))
    }

    pub(crate) fn finish(hasher: Sha256) -> Self {
        Self(hex::encode(hasher.finalize()))
    }
}

impl FromStr for Digest {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() != 64 || !text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')) {
            refuse!("`{text:.80}` is not a SHA-256 hash; give all 64 lower-case hex digits");
        }
        Ok(Self(text.to_owned()))
    }
}

parsed_string! {
    /// Where a file is inside its package, with `/` between folders. It cannot lead outside.
    PackagePath
}

impl FromStr for PackagePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_PATH_BYTES || text.split('/').count() > MAX_DEPTH {
            refuse!(
                "the path `{text:.80}…` is over {MAX_PATH_BYTES} bytes or {MAX_DEPTH} folders deep; \
                 shorten it"
            );
        }
        // A line break would let one name pose as two lines of the digested listing.
        if text.contains(|c: char| c.is_control() || c == '\\') {
            refuse!("the name `{text}` holds a control character or a backslash; rename it");
        }
        if text.split('/').any(|name| matches!(name, "" | "." | "..")) {
            refuse!("`{text}` is not a path inside a package");
        }
        Ok(Self(text.to_owned()))
    }
}

/// The digest of each file in a package.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<PackagePath, Digest>")]
pub struct FileDigests(pub(super) BTreeMap<PackagePath, Digest>);

impl FileDigests {
    /// The package digest: that of what `sha256sum` prints for the files, in the order of their paths.
    pub fn digest(&self) -> Digest {
        let mut hasher = Sha256::new();
        for (path, digest) in &self.0 {
            hasher.update(format!("{digest}  {path}\n"));
        }
        Digest::finish(hasher)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&PackagePath, &Digest)> {
        self.0.iter()
    }

    /// In the order of the paths.
    pub fn changes_since(&self, earlier: &Self) -> Vec<FileChange> {
        let removed = earlier.0.keys().filter(|path| !self.0.contains_key(path));
        let removed = removed.map(|path| (path, Change::Removed));
        let others = self.0.iter().filter_map(|(path, digest)| match earlier.0.get(path) {
            None => Some((path, Change::Added)),
            Some(old) => (old != digest).then_some((path, Change::Changed)),
        });
        let changes: BTreeMap<_, _> = removed.chain(others).collect();
        changes
            .into_iter()
            .map(|(path, change)| FileChange { path: path.clone(), change })
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub path: PackagePath,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

impl FileChange {
    /// One line that names the first few of `changes`, after the manifest if that changed.
    pub(super) fn summary(is_manifest_changed: bool, changes: &[Self]) -> String {
        let manifest = is_manifest_changed.then(|| "the manifest was changed".to_owned());
        let (named, more) = changes.split_at(changes.len().min(10));
        let more = (!more.is_empty()).then(|| format!("and {} more files differ", more.len()));
        manifest
            .into_iter()
            .chain(named.iter().map(Self::to_string))
            .chain(more)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl fmt::Display for FileChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` was {}", self.path, self.change)
    }
}

impl TryFrom<BTreeMap<PackagePath, Digest>> for FileDigests {
    type Error = Invalid;

    fn try_from(files: BTreeMap<PackagePath, Digest>) -> Result<Self, Invalid> {
        if files.len() > MAX_FILES {
            refuse!("the package has {} files, over the limit of {MAX_FILES}", files.len());
        }
        Ok(Self(files))
    }
}
