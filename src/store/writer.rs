//! Group commit. One task opens a transaction and lends it to each caller who is waiting, in turn.
//! It then appends their ledger entries and commits once for all of them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

use super::memory::Memory;
use super::pool::Pool;
use super::sql::{Link, unavailable};
use super::value::Value;
use super::{Db, Result};
use crate::ledger::{Frontier, Seal};

/// Bounds how long the first caller waits for the commit, and how long other replicas wait.
const MAX_TURNS: usize = 128;
/// A commit costs far more than a turn, so after a batch of this many, more are let gather.
const BUSY: usize = 3;
const GATHER: Duration = Duration::from_millis(1);

type Request = oneshot::Sender<Result<Tx>>;

pub(super) struct Writer(mpsc::UnboundedSender<Request>);

/// What one batch hands to the next.
#[derive(Default)]
struct Known {
    tree: Frontier,
    memory: Memory,
}

pub(super) struct Batch {
    db: Db,
    pub tree: Frontier,
    /// The ledger rows that it has yet to insert.
    pub entries: Vec<Vec<Value>>,
    /// Someone has begun to write and has not said that they are done.
    pub half_written: bool,
    waiting: Vec<oneshot::Sender<Result<()>>>,
}

/// A turn at the shared transaction. Decide first and write last: to drop it after a write fails
/// the whole batch. Futures that hold one must therefore run to their end.
pub struct Tx(pub(super) OwnedMutexGuard<Batch>);

impl Tx {
    /// Returns once everything that this turn wrote or read is durable.
    pub async fn commit(mut self) -> Result<()> {
        let (sender, outcome) = oneshot::channel();
        self.0.half_written = false;
        self.0.waiting.push(sender);
        drop(self);
        outcome.await.map_err(|_| unavailable("its writer has stopped"))?
    }

    /// Returns whether any row changed.
    pub(super) async fn write(&mut self, sql: &str, params: Vec<Value>) -> Result<bool> {
        self.writing().execute(sql, params).await
    }

    /// For a write that returns rows.
    pub(super) fn writing(&mut self) -> &mut Db {
        self.0.half_written = true;
        &mut self.0.db
    }
}

impl Deref for Tx {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.0.db
    }
}

impl DerefMut for Tx {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.0.db
    }
}

impl Writer {
    pub fn start(pool: Arc<Pool>, seal: Seal) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Request>();
        tokio::spawn(async move {
            let mut known = Known::default();
            while let Some(first) = queue.recv().await {
                match Batch::open(&pool, &seal, std::mem::take(&mut known)).await {
                    Ok(batch) => known = batch.serve(&pool, first, &mut queue).await,
                    Err(problem) => {
                        let waiting = std::iter::from_fn(|| queue.try_recv().ok());
                        for request in waiting.chain([first]) {
                            let _ = request.send(Err(problem.clone()));
                        }
                    }
                }
            }
        });
        Self(sender)
    }

    pub async fn lend(&self) -> Result<Tx> {
        let (request, turn) = oneshot::channel();
        let _ = self.0.send(request);
        turn.await.map_err(|_| unavailable("its writer has stopped"))?
    }
}

impl Batch {
    async fn open(pool: &Pool, seal: &Seal, known: Known) -> Result<Self> {
        let mut loan = pool.lend().await?;
        loan.connection.begin().await?;
        let mut db = Db::new(Link::Transaction(loan), seal.clone());
        let tree = db.tree_from(known.tree.clone()).await?;
        db.memory = Some(if tree == known.tree { known.memory } else { Memory::default() });
        Ok(Self { db, tree, entries: Vec::new(), half_written: false, waiting: Vec::new() })
    }

    async fn serve(
        self,
        pool: &Arc<Pool>,
        first: Request,
        queue: &mut mpsc::UnboundedReceiver<Request>,
    ) -> Known {
        let shared = Arc::new(Mutex::new(self));
        let mut batch = shared.clone().lock_owned().await;
        let mut next = Some(first);
        for turn in 1..=MAX_TURNS {
            let Some(request) = next.take() else { break };
            drop(request.send(Ok(Tx(batch))));
            batch = shared.clone().lock_owned().await;
            if batch.half_written && batch.db.failure.is_none() {
                batch.db.failure = Some(unavailable("a write in the same batch was given up"));
            }
            if batch.db.failure.is_none() && turn < MAX_TURNS {
                next = queue.try_recv().ok();
            }
        }
        let outcome = batch.commit().await;
        if let Link::Transaction(loan) =
            std::mem::replace(&mut batch.db.link, Link::Pool(pool.clone()))
            && outcome.is_ok()
        {
            pool.take_back(loan);
        }
        let is_busy = batch.waiting.len() >= BUSY;
        for waiting in batch.waiting.drain(..) {
            let _ = waiting.send(outcome.clone());
        }
        if is_busy {
            tokio::time::sleep(GATHER).await;
        }
        let memory = batch.db.memory.take().filter(|_| outcome.is_ok()).unwrap_or_default();
        Known { tree: std::mem::take(&mut batch.tree), memory }
    }

    async fn commit(&mut self) -> Result<()> {
        if let Some(problem) = self.db.failure.take() {
            return Err(problem);
        }
        self.db.write_queued().await?;
        self.db.append(std::mem::take(&mut self.entries), &self.tree).await?;
        self.db.execute("COMMIT", Vec::new()).await.map(drop)
    }
}
