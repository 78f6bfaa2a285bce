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

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::fs;

    use clap::Command;
    use regex::Regex;

    use super::*;

    fn docs() -> String {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
        let pages = files.filter(|file| file.extension().is_some_and(|it| it == "md"));
        let pages = pages.chain([root.join("README.md")]);
        String::from_iter(pages.map(|page| fs::read_to_string(page).unwrap())).replace("\\\n", "")
    }

    fn cli() -> Command {
        let mut cli = Cli::command().disable_help_subcommand(true);
        cli.build();
        cli
    }

    #[test]
    fn the_docs_give_each_command_only_its_own_options() {
        let (cli, docs) = (cli(), docs());
        let call = Regex::new(r"(?:skillkey |`)([a-z][^`\n|#;&)]*)").unwrap();
        let mut checked = 0;
        for (_, [line]) in call.captures_iter(&docs).map(|found| found.extract()) {
            let mut words = line.split_whitespace().take_while(|word| *word != "--").peekable();
            let Some(mut command) = words.next().and_then(|word| cli.find_subcommand(word)) else {
                continue;
            };
            command =
                words.peek().and_then(|word| command.find_subcommand(word)).unwrap_or(command);
            for option in words.filter_map(|word| word.strip_prefix("--")) {
                assert!(command.get_arguments().any(|it| it.get_long() == Some(option)), "{line}");
                checked += 1;
            }
        }
        assert!(checked > 50, "only {checked} options were found");
    }

    #[test]
    fn the_docs_name_every_option() {
        let (cli, docs) = (cli(), docs());
        let mut commands = vec![&cli];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands());
            for option in command.get_arguments().filter_map(|it| it.get_long()) {
                let is_named = docs.contains(&format!("--{option}"));
                assert!(is_named || ["help", "version"].contains(&option), "--{option}");
            }
        }
    }
}
