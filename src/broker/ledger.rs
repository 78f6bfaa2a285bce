//! Opening, listing and exporting the ledger.

use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::{Stream, stream};
use serde_json::value::RawValue;
use strum::VariantNames;

use super::{Broker, Result};
use crate::api::{Code, LedgerFilter, LedgerHead, LedgerPage, MAX_PAGE};
use crate::ledger::{
    Actor, Checkpoint, Entry, Event, Excerpt, Frontier, SigningKey, Subject, closing_line,
    entry_line,
};
use crate::policy::{Caller, Prefix};
use crate::store::{Db, Selection, Store};
use crate::time::Timestamp;

const FORMAT: u32 = 1;

/// The rows in a page, for a caller who may have asked for a number.
pub(super) fn page_size(asked: Option<NonZeroU32>) -> Result<u32> {
    match asked.map_or(100, NonZeroU32::get) {
        size @ ..=MAX_PAGE => Ok(size),
        _ => Err(Code::InvalidRequest.because(format_args!("`limit` is at most {MAX_PAGE}"))),
    }
}

/// Takes rows of which one more than `size` was asked for. Returns whether that one came.
pub(super) fn trim_page<T>(rows: &mut Vec<T>, size: u32) -> bool {
    let has_more = rows.len() > size as usize;
    rows.truncate(size as usize);
    has_more
}

/// Writes the first entry, which binds the ledger to its key and prefix, unless it is there.
pub async fn open_ledger(store: &Store, key: &SigningKey, prefix: &Prefix) -> Result<()> {
    // First without writing, so that a wrong key is named as such.
    is_open(&mut store.read(), key, prefix).await?;
    let mut tx = store.begin().await?;
    if !is_open(&mut tx, key, prefix).await? {
        let (key, prefix) = (key.public().to_string(), prefix.clone());
        tx.record(
            Actor::setup(),
            Subject::default(),
            Event::LedgerOpened { format: FORMAT, key, prefix },
        );
    }
    tx.commit().await
}

/// Fails if the ledger is another key's or another prefix's.
pub(super) async fn is_open(db: &mut Db, key: &SigningKey, prefix: &Prefix) -> Result<bool> {
    let Some(first) = db.entry(0).await? else { return Ok(false) };
    let fault = match serde_json::from_str(&first.body).map(|entry: Entry| entry.event) {
        Ok(Event::LedgerOpened { key: its, .. }) if its != key.public().as_str() => {
            format!("is signed with another key, {its}: every replica needs that key's file")
        }
        Ok(Event::LedgerOpened { prefix: its, .. }) if its != *prefix => {
            format!("is for the prefix `{its}`, not `{prefix}`")
        }
        Ok(Event::LedgerOpened { format: FORMAT, .. }) => return Ok(true),
        _ => "is in a format that this version does not know".into(),
    };
    Err(Code::Conflict.because(format_args!("the ledger in this database {fault}")))
}

fn check(caller: &Caller, filter: &LedgerFilter) -> Result<()> {
    caller.require_skill(filter.skill_id.as_ref())?;
    match filter.kind.as_ref().filter(|kind| !Event::VARIANTS.contains(&kind.as_str())) {
        Some(kind) => Err(Code::InvalidRequest.because(format_args!(
            "`{kind}` is no kind of entry; the kinds are {}",
            Event::VARIANTS.join(", ")
        ))),
        None => Ok(()),
    }
}

impl Broker {
    pub(super) fn sign(&self, tree: &Frontier, excerpt: Option<Excerpt>) -> Result<String> {
        let (size, root, signed_at) = (tree.size(), tree.root(), Timestamp::now());
        let signed = self.key.sign(Checkpoint { size, root, signed_at, excerpt });
        signed.map_err(|invalid| Code::Internal.because(invalid))
    }

    pub async fn ledger_head(&self) -> Result<LedgerHead> {
        let tree = self.store.read().tree().await?;
        let checkpoint = self.sign(&tree, None)?;
        Ok(LedgerHead { key: self.key.public().clone(), size: tree.size(), checkpoint })
    }

    pub async fn ledger_page(&self, caller: &Caller, filter: &LedgerFilter) -> Result<LedgerPage> {
        let _turn = self.limiter.listings.turn().await?;
        check(caller, filter)?;
        self.glance_at_log().await;
        let size = page_size(filter.limit)?;
        let mut entries = self.store.read().last_entries(filter, size + 1).await?;
        let has_more = trim_page(&mut entries, size);
        let next = entries.last().filter(|_| has_more).map(|oldest| oldest.seq);
        let entries = entries.into_iter().rev().map(|entry| RawValue::from_string(entry.body));
        let entries = entries.collect::<std::result::Result<_, _>>();
        Ok(LedgerPage { entries: entries.map_err(|error| Code::Internal.because(error))?, next })
    }

    /// JSON Lines, a page at a time, up to the entry that is last now. A failure on the way leaves
    /// the export without its closing checkpoint.
    pub async fn export(
        self: Arc<Self>,
        caller: &Caller,
        filter: LedgerFilter,
    ) -> Result<impl Stream<Item = Result<String>> + use<>> {
        let turn = self.limiter.listings.turn().await?;
        check(caller, &filter)?;
        self.glance_at_log().await;
        let filter = LedgerFilter { limit: None, ..filter };
        let whole = self.store.read().tree().await?;
        let mut left = self.store.read().select(&filter).await?;
        drop(turn);
        left.seqs.end = left.seqs.end.min(whole.size());
        let excerpt = (filter != LedgerFilter::default()).then(Frontier::default);
        let export = Export { broker: self, filter, whole, excerpt, left: Some(left) };
        Ok(stream::try_unfold(export, |mut export| async move {
            Ok(export.page().await?.map(|page| (page, export)))
        }))
    }
}

struct Export {
    broker: Arc<Broker>,
    filter: LedgerFilter,
    whole: Frontier,
    /// A tree over the entries that matched, if there is a filter.
    excerpt: Option<Frontier>,
    /// `None` once the checkpoint is out.
    left: Option<Selection>,
}

impl Export {
    async fn page(&mut self) -> Result<Option<String>> {
        let Some(left) = &mut self.left else { return Ok(None) };
        let _turn = self.broker.limiter.listings.further_turn().await;
        let entries = self.broker.store.read().first_entries(left, MAX_PAGE).await?;
        let Some(last) = entries.last() else {
            self.left = None;
            let filter = serde_json::json!(self.filter);
            let excerpt =
                self.excerpt.take().map(|tree| Excerpt { root: tree.root().to_string(), filter });
            return Ok(Some(closing_line(self.broker.sign(&self.whole, excerpt)?) + "\n"));
        };
        left.seqs.start = last.seq + 1;
        let mut page = String::new();
        for entry in entries {
            page += &entry_line(&entry.body, &entry.leaf);
            page.push('\n');
            self.excerpt.iter_mut().for_each(|tree| drop(tree.push(entry.leaf)));
        }
        Ok(Some(page))
    }
}
