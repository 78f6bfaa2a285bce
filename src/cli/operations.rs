//! `skillkey operations`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{Page, note, or_dash, require_yes};
use super::{Failure, Output};
use crate::api::{Operation, OperationApproval, OperationFilter, OperationRejection, Verification};
use crate::client::Client;
use crate::gate::hashes;
use crate::ledger::{OperationId, Reason};
use crate::manifest::{Digest, SkillId};
use crate::policy::Object;
use crate::redact::CONCEALED;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the operations that wait for a reviewer
    List {
        /// And those that do not
        #[arg(long)]
        all: bool,
        #[arg(long, value_name = "ID")]
        skill: Option<SkillId>,
    },
    /// Show all that an operation's fingerprint covers, and what came of it
    Show { id: OperationId },
    /// Let it be carried out once, exactly as it is shown
    Approve {
        id: OperationId,
        /// As `show` printed it. Without it, you are shown the operation and asked
        #[arg(long)]
        fingerprint: Option<Digest>,
    },
    /// Refuse it, or take back an approval that is not yet used
    Reject {
        id: OperationId,
        #[arg(long)]
        reason: Reason,
    },
    /// Hash its artifacts yourself, and record that they are as it reported
    Verify {
        id: OperationId,
        /// Where you have the artifacts [default: the operation's project root]
        #[arg(long, value_name = "DIR")]
        workspace: Option<PathBuf>,
    },
}

pub async fn run(command: Option<Command>, output: Output) -> Result<ExitCode, Failure> {
    let client = Client::from_env()?;
    let (operation, done) = match command.unwrap_or(Command::List { all: false, skill: None }) {
        Command::List { all, skill: skill_id } => {
            return list(&client, OperationFilter { all, skill_id }, output).await;
        }
        Command::Show { id } => (client.operation(&id).await?, None),
        Command::Approve { id, fingerprint } => {
            let fingerprint = match fingerprint {
                Some(fingerprint) => fingerprint,
                None => confirm(client.operation(&id).await?, output)?,
            };
            let approval = OperationApproval { fingerprint };
            (client.approve_operation(&id, &approval).await?, Some("Approved"))
        }
        Command::Reject { id, reason } => {
            (client.reject_operation(&id, &OperationRejection { reason }).await?, Some("Rejected"))
        }
        Command::Verify { id, workspace } => {
            let Operation { project_root, outcome, .. } = client.operation(&id).await?;
            let root = workspace.unwrap_or(project_root);
            let root = root.canonicalize().unwrap_or(root);
            let reported = outcome.unwrap_or_default().artifacts;
            let artifacts = hashes(&root, reported.keys().map(String::as_str))
                .map_err(|why| Failure::refused("unreadable_artifact", why))?;
            (client.verify_operation(&id, &Verification { artifacts }).await?, Some("Verified"))
        }
    };
    output.report(&operation, |page| match done {
        Some(done) => page.line(format_args!("{done} operation {}", operation.operation_id)),
        None => describe(&operation, page),
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn list(
    client: &Client,
    filter: OperationFilter,
    output: Output,
) -> Result<ExitCode, Failure> {
    let list = client.operations(&filter).await?;
    let row = |it: &Operation| {
        let Operation { operation_id, status, skill_id, tool, caller, expires_at, .. } = it;
        let cells: [&dyn ToString; 6] = [operation_id, status, skill_id, tool, caller, expires_at];
        cells.map(ToString::to_string)
    };
    output.report(&list, |page| {
        let header = ["OPERATION", "STATUS", "SKILL", "TOOL", "PROPOSED BY", "EXPIRES"];
        page.table(header, list.operations.iter().map(row));
        if list.truncated {
            page.line("There are older ones; --skill narrows the list, and the ledger has all.");
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the fingerprint of what the reviewer has seen and agreed to.
fn confirm(operation: Operation, output: Output) -> Result<Digest, Failure> {
    let Operation { operation_id: id, fingerprint, .. } = &operation;
    if !output.is_json() {
        output.report(&operation, |page| describe(&operation, page))?;
    }
    if output.is_json() || !io::stdin().is_terminal() {
        return Err(Failure::usage(format_args!(
            "to approve it as shown, run `skillkey operations approve {id} --fingerprint {fingerprint}`"
        )));
    }
    note("Approve this, for one use? [y/N]");
    require_yes("nothing was approved").map(|()| operation.fingerprint)
}

fn describe(it: &Operation, page: &mut Page) {
    page.line(format_args!(
        "Operation {} is {}, by the rule `{}`",
        it.operation_id, it.status, it.rule
    ));
    page.field("skill", &it.skill_id);
    page.field("manifest hash", &it.manifest_hash);
    page.field("proposed by", &it.caller);
    page.field("tool", &it.tool);
    in_full("arguments", &it.arguments, page);
    page.field("project root", it.project_root.display());
    in_full("state", &it.state, page);
    if serde_json::json!([it.arguments, it.state]).to_string().contains(CONCEALED) {
        page.field("warning", "the proposer hid words as secrets, and they could be anything");
    }
    page.field("expires", it.expires_at);
    page.field("nonce", &it.nonce);
    page.field("fingerprint", &it.fingerprint);
    page.field("reviewed by", or_dash(it.reviewed_by.as_ref()));
    it.reason.iter().for_each(|reason| page.field("reason", reason));
    if let Some(outcome) = &it.outcome {
        page.field("outcome", outcome);
        for (path, hash) in &outcome.artifacts {
            page.field("artifact", format_args!("{path}  {}", or_dash(hash.as_ref())));
        }
        page.field("verified by", or_dash(it.verified_by.as_ref()));
    }
}

/// As JSON, so that a value cannot pass for another field, and never cut short.
fn in_full(name: &str, object: &Object, page: &mut Page) {
    let json = format!("{:#}", serde_json::json!(object));
    let names = [name].into_iter().chain(std::iter::repeat(""));
    names.zip(json.lines()).for_each(|(name, line)| page.field(name, line));
}
