//! Opening the database and bringing its schema up to date.

use std::path::PathBuf;
use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::pool::PoolOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, PgPool, SqlSafeStr, SqlitePool};

use super::sql::{Link, in_time, unavailable};
use super::writer::Writer;
use super::{Db, Result, Tx};
use crate::api::Code;
use crate::ledger::Seal;
use crate::secret::Secret;

/// A released file never changes: sqlx compares its checksum with the one that it stored.
const SQLITE_MIGRATIONS: &[&str] = &[include_str!("../../migrations/sqlite/1_ledger.sql"), STATE];
const POSTGRES_MIGRATIONS: &[&str] =
    &[include_str!("../../migrations/postgres/1_ledger.sql"), STATE];
const STATE: &str = include_str!("../../migrations/2_state.sql");

/// Room for every query, and for each size of the inserts of many rows.
const STATEMENTS: usize = 256;

#[derive(Clone, Debug)]
pub enum Location {
    /// The file must exist, so that a wrong path never starts an empty ledger.
    Sqlite(PathBuf),
    /// The URL can hold a password.
    Postgres(Secret),
}

#[derive(Clone)]
pub(super) enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Pool {
    pub fn link(&self) -> Link {
        match self.clone() {
            Self::Sqlite(pool) => Link::Sqlite(pool),
            Self::Postgres(pool) => Link::Postgres(pool),
        }
    }
}

pub struct Store {
    readers: Pool,
    writer: Writer,
    seal: Seal,
}

impl Store {
    pub async fn open(location: &Location, seal: Seal) -> Result<Self> {
        let (readers, writer) = match location {
            Location::Sqlite(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .statement_cache_capacity(STATEMENTS)
                    .disable_statement_logging();
                let mut first = in_time(options.connect()).await?;
                migrated(migrator(SQLITE_MIGRATIONS).run_direct(None, &mut first, false).await)?;
                in_time(first.close()).await?;
                let pool = |size| Pool::Sqlite(pool(size).connect_lazy_with(options.clone()));
                (pool(4), pool(1))
            }
            Location::Postgres(url) => {
                let options = postgres_options(url)?;
                let mut first = in_time(options.connect()).await?;
                migrated(migrator(POSTGRES_MIGRATIONS).run_direct(None, &mut first, false).await)?;
                in_time(first.close()).await?;
                let pool = |size| Pool::Postgres(pool(size).connect_lazy_with(options.clone()));
                (pool(6), pool(1))
            }
        };
        Ok(Self { readers, writer: Writer::start(writer, seal.clone()), seal })
    }

    /// Each query sees what was committed before it.
    pub fn read(&self) -> Db {
        Db::new(self.readers.link(), self.seal.clone())
    }

    /// Waits for its turn to write. Nobody else writes meanwhile, on any replica, so never wait
    /// for Vault while holding it.
    pub async fn begin(&self) -> Result<Tx> {
        self.writer.lend().await
    }
}

fn pool<DB: sqlx::Database>(size: u32) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(size)
        .acquire_timeout(Duration::from_secs(3))
        // A connection that has lain idle may have died with a restart of the database.
        .test_before_acquire(false)
        .before_acquire(|connection: &mut DB::Connection, age| {
            Box::pin(async move {
                if age.idle_for > Duration::from_millis(500) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
}

fn postgres_options(url: &Secret) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.expose().parse().map_err(|_| {
        unavailable("its URL is not of the form postgres://user:password@host:port/name")
    })?;
    let host = options.get_host();
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    // The default would fall back to plain text, and verify no certificate.
    let options = match options.get_ssl_mode() {
        PgSslMode::Prefer if is_local => options.ssl_mode(PgSslMode::Disable),
        PgSslMode::Prefer => options.ssl_mode(PgSslMode::VerifyFull),
        _ => options,
    };
    Ok(options
        .application_name("skillkey")
        .statement_cache_capacity(STATEMENTS)
        .disable_statement_logging()
        .options([
            ("synchronous_commit", "on"),
            // A replica that freezes must not keep the others from writing.
            ("idle_in_transaction_session_timeout", "5s"),
        ]))
}

fn migrator(files: &[&'static str]) -> Migrator {
    let migration = |(sql, version): (&&'static str, i64)| {
        let name = format!("skillkey {version}").into();
        Migration::new(version, name, MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations(files.iter().zip(1..).map(migration).collect())
}

fn migrated(outcome: std::result::Result<(), MigrateError>) -> Result<()> {
    outcome.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Code::Conflict.because(format_args!(
            "the database is from a newer skillkey (it has migration {version}) and was left \
             untouched; run that version or a later one"
        )),
        error => unavailable(error),
    })
}
