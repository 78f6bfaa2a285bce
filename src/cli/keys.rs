//! `skillkey keys`.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::output::joined;
use super::{Failure, Output};
use crate::api::{NewKey, Rotation};
use crate::client::Client;
use crate::manifest::Ttl;
use crate::policy::{Caller, KeyName, Role, SkillGlob};
use crate::time::Timestamp;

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
        #[command(flatten)]
        lifetime: Lifetime,
        /// How many credentials it may ask for a minute [default: the broker's limit]
        #[arg(long, value_name = "COUNT")]
        per_minute: Option<NonZeroU32>,
    },
    /// Give a key a new token. Its name, roles and credentials stay its own
    Rotate {
        name: KeyName,
        /// Let the old token work for this long, such as 1h [default: it stops at once]
        #[arg(long, value_name = "DURATION", value_parser = Ttl::parse_seconds)]
        overlap: Option<NonZeroU32>,
        #[command(flatten)]
        lifetime: Lifetime,
    },
    /// List the keys
    List,
    /// Remove a key. Credentials that it took last until they end
    Remove { name: KeyName },
}

#[derive(clap::Args)]
pub struct Lifetime {
    /// Have it expire after this long, such as 90d
    #[arg(long = "for", visible_alias = "expires-in", value_name = "DURATION",
          value_parser = Ttl::parse_seconds)]
    seconds: Option<NonZeroU32>,
}

impl Lifetime {
    fn end(&self) -> Option<Timestamp> {
        self.seconds.map(|seconds| Timestamp::now() + Duration::from_secs(seconds.get().into()))
    }
}

fn expiry(key: &Caller) -> String {
    key.expires_at.map_or("never".into(), |at| at.to_string())
}

fn show_once(output: Output, done: &str, new: &NewKey) -> Result<(), Failure> {
    output.report(new, |page| {
        let name = &new.key.name;
        page.line(format_args!(
            "{done} key {name}. The broker keeps only its hash, so save it now."
        ));
        page.field("roles", joined(&new.key.roles));
        page.field("expires", expiry(&new.key));
        page.field("SKILLKEY_TOKEN", new.token.expose());
    })
}

pub async fn run(command: Command, output: Output) -> Result<ExitCode, Failure> {
    let client = Client::from_env()?;
    match command {
        Command::Add { name, roles, skills, lifetime, per_minute } => {
            let key = Caller {
                skills,
                expires_at: lifetime.end(),
                issuances_per_minute: per_minute,
                ..Caller::new(name, roles)
            };
            show_once(output, "Added", &client.add_key(&key).await?)
        }
        Command::Rotate { name, overlap, lifetime } => {
            let overlap_seconds = overlap.map_or(0, NonZeroU32::get);
            let rotation = Rotation { overlap_seconds, expires_at: lifetime.end() };
            show_once(output, "Rotated", &client.rotate_key(&name, &rotation).await?)
        }
        Command::List => {
            let list = client.keys().await?;
            let row = |key: &Caller| {
                let skills = if key.skills.is_empty() { "all".into() } else { joined(&key.skills) };
                [key.name.to_string(), joined(&key.roles), skills, expiry(key)]
            };
            output.report(&list, |page| {
                page.table(["NAME", "ROLES", "SKILLS", "EXPIRES"], list.keys.iter().map(row))
            })
        }
        Command::Remove { name } => {
            let key = client.remove_key(&name).await?;
            output.report(&key, |page| page.line(format_args!("Removed key {name}")))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
