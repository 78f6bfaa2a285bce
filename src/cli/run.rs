//! `skillkey run`.

use std::process::ExitCode;

use super::Failure;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<ExitCode, Failure> {
    Err(Failure::usage("not built yet"))
}
