//! The operator's rules in force, and holding approved versions to them.

use std::sync::Arc;

use serde_json::json;

use super::{Broker, Result};
use crate::api::{Finding, LedgerFilter, RulesInForce};
use crate::ledger::{Actor, Event, FindingKind, Subject};
use crate::manifest::{Digest, Rules, Signer};
use crate::policy::{Approval, Refusal, Standing};
use crate::store::StoredVersion;
use crate::time::Timestamp;

/// What the rules file held when it was read, or why that is refused.
type Reading = std::result::Result<Rules, String>;

pub(super) struct Rulebook {
    in_force: Arc<Rules>,
    refused: Option<String>,
    last_reading: Option<Reading>,
}

impl From<Rules> for Rulebook {
    fn from(rules: Rules) -> Self {
        Self { in_force: Arc::new(rules), refused: None, last_reading: None }
    }
}

impl Broker {
    pub fn rules(&self) -> Arc<Rules> {
        self.rulebook.borrow().in_force.clone()
    }

    pub fn rules_in_force(&self) -> RulesInForce {
        let rulebook = self.rulebook.borrow();
        RulesInForce {
            file: self.settings.rules_file.clone(),
            refused: rulebook.refused.clone(),
            rules: Rules::clone(&rulebook.in_force),
        }
    }

    /// Every replica follows its own copy of the file, so none is left behind by a missed command.
    pub(super) async fn follow_rules(&self) -> Result<()> {
        let Some(file) = self.settings.rules_file.clone() else { return Ok(()) };
        let read = move || Rules::read(&file).map_err(|errors| errors.to_string());
        let Ok(reading) = tokio::task::spawn_blocking(read).await else { return Ok(()) };
        // Half of a file that is still being written can be valid, and lack its bans.
        let mut is_settled = false;
        self.rulebook.send_modify(|book| {
            is_settled = book.last_reading.replace(reading.clone()).as_ref() == Some(&reading);
        });
        match reading {
            _ if !is_settled => Ok(()),
            Ok(rules) => self.adopt_rules(rules).await,
            Err(detail) => self.refuse_rules(detail).await,
        }
    }

    async fn adopt_rules(&self, rules: Rules) -> Result<()> {
        if rules == *self.rules() {
            self.rulebook.send_modify(|book| book.refused = None);
            return Ok(());
        }
        self.record_rules(&rules).await?;
        self.rulebook.send_replace(rules.into());
        tracing::info!("the changed rules are in force");
        self.report_misfits().await
    }

    async fn refuse_rules(&self, detail: String) -> Result<()> {
        if self.rulebook.borrow().refused.as_ref() == Some(&detail) {
            return Ok(());
        }
        tracing::error!(?detail, "the rules file is refused, and the earlier rules stay in force");
        let mut tx = self.store.begin().await?;
        tx.record(
            Actor::broker(),
            Subject::default(),
            Event::RulesRefused { detail: detail.clone() },
        );
        tx.commit().await?;
        self.rulebook.send_modify(|book| book.refused = Some(detail));
        Ok(())
    }

    /// Unless they are the last that the ledger shows. One that shows none implies the defaults.
    pub(super) async fn record_rules(&self, rules: &Rules) -> Result<()> {
        let filter = LedgerFilter { kind: "rules_loaded".parse().ok(), ..LedgerFilter::default() };
        let last = self.store.read().last_entries(&filter, 1).await?.pop();
        let last = last.map_or(Some(json!(Rules::default())), |entry| {
            Some(
                serde_json::from_str::<serde_json::Value>(&entry.body)
                    .ok()?
                    .get_mut("rules")?
                    .take(),
            )
        });
        let rules = json!(rules);
        if last.as_ref() == Some(&rules) {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        tx.record(Actor::broker(), Subject::default(), Event::RulesLoaded { rules });
        tx.commit().await
    }

    async fn report_misfits(&self) -> Result<()> {
        for version in self.store.read().current_versions().await? {
            self.report_misfit(&version).await?;
        }
        Ok(())
    }

    pub(super) async fn report_misfit(&self, version: &StoredVersion) -> Result<()> {
        let Some((approval, misfit)) =
            version.approval.as_ref().zip(misfit(version, &self.rules()))
        else {
            return Ok(());
        };
        let object = format!("{} {}", approval.name(), Digest::of(misfit.to_string().as_bytes()));
        let finding = Finding::new(FindingKind::StaleApproval, version.subject(), misfit);
        self.raise(object, finding.repaired("it is refused new credentials")).await
    }
}

/// Whether the rules would admit this version today, as signed by `signer`.
pub(super) fn require_fit(
    version: &StoredVersion,
    signer: Option<&Signer>,
    rules: &Rules,
) -> std::result::Result<(), Refusal> {
    rules.signatures.admit(signer)?;
    let checked = version.manifest.check(&version.skill_id, rules);
    checked.map_err(|errors| Refusal::RulesViolated(errors.to_string()))
}

/// Why an approved version may have no credentials under these rules, if so.
pub(super) fn misfit(version: &StoredVersion, rules: &Rules) -> Option<Refusal> {
    let approval =
        version.approval.as_ref().filter(|_| version.standing() == Standing::Approved)?;
    if usable_until(approval, rules) <= Timestamp::now() {
        return Some(Refusal::RulesViolated(
            "its approval is older than `max_approval_lifetime`; approve it again".into(),
        ));
    }
    // The signer that the reviewer saw. A signature submitted since counts from the next approval.
    require_fit(version, approval.signer.as_ref(), rules).err()
}

/// Its expiry, or sooner if the operator has since shortened the life of approvals.
pub(super) fn usable_until(approval: &Approval, rules: &Rules) -> Timestamp {
    let start = approval.approved_at.unwrap_or(approval.proposed_at);
    approval.expires_at.min(start + rules.max_approval_lifetime)
}
