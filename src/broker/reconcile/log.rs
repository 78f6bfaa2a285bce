//! What the audit log should show and does not, and what cannot be checked without it.

use std::time::Duration;

use crate::api::Finding;
use crate::broker::{Broker, Result};
use crate::ledger::{FindingKind, Subject};
use crate::store::{Coverage, Credential};
use crate::time::Timestamp;

/// Vault counts a use just before it logs it.
const COUNT_TO_LINE: Duration = Duration::from_secs(1);

/// The ledger keeps what is listed, and a faulty log can tear every second.
const MAX_STRETCHES: usize = 100;
const SILENT: &str = "no audit log shows that time";
const TORN: &str = "the audit log may lack lines";

impl Broker {
    pub(super) async fn check_log(&self) -> Result<()> {
        let mut db = self.store.read();
        self.read_log_up_to_now().await?;
        if self.settings.followed_log.is_some()
            && !db.miscounted(Timestamp::now()).await?.is_empty()
        {
            tokio::time::sleep(COUNT_TO_LINE).await;
            self.read_log_up_to_now().await?;
        }
        let coverage = db.coverage().await?;

        let overdue = Timestamp::now() - self.settings.timing.audit_lag;
        for silence in coverage.silences.iter().filter(|silence| silence.first < overdue) {
            let since = silence.after.unwrap_or(silence.first);
            let detail = format!(
                "no audit log shows the broker's calls between {since} and {}",
                silence.last
            );
            self.raise(since, Finding::new(FindingKind::AuditGap, Subject::default(), detail))
                .await?;
        }
        let Some((start, until)) = coverage.start().zip(coverage.complete_until()) else {
            return Ok(());
        };
        for credential in db.miscounted(until - COUNT_TO_LINE).await? {
            // The missing lines may have held an edit too.
            self.read_back.lock().await.start_over();
            let Credential { uses_counted, uses_seen, .. } = credential;
            let detail =
                format!("Vault counted {uses_counted} uses, and the audit log shows {uses_seen}");
            let finding = Finding::new(FindingKind::AuditGap, credential.subject(), detail);
            self.raise(&credential.credential_id, finding).await?;
        }
        for credential in db.unexplained_endings(start, until).await? {
            if credential
                .dead_at
                .is_some_and(|dead_at| coverage.spans(credential.requested_at, dead_at))
            {
                let detail =
                    "its token left Vault before its time, and the audit log shows no cause";
                let finding = Finding::new(FindingKind::MissingToken, credential.subject(), detail);
                self.raise(&credential.credential_id, finding).await?;
            }
        }
        Ok(())
    }

    /// What a reconciliation that began at `checked_at` can say nothing about.
    pub(super) async fn unchecked(
        &self,
        coverage: &Coverage,
        checked_at: Timestamp,
    ) -> Result<Vec<String>> {
        let (mut db, mut unchecked) = (self.store.read(), Vec::new());
        let Some(start) = coverage.start() else {
            let why = match &self.settings.followed_log {
                Some(log) => {
                    format!("{} holds no audit line that the broker can read", log.file.display())
                }
                None => "no audit log is configured, and none has been ingested".into(),
            };
            return Ok(vec![format!("uses, and edits that were undone: {why}")]);
        };
        let earlier = db.tokens_issued_before(start).await?;
        if earlier > 0 {
            unchecked.push(format!(
                "uses before {start}, where the audit log begins: {earlier} tokens are older"
            ));
        }
        let silences = Vec::from_iter(coverage.silences_before(checked_at));
        if silences.is_empty() && coverage.complete_until().is_none_or(|until| until < checked_at) {
            unchecked.push("the latest uses: the audit log has not caught up".into());
        }
        let silent = silences.iter().map(|it| (it.after.unwrap_or(start), it.last, SILENT));
        let torn = coverage.gaps.iter().map(|&(from, to)| (from, to, TORN));
        let mut stretches = Vec::from_iter(silent.chain(torn));
        stretches.sort();
        let latest = stretches.split_off(stretches.len().saturating_sub(MAX_STRETCHES));
        if let Some((from, ..)) = stretches.first() {
            unchecked
                .push(format!("uses in {} earlier stretches, from {from} on", stretches.len()));
        }
        unchecked.extend(
            latest.iter().map(|(from, to, why)| format!("uses from {from} to {to}: {why}")),
        );
        let miscounted = db.count_miscounted().await?;
        if miscounted > 0 {
            unchecked.push(format!(
                "uses of {miscounted} tokens that Vault has counted and the log does not show"
            ));
        }
        Ok(unchecked)
    }
}
