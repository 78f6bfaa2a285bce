//! What has been read of Vault's audit logs, and which times they cover.

use std::collections::HashMap;

use super::findings::cause;
use super::value::{named_row, params};
use super::{Credential, Db, Result, Tx};
use crate::api::NodeCoverage;
use crate::ledger::{Accessor, CredentialId, FindingKind, Label};
use crate::manifest::Digest;
use crate::policy::ApprovalName;
use crate::time::Timestamp;

named_row!(NodeCoverage { node, first_entry_at, last_entry_at, complete_until });

/// A device with `log_raw` writes the token itself where its hash would be.
pub(super) fn fingerprint(alias: &str) -> Digest {
    Digest::of(alias.as_bytes())
}

/// Leaves out the credentials that already have a finding of the kind.
fn without_finding(kind: FindingKind) -> String {
    format!(
        "NOT EXISTS (SELECT 1 FROM findings WHERE cause = '{}' || credential_id)",
        cause(kind, "")
    )
}

/// A stretch of marks that no log shows.
pub struct Silence {
    /// The last mark before it that a log does show.
    pub after: Option<Timestamp>,
    pub first: Timestamp,
    pub last: Timestamp,
}

named_row!(Silence { after, first, last });

/// The times for which we have every line that Vault logged.
pub struct Coverage {
    pub nodes: Vec<NodeCoverage>,
    pub silences: Vec<Silence>,
    pub gaps: Vec<(Timestamp, Timestamp)>,
}

impl Coverage {
    pub fn start(&self) -> Option<Timestamp> {
        self.nodes.iter().map(|node| node.first_entry_at).min()
    }

    pub fn complete_until(&self) -> Option<Timestamp> {
        self.nodes.iter().filter_map(|node| node.complete_until).max()
    }

    /// Without those that began later, such as for another job's mark that is still to be read.
    pub fn silences_before(&self, time: Timestamp) -> impl Iterator<Item = &Silence> {
        self.silences.iter().filter(move |silence| silence.after.is_none_or(|seen| seen < time))
    }

    pub fn spans(&self, from: Timestamp, to: Timestamp) -> bool {
        let silences = self.silences.iter().map(|gap| (gap.after.unwrap_or(gap.first), gap.last));
        self.start().is_some_and(|start| start <= from)
            && self.complete_until().is_some_and(|until| to <= until)
            && silences
                .chain(self.gaps.iter().copied())
                .all(|(start, end)| end < from || to < start)
    }

    /// Whether the log is whole from `from` up to the last mark that was sent.
    pub fn is_unbroken_since(&self, from: Timestamp) -> bool {
        self.complete_until().is_some_and(|until| from <= until && self.spans(from, until))
    }
}

impl Db {
    pub async fn coverage(&mut self) -> Result<Coverage> {
        let silences = r#"
            SELECT after, min(sent_at) AS "first", max(sent_at) AS "last" FROM (
                SELECT sent_at, (SELECT sent_at FROM audit_marks WHERE seen = 1 AND sent_at < m.sent_at
                                 ORDER BY sent_at DESC LIMIT 1) AS after
                FROM audit_marks m WHERE seen = 0) AS unseen
            GROUP BY after ORDER BY 2"#;
        Ok(Coverage {
            nodes: self.all("SELECT * FROM audit_nodes ORDER BY node", params![]).await?,
            silences: self.all(silences, params![]).await?,
            gaps: self.all("SELECT from_at, to_at FROM audit_gaps", params![]).await?,
        })
    }

    /// With the time of the last line before it.
    pub async fn bookmark(&mut self, node: &Label) -> Result<Option<(String, Timestamp)>> {
        let sql = "SELECT bookmark, last_entry_at FROM audit_nodes WHERE node = $1 AND bookmark IS NOT NULL";
        self.first(sql, params![node]).await
    }

    pub async fn alias_owner(&mut self, alias: &str) -> Result<Option<CredentialId>> {
        self.value(
            "SELECT credential_id FROM audit_aliases WHERE alias = $1",
            params![fingerprint(alias)],
        )
        .await
    }

    pub async fn tokens_issued_before(&mut self, time: Timestamp) -> Result<u64> {
        let sql =
            "SELECT count(*) FROM credentials WHERE accessor IS NOT NULL AND requested_at < $1";
        self.count(sql, params![time]).await
    }

    /// Gone from Vault for no known cause, within the given times.
    pub async fn unexplained_endings(
        &mut self,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Credential>> {
        let sql = format!(
            "SELECT * FROM credentials
             WHERE state = 'ended_unknown' AND dead_at BETWEEN $1 AND $2 AND {}",
            without_finding(FindingKind::MissingToken)
        );
        self.all(&sql, params![from, to]).await
    }

    pub async fn count_miscounted(&mut self) -> Result<u64> {
        self.count("SELECT count(*) FROM credentials WHERE uses_counted > uses_seen", params![])
            .await
    }

    /// Used more often, as Vault counted by `counted_before`, than the log shows.
    pub async fn miscounted(&mut self, counted_before: Timestamp) -> Result<Vec<Credential>> {
        let sql = format!(
            "SELECT * FROM credentials WHERE uses_counted > uses_seen AND counted_at <= $1 AND {}",
            without_finding(FindingKind::AuditGap)
        );
        self.all(&sql, params![counted_before]).await
    }
}

impl Tx {
    pub async fn add_aliases(&mut self, aliases: &HashMap<String, CredentialId>) -> Result<()> {
        let rows = aliases.iter().map(|(alias, id)| params![fingerprint(alias), id]).collect();
        self.writing().insert("audit_aliases", rows, "ON CONFLICT DO NOTHING").await
    }

    /// Returns false if the ledger has no such credential, or another request minted its token.
    pub async fn see_mint(
        &mut self,
        id: &CredentialId,
        approval: &ApprovalName,
        request_id: &Label,
    ) -> Result<bool> {
        let sql = "UPDATE credentials SET mint_request = $3
                   WHERE credential_id = $1 AND approval = $2 AND coalesce(mint_request, $3) = $3";
        self.write(sql, params![id, approval, request_id]).await
    }

    /// Returns false if the request has been counted before.
    pub async fn count_request(&mut self, request_id: &Label) -> Result<bool> {
        self.write(
            "INSERT INTO audit_requests VALUES ($1) ON CONFLICT DO NOTHING",
            params![request_id],
        )
        .await
    }

    /// `counted` is how often Vault's own counter says, in that line, that the token has been used.
    pub async fn see_use(&mut self, id: &CredentialId, counted: u32) -> Result<()> {
        let sql = "UPDATE credentials SET uses_seen = uses_seen + 1,
                       counted_at = CASE WHEN uses_counted < $2 THEN $3 ELSE counted_at END,
                       uses_counted = CASE WHEN uses_counted < $2 THEN $2 ELSE uses_counted END
                   WHERE credential_id = $1";
        self.write(sql, params![id, counted, Timestamp::now()]).await.map(drop)
    }

    /// Notes how often Vault's own counter says that the token has been used.
    pub async fn count_uses(
        &mut self,
        accessor: &Accessor,
        uses: u32,
        at: Timestamp,
    ) -> Result<()> {
        let sql = "UPDATE credentials SET uses_counted = $2, counted_at = $3
                   WHERE accessor = $1 AND uses_counted < $2";
        self.write(sql, params![accessor, uses, at]).await.map(drop)
    }

    /// The log can show a mark before its sender has noted it.
    pub async fn note_mark(&mut self, sent_at: Timestamp, seen: bool) -> Result<()> {
        let sql = "INSERT INTO audit_marks VALUES ($1, $2)
                   ON CONFLICT (sent_at) DO UPDATE SET seen = 1 WHERE $2 = 1";
        self.write(sql, params![sent_at, seen]).await.map(drop)
    }

    pub async fn add_gap(&mut self, from: Timestamp, to: Timestamp) -> Result<()> {
        self.write("INSERT INTO audit_gaps VALUES ($1, $2)", params![from, to]).await.map(drop)
    }

    /// Widens what is known of the node's log by what was just read.
    pub async fn extend_coverage(&mut self, read: &NodeCoverage) -> Result<()> {
        let sql = "SELECT * FROM audit_nodes WHERE node = $1";
        let known = self.first(sql, params![read.node]).await?.unwrap_or_else(|| read.clone());
        let sql = "INSERT INTO audit_nodes VALUES ($1, $2, $3, $4, NULL) ON CONFLICT (node)
                   DO UPDATE SET first_entry_at = $2, last_entry_at = $3, complete_until = $4";
        let values = params![
            read.node,
            read.first_entry_at.min(known.first_entry_at),
            read.last_entry_at.max(known.last_entry_at),
            read.complete_until.max(known.complete_until),
        ];
        self.write(sql, values).await.map(drop)
    }

    pub async fn move_bookmark(&mut self, node: &Label, bookmark: &str) -> Result<()> {
        self.write("UPDATE audit_nodes SET bookmark = $2 WHERE node = $1", params![node, bookmark])
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_unbroken_only_while_it_shows_every_mark_and_has_no_new_gap() {
        let at = Timestamp::from_millis;
        let whole = || Coverage {
            nodes: vec![NodeCoverage {
                node: "a".parse().unwrap(),
                first_entry_at: at(10),
                last_entry_at: at(50),
                complete_until: Some(at(50)),
            }],
            silences: Vec::new(),
            gaps: vec![(at(20), at(25))],
        };
        for (from, expected) in [(5, false), (22, false), (30, true), (50, true), (60, false)] {
            assert_eq!(whole().is_unbroken_since(at(from)), expected, "{from}");
        }
        let stopped = Silence { after: Some(at(50)), first: at(60), last: at(70) };
        assert!(!Coverage { silences: vec![stopped], ..whole() }.is_unbroken_since(at(30)));
        assert!(!Coverage { nodes: Vec::new(), ..whole() }.is_unbroken_since(at(30)));
    }

    #[test]
    fn a_silence_bears_on_a_time_unless_a_mark_from_then_on_was_seen_before_it() {
        let at = Timestamp::from_millis;
        for (after, bears) in [(None, 1), (Some(49), 1), (Some(50), 0), (Some(55), 0)] {
            let silences = vec![Silence { after: after.map(at), first: at(60), last: at(70) }];
            let coverage = Coverage { nodes: Vec::new(), silences, gaps: Vec::new() };
            assert_eq!(coverage.silences_before(at(50)).count(), bears, "{after:?}");
        }
    }
}
