//! `skillkey submit`, `approve` and `add`.

use std::num::NonZeroU32;
use std::process::ExitCode;

use super::check::SkillArgs;
use super::output::Page;
use super::values::seconds;
use super::{Failure, Output};
use crate::api::{Activated, ApprovalRequest, Submission, Version};
use crate::client::Client;
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{Grant, Standing};
use crate::vault::Vault;

#[derive(clap::Args)]
pub struct Terms {
    /// How long the approval lasts, such as 30d [default: 90d]
    #[arg(long = "for", value_name = "DURATION", value_parser = seconds)]
    lifetime: Option<NonZeroU32>,
    /// Bring back a skill or version that was revoked. Its old tokens stay dead
    #[arg(long)]
    reinstate: bool,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    id: SkillId,
    /// All 64 digits, as `check` and `submit` print it
    hash: ManifestHash,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Args)]
pub struct AddArgs {
    #[command(flatten)]
    skill: SkillArgs,
    #[command(flatten)]
    terms: Terms,
}

pub async fn submit(args: SkillArgs, output: Output) -> Result<ExitCode, Failure> {
    let version = send(&Client::from_env()?, &args).await?;
    output.report(&version, |page| {
        describe(page, "Submitted", &version);
        if version.status != Standing::Approved {
            page.field(
                "next",
                format_args!("skillkey approve {} {}", version.skill_id, version.manifest_hash),
            );
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn approve(args: ApproveArgs, output: Output) -> Result<ExitCode, Failure> {
    let (client, vault) = (Client::from_env()?, Vault::from_env("the reviewer's")?);
    report(output, &grant(&client, &vault, &args.id, &args.hash, args.terms).await?)
}

pub async fn add(args: AddArgs, output: Output) -> Result<ExitCode, Failure> {
    let (client, vault) = (Client::from_env()?, Vault::from_env("the reviewer's")?);
    let version = send(&client, &args.skill).await?;
    report(
        output,
        &grant(&client, &vault, &version.skill_id, &version.manifest_hash, args.terms).await?,
    )
}

async fn send(client: &Client, args: &SkillArgs) -> Result<Version, Failure> {
    // The operator's rules are the broker's to apply.
    let skill = args.load(None)?;
    let version = client
        .submit(&skill.id, &Submission { manifest: skill.source, files: skill.files })
        .await?;
    if version.manifest_hash != skill.hash {
        return Err(Failure::refused(
            "hash_mismatch",
            "the broker computes another hash for this skill; use its version of skillkey",
        ));
    }
    Ok(version)
}

async fn grant(
    client: &Client,
    vault: &Vault,
    id: &SkillId,
    hash: &ManifestHash,
    terms: Terms,
) -> Result<Activated, Failure> {
    let request = ApprovalRequest { for_seconds: terms.lifetime, reinstate: terms.reinstate };
    let proposal = client.propose(id, hash, &request).await?;
    let name = &proposal.approval;
    let activate = async {
        // The reviewer's token could write anything, so it writes only what the hash stands for.
        if !name.is_for(id, hash) || proposal.manifest.hash(&proposal.package_digest) != *hash {
            return Err(Failure::refused(
                "hash_mismatch",
                "the broker proposed something other than that version",
            ));
        }
        vault.write_grant(&Grant::new(name.clone(), &proposal.manifest)).await?;
        Ok(client.activate(name).await?)
    };
    let activated = activate.await;
    if activated.is_err() {
        // If this fails too, the proposal lapses by itself.
        let _ = client.abandon(name).await;
    }
    activated
}

fn report(output: Output, activated: &Activated) -> Result<ExitCode, Failure> {
    output.report(activated, |page| {
        describe(page, "Approved", &activated.version);
        if let Some(approval) = &activated.version.approval {
            page.field("Vault role", approval.name());
            page.field("expires", approval.expires_at);
        }
        if activated.self_reviewed {
            page.field("self-reviewed", "only `dev` allows that; the ledger says so");
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(page: &mut Page, verb: &str, version: &Version) {
    page.line(format_args!("{verb} {}", version.skill_id));
    page.field("manifest hash", &version.manifest_hash);
    version.review_reasons.iter().for_each(|reason| page.field("needs review", reason));
}
