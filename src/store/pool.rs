//! Connections to either database.
//!
//! sqlx's own pool pings each connection that comes back, with no time limit. That doubles the cost
//! of a query, and a connection that has gone silent keeps its place for good. Here one comes back
//! only after it has worked, and is closed otherwise.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Either, Executor, PgConnection, SqliteConnection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Result;
use super::sql::unavailable;
use super::value::{Row, Value};
use crate::sync::lock;

pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has lain idle for longer may have died with a restart of the database.
const FRESH: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) enum Address {
    Sqlite(SqliteConnectOptions),
    Postgres(PgConnectOptions),
}

pub(super) enum Connection {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

/// Is given each row of an answer as it arrives.
pub(super) type Taker<'a> = &'a mut (dyn FnMut(Row) + Send);

impl Address {
    pub async fn connect(&self) -> Result<Connection> {
        in_time(CONNECT_TIMEOUT, async {
            match self {
                Self::Sqlite(options) => options.connect().await.map(Connection::Sqlite),
                Self::Postgres(options) => options.connect().await.map(Connection::Postgres),
            }
        })
        .await
    }
}

impl Connection {
    /// Query texts are put together from constants alone; values are always parameters.
    /// Returns whether any row changed.
    pub async fn run(
        &mut self,
        sql: &str,
        params: Vec<Value>,
        limit: Duration,
        take: Taker<'_>,
    ) -> Result<bool> {
        // One body for each database, since sqlx's types differ between them.
        macro_rules! run_on {
            ($connection:expr, $row:expr) => {{
                let unbound = sqlx::query(AssertSqlSafe(sql));
                let query = params.into_iter().fold(unbound, |query, param| match param {
                    Value::Text(text) => query.bind(text),
                    Value::Integer(integer) => query.bind(integer),
                });
                let (mut has_changed, mut steps) = (false, $connection.fetch_many(query));
                while let Some(step) = steps.try_next().await? {
                    match step {
                        Either::Left(done) => has_changed = done.rows_affected() > 0,
                        Either::Right(row) => take($row(row)),
                    }
                }
                Ok(has_changed)
            }};
        }
        in_time(limit, async {
            match self {
                Self::Sqlite(connection) => run_on!(connection, Row::Sqlite),
                Self::Postgres(connection) => run_on!(connection, Row::Postgres),
            }
        })
        .await
    }

    /// Starts a transaction that excludes every other writer, on any replica.
    pub async fn begin(&mut self) -> Result<()> {
        // Each statement must see what the lock's last holder committed, and a replica that freezes
        // must not keep the others from writing. The lock's number is arbitrary.
        const POSTGRES: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL synchronous_commit = on;
            SET LOCAL idle_in_transaction_session_timeout = '5s';
            SELECT pg_advisory_xact_lock(8316856812386149753)";
        match self {
            Self::Sqlite(_) => {
                self.run("BEGIN IMMEDIATE", Vec::new(), QUERY_TIMEOUT, &mut drop).await.map(drop)
            }
            Self::Postgres(it) => in_time(QUERY_TIMEOUT, it.execute(POSTGRES)).await.map(drop),
        }
    }

    async fn answers(&mut self) -> bool {
        use sqlx::Connection;
        match self {
            Self::Sqlite(_) => true,
            Self::Postgres(it) => in_time(CONNECT_TIMEOUT, it.ping()).await.is_ok(),
        }
    }
}

async fn in_time<T>(limit: Duration, step: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    timeout(limit, step).await.map_err(|_| unavailable("it does not answer"))?.map_err(unavailable)
}

pub(super) struct Pool {
    address: Address,
    places: Arc<Semaphore>,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

/// Dropping it closes the connection, which rolls back any transaction.
pub(super) struct Loan {
    pub connection: Connection,
    _place: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(address: Address, size: usize) -> Self {
        Self { address, places: Semaphore::new(size).into(), idle: Mutex::default() }
    }

    pub async fn lend(&self) -> Result<Loan> {
        let place = timeout(QUERY_TIMEOUT, self.places.clone().acquire_owned()).await;
        let _place =
            place.ok().and_then(|it| it.ok()).ok_or_else(|| unavailable("it is too busy"))?;
        let last = lock(&self.idle).pop();
        if let Some((mut connection, since)) = last {
            if since.elapsed() < FRESH || connection.answers().await {
                return Ok(Loan { connection, _place });
            }
            lock(&self.idle).clear();
        }
        Ok(Loan { connection: self.address.connect().await?, _place })
    }

    pub fn take_back(&self, loan: Loan) {
        lock(&self.idle).push((loan.connection, Instant::now()));
    }
}
