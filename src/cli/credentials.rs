//! `skillkey issue`, `credentials` and `release`.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::operate::files::{cannot_write, write_private};
use super::output::{Page, joined, note, or_dash};
use super::{Failure, Output};
use crate::api::{CredentialFilter, CredentialRequest, CredentialView, IssuedCredential, Scope};
use crate::client::Client;
use crate::ledger::{CredentialId, CredentialState, Label};
use crate::manifest::{ManifestHash, SkillId, Ttl, VaultPath};

#[derive(clap::Args)]
pub struct IssueArgs {
    id: SkillId,
    hash: ManifestHash,
    /// A shorter life than the manifest allows
    #[arg(long, value_name = "DURATION", value_parser = Ttl::parse_seconds)]
    ttl: Option<NonZeroU32>,
    /// Fewer uses than the manifest allows
    #[arg(long)]
    uses: Option<NonZeroU32>,
    /// Only this of the manifest's Vault paths; repeat it for more
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<VaultPath>,
    /// Your name for what will hold the token, for the ledger
    #[arg(long, value_name = "NAME")]
    instance: Option<Label>,
    /// A retry with the same key revokes the first token
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<Label>,
    /// Write the token to this file, with mode 0600, and do not print it
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[arg(long, value_name = "ID")]
    skill: Option<SkillId>,
    /// pending, active, released, expired, exhausted, revoked, failed or ended_unknown
    #[arg(long)]
    state: Option<CredentialState>,
    /// Only credentials older than this one
    #[arg(long, value_name = "CREDENTIAL")]
    before: Option<CredentialId>,
    /// How many to list, newest first [default: 100, at most 1000]
    #[arg(long)]
    limit: Option<NonZeroU32>,
}

pub async fn issue(args: IssueArgs, output: Output) -> Result<ExitCode, Failure> {
    let request = CredentialRequest {
        skill_id: args.id,
        manifest_hash: args.hash,
        instance_id: args.instance,
        ttl_seconds: args.ttl,
        uses: args.uses,
        approved_scope: (!args.paths.is_empty())
            .then(|| Scope { paths: args.paths.into_iter().collect() }),
    };
    let (client, file) =
        (Client::from_env()?, args.token_file.as_deref().map(replaceable).transpose()?);
    let issued = client.issue(&request, args.idempotency_key.as_ref()).await?;
    let handed_over = hand_over(&issued, file.as_deref(), output);
    if handed_over.is_err() {
        // Nobody has the token. If this fails too, it expires.
        let _ = client.release(&issued.credential_id).await;
    }
    handed_over.map(|()| ExitCode::SUCCESS)
}

/// The file is replaced, never written through, so a link or a device of that name would be lost.
fn replaceable(file: &Path) -> Result<PathBuf, Failure> {
    if file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Failure::usage(format_args!("{} is not a regular file", file.display())));
    }
    std::path::absolute(file).map_err(cannot_write(file))
}

fn hand_over(
    issued: &IssuedCredential,
    file: Option<&Path>,
    output: Output,
) -> Result<(), Failure> {
    let mut report = serde_json::json!(issued);
    if let (Some(file), Some(fields)) = (file, report.as_object_mut()) {
        write_private(file, &issued.client_token)?;
        fields.remove("client_token");
        fields.insert("token_file".into(), file.to_string_lossy().into());
    }
    output.report(&report, |page| {
        page.line(format_args!("Issued {}", issued.credential_id));
        match file {
            Some(file) => page.field("token file", file.display()),
            None => page.field("token", issued.client_token.expose()),
        }
        page.field("accessor", &issued.accessor);
        page.field("expires", issued.expires_at);
        page.field("uses", issued.num_uses);
        page.field("policies", joined(&issued.policy_names));
    })
}

pub async fn list(
    ListArgs { skill, state, before, limit }: ListArgs,
    output: Output,
) -> Result<ExitCode, Failure> {
    let list = Client::from_env()?
        .credentials(&CredentialFilter { skill_id: skill, state, before, limit })
        .await?;
    output.report(&list, |page| table(page, &list.credentials))?;
    list.next.iter().for_each(|next| note(format_args!("there are more: add --before {next}")));
    Ok(ExitCode::SUCCESS)
}

pub fn table<'a>(page: &mut Page, credentials: impl IntoIterator<Item = &'a CredentialView>) {
    let row = |credential: &CredentialView| {
        [
            credential.credential_id.to_string(),
            credential.skill_id.to_string(),
            credential.state.to_string(),
            format!("{}/{}", credential.uses_seen, credential.num_uses),
            credential.expires_at.to_string(),
            credential.caller.to_string(),
            or_dash(credential.accessor.as_ref()),
        ]
    };
    let header = ["CREDENTIAL", "SKILL", "STATE", "USES", "EXPIRES", "CALLER", "ACCESSOR"];
    page.table(header, credentials.into_iter().map(row));
}

pub async fn release(id: CredentialId, output: Output) -> Result<ExitCode, Failure> {
    let credential = Client::from_env()?.release(&id).await?;
    output.report(&credential, |page| page.line(format_args!("{id} is {}", credential.state)))?;
    Ok(ExitCode::SUCCESS)
}
