//! `tools/call`: the decision before it, and the outcome after.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::message::{INVALID_PARAMS, Id, error, result};
use crate::api::{MandateQuery, Problem};
use crate::gate::{Keeper, Permit, Stop};
use crate::ledger::{BlockKind, OperationOutcome};
use crate::manifest::{Digest, ToolName};
use crate::policy::{Denied, Mandate, Object, Tool, undeclared};
use crate::runtime::journal::Journal;
use crate::sync::lock;

/// How soon a change of the operator's rules reaches a server that is running.
pub const REFRESH: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ToolCall {
    name: ToolName,
    #[serde(default)]
    arguments: Object,
    request_state: Option<String>,
    input_responses: Option<IgnoredAny>,
    #[serde(rename = "_meta")]
    _meta: Option<IgnoredAny>,
}

/// A call that has consumed an operation.
pub struct Approved {
    call: ToolCall,
    permit: Permit,
}

pub struct Calls {
    first: Keeper,
    /// Or the broker's refusal, once this version is no longer approved.
    current: Mutex<Result<Arc<Keeper>, Problem>>,
    /// Those that the server has answered with a question, and that the client will repeat.
    paused: Mutex<Vec<Approved>>,
    journal: Arc<Journal>,
    runtime: Handle,
}

impl Calls {
    pub fn start(first: Keeper, journal: Arc<Journal>) -> Arc<Self> {
        let (current, runtime) = (Mutex::new(Ok(Arc::new(first.clone()))), Handle::current());
        let calls = Arc::new(Self { first, current, paused: Mutex::default(), journal, runtime });
        tokio::spawn(calls.clone().keep_mandate_fresh());
        calls
    }

    /// A broker that stays out of reach ends the whole run.
    async fn keep_mandate_fresh(self: Arc<Self>) {
        let Keeper { client, mandate: Mandate { skill_id, manifest_hash, .. }, .. } = &self.first;
        let version = MandateQuery { manifest_hash: Some(manifest_hash.clone()) };
        loop {
            tokio::time::sleep(REFRESH).await;
            let fresh = client.mandate(skill_id, &version).await;
            if !fresh.as_ref().is_err_and(Problem::is_transient) {
                *lock(&self.current) =
                    fresh.map(|it| Arc::new(Keeper { mandate: it.mandate, ..self.first.clone() }));
            }
        }
    }

    /// By its exact name: here no host has put the server's in front.
    fn declares(&self, name: &ToolName) -> bool {
        self.first.mandate.manifest.tools.contains(name)
    }

    pub fn offers(&self, name: ToolName) -> bool {
        self.declares(&name)
            && lock(&self.current).as_ref().is_ok_and(|it| it.mandate.offers(&Tool::Named(name)))
    }

    /// The error is the answer for the client.
    pub fn admit(&self, id: &Id, call: ToolCall) -> Result<Option<Box<Approved>>, Vec<u8>> {
        let tool = Tool::Named(call.name.clone());
        if !self.declares(&call.name) {
            let denial = undeclared(&tool);
            self.journal.block(BlockKind::Tool, &tool, &denial.denied);
            return Err(error(Some(id), INVALID_PARAMS, &format!("`{tool}` is {denial}")));
        }
        let keeper = lock(&self.current).clone().map_err(Stop::from);
        let permit = keeper.and_then(|keeper| match self.resume(&keeper, &call) {
            Some(permit) => Ok(permit),
            None => self.runtime.block_on(keeper.admit(&tool, &call.arguments, None)),
        });
        let permit = permit.map_err(|stop| self.refuse(id, &tool, &stop))?;
        Ok(permit.operation_id().is_some().then(|| Box::new(Approved { call, permit })))
    }

    /// As the tool's own error, which a host shows to the model, as it may not a protocol's.
    fn refuse(&self, id: &Id, tool: &Tool, stop: &Stop) -> Vec<u8> {
        let mut meta = BTreeMap::from([("skillkey/code", stop.code())]);
        match stop {
            Stop::Held(it) => _ = meta.insert("skillkey/operation_id", it.operation_id.as_str()),
            _ => self.journal.block(BlockKind::Tool, tool, &Denied::new(stop.to_string())),
        }
        let content = [json!({"type": "text", "text": format!("skillkey: {stop}")})];
        result(
            id,
            json!({"resultType": "complete", "isError": true, "content": content, "_meta": meta}),
        )
    }

    /// Lets the call go on once more, when the client repeats it with its answers.
    pub fn pause(&self, Approved { call, permit }: Approved, request_state: Option<String>) {
        lock(&self.paused).push(Approved { call: ToolCall { request_state, ..call }, permit });
    }

    fn resume(&self, keeper: &Keeper, call: &ToolCall) -> Option<Permit> {
        let is_answer = call.input_responses.is_some() || call.request_state.is_some();
        let mut paused = lock(&self.paused);
        let continued = paused.iter().position(|Approved { call: first, .. }| {
            is_answer
                && (&first.name, &first.request_state) == (&call.name, &call.request_state)
                && first.arguments == call.arguments
        });
        let approved = paused.swap_remove(continued?);
        drop(paused);
        // The user may have taken long to answer.
        if self.runtime.block_on(keeper.still_stands(&approved.permit)) {
            return Some(approved.permit);
        }
        self.abandon(approved, "its state changed or its time ran out during a question");
        None
    }

    /// For a call that has ended with no result.
    pub fn abandon(&self, approved: Approved, why: &str) {
        self.report(approved, OperationOutcome { note: Some(why.into()), ..Default::default() });
    }

    pub fn finish(&self, approved: Approved, has_failed: bool, answer: Option<&RawValue>) {
        let outcome = OperationOutcome {
            exit_status: Some(has_failed.into()),
            output: "the MCP client".into(),
            output_sha256: answer.map(|answer| Digest::of(answer.get().as_bytes())),
            ..Default::default()
        };
        self.report(approved, outcome);
    }

    fn report(&self, approved: Approved, outcome: OperationOutcome) {
        if let Err(problem) = self.runtime.block_on(approved.permit.report(outcome)) {
            self.journal.tell(format_args!("cannot record the outcome: {problem}"));
        }
    }
}
