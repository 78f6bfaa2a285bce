//! Running one query text on either database.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Result;
use super::memory::Memory;
use super::pool::{Loan, Pool, QUERY_TIMEOUT, Taker};
use super::value::{FromRow, FromSql, ToSql, Value};
use crate::api::{Code, Problem};
use crate::ledger::Seal;
use crate::policy::Caller;

/// Each smaller number of rows is a prepared statement of its own.
const ROWS_PER_INSERT: usize = 24;

pub(super) enum Link {
    Pool(Arc<Pool>),
    Transaction(Loan),
}

pub struct Db {
    pub(super) link: Link,
    pub(super) seal: Seal,
    /// For each query.
    pub(super) time_limit: Duration,
    /// PostgreSQL answers the commit of a transaction in which anything failed by rolling it back.
    pub(super) failure: Option<Problem>,
    /// Only the writer's has one.
    pub(super) memory: Option<Memory>,
    /// Rows of `credentials` that are written together, before the next statement.
    pub(super) queued: Vec<Vec<Value>>,
}

impl Db {
    pub(super) fn new(link: Link, seal: Seal) -> Self {
        Self {
            link,
            seal,
            time_limit: QUERY_TIMEOUT,
            failure: None,
            memory: None,
            queued: Vec::new(),
        }
    }

    pub(super) async fn all<T: FromRow>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, |row| rows.push(row)).await?;
        Ok(rows)
    }

    /// Holds one row at a time.
    pub(super) async fn each<T: FromRow>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
        mut take: impl FnMut(T) + Send,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let mut parse = |row| match T::from_row(&row) {
            Ok(row) => take(row),
            Err(unreadable) => outcome = Err(unreadable),
        };
        self.answer(sql, params, &mut parse).await?;
        outcome
    }

    /// Boxed, so that sqlx's code is compiled once and not into every caller.
    fn answer<'a>(
        &'a mut self,
        sql: &'a str,
        params: Vec<Value>,
        take: Taker<'a>,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            self.write_queued().await?;
            match &mut self.link {
                Link::Pool(pool) => {
                    let mut loan = pool.lend().await?;
                    loan.connection
                        .run(sql, params, self.time_limit, take)
                        .await
                        .inspect(|_| pool.take_back(loan))
                }
                Link::Transaction(loan) => {
                    let answer = loan.connection.run(sql, params, self.time_limit, take).await;
                    answer.inspect_err(|problem| self.failure = Some(problem.clone()))
                }
            }
        })
    }

    pub(super) async fn first<T: FromRow>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params).await?.into_iter().next())
    }

    /// For a query of one column.
    pub(super) async fn column<T: FromSql>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<T>> {
        Ok(self.all(sql, params).await?.into_iter().map(|(value,)| value).collect())
    }

    pub(super) async fn value<T: FromSql>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Option<T>> {
        Ok(self.column(sql, params).await?.pop())
    }

    pub(super) async fn count(&mut self, sql: &str, params: Vec<Value>) -> Result<u64> {
        Ok(self.value(sql, params).await?.unwrap_or(0))
    }

    /// Inserts many rows with few statements. `clause` follows the values.
    pub(super) async fn insert(
        &mut self,
        table: &str,
        rows: Vec<Vec<Value>>,
        clause: &str,
    ) -> Result<()> {
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            let (mut tuples, mut params) = (Vec::new(), Vec::new());
            for row in rows.by_ref().take(ROWS_PER_INSERT) {
                tuples.push(placeholders(params.len(), row.len()));
                params.extend(row);
            }
            self.execute(
                &format!("INSERT INTO {table} VALUES {} {clause}", tuples.join(",")),
                params,
            )
            .await?;
        }
        Ok(())
    }

    /// Returns whether any row changed.
    pub(super) async fn execute(&mut self, sql: &str, params: Vec<Value>) -> Result<bool> {
        self.answer(sql, params, &mut drop).await
    }
}

/// Such as `($3,$4)`.
pub(super) fn placeholders(after: usize, count: usize) -> String {
    let places: Vec<_> = (after + 1..=after + count).map(|n| format!("${n}")).collect();
    format!("({})", places.join(","))
}

pub(super) fn unavailable(cause: impl Display) -> Problem {
    Code::DatabaseUnavailable.because(format_args!("the database is unavailable: {cause}"))
}

pub(super) fn corrupt(what: impl Display) -> Problem {
    Code::Internal.because(format_args!("the database holds an unreadable {what}"))
}

/// The `WHERE` clause of a query whose conditions are optional.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    clauses: Vec<String>,
    pub params: Vec<Value>,
}

impl Conditions {
    /// For a query that has these parameters of its own, from `$1` on.
    pub fn given(params: Vec<Value>) -> Self {
        Self { params, clauses: Vec::new() }
    }

    /// Adds a parameter, and returns its placeholder.
    pub fn bind(&mut self, value: impl ToSql) -> String {
        self.params.push(value.to_sql());
        format!("${}", self.params.len())
    }

    /// Adds `<test> <value>`, if there is a value.
    pub fn and(mut self, test: &str, value: Option<impl ToSql>) -> Self {
        if let Some(value) = value {
            let value = self.bind(value);
            self.clauses.push(format!("{test} {value}"));
        }
        self
    }

    /// Adds that the `test` of at least one item holds, if there are items.
    pub fn and_any<T>(mut self, items: &[T], test: impl Fn(&mut Self, &T) -> String) -> Self {
        let tests: Vec<_> = items.iter().map(|item| test(&mut self, item)).collect();
        if !tests.is_empty() {
            self.clauses.push(format!("({})", tests.join(" OR ")));
        }
        self
    }

    /// A test that an index can answer, if the column is `BYTEWISE_TEXT`.
    pub fn starts_with(&mut self, column: &str, start: &str) -> String {
        let mut end = start.to_owned();
        let next = end.pop().and_then(|last| (last..=char::MAX).nth(1));
        end.push(next.unwrap_or(char::MAX));
        format!("{column} >= {} AND {column} < {}", self.bind(start), self.bind(end))
    }

    /// Leaves the rows of the skills that the caller's key is for, before any limit is applied.
    pub fn open_to(self, caller: &Caller) -> Self {
        // No skill ID holds a character that `LIKE` takes for a wildcard.
        self.and_any(&caller.skills, |only, glob| {
            format!("skill_id LIKE {}", only.bind(glob.as_str().replace('*', "%")))
        })
    }

    /// What follows `WHERE`. Were the limit in the text, PostgreSQL would settle on one plan for all
    /// values, and walk the whole table for a rare one.
    pub fn first(mut self, order: &str, limit: u32) -> (String, Vec<Value>) {
        let limit = self.bind(limit);
        (format!("{} ORDER BY {order} LIMIT {limit}", self.sql()), self.params)
    }

    pub fn sql(&self) -> String {
        if self.clauses.is_empty() { "TRUE".into() } else { self.clauses.join(" AND ") }
    }
}
