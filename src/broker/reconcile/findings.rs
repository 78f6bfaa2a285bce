//! Raising, listing and acknowledging findings.

use std::fmt::Display;

use crate::api::{Acknowledged, Acknowledgement, Finding, FindingList};
use crate::broker::{Broker, Result, not_found};
use crate::ledger::{Event, FindingId};
use crate::policy::Caller;

impl Broker {
    /// For a fault that lasts, or cannot recur: there is one finding about `object`, ever.
    pub(in crate::broker) async fn raise(
        &self,
        object: impl Display,
        finding: Finding,
    ) -> Result<()> {
        let object = object.to_string();
        // Each reconciliation sees it again, and must not hold up the writer for that.
        if self.store.read().has_finding(&object, finding.kind).await? {
            return Ok(());
        }
        let mut tx = self.store.begin().await?;
        tx.raise(object, finding).await?;
        tx.commit().await
    }

    /// For a fault that is repaired, and so is news again if it is back after an acknowledgement.
    pub(in crate::broker) async fn raise_anew(
        &self,
        object: impl Display,
        finding: Finding,
    ) -> Result<()> {
        let (object, mut tx) = (object.to_string(), self.store.begin().await?);
        tx.forget_acknowledged(&object, finding.kind).await?;
        tx.raise(&object, finding).await?;
        tx.commit().await
    }

    pub async fn findings(&self, caller: &Caller) -> Result<FindingList> {
        let _turn = self.limiter.listings.turn().await?;
        caller.require_skill(None)?;
        self.store.read().open_findings().await
    }

    /// Safe to repeat: the first acknowledgement stands.
    pub async fn acknowledge(
        &self,
        caller: &Caller,
        finding_id: FindingId,
        Acknowledgement { reason }: Acknowledgement,
    ) -> Result<Acknowledged> {
        let mut tx = self.store.begin().await?;
        let found = tx.finding(&finding_id).await?;
        let (finding, earlier) =
            found.ok_or_else(|| not_found(format_args!("finding {finding_id}")))?;
        caller.require_skill(finding.subject.skill_id.as_ref())?;
        if earlier.is_none() {
            tx.acknowledge(&finding_id, &caller.name).await?;
            let acknowledged =
                Event::FindingAcknowledged { finding_id: finding_id.clone(), reason };
            tx.record(caller, finding.subject, acknowledged);
        }
        tx.commit().await?;
        Ok(Acknowledged {
            finding_id,
            acknowledged_by: earlier.unwrap_or_else(|| caller.name.clone()),
        })
    }
}
