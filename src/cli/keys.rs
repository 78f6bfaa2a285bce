//! `skillkey keys`.

use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::output::joined;
use super::{Failure, Output};
use crate::client::Client;
use crate::policy::{Caller, KeyName, Role, SkillGlob};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an API key, and show it this once
    Add {
        name: KeyName,
        /// What the key may do; repeat it for more
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',',
              value_parser = PossibleValuesParser::new(Role::VARIANTS).try_map(|role| role.parse::<Role>()))]
        roles: Vec<Role>,
        /// Limit it to these skills, with * for any text; repeat it for more
        #[arg(long, value_name = "GLOB", value_delimiter = ',')]
        skills: Vec<SkillGlob>,
    },
    /// List the keys
    List,
    /// Remove a key. Credentials that it took last until they end
    Remove { name: KeyName },
}

pub async fn run(command: Command, output: Output) -> Result<ExitCode, Failure> {
    let client = Client::from_env()?;
    match command {
        Command::Add { name, roles, skills } => {
            let new = client
                .add_key(&Caller { name, roles: roles.into_iter().collect(), skills })
                .await?;
            output.report(&new, |page| {
                page.line(format_args!(
                    "Added key {}. The broker keeps only its hash, so save it now.",
                    new.key.name
                ));
                page.field("roles", joined(&new.key.roles));
                page.field("SKILLKEY_TOKEN", new.token.expose());
            })
        }
        Command::List => {
            let list = client.keys().await?;
            let row = |key: &Caller| {
                let skills = if key.skills.is_empty() { "all".into() } else { joined(&key.skills) };
                [key.name.to_string(), joined(&key.roles), skills]
            };
            output.report(&list, |page| {
                page.table(["NAME", "ROLES", "SKILLS"], list.keys.iter().map(row))
            })
        }
        Command::Remove { name } => {
            let key = client.remove_key(&name).await?;
            output.report(&key, |page| page.line(format_args!("Removed key {name}")))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
