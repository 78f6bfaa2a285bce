//! `skillkey completions` and `man`, both made from the definition of the command line.

use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::operate::files::cannot_write;
use super::output::{print, write_failure};
use super::{Cli, Failure};

pub fn completions(shell: Shell) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "skillkey", &mut script);
    print(&script).map(|()| ExitCode::SUCCESS)
}

pub fn pages(folder: Option<&Path>) -> Result<ExitCode, Failure> {
    let command = Cli::command().disable_help_subcommand(true);
    match folder {
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(command, folder))
            .map_err(cannot_write(folder))?,
        None => {
            let mut page = Vec::new();
            clap_mangen::Man::new(command).render(&mut page).map_err(write_failure)?;
            print(&page)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
