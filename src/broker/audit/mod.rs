//! Vault's audit log, from the file that this replica follows or from whoever ships it.

mod attribute;
mod edits;
mod file;
mod introduce;
mod record;

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Broker, FollowedLog, Result};
use crate::api::{Code, Finding, Ingested};
use crate::ledger::{Actor, Event, FindingKind, Label, Subject};
use crate::policy::Caller;
use crate::store::Tx;
use crate::time::Timestamp;

pub use file::MAX_LINE_BYTES;
pub(super) use introduce::Strangers;

const BRIEFLY: Duration = Duration::from_millis(250);

impl Broker {
    pub async fn ingest(&self, caller: &Caller, node: &Label, lines: &[u8]) -> Result<Ingested> {
        caller.require_skill(None)?;
        let batch = self.attribute(lines).await?;
        if batch.span.is_none() && batch.unreadable > 0 {
            return Err(Code::InvalidRequest
                .because("no line of that is from a Vault audit log in JSON format"));
        }
        self.record_lines(caller.into(), node, batch, None).await
    }

    pub(super) fn has_log(&self) -> bool {
        self.has_log.load(Ordering::Relaxed)
    }

    /// Leaves a mark in the log, and reads the followed file up to it.
    pub(super) async fn read_log_up_to_now(&self) -> Result<()> {
        if !self.has_log() && !self.store.read().coverage().await?.nodes.is_empty() {
            self.has_log.store(true, Ordering::Relaxed);
        }
        // Also without a log: one that is shipped later proves by these how far it is complete.
        let sent_at = Timestamp::now();
        self.vault.mark_audit_log(sent_at).await?;
        if self.has_log() {
            let mut tx = self.store.begin().await?;
            tx.note_mark(sent_at, false).await?;
            tx.commit().await?;
        }
        self.read_log().await
    }

    /// So that someone who has just made a call finds it. It never makes them wait for a backlog.
    pub(super) async fn glance_at_log(&self) {
        if let Some(log) = &self.settings.followed_log
            && let Ok(_following) = tokio::time::timeout(BRIEFLY, self.following.lock()).await
        {
            // The worker reports what goes wrong here.
            let _ = self.read_chunk(log).await;
        }
    }

    pub(super) async fn read_log(&self) -> Result<()> {
        if let Some(log) = &self.settings.followed_log {
            let _following = self.following.lock().await;
            while self.read_chunk(log).await? {}
        }
        Ok(())
    }

    /// Returns whether there is more.
    async fn read_chunk(&self, FollowedLog { file, node }: &FollowedLog) -> Result<bool> {
        let (bookmark, last_line_at) = self.store.read().bookmark(node).await?.unzip();
        let (path, from) = (file.clone(), bookmark.and_then(|bookmark| bookmark.parse().ok()));
        let chunk = tokio::task::spawn_blocking(move || file::next_chunk(&path, from)).await;
        let chunk = match chunk.map_err(std::io::Error::other).flatten() {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(false),
            // The marks that it then fails to show make this a finding.
            Err(error) => {
                tracing::debug!(file = %file.display(), %error, "cannot read the audit file");
                return Ok(false);
            }
        };
        let batch = self.attribute(&chunk.lines).await?;
        if let Some(from) = last_line_at.filter(|_| chunk.lost_its_place) {
            let to = batch.span.map_or_else(Timestamp::now, |(first, _)| first);
            let cause = "the file that the broker was reading went before it was known to be read to its end";
            let mut tx = self.store.begin().await?;
            record_gap(&mut tx, node, from, to, cause).await?;
            tx.commit().await?;
        }
        self.record_lines(Actor::vault_log(), node, batch, Some(chunk.bookmark.to_string()))
            .await?;
        Ok(chunk.has_more)
    }
}

async fn record_gap(
    tx: &mut Tx,
    node: &Label,
    from: Timestamp,
    to: Timestamp,
    cause: &str,
) -> Result<()> {
    let detail = format!("the audit log of {node} may lack lines between {from} and {to}: {cause}");
    if tx
        .raise(
            format!("{node}:{from}"),
            Finding::new(FindingKind::AuditGap, Subject::default(), detail),
        )
        .await?
    {
        tx.add_gap(from, to).await?;
        let gap = Event::AuditGap { node: node.clone(), from, to, cause: cause.into() };
        tx.record(Actor::broker(), Subject::default(), gap);
    }
    Ok(())
}
