//! `skillkey ledger`.

mod export;
mod ingest;
pub mod verify;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value};

use super::output::{note, progress};
use super::{Failure, Output};
use crate::api::{LedgerFilter, Recovery};
use crate::client::Client;
use crate::ledger::{CredentialId, Event, Label};
use crate::manifest::SkillId;
use crate::time::Timestamp;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the latest entries. With --credential, that is its timeline
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only entries before this `seq`
        #[arg(long, value_name = "SEQ")]
        before: Option<u64>,
        /// How many to show [default: 100, at most 1000]
        #[arg(long)]
        limit: Option<NonZeroU32>,
    },
    /// Print the ledger as JSON Lines that end in a signed checkpoint, or as CSV
    Export(export::Args),
    /// Check an export or a revocation's receipt, offline
    Verify(verify::Args),
    /// Print the public key that verifies this ledger
    Key,
    /// Print a signed checkpoint, to keep elsewhere and give to `verify --since` later
    Checkpoint,
    /// Send a Vault node's audit log to the broker
    Ingest(ingest::Args),
    /// Put back in force the revocations in an export that a restored database lacks
    Recover { export: PathBuf },
}

#[derive(clap::Args)]
pub struct Filter {
    #[arg(long, value_name = "ID")]
    skill: Option<SkillId>,
    #[arg(long, value_name = "ID")]
    credential: Option<CredentialId>,
    /// A key's name, or `(broker)` or `(vault-log)`
    #[arg(long, value_name = "NAME")]
    actor: Option<Label>,
    /// Such as credential_used
    #[arg(long)]
    kind: Option<Label>,
    /// From this date or RFC 3339 time on
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Before this date or RFC 3339 time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
}

impl From<Filter> for LedgerFilter {
    fn from(Filter { skill, credential, actor, kind, since, until }: Filter) -> Self {
        Self {
            skill_id: skill,
            credential_id: credential,
            actor,
            kind,
            since,
            until,
            before: None,
            limit: None,
        }
    }
}

pub async fn run(command: Command, output: Output) -> Result<ExitCode, Failure> {
    match command {
        Command::List { filter, before, limit } => {
            list(LedgerFilter { before, limit, ..filter.into() }, output).await
        }
        Command::Export(args) => export::run(args).await,
        Command::Verify(args) => verify::run(&args, output),
        Command::Ingest(args) => ingest::run(args, output).await,
        Command::Key => {
            let head = Client::from_env()?.ledger_head().await?;
            output.report(&serde_json::json!({"key": head.key}), |page| page.line(&head.key))
        }
        Command::Checkpoint => {
            let head = Client::from_env()?.ledger_head().await?;
            output.report(&head, |page| head.checkpoint.lines().for_each(|line| page.line(line)))
        }
        Command::Recover { export } => recover(&export, output).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn list(filter: LedgerFilter, output: Output) -> Result<(), Failure> {
    let listed = Client::from_env()?.ledger(&filter).await?;
    let rows =
        listed.entries.iter().filter_map(|entry| serde_json::from_str(entry.get()).ok()).map(
            |mut entry| {
                let mut take = |name| take_text(&mut entry, name);
                let [seq, at, actor, kind, skill, _, _] =
                    ["seq", "at", "actor", "kind", "skill_id", "manifest_hash", "source"]
                        .map(&mut take);
                let brief = entry.iter().map(|(name, value)| format!("{name}={:.80}", text(value)));
                [seq, at, actor, kind, skill, brief.collect::<Vec<_>>().join(" ")]
            },
        );
    output.report(&listed, |page| {
        page.table(["SEQ", "TIME", "ACTOR", "KIND", "SKILL", "DETAILS"], rows)
    })?;
    listed
        .next
        .iter()
        .for_each(|next| note(format_args!("there are earlier entries: add --before {next}")));
    Ok(())
}

async fn recover(export: &std::path::Path, output: Output) -> Result<(), Failure> {
    let client = Client::from_env()?;
    let mut revocations = Vec::new();
    verify::read_whole_export(export, &client.ledger_head().await?.key.into(), |entry| {
        if let Event::RevocationLocked(revocation) = entry.event {
            revocations.push(revocation);
        }
    })?;
    let mut recovered = Recovery { revocations: Vec::new() };
    // Each reason can be 16 KB, and a body 1 MB.
    for chunk in progress("sending batches").wrap_iter(revocations.chunks(32)) {
        recovered
            .revocations
            .extend(client.recover(&Recovery { revocations: chunk.to_vec() }).await?.revocations);
    }
    output.report(&recovered, |page| {
        page.line(format_args!(
            "The broker lacked {} of the export's {} revocations",
            recovered.revocations.len(),
            revocations.len()
        ));
        recovered.revocations.iter().for_each(|it| {
            page.field("in force again", format_args!("{} ({})", it.target, it.revocation_id))
        });
    })
}

fn take_text(entry: &mut Map<String, Value>, name: &str) -> String {
    entry.remove(name).as_ref().map_or_default(text)
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
