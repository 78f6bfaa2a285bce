//! The operator's side of what a manifest may ask.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::vault_path::Owner;
use super::{Credentials, FilePath, OwnPrefix, ProtectedId, VaultPath};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(with = "humantime_serde")]
    pub max_ttl: Duration,
    pub max_uses: u32,
    /// A skill needs no elevated review for its own folder under these, and never gets another's.
    pub own_prefixes: Vec<OwnPrefix>,
    /// Where each protected resource is; never at another ID. The operator's entries move the
    /// standard ones or add to them, and cannot remove one.
    #[serde(deserialize_with = "over_standard_resources")]
    pub protected_resources: BTreeMap<ProtectedId, FilePath>,
    /// Absolute paths that a skill may read without elevated review.
    pub readable_paths: BTreeSet<FilePath>,
    /// Absolute paths that a skill may read and write without elevated review.
    pub writable_paths: BTreeSet<FilePath>,
}

impl Default for Rules {
    fn default() -> Self {
        let defaults = Credentials::default();
        Self {
            max_ttl: Duration::from_secs(defaults.ttl_seconds().into()),
            max_uses: defaults.uses(),
            own_prefixes: vec![OwnPrefix::standard()],
            protected_resources: ProtectedId::standard().collect(),
            readable_paths: BTreeSet::new(),
            writable_paths: BTreeSet::new(),
        }
    }
}

impl Rules {
    /// The protected resource that `path` names, by its ID or by its file.
    pub fn protected_id<'a>(&'a self, path: &'a FilePath) -> Option<&'a ProtectedId> {
        match path {
            FilePath::Protected(id) => Some(id),
            _ => self
                .protected_resources
                .iter()
                .find(|(_, file)| file.covers(path))
                .map(|(id, _)| id),
        }
    }

    /// The place that `path` stands for. An unknown ID stays as it is.
    pub fn locate<'a>(&'a self, path: &'a FilePath) -> &'a FilePath {
        match path {
            FilePath::Protected(id) => self.protected_resources.get(id).unwrap_or(path),
            _ => path,
        }
    }

    pub(super) fn owners<'a>(&self, path: &'a VaultPath) -> impl Iterator<Item = Owner<'a>> {
        self.own_prefixes.iter().filter_map(|prefix| prefix.owner(path))
    }
}

fn over_standard_resources<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<ProtectedId, FilePath>, D::Error> {
    let given = BTreeMap::<ProtectedId, String>::deserialize(from)?.into_iter();
    let given =
        given.map(|(id, file)| Ok((id, FilePath::place(&file).map_err(de::Error::custom)?)));
    ProtectedId::standard().map(Ok).chain(given).collect()
}
