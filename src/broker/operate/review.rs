//! What others than the proposer do: approve, reject and verify.

use super::{find, refuse, save, subject};
use crate::api::{
    Code, Operation, OperationApproval, OperationRejection, OperationStatus, Problem, Verification,
};
use crate::broker::{Broker, Result};
use crate::ledger::{Event, OperationId};
use crate::policy::{Caller, Refusal};

impl Broker {
    pub async fn approve_operation(
        &self,
        caller: &Caller,
        id: &OperationId,
        OperationApproval { fingerprint }: OperationApproval,
    ) -> Result<Operation> {
        let mut tx = self.store.begin().await?;
        let mut stored = find(&mut tx, caller, id).await?;
        let it = &mut stored.operation;
        let skill = self.approved(&mut tx, caller, &it.skill_id, &it.manifest_hash).await?;
        let objection = if caller.name == it.caller {
            Some(Refusal::OwnOperation(it.caller.clone()).into())
        } else if fingerprint != it.fingerprint {
            let detail = format_args!("that is not the fingerprint of operation {id}");
            Some(Code::OperationChanged.because(detail))
        } else if let Err(refusal) = skill {
            Some(refusal.into())
        } else if it.status == OperationStatus::Approved {
            return tx.commit().await.map(|()| stored.operation);
        } else {
            (it.status != OperationStatus::Pending).then(|| cannot_be("approved", it))
        };
        if let Some(problem) = objection {
            return refuse(tx, caller, it, problem).await;
        }
        it.move_to(OperationStatus::Approved);
        it.reviewed_by = Some(caller.name.clone());
        let (about, operation_id) = (subject(it), id.clone());
        save(tx, caller, stored, about, Event::OperationApproved { operation_id, fingerprint })
            .await
    }

    /// Also takes back an approval that has not been consumed.
    pub async fn reject_operation(
        &self,
        caller: &Caller,
        id: &OperationId,
        OperationRejection { reason }: OperationRejection,
    ) -> Result<Operation> {
        let mut tx = self.store.begin().await?;
        let mut stored = find(&mut tx, caller, id).await?;
        let it = &mut stored.operation;
        if !matches!(it.status, OperationStatus::Pending | OperationStatus::Approved) {
            return Err(cannot_be("rejected", it));
        }
        it.move_to(OperationStatus::Rejected);
        (it.reviewed_by, it.reason) = (Some(caller.name.clone()), Some(reason.to_string()));
        let (about, operation_id) = (subject(it), id.clone());
        save(tx, caller, stored, about, Event::OperationRejected { operation_id, reason }).await
    }

    /// A second party's word that the artifacts are those that the executor reported.
    pub async fn verify_operation(
        &self,
        caller: &Caller,
        id: &OperationId,
        Verification { artifacts }: Verification,
    ) -> Result<Operation> {
        let mut tx = self.store.begin().await?;
        let mut stored = find(&mut tx, caller, id).await?;
        let it = &mut stored.operation;
        let Some(reported) = it.outcome.as_ref().map(|outcome| &outcome.artifacts) else {
            return Err(cannot_be("verified", it));
        };
        let mut paths = reported.keys().chain(artifacts.keys());
        let objection = if caller.name == it.caller {
            Some(Refusal::OwnOperation(it.caller.clone()).into())
        } else {
            paths.find(|path| reported.get(*path) != artifacts.get(*path)).map(|path| {
                let detail = format_args!("`{path:.200}` is not as operation {id} left it");
                Code::OperationChanged.because(detail)
            })
        };
        if let Some(problem) = objection {
            return refuse(tx, caller, it, problem).await;
        }
        it.move_to(OperationStatus::Verified);
        it.verified_by = Some(caller.name.clone());
        let (about, operation_id) = (subject(it), id.clone());
        save(tx, caller, stored, about, Event::OperationVerified { operation_id, artifacts }).await
    }
}

pub(super) fn cannot_be(done: &str, Operation { operation_id, status, .. }: &Operation) -> Problem {
    Code::Conflict
        .because(format_args!("operation {operation_id} cannot be {done}: its status is {status}"))
}
