//! Summarising the ledger behind those who write it, and reading a skill's past from that.

use std::collections::BTreeMap;

use super::ledger::trim_page;
use super::{Broker, Result};
use crate::api::{Activity, ActivityQuery, Counts, Interval, PathUse};
use crate::ledger::{Decision, Entry, Event, VaultCall};
use crate::manifest::SkillId;
use crate::policy::Caller;
use crate::store::{Db, Summary, Topic};
use crate::time::Timestamp;

/// Bounds the turn that a summary takes at the shared transaction.
const ENTRIES_PER_TURN: u64 = 1000;
const PAGE: u32 = 50;

/// Entries, newest first, and the `before` that lists older ones.
#[derive(Default)]
pub struct History {
    pub entries: Vec<Entry>,
    pub next: Option<u64>,
}

impl History {
    pub(super) async fn on(
        db: &mut Db,
        topic: Topic<'_>,
        reader: &Caller,
        before: Option<u64>,
    ) -> Result<Self> {
        let mut entries = db.entries_on(topic, reader, before, PAGE + 1).await?;
        let has_more = trim_page(&mut entries, PAGE);
        Ok(Self { next: entries.last().filter(|_| has_more).map(|oldest| oldest.seq), entries })
    }
}

impl Broker {
    /// Brings the summaries up to the entry that is last now.
    pub(super) async fn summarise(&self) -> Result<()> {
        let mut db = self.store.read();
        let mut left = db.unsummarised().await?;
        while !left.is_empty() {
            let (seqs, mut summary) =
                (left.start..left.end.min(left.start + ENTRIES_PER_TURN), Summary::default());
            for (skill_id, minute, issued) in db.issuances(&seqs).await? {
                summary.count(&skill_id, minute, Counts { issued, ..Counts::default() });
            }
            db.notable_entries(&seqs).await?.into_iter().for_each(|it| add(&mut summary, it));
            let mut tx = self.store.begin().await?;
            tx.add_summary(&seqs, summary).await?;
            tx.commit().await?;
            left.start = db.unsummarised().await?.start;
        }
        Ok(())
    }

    /// So that someone who has just done something finds it.
    pub(super) async fn fresh_summaries(&self) -> Result<Db> {
        self.glance_at_log().await;
        self.summarise().await.map(|()| self.store.read())
    }

    pub async fn activity(&self, caller: &Caller, query: ActivityQuery) -> Result<Activity> {
        let _turn = self.limiter.listings.turn().await?;
        let ActivityQuery { skill_id, window } = query;
        if skill_id.is_some() {
            caller.require_skill(skill_id.as_ref())?;
        }
        let (mut db, (count, length)) = (self.fresh_summaries().await?, window.intervals());
        let from = Timestamp::now().floor(length) - length * (count - 1);
        let empty = |n| Interval { starts_at: from + length * n, counts: Counts::default() };
        let mut activity = Activity {
            window,
            intervals: (0..count).map(empty).collect(),
            skills: BTreeMap::new(),
        };
        for ((skill_id, n), counts) in db.activity(skill_id.as_ref(), from, length).await? {
            // Vault's clock may be ahead of ours.
            let interval = activity.intervals.get_mut(n.min(u64::from(count) - 1) as usize);
            if let (Some(interval), Ok(())) = (interval, caller.require_skill(Some(&skill_id))) {
                interval.counts += counts;
                *activity.skills.entry(skill_id).or_default() += counts;
            }
        }
        Ok(activity)
    }

    /// Its versions, approvals, revocations and findings.
    pub async fn decisions(
        &self,
        caller: &Caller,
        id: &SkillId,
        before: Option<u64>,
    ) -> Result<History> {
        let _turn = self.limiter.listings.turn().await?;
        caller.require_skill(Some(id))?;
        History::on(&mut self.fresh_summaries().await?, Topic::Decisions(id), caller, before).await
    }

    /// What it tried and was refused.
    pub async fn blocks(
        &self,
        caller: &Caller,
        id: &SkillId,
        before: Option<u64>,
    ) -> Result<History> {
        let _turn = self.limiter.listings.turn().await?;
        caller.require_skill(Some(id))?;
        History::on(&mut self.fresh_summaries().await?, Topic::Blocks(id), caller, before).await
    }
}

fn add(summary: &mut Summary, Entry { seq, mut at, subject, event, .. }: Entry) {
    let Some(skill_id) = subject.skill_id else { return };
    let (path, operation, allowed, times) = match event {
        Event::CredentialUsed(call)
        | Event::RenewalAttempted(call)
        | Event::AttemptAfterEnd(call) => {
            let VaultCall { path, operation, allowed, source } = call;
            at = source.time;
            (Some(path), operation, allowed, 1)
        }
        Event::SecretUsed { path, host, count, .. } => {
            (Some(path.to_string()), format!("send to {host}"), true, count)
        }
        Event::AccessBlocked(block) => (None, String::new(), false, block.count),
        Event::CredentialRefused { .. } | Event::OperationRefused { .. } => {
            (None, String::new(), false, 1)
        }
        Event::OperationProposed { decision: Decision::Denied, .. } => {
            (None, String::new(), false, 1)
        }
        Event::OperationProposed { .. } => return,
        _ => return summary.file(Topic::Decisions(&skill_id), seq, &skill_id),
    };
    if allowed {
        summary.count(&skill_id, at, Counts { used: times, ..Counts::default() });
    } else {
        summary.count(&skill_id, at, Counts { blocked: times, ..Counts::default() });
        summary.file(Topic::Blocks(&skill_id), seq, &skill_id);
    }
    if let Some(path) = path {
        let (first_at, last_at) = (at, at);
        summary
            .touch(PathUse { path, skill_id, operation, allowed, times, first_at, last_at }, seq);
    }
}
