//! Arguments and output.

mod check;
mod failure;
mod init;
mod output;
mod run;
mod sign;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use failure::Failure;
use output::Output;

/// A per-skill credential broker for AI agents.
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
enum Command {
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
}

pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(status) = crate::runtime::sandbox::init_if_requested() {
        return status;
    }
    let cli = Cli::parse();
    let output = Output::new(cli.json);
    let outcome = match cli.command {
        Command::Check(args) => check::run(args, output),
        Command::Run(args) => Ok(run::run(args)),
        Command::Init(args) => init::run(args, output),
        Command::Sign(args) => sign::run(args, output),
        Command::Schema => check::schema(),
    };
    outcome.unwrap_or_else(|failure| output.fail(&failure))
}
