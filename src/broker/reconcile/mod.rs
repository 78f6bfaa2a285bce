//! Comparing the ledger with Vault and with its audit log, and repairing what differs.

mod approvals;
mod census;
mod drift;
mod findings;
mod log;
mod replay;

pub(super) use approvals::ReadBack;
pub use replay::Replay;

use super::{Broker, Result};
use crate::api::{Conclusion, Finding, FindingList, Reconciliation};
use crate::ledger::{Actor, Event, FindingKind, RevocationState, Subject};
use crate::policy::Caller;
use crate::store::Token;
use crate::time::Timestamp;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// On the timer. Where the audit log shows edits anyway, approvals are read back in rotation.
    Routine,
    /// Reads every approval back, and compares each live token's use counter with the log.
    Full,
}

impl Broker {
    pub async fn reconcile(&self, caller: &Caller) -> Result<Reconciliation> {
        let _turn = self.limiter.reconciliations.turn().await?;
        caller.require_skill(None)?;
        let checked_at = Timestamp::now();
        let (live_tokens, approvals_checked) = self.compare(Depth::Full).await?;
        let mut db = self.store.read();
        let coverage = db.coverage().await?;
        let unchecked = self.unchecked(&coverage, checked_at).await?;
        let FindingList { findings, open_findings } = db.open_findings().await?;
        let totals = db.totals().await?;

        let mut tx = self.store.begin().await?;
        let done = Event::Reconciled { open_findings, live_tokens, unchecked: unchecked.clone() };
        tx.record(Actor::from(caller), Subject::default(), done);
        tx.commit().await?;
        Ok(Reconciliation {
            status: Conclusion::of(open_findings, &unchecked),
            findings,
            open_findings,
            unchecked,
            totals,
            checked_at,
            live_tokens,
            approvals_checked,
            audit_logs: coverage.nodes,
        })
    }

    /// Returns how many tokens are live, and how many approvals were read back.
    pub(super) async fn compare(&self, depth: Depth) -> Result<(u64, u64)> {
        self.end_lapsed_credentials().await?;
        self.end_lapsed_approvals().await?;
        // Before Vault is asked, since Vault may be why.
        self.report_unfinished().await?;
        self.adopt_notes().await?;
        let live_tokens = self.census(depth == Depth::Full && self.has_log()).await?;
        let approvals_checked = match depth {
            Depth::Routine => self.check_approvals_routinely().await?,
            Depth::Full => self.check_all_approvals().await?,
        };
        self.erase_revenants().await?;
        self.check_log().await?;

        Ok((live_tokens, approvals_checked))
    }

    async fn report_unfinished(&self) -> Result<()> {
        let (mut db, overdue) =
            (self.store.read(), Timestamp::now() - self.settings.timing.unfinished_after);
        for receipt in db.unfinished_receipts().await? {
            let revocation = &receipt.revocation;
            if receipt.state < RevocationState::Complete && revocation.ordered_at < overdue {
                let (id, state) = (&revocation.revocation_id, receipt.state);
                let waiting = receipt
                    .pending()
                    .next()
                    .map(|item| format!("{} {} is pending", item.kind, item.name));
                let why = receipt.obstacle.clone().or(waiting).unwrap_or_default();
                let detail = format!("revocation {id} is still only {state}: {why}");
                self.raise(
                    id,
                    Finding::new(FindingKind::Unfinished, revocation.target.subject(), detail),
                )
                .await?;
            }
        }
        for credential in db.unsettled_credentials(overdue, Token::Either).await? {
            let detail = format!(
                "it is {}, but Vault has not confirmed that its token is gone",
                credential.state
            );
            let finding = Finding::new(FindingKind::Unfinished, credential.subject(), detail);
            self.raise(&credential.credential_id, finding).await?;
        }
        Ok(())
    }
}
