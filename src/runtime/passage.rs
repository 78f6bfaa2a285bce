//! A run's way through the tool gate: leave to start, and afterwards the outcome.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::journal::Journal;
use super::mcp::Relay;
use super::{Job, StartError};
use crate::gate::{Keeper, Permit};
use crate::ledger::{OperationId, OperationOutcome, RunOutcome};
use crate::policy::{Object, Tool};
use crate::text::{Invalid, shell_word};

#[derive(Default, clap::Args)]
pub struct Gating {
    /// Start at most once under this name; a retry gets the first one's exit status
    #[arg(long, value_name = "ID")]
    pub operation: Option<OperationId>,
    /// The command is an MCP server on standard input and output.
    #[arg(skip)]
    pub is_mcp: bool,
}

#[derive(Default)]
pub struct Passage {
    /// With where the output goes, if the run has consumed an operation.
    permit: Option<(Permit, String)>,
    relay: Option<Relay>,
}

impl Passage {
    pub async fn enter(
        &mut self,
        keeper: Keeper,
        job: &Job,
        journal: &Arc<Journal>,
    ) -> Result<(), StartError> {
        let command = job.command.iter().map(quoted).collect::<Vec<_>>().join(" ");
        let options = job.options.recorded().collect();
        let arguments = Object::from([("command", command.into()), ("options", options)]);
        let permit = keeper.admit(&Tool::Run, &arguments, job.gating.operation.as_ref()).await?;
        self.permit = permit.operation_id().is_some().then(|| (permit, destinations()));
        if job.gating.is_mcp {
            let relay = Relay::interpose(keeper, journal.clone());
            self.relay = Some(relay.map_err(|why| Invalid(format!("cannot relay MCP: {why}")))?);
        }
        Ok(())
    }

    pub async fn leave(self, outcome: RunOutcome, journal: &Journal) {
        let (exit_status, note) = match outcome {
            RunOutcome::Exited { status } => (Some(status), None),
            RunOutcome::Stopped { cause } => (None, Some(format!("stopped: {cause}"))),
            RunOutcome::NotStarted { cause } => (None, Some(format!("not started: {cause}"))),
            RunOutcome::Lost => return,
        };
        if let Some(relay) = self.relay.filter(|_| exit_status.is_some()) {
            relay.drain().await;
        }
        if let Some((permit, output)) = self.permit {
            let outcome = OperationOutcome { exit_status, output, note, ..Default::default() };
            if let Err(problem) = permit.report(outcome).await {
                journal.tell(format_args!("cannot record the outcome: {problem}"));
            }
        }
    }
}

fn destinations() -> String {
    let [output, errors] = [1, 2].map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")));
    let [output, errors] = [output, errors].map(Result::unwrap_or_default);
    format!("stdout {}, stderr {}", output.display(), errors.display())
}

/// As a shell would read it back, so that no two commands make the same line.
fn quoted(word: &OsString) -> String {
    match word.to_str() {
        Some(word) => shell_word(word, "_-./:=@%+,"),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}
