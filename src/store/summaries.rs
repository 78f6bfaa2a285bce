//! Summaries of the ledger, which answer in the same time however long it is.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::sql::Conditions;
use super::value::{Json, Value, named_row, params};
use super::{Db, Result, Tx};
use crate::api::{Counts, PathUse, SearchTerm};
use crate::ledger::Entry;
use crate::manifest::SkillId;
use crate::policy::Caller;
use crate::time::Timestamp;

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const MINUTES_KEPT: Duration = Duration::from_hours(2);
/// No report can make a sum overflow, which would stop the summaries for good.
const MOST_IN_ONE_BATCH: u64 = 1 << 32;
/// The entries that a row of `summary_times` stands for.
const BLOCK: u64 = 1024;

/// The steps in the life of each credential, run and operation: most of the ledger, and never parsed.
const ROUTINE: &str = "('credential_requested', 'credential_issued', 'credential_released',
    'credential_expired', 'credential_exhausted', 'credential_revoked', 'credential_failed',
    'credential_ended_unknown', 'token_gone', 'lease_granted', 'run_started', 'run_ended',
    'operation_consumed', 'operation_finished')";

named_row!(PathUse { path, skill_id, operation, allowed, times, first_at, last_at });

/// Entries that can be listed without passing over the rest.
#[derive(strum::Display)]
pub enum Topic<'a> {
    /// Its versions, approvals, revocations and findings.
    #[strum(to_string = "decisions {0}")]
    Decisions(&'a SkillId),
    #[strum(to_string = "blocks {0}")]
    Blocks(&'a SkillId),
    #[strum(to_string = "path {0}")]
    Path(&'a str),
}

/// What a stretch of the ledger adds to the summaries.
#[derive(Default)]
pub struct Summary {
    activity: BTreeMap<(SkillId, u64, Timestamp), Counts>,
    paths: BTreeMap<(String, SkillId, String, bool), PathUse>,
    topics: Vec<Vec<Value>>,
}

impl Summary {
    pub fn count(&mut self, skill_id: &SkillId, at: Timestamp, counts: Counts) {
        for step in [MINUTE, HOUR] {
            let starts_at = at.floor(Duration::from_millis(step));
            *self.activity.entry((skill_id.clone(), step, starts_at)).or_default() += counts;
        }
    }

    pub fn file(&mut self, topic: Topic, seq: u64, skill_id: &SkillId) {
        self.topics.push(params![topic.to_string(), seq, skill_id]);
    }

    /// A skill chooses the paths that it tries, and PostgreSQL cannot index a very long one.
    pub fn touch(&mut self, mut new: PathUse, seq: u64) {
        for text in [&mut new.path, &mut new.operation] {
            *text = text.replace('\0', "\u{fffd}");
            text.truncate(text.floor_char_boundary(SearchTerm::MAX_BYTES));
        }
        self.file(Topic::Path(new.path.trim_end_matches('/')), seq, &new.skill_id);
        let key = (new.path.clone(), new.skill_id.clone(), new.operation.clone(), new.allowed);
        let known = self.paths.entry(key).or_insert_with(|| PathUse { times: 0, ..new.clone() });
        known.times = known.times.saturating_add(new.times);
        known.first_at = known.first_at.min(new.first_at);
        known.last_at = known.last_at.max(new.last_at);
    }
}

impl Db {
    /// The entries that the summaries do not hold yet.
    pub async fn unsummarised(&mut self) -> Result<Range<u64>> {
        let sql = "SELECT coalesce((SELECT next_seq FROM summary_progress), 0),
                          coalesce((SELECT max(seq) + 1 FROM ledger), 0)";
        let (start, end) = self.first(sql, params![]).await?.unwrap_or_default();
        Ok(start..end)
    }

    /// No entry outside these has such a time. Clocks can step back, so some within may not either.
    pub(super) async fn seqs_between(
        &mut self,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Result<Range<u64>> {
        let sql = format!(
            "SELECT coalesce(min(first_seq), 0), coalesce(max(first_seq) + {BLOCK}, 0) FROM (
                 SELECT first_seq, earliest, latest FROM summary_times UNION ALL
                 SELECT seq, at, at FROM ledger
                 WHERE seq >= coalesce((SELECT next_seq FROM summary_progress), 0)
             ) AS blocks WHERE coalesce(latest >= $1, TRUE) AND coalesce(earliest < $2, TRUE)"
        );
        let (start, end) = self.first(&sql, params![since, until]).await?.unwrap_or_default();
        Ok(start..end)
    }

    /// How many for each skill, by the minute.
    pub async fn issuances(&mut self, seqs: &Range<u64>) -> Result<Vec<(SkillId, Timestamp, u64)>> {
        let sql = format!(
            "SELECT skill_id, at / {MINUTE} * {MINUTE}, count(*) FROM ledger
             WHERE kind = 'credential_issued' AND seq >= $1 AND seq < $2 GROUP BY 1, 2"
        );
        self.all(&sql, params![seqs.start, seqs.end]).await
    }

    pub async fn notable_entries(&mut self, seqs: &Range<u64>) -> Result<Vec<Entry>> {
        let sql = format!(
            "SELECT body FROM ledger WHERE seq >= $1 AND seq < $2 AND kind NOT IN {ROUTINE}"
        );
        let bodies: Vec<String> = self.column(&sql, params![seqs.start, seqs.end]).await?;
        // A newer replica may write kinds that this one does not know.
        Ok(bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect())
    }

    /// By skill, and by the number of the interval since `from`.
    pub async fn activity(
        &mut self,
        skill_id: Option<&SkillId>,
        from: Timestamp,
        interval: Duration,
    ) -> Result<BTreeMap<(SkillId, u64), Counts>> {
        let interval = interval.as_secs() * 1000;
        let step = if interval < HOUR { MINUTE } else { HOUR };
        let only = Conditions::given(params![from, interval, step]).and("skill_id =", skill_id);
        let sql = format!(
            "SELECT skill_id, (starts_at - $1) / $2, CAST(sum(issued) AS BIGINT),
                    CAST(sum(used) AS BIGINT), CAST(sum(blocked) AS BIGINT)
             FROM summary_activity WHERE step = $3 AND starts_at >= $1 AND {} GROUP BY 1, 2",
            only.sql()
        );
        let row = |(id, n, issued, used, blocked)| ((id, n), Counts { issued, used, blocked });
        Ok(self.all(&sql, only.params).await?.into_iter().map(row).collect())
    }

    /// At any of the paths or below them, most recent first.
    pub async fn path_uses(
        &mut self,
        paths: &[String],
        reader: &Caller,
        limit: u32,
    ) -> Result<Vec<PathUse>> {
        let within = Conditions::default().and_any(paths, |only, path| {
            let below = only.starts_with("path", &format!("{path}/"));
            format!("{below} OR path = {}", only.bind(path))
        });
        let (which, params) = within.open_to(reader).first("last_at DESC", limit);
        self.all(&format!("SELECT * FROM summary_paths WHERE {which}"), params).await
    }

    /// Newest first.
    pub async fn entries_on(
        &mut self,
        topic: Topic<'_>,
        reader: &Caller,
        before: Option<u64>,
        limit: u32,
    ) -> Result<Vec<Entry>> {
        let only =
            |all: Conditions| all.and("topic =", Some(topic.to_string())).and("seq <", before);
        let (which, params) =
            self.newest_for(reader, ("summary_topics", "seq"), only, limit).await?;
        let sql = format!(
            "SELECT body FROM ledger WHERE seq IN (SELECT seq FROM summary_topics WHERE {which})
             ORDER BY seq DESC"
        );
        let entries = self.column(&sql, params);
        Ok(entries.await?.into_iter().map(|Json(entry)| entry).collect())
    }
}

impl Tx {
    /// Does nothing if someone else has summarised those entries meanwhile.
    pub async fn add_summary(&mut self, seqs: &Range<u64>, summary: Summary) -> Result<()> {
        if self.unsummarised().await?.start != seqs.start {
            return Ok(());
        }
        let sql = "INSERT INTO summary_progress VALUES (0, $1)
                   ON CONFLICT (only_row) DO UPDATE SET next_seq = $1";
        self.write(sql, params![seqs.end]).await?;
        let sql = format!(
            "INSERT INTO summary_times SELECT seq / {BLOCK} * {BLOCK}, min(at), max(at) FROM ledger
             WHERE seq >= $1 AND seq < $2 GROUP BY 1 ON CONFLICT (first_seq)
             DO UPDATE SET earliest = excluded.earliest, latest = excluded.latest"
        );
        self.write(&sql, params![seqs.start / BLOCK * BLOCK, seqs.end]).await?;
        let capped = |count: u64| count.min(MOST_IN_ONE_BATCH);

        let rows = summary.activity.iter().map(|((skill_id, step, starts_at), counts)| {
            let Counts { issued, used, blocked } = *counts;
            params![skill_id, step, starts_at, issued, capped(used), capped(blocked)]
        });
        let adding = "ON CONFLICT (skill_id, step, starts_at) DO UPDATE SET
                      issued = kept.issued + excluded.issued, used = kept.used + excluded.used,
                      blocked = kept.blocked + excluded.blocked";
        self.writing().insert("summary_activity AS kept", rows.collect(), adding).await?;
        let sql = "DELETE FROM summary_activity WHERE step = $1 AND starts_at < $2";
        self.write(sql, params![MINUTE, Timestamp::now() - MINUTES_KEPT]).await?;

        let rows = summary.paths.into_values().map(|it| {
            let PathUse { path, skill_id, operation, allowed, times, first_at, last_at } = it;
            params![path, skill_id, operation, allowed, capped(times), first_at, last_at]
        });
        let adding = "ON CONFLICT (path, skill_id, operation, allowed) DO UPDATE SET
            times = kept.times + excluded.times,
            first_at = CASE WHEN kept.first_at < excluded.first_at THEN kept.first_at ELSE excluded.first_at END,
            last_at = CASE WHEN kept.last_at > excluded.last_at THEN kept.last_at ELSE excluded.last_at END";
        self.writing().insert("summary_paths AS kept", rows.collect(), adding).await?;
        self.writing().insert("summary_topics", summary.topics, "ON CONFLICT DO NOTHING").await
    }
}
