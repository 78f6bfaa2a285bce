//! Operations: what a runtime may do now, and the single-use approvals that some of it needs.

mod execute;
mod propose;
mod review;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::issue::Approved;
use super::ledger::trim_page;
use super::registry::leading;
use super::{Broker, Result, not_found};
use crate::api::{
    BlockedCall, MandateQuery, MandateReply, Operation, OperationFilter, OperationList, Problem,
};
use crate::ledger::{Block, BlockKind, Event, OperationId, Subject};
use crate::manifest::{Digest, ManifestHash, Rules, SkillId};
use crate::policy::{
    Access, Action, ApprovalName, Call, Caller, Machine, Mandate, Object, Refusal, Ruling,
    Standing, without_dots,
};
use crate::redact::Redactor;
use crate::store::{Db, StoredOperation, Tx};

const MAX_LISTED: u32 = 500;

impl Broker {
    pub async fn mandate(
        &self,
        caller: &Caller,
        skill_id: &SkillId,
        query: MandateQuery,
    ) -> Result<MandateReply> {
        caller.require_skill(Some(skill_id))?;
        self.catch_up().await?;
        let mut db = self.store.read();
        let hash = match query.manifest_hash {
            Some(hash) => hash,
            None => leading_hash(&mut db, skill_id).await?,
        };
        let (mandate, _) = self.mandate_of(&mut db, caller, skill_id, &hash).await??;
        let max_run_seconds = self.settings.timing.max_run.as_secs().try_into().unwrap_or(u32::MAX);
        Ok(MandateReply { mandate, max_run_seconds })
    }

    async fn mandate_of(
        &self,
        db: &mut Db,
        caller: &Caller,
        skill_id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<std::result::Result<(Mandate, ApprovalName), Refusal>> {
        let approved = self.approved(db, caller, skill_id, hash).await?;
        Ok(approved.map(|Approved { manifest, approval }| {
            let mandate = Mandate {
                caller: caller.clone(),
                skill_id: skill_id.clone(),
                manifest_hash: hash.clone(),
                manifest,
                rules: Rules::clone(&self.rules()),
                private_paths: self.settings.private_paths.clone(),
            };
            (mandate, approval.grant.name)
        }))
    }

    pub async fn record_block(
        &self,
        caller: &Caller,
        skill_id: &SkillId,
        BlockedCall { manifest_hash, tool, reason }: BlockedCall,
    ) -> Result<()> {
        caller.require_skill(Some(skill_id))?;
        let reason = Redactor::default().line(reason.as_str());
        let block = Block { access: BlockKind::Tool, target: tool.to_string(), reason, count: 1 };
        let mut tx = self.store.begin().await?;
        tx.record(caller, Subject::version(skill_id, &manifest_hash), Event::AccessBlocked(block));
        tx.commit().await
    }

    pub async fn operation(&self, caller: &Caller, id: &OperationId) -> Result<Operation> {
        Ok(find(&mut self.store.read(), caller, id).await?.operation)
    }

    pub async fn operations(
        &self,
        caller: &Caller,
        filter: &OperationFilter,
    ) -> Result<OperationList> {
        if filter.skill_id.is_some() {
            caller.require_skill(filter.skill_id.as_ref())?;
        }
        let _turn = self.limiter.listings.turn().await?;
        let own = (!sees_all(caller)).then_some(&caller.name);
        let mut operations =
            self.store.read().operations(filter, caller, own, MAX_LISTED + 1).await?;
        let truncated = trim_page(&mut operations, MAX_LISTED);
        Ok(OperationList { operations, truncated })
    }
}

/// Every call of a hook asks, so the skill's history is read only if no version of it works.
async fn leading_hash(db: &mut Db, skill_id: &SkillId) -> Result<ManifestHash> {
    let mut versions = db.active_versions(skill_id).await?;
    if !versions.iter().any(|version| version.standing() == Standing::Approved) {
        versions = db.versions(skill_id).await?;
    }
    Ok(leading(&versions).ok_or(Refusal::UnknownSkill(skill_id.clone()))?.manifest_hash.clone())
}

fn sees_all(caller: &Caller) -> bool {
    caller.can(Action::Review) || caller.can(Action::ReadEverything)
}

async fn find(db: &mut Db, caller: &Caller, id: &OperationId) -> Result<StoredOperation> {
    let stored =
        db.operation(id).await?.ok_or_else(|| not_found(format_args!("operation {id}")))?;
    caller.require_skill(Some(&stored.operation.skill_id))?;
    if !sees_all(caller) {
        require_proposer(caller, &stored.operation)?;
    }
    Ok(stored)
}

fn require_proposer(caller: &Caller, operation: &Operation) -> Result<()> {
    if caller.name == operation.caller { Ok(()) } else { Err(Refusal::NotProposer.into()) }
}

fn decide(mandate: &Mandate, call: Call, state: &Object) -> Ruling {
    mandate.decide(call, &mut AsReported(state))
}

/// The broker cannot see the runtime's files, so it takes `state.links` for where paths lead.
struct AsReported<'a>(&'a Object);

impl Machine for AsReported<'_> {
    fn follow(&mut self, path: &Path, _: Access) -> std::result::Result<PathBuf, String> {
        let link = || self.0.get("links")?.get(path.to_str()?)?.as_str();
        Ok(without_dots(link().map_or(path, Path::new)))
    }
}

/// What the same call has in common with itself, whenever it is proposed.
fn content(operation: &Operation, arguments: &Object, state: &Object) -> Value {
    let Operation { skill_id, manifest_hash, caller, tool, project_root, .. } = operation;
    json!({
        "skill_id": skill_id, "manifest_hash": manifest_hash, "caller": caller, "tool": tool,
        "arguments": arguments, "project_root": project_root, "state": state,
    })
}

fn fingerprint(operation: &Operation, content: &Value) -> Digest {
    let Operation { operation_id, expires_at, nonce, .. } = operation;
    let mut covered = content.as_object().cloned().unwrap_or_default();
    covered.insert("operation_id".into(), json!(operation_id));
    covered.insert("expires_at".into(), json!(expires_at));
    covered.insert("nonce".into(), json!(nonce));
    digest(&covered.into())
}

#[expect(clippy::expect_used, reason = "a JSON value holds no number without a canonical form")]
fn digest(value: &Value) -> Digest {
    Digest::of(&serde_json_canonicalizer::to_vec(value).expect("finite numbers"))
}

fn subject(operation: &Operation) -> Subject {
    Subject::version(&operation.skill_id, &operation.manifest_hash)
}

/// Stores a change together with its ledger entry.
async fn save(
    mut tx: Tx,
    caller: &Caller,
    stored: StoredOperation,
    subject: Subject,
    event: Event,
) -> Result<Operation> {
    tx.save_operation(&stored).await?;
    tx.record(caller, subject, event);
    tx.commit().await.map(|()| stored.operation)
}

async fn refuse<T>(mut tx: Tx, caller: &Caller, it: &Operation, problem: Problem) -> Result<T> {
    let Problem { code, detail, .. } = problem.clone();
    let operation_id = it.operation_id.clone();
    tx.record(caller, subject(it), Event::OperationRefused { operation_id, code, detail });
    tx.commit().await.and(Err(problem))
}
