//! Deciding on an operation, and knowing a retry for one.

use serde_json::Value;

use super::{content, decide, digest, fingerprint, save, subject};
use crate::api::{Code, Decision, Operation, OperationRequest, OperationStatus};
use crate::broker::{Broker, Result};
use crate::ledger::{Event, OperationId};
use crate::manifest::{Binding, Digest};
use crate::policy::{Call, Caller, Denial, MAX_PATH_BYTES, Object, Ruling, Tool};
use crate::redact::{Redactor, named_secrets};
use crate::secret::random_hex;
use crate::store::StoredOperation;
use crate::time::Timestamp;

/// For one key, so that a looping agent cannot bury the reviewers.
const MAX_PENDING: u64 = 100;
/// For the state, and for arguments that a reviewer is to read.
const MAX_KEPT_BYTES: usize = 256 << 10;
const MAX_CONCEALED: usize = 100;
const HIDES_TOO_MUCH: &str = "only a whole plain word can be hidden from a reviewer, and a value \
    from `conceal` or from a secret variable is not one here; keep it out of the call";

impl Broker {
    pub async fn propose_operation(
        &self,
        caller: &Caller,
        request: OperationRequest,
    ) -> Result<Operation> {
        let OperationRequest { skill_id, manifest_hash, tool, arguments, state, .. } = &request;
        caller.require_skill(Some(skill_id))?;
        if size(state) > MAX_KEPT_BYTES || request.conceal.len() > MAX_CONCEALED {
            return Err(Code::BodyTooLarge.because(format_args!(
                "`state` may have {} KB, and `conceal` {MAX_CONCEALED} items",
                MAX_KEPT_BYTES >> 10
            )));
        }
        if request.project_root.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Code::InvalidRequest.because("`project_root` is too long to be a path"));
        }
        self.catch_up().await?;

        // Outside the transaction, for which everybody waits. Consuming decides again.
        let mandate =
            self.mandate_of(&mut self.store.read(), caller, skill_id, manifest_hash).await?;
        let call = Call { tool, arguments, project_root: &request.project_root };
        let ruling = match &mandate {
            Ok((mandate, _)) => approvable(decide(mandate, call, state), arguments, state),
            Err(refusal) => Ruling::Denied(Denial::new(refusal.code(), refusal)),
        };
        let approval = mandate.ok().map(|(_, approval)| approval);
        let (new, event) = self.draw_up(caller, &request, ruling);
        let new = StoredOperation { approval, ..new };

        let mut tx = self.store.begin().await?;
        let earlier = match &request.operation_id {
            Some(id) => tx.operation(id).await?,
            None if new.operation.decision != Decision::Pending => None,
            None => tx.open_operation(&new.content, new.approval.as_ref()).await?,
        };
        if let Some(earlier) = earlier {
            return tx.commit().await.and_then(|()| answer_retry(earlier, new));
        }
        if new.operation.decision == Decision::Pending
            && tx.pending_operations_of(&caller.name).await? >= MAX_PENDING
        {
            return Err(Code::Overloaded.because(format_args!(
                "key `{}` has {MAX_PENDING} operations waiting for a reviewer",
                caller.name
            )));
        }
        let subject = subject(&new.operation);
        save(tx, caller, new, subject, event).await
    }

    fn draw_up(
        &self,
        caller: &Caller,
        request: &OperationRequest,
        ruling: Ruling,
    ) -> (StoredOperation, Event) {
        let OperationRequest { arguments, state, .. } = request;
        let mut redactor = Redactor::default();
        request.conceal.iter().for_each(|secret| redactor.learn(secret.clone()));
        let ruling = match ruling {
            Ruling::NeedsApproval { rule, .. } if redactor.would_mislead(&[arguments, state]) => {
                Ruling::Denied(Denial::new(&rule, HIDES_TOO_MUCH))
            }
            ruling => ruling,
        };
        let named = named_secrets(arguments);
        let secrets = || request.conceal.iter().chain(named.iter().take(MAX_CONCEALED));
        secrets().for_each(|secret| redactor.learn(secret.clone()));

        let (status, rule, reason) = match ruling {
            Ruling::Allowed { rule } => (OperationStatus::Allowed, rule, None),
            Ruling::NeedsApproval { rule, .. } => (OperationStatus::Pending, rule, None),
            Ruling::Denied(Denial { rule, denied }) => {
                (OperationStatus::Denied, rule, Some(redactor.line(&denied.to_string())))
            }
        };
        let (shown_arguments, shown_state) = if status == OperationStatus::Pending {
            let reviewer = Redactor::concealing(secrets(), &[arguments, state]);
            (reviewer.for_review(arguments), reviewer.state(state))
        } else {
            (Default::default(), redactor.state(state))
        };
        let proposed_at = Timestamp::now();
        let mut operation = Operation {
            operation_id: request.operation_id.clone().unwrap_or_else(OperationId::fresh),
            decision: Decision::Denied,
            status,
            rule,
            reason,
            fingerprint: Digest::of(b""),
            skill_id: request.skill_id.clone(),
            manifest_hash: request.manifest_hash.clone(),
            caller: caller.name.clone(),
            tool: request.tool.clone(),
            arguments: Object(shown_arguments),
            project_root: request.project_root.components().collect(),
            state: Object(shown_state),
            expires_at: proposed_at + self.rules().operations.lifetime,
            nonce: random_hex::<16>(),
            proposed_at,
            reviewed_by: None,
            outcome: None,
            verified_by: None,
        };
        let content = content(&operation, arguments, state);
        operation.fingerprint = fingerprint(&operation, &content);
        operation.move_to(status);

        // Any argument can be a secret, so the ledger gets their names and no value but a command.
        let is_recorded =
            matches!(request.tool, Tool::Run | Tool::Shell) && named.len() <= MAX_CONCEALED;
        let command = arguments.get("command").and_then(Value::as_str).filter(|_| is_recorded);
        let event = Event::OperationProposed {
            operation_id: operation.operation_id.clone(),
            decision: operation.decision,
            rule: operation.rule.clone(),
            reason: operation.reason.clone(),
            fingerprint: operation.fingerprint.clone(),
            tool: operation.tool.clone(),
            argument_names: arguments.keys().take(100).map(|name| redactor.line(name)).collect(),
            command: command.map(|command| redactor.line(command)),
            project_root: operation.project_root.display().to_string(),
            state: Object(redactor.state(state)),
            expires_at: operation.expires_at,
        };
        let call = digest(&super::content(&operation, arguments, &Object::default()));
        (StoredOperation { content: digest(&content), call, approval: None, operation }, event)
    }
}

fn size(object: &Object) -> usize {
    serde_json::to_vec(object).map_or(usize::MAX, |json| json.len())
}

/// Denies what no approval could be tied to.
pub(super) fn approvable(ruling: Ruling, arguments: &Object, state: &Object) -> Ruling {
    let Ruling::NeedsApproval { rule, bind: Binding { git_commit, files, .. } } = &ruling else {
        return ruling;
    };
    let hashes = state.get("files").unwrap_or(&Value::Null);
    let fault = if *git_commit && !state.get("git_commit").is_some_and(Value::is_string) {
        "the rule binds the commit, and `state` has no `git_commit`".into()
    } else if let Some(file) = files.iter().find(|file| hashes.get(file.as_str()).is_none()) {
        format!("the rule binds `{file}`, and `state.files` does not have it")
    } else if !arguments.has_exact_hash() || !state.has_exact_hash() {
        "a fingerprint cannot tell numbers from 2^53 up apart; pass them as text".into()
    } else if size(arguments) > MAX_KEPT_BYTES {
        format!("arguments of over {} KB cannot be reviewed", MAX_KEPT_BYTES >> 10)
    } else {
        return ruling;
    };
    Ruling::Denied(Denial::new(rule, fault))
}

fn answer_retry(earlier: StoredOperation, new: StoredOperation) -> Result<Operation> {
    let mut operation = earlier.operation;
    // Carrying it out may well have changed the state, and the retry is owed the outcome.
    let is_same =
        earlier.content == new.content || operation.is_spent() && earlier.call == new.call;
    if !is_same {
        return Err(Code::IdempotencyConflict.because(format_args!(
            "operation {} was proposed by another key, or with other arguments or state",
            operation.operation_id
        )));
    }
    // The skill has been revoked since, or the rules have changed.
    if operation.decision != Decision::Denied && new.operation.decision == Decision::Denied {
        operation.move_to(OperationStatus::Denied);
        (operation.rule, operation.reason) = (new.operation.rule, new.operation.reason);
    }
    Ok(operation)
}
