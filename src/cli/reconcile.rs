//! `skillkey reconcile` and `findings`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::failure::Exit;
use super::ledger::verify::{KeyArg, read_whole_export};
use super::output::{Page, joined, or_dash, waiting};
use super::{Failure, Output};
use crate::api::{Acknowledgement, Conclusion, Finding, Reconciliation};
use crate::broker::Replay;
use crate::client::Client;
use crate::ledger::{FindingId, Reason};
use crate::vault::Vault;

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask the broker: compare this export with Vault, using your own VAULT_TOKEN
    #[arg(long, value_name = "FILE", requires = "key")]
    export: Option<PathBuf>,
    /// The ledger's public key, or a file that holds it
    #[arg(long, requires = "export")]
    key: Option<KeyArg>,
}

#[derive(clap::Subcommand)]
pub enum FindingsCommand {
    /// List the findings that nobody has acknowledged
    List,
    /// Say that a finding has been dealt with. It stays in the ledger
    #[command(visible_alias = "ack")]
    Acknowledge {
        id: FindingId,
        #[arg(long, value_name = "TEXT")]
        reason: Reason,
    },
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let report = match args.export.zip(args.key) {
        None => waiting("reconciling", Client::from_env()?.reconcile()).await?,
        Some((file, key)) => {
            let (vault, mut replay) = (Vault::from_env("the auditor's")?, Replay::default());
            let checkpoint = read_whole_export(&file, &key, |entry| replay.apply(entry))?;
            waiting("comparing with Vault", replay.compare(&vault, checkpoint.signed_at)).await?
        }
    };
    output.report(&report, |page| describe(page, &report))?;
    Ok(status(report.open_findings))
}

pub async fn findings(
    command: Option<FindingsCommand>,
    output: Output,
) -> Result<ExitCode, Failure> {
    let client = Client::from_env()?;
    if let Some(FindingsCommand::Acknowledge { id, reason }) = command {
        let done = client.acknowledge(&id, &Acknowledgement { reason }).await?;
        output.report(&done, |page| {
            page.line(format_args!("{id} is acknowledged by {}", done.acknowledged_by))
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let list = client.findings().await?;
    output.report(&list, |page| {
        page.line(format_args!("{} open findings", list.open_findings));
        describe_findings(page, &list.findings, list.open_findings);
    })?;
    Ok(status(list.open_findings))
}

fn status(open_findings: u64) -> ExitCode {
    if open_findings == 0 { ExitCode::SUCCESS } else { Exit::Refused.into() }
}

fn describe(page: &mut Page, report: &Reconciliation) {
    page.line(match report.status {
        Conclusion::Clean => "Clean: the ledger agrees with Vault and its audit log".into(),
        Conclusion::Partial => "No findings, but not everything could be checked".into(),
        Conclusion::Findings => format!("{} open findings", report.open_findings),
    });
    page.field("checked at", report.checked_at);
    page.field(
        "in Vault",
        format_args!("{} live tokens, {} approvals", report.live_tokens, report.approvals_checked),
    );
    let totals = &report.totals;
    let states = totals
        .states
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(state, count)| format!("{count} {state}"));
    page.field(
        "requests",
        format_args!(
            "{}: {}",
            totals.requests,
            joined(states.chain([format!("{} refused", totals.refused)]))
        ),
    );
    for log in &report.audit_logs {
        let (node, from, until) = (&log.node, log.first_entry_at, or_dash(log.complete_until));
        page.field(
            "audit log",
            format_args!(
                "{node}: from {from}, last line {}, complete until {until}",
                log.last_entry_at
            ),
        );
    }
    report.unchecked.iter().for_each(|what| page.field("not checked", what));
    describe_findings(page, &report.findings, report.open_findings);
}

fn describe_findings(page: &mut Page, findings: &[Finding], open: u64) {
    for Finding { finding_id, kind, subject, detail, repair, found_at } in findings {
        page.line("");
        page.line(format_args!("{kind}: {detail}"));
        page.field("finding", format_args!("{finding_id}, of {found_at}"));
        subject.skill_id.iter().for_each(|id| page.field("skill", id));
        subject.credential_id.iter().for_each(|id| page.field("credential", id));
        repair.iter().for_each(|repair| page.field("repair", repair));
    }
    if open > findings.len() as u64 {
        page.line(format_args!("Only the oldest {} are shown.", findings.len()));
    }
}
