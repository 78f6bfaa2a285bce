//! `skillkey submit`, `approve`, `activate` and `add`.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::process::ExitCode;

use super::as_code::Format;
use super::check::{SkillArgs, show};
use super::output::{Page, note, require_yes};
use super::review::{self, Sheet, VersionArgs};
use super::{Failure, Output};
use crate::api::{Activated, ApprovalRequest, Problem, Submission, Version};
use crate::client::Client;
use crate::manifest::{Diagnostic, ManifestHash, SkillId, Ttl};
use crate::policy::{ApprovalName, ApprovalState, Grant, Refusal, Standing};
use crate::vault::Vault;

#[derive(clap::Args)]
pub struct Terms {
    /// How long the approval lasts, such as 30d [default: 90d]
    #[arg(long = "for", value_name = "DURATION", value_parser = Ttl::parse_seconds)]
    lifetime: Option<NonZeroU32>,
    /// Leave the previous version valid for this long, for a rollout
    #[arg(long, value_name = "DURATION", value_parser = Ttl::parse_seconds)]
    keep_previous: Option<NonZeroU32>,
    /// Bring back what was revoked or rejected. Old tokens stay dead
    #[arg(long)]
    reinstate: bool,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    review: review::Args,
    #[command(flatten)]
    terms: Terms,
    /// Print the policies and role instead of writing them. Apply them, then run `activate`
    #[arg(long, value_name = "FORMAT")]
    print: Option<Format>,
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct AddArgs {
    #[command(flatten)]
    skill: SkillArgs,
    #[command(flatten)]
    terms: Terms,
}

pub async fn submit(args: SkillArgs, output: Output) -> Result<ExitCode, Failure> {
    let (version, warnings) = send(&Client::from_env()?, &args).await?;
    warnings.iter().for_each(|warning| show(output, &warning.render_as_warning()));
    // A submitter cannot read the registry, and learns of a rejection this way.
    if let Some(rejection) = version.rejection {
        return Err(Problem::from(Refusal::VersionRejected(version.skill_id, rejection)).into());
    }
    output.report(&version, |page| {
        describe(page, "Submitted", &version);
        if version.status != Standing::Approved {
            let Version { skill_id, manifest_hash, .. } = &version;
            page.field("next", format_args!("skillkey approve {skill_id} {manifest_hash}"));
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub async fn approve(args: ApproveArgs, output: Output) -> Result<ExitCode, Failure> {
    let (client, VersionArgs { id, hash }) = (Client::from_env()?, &args.review.version);
    let vault = args.print.is_none().then(|| Vault::from_env("the reviewer's")).transpose()?;
    // A script that names all 64 digits has decided already.
    let asks = !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal();
    let page = if asks { Output::new(false) } else { output };
    if !page.is_json() || args.review.dir.is_some() {
        present(&Sheet::checked(&client, &args.review).await?, page);
    }
    if asks {
        note("Approve this version? [y/N]");
        require_yes("nothing was approved")?;
    }
    let grant = propose(&client, id, hash, args.terms.request(args.print.is_some())).await?;
    match vault {
        Some(vault) => report(output, &write_and_activate(&client, &vault, &grant).await?),
        None => {
            let write =
                |page: &mut Page| args.print.iter().for_each(|format| format.write(page, &grant));
            output.report(&grant, write).map(|()| ExitCode::SUCCESS)
        }
    }
}

pub async fn activate(name: ApprovalName, output: Output) -> Result<ExitCode, Failure> {
    report(output, &Client::from_env()?.activate(&name).await?)
}

pub async fn add(args: AddArgs, output: Output) -> Result<ExitCode, Failure> {
    let (client, vault) = (Client::from_env()?, Vault::from_env("the reviewer's")?);
    let (Version { skill_id, manifest_hash, .. }, warnings) = send(&client, &args.skill).await?;
    if !output.is_json() {
        let mut sheet = Sheet::fetch(&client, &skill_id, &manifest_hash).await?;
        (sheet.folder_checked, sheet.warnings) = (true, warnings);
        present(&sheet, output);
    }
    let grant = propose(&client, &skill_id, &manifest_hash, args.terms.request(false)).await?;
    report(output, &write_and_activate(&client, &vault, &grant).await?)
}

impl Terms {
    fn request(&self, as_code: bool) -> ApprovalRequest {
        ApprovalRequest {
            for_seconds: self.lifetime,
            keep_previous_seconds: self.keep_previous,
            reinstate: self.reinstate,
            as_code,
        }
    }
}

async fn send(client: &Client, args: &SkillArgs) -> Result<(Version, Vec<Diagnostic>), Failure> {
    // The operator's rules are the broker's to apply.
    let skill = args.load(None)?;
    let signature = skill.signature.map(|signature| signature.armour);
    let submission = Submission { manifest: skill.source, files: skill.files, signature };
    let version = client.submit(&skill.id, &submission).await?;
    if version.manifest_hash != skill.hash {
        return Err(Failure::refused(
            "hash_mismatch",
            "the broker computes another hash for this skill; use its version of skillkey",
        ));
    }
    Ok((version, skill.warnings))
}

/// On standard error, which leaves standard output to the result.
fn present(sheet: &Sheet, output: Output) {
    let mut page = Page::default();
    sheet.describe(&mut page);
    show(output, page.as_str());
    sheet.warn(output);
}

/// The reviewer's token could write anything, so it gets only what the hash stands for.
async fn propose(
    client: &Client,
    id: &SkillId,
    hash: &ManifestHash,
    request: ApprovalRequest,
) -> Result<Grant, Failure> {
    let proposal = client.propose(id, hash, &request).await?;
    let is_that_version = proposal.approval.is_for(id, hash)
        && proposal.manifest.hash(&proposal.package_digest) == *hash;
    if !is_that_version {
        let detail = "the broker proposed something other than that version";
        return Err(Failure::refused("hash_mismatch", detail));
    }
    Ok(Grant::new(proposal.approval, &proposal.manifest))
}

async fn write_and_activate(
    client: &Client,
    vault: &Vault,
    grant: &Grant,
) -> Result<Activated, Failure> {
    let activate = async {
        vault.write_grant(grant).await?;
        Ok(client.activate(&grant.name).await?)
    };
    let activated = activate.await;
    if activated.is_err() {
        // If this fails too, the proposal lapses by itself.
        let _ = client.abandon(&grant.name).await;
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
        for old in &activated.replaced {
            if old.state == ApprovalState::Active {
                let (hash, until) = (&old.manifest_hash, old.expires_at);
                page.field("previous", format_args!("{hash:.12} stays valid until {until}"));
            }
            if old.state == ApprovalState::Abandoned {
                let hash = &old.manifest_hash;
                page.field("abandoned", format_args!("the waiting approval of {hash:.12}"));
            }
            if old.as_code {
                let when = "from your code once its last token has ended";
                page.field("remove", format_args!("the role and policies {}* {when}", old.name()));
            }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(page: &mut Page, verb: &str, version: &Version) {
    page.line(format_args!("{verb} {}", version.skill_id));
    page.field("manifest hash", &version.manifest_hash);
    version.signer.iter().for_each(|signer| page.field("signer", signer));
    version.review_reasons.iter().for_each(|reason| page.field("needs review", reason));
}
