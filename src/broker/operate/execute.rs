//! Consuming an operation, which is durable before its effect, and recording what came of it.

use super::propose::approvable;
use super::review::cannot_be;
use super::{content, decide, find, fingerprint, refuse, require_proposer, save, subject};
use crate::api::{Code, Consumption, Decision, Operation, OperationStatus};
use crate::broker::{Broker, Result};
use crate::ledger::{Event, OperationId, OperationOutcome, Subject};
use crate::policy::{ApprovalName, Call, Caller, Mandate, Refusal, Ruling};
use crate::redact::Redactor;
use crate::store::StoredOperation;

impl Broker {
    pub async fn consume_operation(
        &self,
        caller: &Caller,
        id: &OperationId,
        now: Consumption,
    ) -> Result<Operation> {
        self.catch_up().await?;
        let mut tx = self.store.begin().await?;
        let mut stored = find(&mut tx, caller, id).await?;
        let Operation { skill_id, manifest_hash, .. } = &stored.operation;
        let mandate = self.mandate_of(&mut tx, caller, skill_id, manifest_hash).await?;
        if let Err(problem) = may_consume(caller, &stored, &now, mandate) {
            return refuse(tx, caller, &stored.operation, problem).await;
        }
        let it = &mut stored.operation;
        it.move_to(OperationStatus::OutcomeUnknown);
        let about = Subject { run_id: now.run_id, ..subject(it) };
        let (operation_id, fingerprint) = (id.clone(), it.fingerprint.clone());
        let event = Event::OperationConsumed { operation_id, fingerprint };
        let consumed = save(tx, caller, stored, about, event).await?;
        // This reply is the leave to go ahead. To every later request, the operation is spent.
        Ok(Operation { decision: Decision::Allowed, ..consumed })
    }

    /// The first report stands. The same one again changes nothing.
    pub async fn finish_operation(
        &self,
        caller: &Caller,
        id: &OperationId,
        mut outcome: OperationOutcome,
    ) -> Result<Operation> {
        let redactor = Redactor::default();
        outcome.output = redactor.line(&outcome.output);
        outcome.note = outcome.note.map(|note| redactor.line(&note));

        let mut tx = self.store.begin().await?;
        let mut stored = find(&mut tx, caller, id).await?;
        let it = &mut stored.operation;
        require_proposer(caller, it)?;
        if it.outcome.as_ref() == Some(&outcome) {
            return tx.commit().await.map(|()| stored.operation);
        }
        if it.status != OperationStatus::OutcomeUnknown {
            return Err(cannot_be("given an outcome", it));
        }
        it.move_to(OperationStatus::Finished);
        it.outcome = Some(outcome.clone());
        let (about, operation_id) = (subject(it), id.clone());
        save(tx, caller, stored, about, Event::OperationFinished { operation_id, outcome }).await
    }
}

fn may_consume(
    caller: &Caller,
    stored: &StoredOperation,
    Consumption { tool, arguments, project_root, state, .. }: &Consumption,
    mandate: std::result::Result<(Mandate, ApprovalName), Refusal>,
) -> Result<()> {
    use OperationStatus::*;
    let it = &stored.operation;
    require_proposer(caller, it)?;
    match it.status {
        Allowed | Approved => {}
        OutcomeUnknown | Finished | Verified => {
            return Err(Code::OperationSpent.because(it.standing()));
        }
        Expired => return Err(Refusal::OperationExpired(it.standing()).into()),
        Denied | Pending | Rejected => return Err(Refusal::OperationDenied(it.standing()).into()),
    }

    let id = &it.operation_id;
    let changed = |what| Code::OperationChanged.because(format_args!("operation {id} {what}"));
    if *tool != it.tool || *project_root != it.project_root {
        return Err(changed("is for another tool or project root"));
    }
    if fingerprint(it, &content(it, arguments, state)) != it.fingerprint {
        let is_same_state = Redactor::default().state(state) == *it.state;
        return Err(changed(match is_same_state {
            true => "is for other arguments",
            false => "is bound to a state that has changed",
        }));
    }

    let (mandate, approval) = mandate?;
    if stored.approval != Some(approval) {
        return Err(changed("was proposed under an earlier approval of the skill"));
    }
    let ruling = decide(&mandate, Call { tool, arguments, project_root }, state);
    match approvable(ruling, arguments, state) {
        Ruling::Denied(denial) => Err(Refusal::OperationDenied(denial.to_string()).into()),
        Ruling::NeedsApproval { .. } if it.status != Approved => {
            Err(changed("was proposed before the rules came to ask for an approval"))
        }
        Ruling::NeedsApproval { .. } | Ruling::Allowed { .. } => Ok(()),
    }
}
