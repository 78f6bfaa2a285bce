//! Finding the ledger entries that a filter matches, without passing over the rest.

use std::ops::Range;

use super::rarity::{SAMPLE, equals};
use super::sql::Conditions;
use super::value::params;
use super::{Db, Result, StoredEntry};
use crate::api::LedgerFilter;

/// A column with an index of its own, and the value that it must have.
type Test<'a> = (&'static str, &'a str);

pub struct Selection {
    conditions: Conditions,
    /// No entry outside these is selected.
    pub seqs: Range<u64>,
}

impl Db {
    /// It covers the entries that are in the ledger now.
    pub async fn select(&mut self, filter: &LedgerFilter) -> Result<Selection> {
        let LedgerFilter { since, until, before, .. } = *filter;
        let mut seqs = match since.or(until) {
            Some(_) => self.seqs_between(since, until).await?,
            None => 0..u64::MAX,
        };
        seqs.end = seqs.end.min(before.unwrap_or(u64::MAX));

        let tests = tests(filter);
        let rarest = self.rarest(&tests, &seqs).await?;
        let mut conditions = Conditions::default().and("at >=", since).and("at <", until);
        for (column, value) in tests {
            conditions = conditions.and(&equals(column, Some(column) == rarest), Some(value));
        }
        Ok(Selection { conditions, seqs })
    }

    /// The column whose index leaves least to read.
    async fn rarest(
        &mut self,
        tests: &[Test<'_>],
        seqs: &Range<u64>,
    ) -> Result<Option<&'static str>> {
        if let [(only, _)] = tests {
            return Ok(Some(only));
        }
        let mut samples = Vec::new();
        for &(column, value) in tests {
            let sql = format!(
                "SELECT count(*), min(seq) FROM (
                     SELECT seq FROM ledger WHERE {column} = $1 AND seq >= $2 AND seq < $3
                     ORDER BY seq DESC LIMIT $4) AS latest"
            );
            let sample = self.first(&sql, params![value, seqs.start, seqs.end, SAMPLE]).await?;
            // Of two full samples, the one that reaches further back is the sparser.
            let (count, oldest): (u64, Option<u64>) = sample.unwrap_or_default();
            samples.push((count, oldest, column));
        }
        Ok(samples.into_iter().min().map(|(.., column)| column))
    }

    /// Oldest first.
    pub async fn first_entries(&mut self, of: &Selection, limit: u32) -> Result<Vec<StoredEntry>> {
        self.entries(of, "ASC", limit).await
    }

    /// Newest first.
    pub async fn last_entries(
        &mut self,
        filter: &LedgerFilter,
        limit: u32,
    ) -> Result<Vec<StoredEntry>> {
        let selection = self.select(filter).await?;
        self.entries(&selection, "DESC", limit).await
    }

    async fn entries(
        &mut self,
        of: &Selection,
        order: &str,
        limit: u32,
    ) -> Result<Vec<StoredEntry>> {
        let Range { start, end } = of.seqs;
        let only = of.conditions.clone().and("seq >=", Some(start)).and("seq <", Some(end));
        let (which, params) = only.first(&format!("seq {order}"), limit);
        self.all(&format!("SELECT seq, body, hashes FROM ledger WHERE {which}"), params).await
    }
}

fn tests(filter: &LedgerFilter) -> Vec<Test<'_>> {
    let LedgerFilter { skill_id, credential_id, actor, kind, .. } = filter;
    let columns = [
        ("credential_id", credential_id.as_ref().map(|it| it.as_str())),
        ("skill_id", skill_id.as_ref().map(|it| it.as_str())),
        ("kind", kind.as_ref().map(|it| it.as_str())),
        ("actor", actor.as_ref().map(|it| it.as_str())),
    ];
    columns.into_iter().filter_map(|(column, value)| Some((column, value?))).collect()
}
