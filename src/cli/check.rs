//! `skillkey check`.

use std::process::ExitCode;

use super::{Failure, Output};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _output: Output) -> Result<ExitCode, Failure> {
    Err(Failure::usage("not built yet"))
}
