//! Our types as columns and rows. Every column is text or a 64-bit integer.

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row as _;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;

use super::Result;
use super::sql::corrupt;
use crate::ledger::{
    Accessor, CredentialId, CredentialState, FindingId, Label, RevocationId, RunId,
};
use crate::manifest::{Digest, Signer, SkillId};
use crate::policy::{ApprovalName, ApprovalState, KeyName};
use crate::time::Timestamp;

/// A null has a type too, which PostgreSQL insists on.
#[derive(Clone)]
pub(super) enum Value {
    Text(Option<String>),
    Integer(Option<i64>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::value::ToSql::to_sql(&$value)),*] };
}
pub(super) use params;

pub(super) trait ToSql {
    const NULL: Value;
    fn to_sql(&self) -> Value;
}

pub(super) trait FromSql: Send + Sized {
    const NULL: Value;
    fn from_sql(value: Value) -> Option<Self>;
}

pub(super) trait FromRow: Send + Sized {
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
        impl $crate::store::value::FromRow for $name {
            fn from_row(row: &$crate::store::value::Row) -> $crate::store::Result<Self> {
                Ok(Self {
                    $($field: row.get(stringify!($field))?,)*
                    $($($json: row.get::<$crate::store::value::Json<_>, _>(stringify!($json))?.0,)*)?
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

impl<T: DeserializeOwned + Send> FromSql for Json<T> {
    const NULL: Value = Value::Text(None);

    /// A null column reads as JSON's `null`.
    fn from_sql(value: Value) -> Option<Self> {
        let Value::Text(text) = value else { return None };
        serde_json::from_str(text.as_deref().unwrap_or("null")).ok().map(Self)
    }
}
