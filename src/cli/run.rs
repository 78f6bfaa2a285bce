//! `skillkey run` and `skillkey mcp`.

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
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    gating: crate::runtime::Gating,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Standard output and every other exit status belong to the command, so `--json` does not apply.
pub fn run(args: Args, is_mcp: bool) -> ExitCode {
    start(args, is_mcp).map_or_else(
        |failure| Output::new(false).fail(&Failure { exit: Exit::CannotStart, ..failure }),
        ExitCode::from,
    )
}

#[cfg(target_os = "linux")]
fn start(Args { skill, mut options, gating, command }: Args, is_mcp: bool) -> Result<u8, Failure> {
    use crate::client::Client;
    use crate::gate::Stop;
    use crate::runtime::{Gating, Job, StartError, sandbox, supervise};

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
    if is_mcp && options.for_seconds.is_none() {
        options.for_seconds = runtime.block_on(crate::runtime::longest_run(&client, &skill))?;
    }
    let job = Job { skill, command, options, gating: Gating { is_mcp, ..gating } };
    let status = runtime.block_on(supervise(&client, booting, job, super::output::note));
    // A name look-up that is still under way cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_background();
    // The retry of an operation ends as its one execution did.
    if let Err(StartError::Gate(Stop::Held(operation))) = &status
        && let Some(status) = operation.outcome.as_ref().and_then(|outcome| outcome.exit_status)
    {
        super::output::note(format_args!("skillkey: {}", operation.standing()));
        return Ok(status);
    }
    status.map_err(refusal)
}

#[cfg(not(target_os = "linux"))]
fn start(args: Args, _: bool) -> Result<u8, Failure> {
    let (folder, command) = (args.skill.dir.display(), args.command);
    let detail = format_args!("cannot run {command:?} as {folder}: the sandbox needs Linux");
    Err(Failure::refused("sandbox_refused", detail))
}
