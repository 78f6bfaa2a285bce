//! Opening the database and bringing its schema up to date.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection as _, SqlSafeStr};

use super::pool::{Address, Connection, Pool};
use super::sql::{Link, unavailable};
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
const READERS: usize = 9;

#[derive(Clone, Debug)]
pub enum Location {
    /// The file must exist, so that a wrong path never starts an empty ledger.
    Sqlite(PathBuf),
    /// The URL can hold a password.
    Postgres(Secret),
}

pub struct Store {
    readers: Arc<Pool>,
    writer: Writer,
    seal: Seal,
}

impl Store {
    pub async fn open(location: &Location, seal: Seal) -> Result<Self> {
        let address = match location {
            Location::Sqlite(file) => Address::Sqlite(sqlite_options(file)),
            Location::Postgres(url) => Address::Postgres(postgres_options(url)?),
        };
        match address.connect().await? {
            Connection::Sqlite(mut first) => {
                migrated(migrator(SQLITE_MIGRATIONS).run_direct(None, &mut first, false).await)?;
                first.close().await.map_err(unavailable)?;
            }
            Connection::Postgres(mut first) => {
                migrated(migrator(POSTGRES_MIGRATIONS).run_direct(None, &mut first, false).await)?;
                first.close().await.map_err(unavailable)?;
            }
        }
        let writer = Writer::start(Pool::new(address.clone(), 1).into(), seal.clone());
        Ok(Self { readers: Pool::new(address, READERS).into(), writer, seal })
    }

    /// Each query sees what was committed before it.
    pub fn read(&self) -> Db {
        Db::new(Link::Pool(self.readers.clone()), self.seal.clone())
    }

    /// Waits for its turn to write. Nobody else writes meanwhile, on any replica, so never wait
    /// for Vault while holding it.
    pub async fn begin(&self) -> Result<Tx> {
        self.writer.lend().await
    }
}

fn sqlite_options(file: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(file)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .statement_cache_capacity(STATEMENTS)
        .disable_statement_logging()
}

fn postgres_options(url: &Secret) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.expose().parse().map_err(|_| {
        unavailable("its URL is not of the form postgres://user:password@host:port/name")
    })?;
    let ssl_mode = ssl_mode(&options);
    Ok(options
        .ssl_mode(ssl_mode)
        .application_name("skillkey")
        // PgBouncer refuses a client that starts with this setting.
        .extra_float_digits(None)
        .statement_cache_capacity(STATEMENTS)
        .disable_statement_logging())
}

/// sqlx would fall back to plain text unasked, and under `require` it ignores a CA that is named.
/// It trusts the system's CAs beside that one, so a certificate proves nothing without its name.
fn ssl_mode(options: &PgConnectOptions) -> PgSslMode {
    // The only way to read these two back, whether they came from the URL or the environment.
    let url = options.clone().host("localhost").to_url_lossy();
    let given = |wanted| url.query_pairs().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let host = given("hostaddr").unwrap_or(options.get_host().into());
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match options.get_ssl_mode() {
        PgSslMode::Allow | PgSslMode::Prefer if is_local => PgSslMode::Disable,
        PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::VerifyCa => PgSslMode::VerifyFull,
        PgSslMode::Require if given("sslrootcert").is_some() => PgSslMode::VerifyFull,
        stated => stated,
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_is_verified_unless_it_is_local_or_the_url_says_otherwise() {
        for (rest, mode) in [
            ("localhost/a", "Disable"),
            ("[::1]/a", "Disable"),
            ("localhost/a?host=/run/postgresql", "Disable"),
            ("db.example/a", "VerifyFull"),
            ("db.example/a?sslmode=allow", "VerifyFull"),
            ("localhost/a?hostaddr=192.0.2.1", "VerifyFull"),
            ("db.example/a?sslmode=require&sslrootcert=ca.pem", "VerifyFull"),
            ("db.example/a?sslmode=verify-ca&sslrootcert=ca.pem", "VerifyFull"),
            ("db.example/a?sslmode=require", "Require"),
            ("db.example/a?sslmode=disable", "Disable"),
        ] {
            let options = postgres_options(&format!("postgres://u@{rest}").into()).unwrap();
            assert_eq!(format!("{:?}", options.get_ssl_mode()), mode, "{rest}");
        }
    }
}
