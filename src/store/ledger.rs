//! Appending to the ledger, and reading its entries and hashes.

use std::collections::HashMap;

use tlog_tiles::{Hash, record_hash};

use super::sql::{corrupt, placeholders};
use super::value::{FromRow, Row, Value, params, to_json};
use super::{Db, Result, Tx};
use crate::api::Code;
use crate::ledger::{Actor, Entry, Event, Frontier, HashLocation, Subject, inclusion_path};
use crate::time::Timestamp;

pub struct StoredEntry {
    pub seq: u64,
    /// The exact text that was hashed.
    pub body: String,
    pub leaf: Hash,
}

impl FromRow for StoredEntry {
    fn from_row(row: &Row) -> Result<Self> {
        let (seq, body, hashes) = <(u64, String, String)>::from_row(row)?;
        Ok(Self { seq, body, leaf: hash_at(&hashes, 0)? })
    }
}

fn hash_at(hashes: &str, level: usize) -> Result<Hash> {
    let hash = hashes.split(' ').nth(level).and_then(|hash| Hash::parse_hash(hash).ok());
    hash.ok_or_else(|| corrupt("ledger hash"))
}

impl Tx {
    pub fn ledger_size(&self) -> u64 {
        self.0.tree.size()
    }

    /// Returns the entry's `seq`.
    pub fn record(&mut self, actor: impl Into<Actor>, subject: Subject, event: Event) -> u64 {
        let batch = &mut self.0;
        let (seq, at) = (batch.tree.size(), Timestamp::now());
        let entry = Entry { seq, at, actor: actor.into(), subject, event };
        let body = to_json(&entry);
        let hashes = batch.tree.push(record_hash(body.as_bytes()));
        let hashes = hashes.iter().map(Hash::to_string).collect::<Vec<_>>().join(" ");
        let Entry { actor, subject: Subject { skill_id, credential_id, .. }, event, .. } = entry;
        batch.half_written = true;
        batch.entries.push(params![
            seq,
            at,
            event.kind(),
            actor.as_str(),
            skill_id,
            credential_id,
            body,
            hashes
        ]);
        seq
    }
}

impl Db {
    /// `tree` is the one that the last of the rows completes.
    pub(super) async fn append(
        &mut self,
        mut rows: Vec<Vec<Value>>,
        tree: &Frontier,
    ) -> Result<()> {
        let mut seal = rows.last().map(|_| self.seal.of(tree));
        rows.iter_mut().rev().for_each(|row| row.extend(params![seal.take()]));
        self.insert("ledger", rows, "").await
    }

    /// The tree over all entries. It fails if the broker did not write them.
    pub async fn tree(&mut self) -> Result<Frontier> {
        self.tree_from(Frontier::default()).await
    }

    /// Saves reading the tree again if nobody else has appended since it was `known`.
    pub(super) async fn tree_from(&mut self, known: Frontier) -> Result<Frontier> {
        let sql = "SELECT seq, seal FROM ledger ORDER BY seq DESC LIMIT 1";
        let Some((last, seal)) = self.first::<(u64, Option<String>)>(sql, params![]).await? else {
            return Ok(Frontier::default());
        };
        let (size, seal) = (last + 1, seal.unwrap_or_default());
        if known.size() == size && self.seal.matches(&known, &seal) {
            return Ok(known);
        }
        let tree = Frontier::resume(size, self.hashes(&Frontier::locations(size)).await?);
        self.seal.matches(&tree, &seal).then_some(tree).ok_or_else(|| {
            Code::Internal.because(
                "the ledger in the database was changed without the broker's key, so it is neither \
                 extended nor signed: restore it from a backup",
            )
        })
    }

    async fn hashes(&mut self, locations: &[HashLocation]) -> Result<Vec<Hash>> {
        let sql = format!(
            "SELECT seq, hashes FROM ledger WHERE seq IN {}",
            placeholders(0, locations.len())
        );
        let params = locations.iter().flat_map(|location| params![location.seq]).collect();
        let rows: HashMap<u64, String> = self.all(&sql, params).await?.into_iter().collect();
        let hash =
            |at: &HashLocation| hash_at(rows.get(&at.seq).map_or("", String::as_str), at.level);
        locations.iter().map(hash).collect()
    }

    /// The Merkle path from entry `seq` to the root of the first `size` entries.
    pub async fn merkle_path(&mut self, size: u64, seq: u64) -> Result<Vec<Hash>> {
        let wanted = match inclusion_path(size, seq, &HashMap::new()) {
            Ok(path) => return Ok(path),
            Err(wanted) => wanted,
        };
        let hashes = self.hashes(&wanted).await?;
        let known = wanted.into_iter().zip(hashes).collect();
        inclusion_path(size, seq, &known).map_err(|_| corrupt("Merkle path"))
    }

    pub async fn entry(&mut self, seq: u64) -> Result<Option<StoredEntry>> {
        self.first("SELECT seq, body, hashes FROM ledger WHERE seq = $1", params![seq]).await
    }
}
