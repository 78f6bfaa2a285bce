//! Arguments and output.

mod approve;
mod as_code;
mod check;
mod credentials;
mod failure;
mod hook;
mod init;
mod inventory;
mod keys;
mod ledger;
mod manual;
mod operate;
mod operations;
mod output;
mod reconcile;
mod review;
mod revoke;
mod run;
mod search;
mod sign;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use failure::Failure;
use output::Output;

use crate::ledger::{CredentialId, RevocationId};
use crate::manifest::SkillId;
use crate::policy::ApprovalName;

/// A per-skill credential broker for AI agents.
///
/// Each approved version of a skill gets its own short-lived Vault identity. Commands reach the
/// broker at SKILLKEY_ADDR, with SKILLKEY_TOKEN or SKILLKEY_TOKEN_FILE.
///
/// The exit status is 0 when done, 1 for a refusal or findings, 2 for wrong usage, and 3 when a
/// dependency is unavailable. `run` and `mcp` pass on their command's, or 125 if it cannot start.
#[derive(Parser)]
#[command(name = "skillkey", version)]
struct Cli {
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a throwaway Vault and broker on loopback
    Dev(operate::dev::Args),
    /// Give a broker its narrow access to Vault, and write its configuration
    Setup(operate::setup::Args),
    /// Run the broker
    Serve(operate::serve::Args),
    /// Check Vault, the database, the broker and the sandbox
    Doctor(operate::doctor::Args),
    /// Manage callers' API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Check a skill's manifest and print its hash, offline
    Check(check::Args),
    /// Draft a manifest from a skill's own text, without running anything
    Init(init::Args),
    /// Sign a skill's manifest hash with an SSH key
    Sign(sign::Args),
    /// Print the manifest's JSON Schema, for editors
    Schema,
    /// Run a command as a skill, in a sandbox that holds it to its manifest
    Run(run::Args),
    /// Run a stdio MCP server as a skill, behind the tool gate
    Mcp(run::Args),
    /// Hold Claude Code's tool calls to a skill's manifest, as its PreToolUse hook
    Hook(hook::Args),
    /// List, approve, reject and verify single operations
    Operations {
        #[command(subcommand)]
        command: Option<operations::Command>,
    },
    /// Submit a version of a skill for review
    Submit(check::SkillArgs),
    /// Show what a version may do, and what has changed
    Review(review::Args),
    /// Turn a version down
    Reject(review::RejectArgs),
    /// Approve a version, writing its policies with your own VAULT_TOKEN
    Approve(approve::ApproveArgs),
    /// Finish an approval whose policies and role you have applied yourself
    Activate { approval: ApprovalName },
    /// Submit and approve, where no second reviewer is needed
    Add(approve::AddArgs),
    /// List the skills
    Skills,
    /// Show a skill's versions
    Show { id: SkillId },
    /// Show the operator's rules that are in force
    Rules,
    /// Take a Vault token for an approved version
    Issue(credentials::IssueArgs),
    /// List credentials
    Credentials(credentials::ListArgs),
    /// Give a credential back, which revokes its token
    Release { id: CredentialId },
    /// Cut off a skill, a version or a credential, and print the receipt
    Revoke(revoke::Args),
    /// List revocations, or show one's receipt
    Revocations { id: Option<RevocationId> },
    /// Compare the ledger with Vault and its audit log
    Reconcile(reconcile::Args),
    /// List or acknowledge what reconciliation has found
    Findings {
        #[command(subcommand)]
        command: Option<reconcile::FindingsCommand>,
    },
    /// Find an accessor's credential, or who could read a Vault path and who did
    Search {
        /// An accessor, a credential's ID, or a path or folder in Vault
        text: String,
    },
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, or write one for every command
    Man {
        /// Write all the pages here, such as ~/.local/share/man/man1
        #[arg(long, value_name = "DIR")]
        dir: Option<std::path::PathBuf>,
    },
    /// Read, export and verify the ledger
    #[command(subcommand)]
    Ledger(ledger::Command),
}

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    {
        crate::sys::expect_children();
        if let Some(status) = crate::runtime::sandbox::init_if_requested() {
            return status;
        }
    }
    let cli = Cli::parse();
    let output = Output::new(cli.json);
    let outcome = match cli.command {
        Command::Check(args) => check::run(args, output),
        Command::Run(args) => Ok(run::run(args, false)),
        Command::Mcp(args) => Ok(run::run(args, true)),
        Command::Hook(args) => Ok(hook::run(args)),
        Command::Operations { command } => block_on(operations::run(command, output)),
        Command::Init(args) => init::run(args, output),
        Command::Sign(args) => sign::run(args, output),
        Command::Schema => check::schema(),
        Command::Dev(args) => on_all_cores(operate::dev::run(args, output)),
        Command::Serve(args) => on_all_cores(operate::serve::run(args)),
        Command::Setup(args) => block_on(operate::setup::run(args, output)),
        Command::Doctor(args) => block_on(operate::doctor::run(args, output)),
        Command::Keys(command) => block_on(keys::run(command, output)),
        Command::Submit(args) => block_on(approve::submit(args, output)),
        Command::Approve(args) => block_on(approve::approve(args, output)),
        Command::Review(args) => block_on(review::run(args, output)),
        Command::Reject(args) => block_on(review::reject(args, output)),
        Command::Activate { approval } => block_on(approve::activate(approval, output)),
        Command::Rules => block_on(inventory::rules(output)),
        Command::Add(args) => block_on(approve::add(args, output)),
        Command::Skills => block_on(inventory::skills(output)),
        Command::Show { id } => block_on(inventory::show(id, output)),
        Command::Issue(args) => block_on(credentials::issue(args, output)),
        Command::Credentials(args) => block_on(credentials::list(args, output)),
        Command::Release { id } => block_on(credentials::release(id, output)),
        Command::Revoke(args) => block_on(revoke::run(args, output)),
        Command::Revocations { id } => block_on(revoke::list(id, output)),
        Command::Reconcile(args) => block_on(reconcile::run(args, output)),
        Command::Findings { command } => block_on(reconcile::findings(command, output)),
        Command::Search { text } => block_on(search::run(text, output)),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { dir } => manual::pages(dir.as_deref()),
        Command::Ledger(command) => block_on(ledger::run(command, output)),
    };
    outcome.unwrap_or_else(|failure| output.fail(&failure))
}

type Outcome = Result<ExitCode, Failure>;

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    run_on(Builder::new_current_thread(), command)
}

fn on_all_cores(command: impl Future<Output = Outcome>) -> Outcome {
    #[cfg(target_os = "linux")]
    crate::sys::share_heaps();
    run_on(Builder::new_multi_thread(), command)
}

fn run_on(mut builder: Builder, command: impl Future<Output = Outcome>) -> Outcome {
    forbid_core_dumps().map_err(|error| Failure::unavailable("cannot_shield_memory", error))?;
    let runtime =
        builder.enable_all().build().map_err(|error| Failure::unavailable("no_runtime", error))?;
    let outcome = runtime.block_on(command);
    // A read of standard input would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// These commands hold tokens, and the copies in libraries' buffers are never wiped.
fn forbid_core_dumps() -> rustix::io::Result<()> {
    use rustix::process::{self, Resource, Rlimit};
    // Linux ignores the limit when cores go to a program, as they do under systemd.
    #[cfg(target_os = "linux")]
    process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
}
