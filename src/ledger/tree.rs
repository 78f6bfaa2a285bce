//! The RFC 6962 Merkle tree, as far as appending and proving need it.
//!
//! Each entry is stored with the hashes that it completed: its leaf's, then one for each subtree
//! that ends at it. Any hash of the tree is therefore in one known row.

use std::cell::RefCell;
use std::collections::HashMap;

use tlog_tiles::{
    EMPTY_HASH, Hash, HashReader, node_hash, prove_record, split_stored_hash_index, sub_tree_index,
};

/// The roots of the complete subtrees, largest first: all that the next leaf needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Where to find the `peaks` for [`Frontier::resume`].
    pub fn locations(size: u64) -> Vec<HashLocation> {
        sub_tree_index(0, size, Vec::new()).into_iter().map(HashLocation::of).collect()
    }

    pub fn resume(size: u64, peaks: Vec<Hash>) -> Self {
        Self { size, peaks }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf, and returns the hashes to store with it.
    pub fn push(&mut self, leaf: Hash) -> Vec<Hash> {
        let unmerged = self.peaks.len().saturating_sub(self.size.trailing_ones() as usize);
        let (mut completed, mut top) = (vec![leaf], leaf);
        for left in self.peaks.drain(unmerged..).rev() {
            top = node_hash(left, top);
            completed.push(top);
        }
        self.peaks.push(top);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Hash {
        self.peaks
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or(EMPTY_HASH)
    }
}

/// The `level`th hash stored with entry `seq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HashLocation {
    pub seq: u64,
    pub level: usize,
}

impl HashLocation {
    fn of(stored_index: u64) -> Self {
        let (level, n) = split_stored_hash_index(stored_index);
        Self { seq: ((n + 1) << level) - 1, level: level.into() }
    }
}

/// The Merkle path of entry `seq` in the tree of `size`, or else the hashes still to be fetched.
pub fn inclusion_path(
    size: u64,
    seq: u64,
    known: &HashMap<HashLocation, Hash>,
) -> Result<Vec<Hash>, Vec<HashLocation>> {
    let reader = Prefetched { known, missing: RefCell::default() };
    prove_record(size, seq, &reader).map_err(|_| reader.missing.into_inner())
}

/// The library reads hashes synchronously, so a first pass only learns which it will ask for.
struct Prefetched<'a> {
    known: &'a HashMap<HashLocation, Hash>,
    missing: RefCell<Vec<HashLocation>>,
}

impl HashReader for Prefetched<'_> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let wanted: Vec<_> = indexes.iter().copied().map(HashLocation::of).collect();
        let found: Option<_> =
            wanted.iter().map(|location| self.known.get(location).copied()).collect();
        found.ok_or_else(|| {
            self.missing.replace(wanted);
            tlog_tiles::Error::InvalidProof
        })
    }
}

#[cfg(test)]
mod tests {
    use tlog_tiles::{check_record, record_hash};

    use super::*;

    /// RFC 6962, section 2.1, as written there.
    fn reference_root(leaves: &[Hash]) -> Hash {
        match leaves {
            [] => EMPTY_HASH,
            [leaf] => *leaf,
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                node_hash(reference_root(left), reference_root(right))
            }
        }
    }

    #[test]
    fn every_small_tree_matches_the_rfc_resumes_and_proves_each_leaf() {
        let (mut frontier, mut leaves, mut rows) = (Frontier::default(), vec![], vec![]);
        for n in 0..70_u64 {
            leaves.push(record_hash(&n.to_be_bytes()));
            rows.push(frontier.push(leaves[n as usize]));
            let (size, root) = (frontier.size(), frontier.root());
            assert_eq!(root, reference_root(&leaves));

            let stored = |at: &HashLocation| rows[at.seq as usize][at.level];
            let peaks = Frontier::locations(size).iter().map(stored).collect();
            assert_eq!(Frontier::resume(size, peaks), frontier);

            for seq in 0..size {
                let wanted = inclusion_path(size, seq, &HashMap::new()).err().unwrap_or_default();
                let known = wanted.iter().map(|at| (*at, stored(at))).collect();
                let path = inclusion_path(size, seq, &known).unwrap();
                check_record(&path, size, root, seq, leaves[seq as usize]).unwrap();
            }
        }
    }
}
