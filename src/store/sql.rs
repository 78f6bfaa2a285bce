//! Running one query text on either database. Every column is text or a 64-bit integer.

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, PgPool, Postgres, Row as _, Sqlite, SqlitePool, Transaction};

use super::Result;
use super::memory::Memory;
use crate::api::{Code, Problem};
use crate::ledger::Seal;
use crate::ledger::{
    Accessor, CredentialId, CredentialState, FindingId, Label, RevocationId, RunId,
};
use crate::manifest::{Digest, Signer, SkillId};
use crate::policy::{ApprovalName, ApprovalState, KeyName};
use crate::time::Timestamp;

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
/// Each smaller number of rows is a prepared statement of its own.
const ROWS_PER_INSERT: usize = 24;

pub(super) enum Link {
    Sqlite(SqlitePool),
    Postgres(PgPool),
    SqliteTx(Transaction<'static, Sqlite>),
    PostgresTx(Transaction<'static, Postgres>),
}

pub struct Db {
    pub(super) link: Link,
    pub(super) seal: Seal,
    /// PostgreSQL answers the commit of a transaction in which anything failed by rolling it back.
    pub(super) failure: Option<Problem>,
    /// Only the writer's has one.
    pub(super) memory: Option<Memory>,
    /// Rows of `credentials` that are written together, before the next statement.
    pub(super) queued: Vec<Vec<Value>>,
}

/// Expands to one body for each kind of link, since sqlx's types differ between them.
macro_rules! on_link {
    ($link:expr, $sql:expr, $params:expr, |$query:ident, $executor:ident, $row:ident| $body:expr) => {
        match $link {
            Link::Sqlite(pool) => on_link!(@ &*pool, Row::Sqlite, $sql, $params, $query, $executor, $row, $body),
            Link::Postgres(pool) => on_link!(@ &*pool, Row::Postgres, $sql, $params, $query, $executor, $row, $body),
            Link::SqliteTx(tx) => on_link!(@ &mut **tx, Row::Sqlite, $sql, $params, $query, $executor, $row, $body),
            Link::PostgresTx(tx) => on_link!(@ &mut **tx, Row::Postgres, $sql, $params, $query, $executor, $row, $body),
        }
    };
    (@ $on:expr, $wrap:expr, $sql:expr, $params:expr, $query:ident, $executor:ident, $row:ident, $body:expr) => {{
        // Query texts are put together from constants alone; values are always parameters.
        let unbound = sqlx::query(AssertSqlSafe($sql));
        let $query = $params.into_iter().fold(unbound, |query, param| match param {
            Value::Text(text) => query.bind(text),
            Value::Integer(integer) => query.bind(integer),
        });
        let ($executor, $row) = ($on, $wrap);
        $body
    }};
}

impl Db {
    pub(super) fn new(link: Link, seal: Seal) -> Self {
        Self { link, seal, failure: None, memory: None, queued: Vec::new() }
    }

    pub(super) async fn all<T: FromRow>(
        &mut self,
        sql: &str,
        params: Vec<Value>,
    ) -> Result<Vec<T>> {
        self.rows(sql, params).await?.iter().map(T::from_row).collect()
    }

    /// Boxed, as `execute` is, so that sqlx's code is compiled once and not into every caller.
    fn rows<'a>(&'a mut self, sql: &'a str, params: Vec<Value>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move {
            self.write_queued().await?;
            let rows = in_time(async {
                on_link!(&mut self.link, sql, params, |query, executor, row| {
                    Ok(query.fetch_all(executor).await?.into_iter().map(row).collect())
                })
            });
            rows.await.inspect_err(|problem| self.failure = Some(problem.clone()))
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
    pub(super) fn execute<'a>(
        &'a mut self,
        sql: &'a str,
        params: Vec<Value>,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            self.write_queued().await?;
            let changed = in_time(async {
                on_link!(&mut self.link, sql, params, |query, executor, _row| {
                    Ok(query.execute(executor).await?.rows_affected() > 0)
                })
            });
            changed.await.inspect_err(|problem| self.failure = Some(problem.clone()))
        })
    }
}

/// Such as `($3,$4)`.
pub(super) fn placeholders(after: usize, count: usize) -> String {
    let places: Vec<_> = (after + 1..=after + count).map(|n| format!("${n}")).collect();
    format!("({})", places.join(","))
}

pub(super) async fn in_time<T>(step: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match tokio::time::timeout(QUERY_TIMEOUT, step).await {
        Ok(Err(sqlx::Error::PoolTimedOut)) => Err(unavailable("it accepts no connection")),
        Ok(outcome) => outcome.map_err(unavailable),
        Err(_) => Err(unavailable("it does not answer")),
    }
}

pub(super) fn unavailable(cause: impl Display) -> Problem {
    Code::DatabaseUnavailable.because(format_args!("the database is unavailable: {cause}"))
}

pub(super) fn corrupt(what: impl Display) -> Problem {
    Code::Internal.because(format_args!("the database holds an unreadable {what}"))
}

/// The `WHERE` clause of a query whose conditions are optional.
#[derive(Default)]
pub(super) struct Conditions {
    clauses: Vec<String>,
    pub params: Vec<Value>,
}

impl Conditions {
    /// For a query that has these parameters of its own, from `$1` on.
    pub fn given(params: Vec<Value>) -> Self {
        Self { params, clauses: Vec::new() }
    }

    /// Adds `<test> <value>`, if there is a value.
    pub fn and(mut self, test: &str, value: Option<impl ToSql>) -> Self {
        if let Some(value) = value {
            self.params.push(value.to_sql());
            self.clauses.push(format!("{test} ${}", self.params.len()));
        }
        self
    }

    pub fn sql(&self) -> String {
        if self.clauses.is_empty() { "TRUE".into() } else { self.clauses.join(" AND ") }
    }
}

/// A null has a type too, which PostgreSQL insists on.
pub(super) enum Value {
    Text(Option<String>),
    Integer(Option<i64>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::sql::ToSql::to_sql(&$value)),*] };
}
pub(super) use params;

pub(super) trait ToSql {
    const NULL: Value;
    fn to_sql(&self) -> Value;
}

pub(super) trait FromSql: Sized {
    const NULL: Value;
    fn from_sql(value: Value) -> Option<Self>;
}

pub(super) trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<T: FromSql, C>(&self, column: C) -> Result<T>
    where
        C: sqlx::ColumnIndex<SqliteRow> + sqlx::ColumnIndex<PgRow> + Copy + Display,
    {
        let value = match (self, T::NULL) {
            (Self::Sqlite(row), Value::Text(_)) => row.try_get(column).map(Value::Text),
            (Self::Sqlite(row), Value::Integer(_)) => row.try_get(column).map(Value::Integer),
            (Self::Postgres(row), Value::Text(_)) => row.try_get(column).map(Value::Text),
            (Self::Postgres(row), Value::Integer(_)) => row.try_get(column).map(Value::Integer),
        };
        value.ok().and_then(T::from_sql).ok_or_else(|| corrupt(format_args!("column `{column}`")))
    }
}

macro_rules! tuple_rows {
    ($(($($name:ident $index:literal),+))+) => {$(
        impl<$($name: FromSql),+> FromRow for ($($name,)+) {
            fn from_row(row: &Row) -> Result<Self> {
                Ok(($(row.get::<$name, usize>($index)?,)+))
            }
        }
    )+};
}
tuple_rows!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// Reads each field from the column of its name, and those under `json` from JSON text.
macro_rules! named_row {
    ($name:ident { $($field:ident),* $(,)? } $(json { $($json:ident),* })?) => {
        impl $crate::store::sql::FromRow for $name {
            fn from_row(row: &$crate::store::sql::Row) -> $crate::store::Result<Self> {
                Ok(Self {
                    $($field: row.get(stringify!($field))?,)*
                    $($($json: row.get::<$crate::store::sql::Json<_>, _>(stringify!($json))?.0,)*)?
                })
            }
        }
    };
}
pub(super) use named_row;

impl<T: ToSql + ?Sized> ToSql for &T {
    const NULL: Value = T::NULL;

    fn to_sql(&self) -> Value {
        (**self).to_sql()
    }
}

impl<T: ToSql> ToSql for Option<T> {
    const NULL: Value = T::NULL;

    fn to_sql(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::to_sql)
    }
}

impl<T: FromSql> FromSql for Option<T> {
    const NULL: Value = T::NULL;

    fn from_sql(value: Value) -> Option<Self> {
        match value {
            Value::Text(None) | Value::Integer(None) => Some(None),
            value => T::from_sql(value).map(Some),
        }
    }
}

impl ToSql for str {
    const NULL: Value = Value::Text(None);

    /// PostgreSQL refuses a NUL, and would fail everyone's work in the same transaction for it.
    fn to_sql(&self) -> Value {
        Value::Text(Some(self.replace('\0', "\u{fffd}")))
    }
}

macro_rules! text_columns {
    ($($name:ty),+) => {$(
        impl ToSql for $name {
            const NULL: Value = Value::Text(None);

            fn to_sql(&self) -> Value {
                self.to_string().as_str().to_sql()
            }
        }

        impl FromSql for $name {
            const NULL: Value = Value::Text(None);

            fn from_sql(value: Value) -> Option<Self> {
                let Value::Text(text) = value else { return None };
                text?.parse().ok()
            }
        }
    )+};
}
text_columns!(String, SkillId, Digest, KeyName, ApprovalName, ApprovalState, Accessor, Label);
text_columns!(CredentialId, CredentialState, RunId, RevocationId, FindingId, Signer);

macro_rules! integer_columns {
    ($($name:ty: $to:expr, $from:expr;)+) => {$(
        impl ToSql for $name {
            const NULL: Value = Value::Integer(None);

            fn to_sql(&self) -> Value {
                Value::Integer(Some($to(*self)))
            }
        }

        impl FromSql for $name {
            const NULL: Value = Value::Integer(None);

            fn from_sql(value: Value) -> Option<Self> {
                let Value::Integer(integer) = value else { return None };
                $from(integer?)
            }
        }
    )+};
}
integer_columns! {
    bool: i64::from, |integer| Some(integer != 0);
    u32: i64::from, |integer| u32::try_from(integer).ok();
    u64: |count| i64::try_from(count).unwrap_or(i64::MAX), |integer| u64::try_from(integer).ok();
    Timestamp: Timestamp::millis, |millis| Some(Timestamp::from_millis(millis));
}

pub(super) struct Json<T>(pub T);

#[expect(
    clippy::expect_used,
    reason = "our types have only text keys, and never fail to serialise"
)]
pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

impl<T: Serialize> ToSql for Json<T> {
    const NULL: Value = Value::Text(None);

    fn to_sql(&self) -> Value {
        Value::Text(Some(to_json(&self.0)))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    const NULL: Value = Value::Text(None);

    /// A null column reads as JSON's `null`.
    fn from_sql(value: Value) -> Option<Self> {
        let Value::Text(text) = value else { return None };
        serde_json::from_str(text.as_deref().unwrap_or("null")).ok().map(Self)
    }
}
