//! Carries out the decision where the call is made: measure, propose, measure again, consume.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::{files, git};
use crate::api::{Code, Consumption, Decision, Operation, OperationRequest, Problem};
use crate::client::Client;
use crate::ledger::{OperationId, OperationOutcome, RunId};
use crate::manifest::{Binding, PackagePath};
use crate::policy::{Call, Denial, Mandate, Object, Ruling, Tool};
use crate::redact::Redactor;
use crate::time::Timestamp;

/// How long the report of an outcome waits for a broker that has gone away.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

/// Why a call must not be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Denied(#[from] Denial),
    /// It waits for a reviewer, was rejected, or has been carried out before.
    #[error("{}", .0.standing())]
    Held(Box<Operation>),
    /// The broker refused, as for a revoked skill, or could not be asked.
    #[error(transparent)]
    Broker(#[from] Problem),
}

impl Stop {
    pub fn code(&self) -> &str {
        match self {
            Self::Held(it) if it.decision == Decision::Pending => "approval_required",
            Self::Held(it) if it.is_spent() => Code::OperationSpent.into(),
            Self::Held(_) | Self::Denied(_) => "operation_denied",
            Self::Broker(problem) => &problem.code,
        }
    }
}

/// Decides by a mandate that it already holds, so an allowed call costs no round trip.
#[derive(Clone)]
pub struct Keeper {
    pub client: Client,
    pub mandate: Mandate,
    /// Absolute and free of links.
    pub project_root: PathBuf,
    pub run_id: Option<RunId>,
}

/// What was decided, and the links that the decision followed.
struct Judged {
    rule: String,
    /// `None` if it needs no approval.
    bind: Option<Binding>,
    links: BTreeMap<String, String>,
}

impl Keeper {
    /// With an `id`, even a call that needs no approval is carried out at most once.
    pub async fn admit(
        &self,
        tool: &Tool,
        arguments: &Object,
        id: Option<&OperationId>,
    ) -> Result<Permit, Stop> {
        let judged = self.judge(tool, arguments)?;
        if judged.bind.is_none() && id.is_none() {
            return Ok(Permit { rule: judged.rule, consumed: None });
        }
        let artifacts = judged.bind.iter().flat_map(|bind| bind.artifacts.clone()).collect();
        let request = OperationRequest {
            operation_id: id.cloned(),
            skill_id: self.mandate.skill_id.clone(),
            manifest_hash: self.mandate.manifest_hash.clone(),
            tool: tool.clone(),
            arguments: arguments.clone(),
            project_root: self.project_root.clone(),
            state: self.measure(judged).await?,
            conceal: own_secrets().found_in(arguments),
        };
        let proposed = self.client.propose_operation(&request).await?;
        if proposed.decision != Decision::Allowed {
            return Err(Stop::Held(proposed.into()));
        }

        let OperationRequest { tool, arguments, project_root, .. } = request;
        let state = self.measure(self.judge(&tool, &arguments)?).await?;
        let now = Consumption { tool, arguments, project_root, state, run_id: self.run_id.clone() };
        let Operation { operation_id, rule, expires_at, .. } =
            self.client.consume_operation(&proposed.operation_id, &now).await?;
        let client = self.client.clone();
        let consumed = Consumed { client, operation_id, call: now, expires_at, artifacts };
        Ok(Permit { rule, consumed: Some(consumed) })
    }

    /// For a call that was interrupted before its effect: whether it would be consumed again.
    pub async fn still_stands(&self, permit: &Permit) -> bool {
        let Some(Consumed { call, expires_at, .. }) = &permit.consumed else { return false };
        let Ok(judged) = self.judge(&call.tool, &call.arguments) else { return false };
        Timestamp::now() < *expires_at
            && self.measure(judged).await.is_ok_and(|it| it == call.state)
    }

    fn judge(&self, tool: &Tool, arguments: &Object) -> Result<Judged, Denial> {
        let mut machine = files::ThisMachine::default();
        let call = Call { tool, arguments, project_root: &self.project_root };
        let ruling = self.mandate.decide(call, &mut machine);
        let links = machine.links;
        match ruling {
            Ruling::Allowed { rule } => Ok(Judged { rule, bind: None, links }),
            Ruling::NeedsApproval { rule, bind } => Ok(Judged { rule, bind: Some(bind), links }),
            Ruling::Denied(denial) => Err(denial),
        }
    }

    async fn measure(&self, Judged { rule, bind, links }: Judged) -> Result<Object, Denial> {
        let (root, bind) = (self.project_root.clone(), bind.unwrap_or_default());
        let measured = spawn_blocking(move || {
            let mut state = if bind.git_commit { git::state(&root)? } else { Object::default() };
            if !bind.files.is_empty() {
                let hashes = files::hashes(&root, bind.files.iter().map(PackagePath::as_str))?;
                state.0.insert("files".into(), json!(hashes));
            }
            if !links.is_empty() {
                state.0.insert("links".into(), json!(links));
            }
            Ok(state)
        });
        let state = measured.await.unwrap_or_else(|error| Err(error.to_string()));
        state.map_err(|why| Denial::new(&rule, format_args!("cannot measure the state: {why}")))
    }
}

/// Knows the secrets in this process's environment.
pub(super) fn own_secrets() -> Redactor {
    Redactor::new(std::env::vars_os())
}

/// Leave to carry out one call, now.
#[derive(Debug)]
#[must_use = "an approved operation that is never finished reads `outcome_unknown`"]
pub struct Permit {
    rule: String,
    consumed: Option<Consumed>,
}

struct Consumed {
    client: Client,
    operation_id: OperationId,
    call: Consumption,
    expires_at: Timestamp,
    artifacts: BTreeSet<PackagePath>,
}

impl std::fmt::Debug for Consumed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operation_id.fmt(f)
    }
}

impl Permit {
    /// The rule that allowed the call.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// The operation that was consumed, if the call needed one.
    pub fn operation_id(&self) -> Option<&OperationId> {
        self.consumed.as_ref().map(|consumed| &consumed.operation_id)
    }

    /// Records how the call ended and where its output went, if it consumed an operation.
    pub async fn finish(self, exit_status: Option<u8>, output: &str) -> Result<(), Problem> {
        self.report(OperationOutcome { exit_status, output: output.into(), ..Default::default() })
            .await
    }

    /// The same in full. The hashes of the rule's artifacts are added to `outcome`.
    pub async fn report(self, mut outcome: OperationOutcome) -> Result<(), Problem> {
        let Some(Consumed { client, operation_id, call, artifacts, .. }) = self.consumed else {
            return Ok(());
        };
        let hashes =
            move || files::hashes(&call.project_root, artifacts.iter().map(PackagePath::as_str));
        match spawn_blocking(hashes).await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(hashes) => outcome.artifacts.extend(hashes),
            Err(why) => outcome.note = Some(format!("cannot hash the artifacts: {why}")),
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            match timeout_at(deadline, client.finish_operation(&operation_id, &outcome)).await {
                Ok(Err(problem)) if problem.is_transient() && Instant::now() < deadline => {
                    sleep(RETRY).await;
                }
                Ok(sent) => return sent.map(drop),
                Err(_) => return Err(Code::BrokerUnreachable.because("the broker does not answer")),
            }
        }
    }
}
