//! `skillkey run`.

use std::ffi::OsString;
use std::process::ExitCode;

use super::check::SkillArgs;
use super::failure::Exit;
use super::{Failure, Output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    skill: SkillArgs,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    options: crate::runtime::Options,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Standard output and every other exit status belong to the command, so `--json` does not apply.
pub fn run(args: Args) -> ExitCode {
    start(args).map_or_else(
        |failure| Output::new(false).fail(&Failure { exit: Exit::CannotStart, ..failure }),
        ExitCode::from,
    )
}

#[cfg(target_os = "linux")]
fn start(Args { skill, options, command }: Args) -> Result<u8, Failure> {
    use crate::client::Client;
    use crate::runtime::{Job, StartError, sandbox, supervise};

    let refusal = |error: StartError| Failure::refused(error.code(), &error);
    // First, so that the kernel makes the namespaces while we hash and ask the broker.
    let empty = sandbox::boot().map_err(|error| refusal(error.into()))?;
    let (skill, snapshot) = skill.load_with_snapshot()?;
    let booting = empty.fill(snapshot).map_err(|error| refusal(error.into()))?;
    let client = Client::from_env()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::refused("internal", format_args!("cannot start: {error}")))?;
    let job = Job { skill, command, options };
    let status = runtime.block_on(supervise(&client, booting, job, super::output::note));
    // A name look-up that is still under way cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    status.map_err(refusal)
}

#[cfg(not(target_os = "linux"))]
fn start(args: Args) -> Result<u8, Failure> {
    let (folder, command) = (args.skill.dir.display(), args.command);
    let detail = format_args!("cannot run {command:?} as {folder}: the sandbox needs Linux");
    Err(Failure::refused("sandbox_refused", detail))
}
