//! Choosing the index for a listing. One skill or caller can have made nearly all rows or nearly
//! none, and SQLite's planner cannot tell which.

use std::mem;

use super::sql::Conditions;
use super::value::Value;
use super::{Db, Result};
use crate::policy::{Caller, KeyName};

/// How many rows are counted to judge how rare a value is.
pub(super) const SAMPLE: u32 = 10_000;

/// The same value, as an expression that keeps the planner from taking the column's index.
pub(super) fn unindexed(column: &str) -> String {
    format!("coalesce({column}, {column})")
}

/// `<column> =`, for which the planner may take the column's index only if it `leads`.
pub(super) fn equals(column: &str, leads: bool) -> String {
    if leads { format!("{column} =") } else { format!("{} =", unindexed(column)) }
}

impl Db {
    /// Whether a listing is read through the caller's index, where `is_own` tests for its rows. Beside
    /// another filter, that is only if it leaves little to read.
    pub(super) async fn caller_leads(
        &mut self,
        (table, is_own): (&str, &str),
        caller: Option<&KeyName>,
        has_other_filter: bool,
    ) -> Result<bool> {
        if caller.is_none() || !has_other_filter {
            return Ok(caller.is_some());
        }
        self.is_rare(table, Conditions::default().and(is_own, caller)).await
    }

    /// Whether so few rows match that all of them can be read. An index must cover `only`.
    async fn is_rare(&mut self, table: &str, mut only: Conditions) -> Result<bool> {
        let (only_sql, limit) = (only.sql(), only.bind(SAMPLE));
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {only_sql} LIMIT {limit}) AS sample"
        );
        Ok(self.count(&sql, only.params).await? < SAMPLE.into())
    }

    /// What follows `WHERE`, for the newest rows of the skills that the reader's key is for. If
    /// those have few, they are found by skill and sorted; if many, a page is soon filled by `age`.
    pub(super) async fn newest_for(
        &mut self,
        reader: &Caller,
        (table, age): (&str, &str),
        only: impl Fn(Conditions) -> Conditions,
        limit: u32,
    ) -> Result<(String, Vec<Value>)> {
        let (only, age) = match near(reader, &only) {
            Some(near) if self.is_rare(table, near.clone()).await? => (near, unindexed(age)),
            _ => (only(Conditions::default()), age.to_owned()),
        };
        Ok(only.open_to(reader).first(&format!("{age} DESC"), limit))
    }
}

/// The rows of the skills that start as one of the reader's globs does, if it has any. Each glob's
/// test has `only` with parameters of its own, or SQLite would use an index for that alone.
fn near(reader: &Caller, only: &impl Fn(Conditions) -> Conditions) -> Option<Conditions> {
    let near = Conditions::default().and_any(&reader.skills, |near, glob| {
        let own = only(Conditions::given(mem::take(&mut near.params)));
        let (test, start) = (own.sql(), glob.as_str().split('*').next().unwrap_or_default());
        near.params = own.params;
        format!("{test} AND {}", near.starts_with("skill_id", start))
    });
    (!reader.skills.is_empty()).then_some(near)
}
