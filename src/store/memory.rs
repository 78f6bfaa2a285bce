//! What the writer knows without asking the database, which spares an issuance all its queries.
//!
//! It holds only while nobody else writes. Every change of state adds to the ledger, so each batch
//! starts by checking that the ledger still ends where the last one left it.

use std::collections::{HashMap, HashSet};

use super::StoredVersion;
use crate::ledger::CredentialId;
use crate::manifest::{Digest, ManifestHash, SkillId};

const MAX_VERSIONS: usize = 256;
const MAX_HOLDINGS: usize = 4096;

#[derive(Default)]
pub(super) struct Memory {
    versions: HashMap<(SkillId, ManifestHash), StoredVersion>,
    /// Credentials that are still pending, under approvals that still stand.
    pub minting: HashSet<CredentialId>,
    holdings: HashSet<Digest>,
}

impl Memory {
    pub fn version(&self, skill_id: &SkillId, hash: &ManifestHash) -> Option<&StoredVersion> {
        self.versions.get(&(skill_id.clone(), hash.clone()))
    }

    pub fn is_new_holding(&mut self, digest: &Digest) -> bool {
        if self.holdings.len() >= MAX_HOLDINGS {
            self.holdings.clear();
        }
        self.holdings.insert(digest.clone())
    }

    pub fn keep(&mut self, version: &StoredVersion) {
        if self.versions.len() >= MAX_VERSIONS {
            self.versions.clear();
        }
        self.versions
            .insert((version.skill_id.clone(), version.manifest_hash.clone()), version.clone());
    }
}
