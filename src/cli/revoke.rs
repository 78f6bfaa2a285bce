//! `skillkey revoke` and `revocations`.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::failure::Exit;
use super::output::{Page, joined, note, require_yes, waiting};
use super::{Failure, Output};
use crate::api::{Aim, ProvenReceipt, RevocationRequest};
use crate::broker::revoke_directly;
use crate::client::Client;
use crate::ledger::{
    Accessor, CredentialId, Item, Reason, Receipt, RevocationId, RevocationState, Target,
};
use crate::manifest::{ManifestHash, SkillId, Ttl};
use crate::policy::Prefix;
use crate::vault::Vault;

/// How long supervisors get to confirm, once Vault's part is complete.
const SUPERVISOR_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("target").required(true)))]
pub struct Args {
    /// The skill to revoke, in all its versions
    #[arg(group = "target")]
    id: Option<SkillId>,
    /// Only this version of the skill
    #[arg(long, requires = "id", conflicts_with_all = ["credential", "accessor", "all"])]
    hash: Option<ManifestHash>,
    /// One credential
    #[arg(long, group = "target", value_name = "ID")]
    credential: Option<CredentialId>,
    /// The credential whose token has this accessor
    #[arg(long, group = "target", value_parser = unquoted_accessor())]
    accessor: Option<Accessor>,
    /// Every skill. It asks first
    #[arg(long, group = "target")]
    all: bool,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT", required_unless_present = "dry_run")]
    reason: Option<Reason>,
    /// Show what would stop, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return at the cut, and leave the sweep to the broker
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for the sweep
    #[arg(long, value_name = "DURATION", value_parser = Ttl::parse_seconds, default_value = "2m")]
    timeout: NonZeroU32,
    /// Do not ask before --all
    #[arg(long)]
    yes: bool,
    /// Cut in Vault with your own VAULT_TOKEN, for when the broker is down
    #[arg(long, conflicts_with_all = ["credential", "accessor", "dry_run"])]
    direct: bool,
    /// With --direct: the broker's prefix
    #[arg(long, default_value_t, requires = "direct")]
    prefix: Prefix,
}

/// clap would quote a refused value, and this one may be the token itself.
fn unquoted_accessor() -> impl clap::builder::TypedValueParser<Value = Accessor> {
    #[derive(Clone)]
    struct Parser;
    impl clap::builder::TypedValueParser for Parser {
        type Value = Accessor;

        fn parse_ref(
            &self,
            _: &clap::Command,
            _: Option<&clap::Arg>,
            text: &std::ffi::OsStr,
        ) -> Result<Accessor, clap::Error> {
            let refuse =
                |why| clap::Error::raw(clap::error::ErrorKind::InvalidValue, format!("{why}\n"));
            text.to_string_lossy().parse().map_err(refuse)
        }
    }
    Parser
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let aim = match (args.id, args.credential, args.accessor) {
        (Some(skill_id), ..) => Aim::Skill { skill_id, manifest_hash: args.hash },
        (_, Some(id), _) => Aim::Credential(id),
        (.., Some(accessor)) => Aim::Accessor(accessor),
        _ => Aim::All,
    };
    let Some(reason) = args.reason.filter(|_| !args.dry_run) else {
        return preview(&aim, output).await;
    };
    if args.all && !args.yes {
        confirm_all()?;
    }
    if args.direct {
        return direct(&args.prefix, aim, reason, output).await;
    }
    let client = Client::from_env()?;
    let request = RevocationRequest { target: aim, reason };
    let mut proven = waiting("cutting access", client.revoke(&request)).await.inspect_err(|problem| {
        if problem.is_transient() {
            note("if the broker stays down, `skillkey revoke --direct` cuts a skill with your own Vault token");
        }
    })?;
    if !args.no_wait && proven.receipt.state >= RevocationState::Cut {
        note("access is cut; waiting for Vault to confirm the rest");
        let patience = Duration::from_secs(args.timeout.get().into());
        proven = waiting("sweeping", wait(&client, proven, patience)).await;
    }
    output.report(&proven, |page| describe(page, &proven.receipt))?;
    let goal = if args.no_wait { RevocationState::Cut } else { RevocationState::Complete };
    if proven.receipt.state >= goal {
        return Ok(ExitCode::SUCCESS);
    }
    let id = &proven.receipt.revocation.revocation_id;
    note(format_args!(
        "the broker finishes it by itself; follow it with `skillkey revocations {id}`"
    ));
    Ok(Exit::Unavailable.into())
}

/// Returns the latest receipt that it could get: the revocation stands whatever happens here.
async fn wait(client: &Client, mut proven: ProvenReceipt, patience: Duration) -> ProvenReceipt {
    let (mut deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(5));
    while !proven.receipt.is_final() && Instant::now() < deadline {
        if proven.receipt.state == RevocationState::Complete {
            deadline = deadline.min(Instant::now() + SUPERVISOR_WAIT);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
        proven = client.receipt(&proven.receipt.revocation.revocation_id).await.unwrap_or(proven);
    }
    proven
}

fn confirm_all() -> Result<(), Failure> {
    if io::stdin().is_terminal() {
        note("This stops every skill, and each must then be approved again. Type `yes` to go on.");
    }
    require_yes("nothing was revoked: answer `yes`, or pass --yes")
}

async fn preview(aim: &Aim, output: Output) -> Result<ExitCode, Failure> {
    let preview = Client::from_env()?.preview_revocation(aim).await?;
    output.report(&preview, |page| {
        page.line(format_args!(
            "To revoke {} would end {} live credentials, and:",
            preview.target, preview.live_credentials
        ));
        preview.items.iter().for_each(|item| page.field(&item.kind.to_string(), &item.name));
        preview.rotate.iter().for_each(|path| page.field("to rotate", path));
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn direct(
    prefix: &Prefix,
    aim: Aim,
    reason: Reason,
    output: Output,
) -> Result<ExitCode, Failure> {
    let target = match aim {
        Aim::Skill { skill_id, manifest_hash: None } => Target::Skill { skill_id },
        Aim::Skill { skill_id, manifest_hash: Some(manifest_hash) } => {
            Target::Version { skill_id, manifest_hash }
        }
        Aim::All => Target::All,
        Aim::Credential(_) | Aim::Accessor(_) => {
            return Err(Failure::usage("--direct takes a skill or --all"));
        }
    };
    let vault = Vault::from_env("the responder's")?;
    let receipt =
        waiting("cutting access", revoke_directly(&vault, prefix, target, reason)).await?;
    output.report(&receipt, |page| describe(page, &receipt))?;
    note(
        "when the broker is back it locks the skill and completes this receipt, with what to rotate",
    );
    let is_done = receipt.obstacle.is_none() && receipt.pending().next().is_none();
    Ok(if is_done { ExitCode::SUCCESS } else { Exit::Unavailable.into() })
}

pub async fn list(id: Option<RevocationId>, output: Output) -> Result<ExitCode, Failure> {
    let client = Client::from_env()?;
    if let Some(id) = id {
        let proven = client.receipt(&id).await?;
        return output
            .report(&proven, |page| describe(page, &proven.receipt))
            .map(|()| ExitCode::SUCCESS);
    }
    let list = client.revocations().await?;
    let row = |Receipt { revocation: it, state, .. }: &Receipt| {
        [
            it.revocation_id.to_string(),
            state.to_string(),
            it.ordered_at.to_string(),
            it.target.to_string(),
            it.reason.to_string(),
        ]
    };
    output.report(&list, |page| {
        page.table(
            ["REVOCATION", "STATE", "ORDERED", "TARGET", "REASON"],
            list.revocations.iter().map(row),
        )
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(page: &mut Page, receipt: &Receipt) {
    let revocation = &receipt.revocation;
    let meaning = match receipt.state {
        RevocationState::Locked => {
            "nothing more is issued and its runs are told to stop, but its tokens are NOT YET CUT"
        }
        RevocationState::Cut => "Vault denies all its tokens",
        RevocationState::Complete => "Vault has confirmed that its tokens are gone",
    };
    page.line(format_args!("Revocation of {} is {}: {meaning}", revocation.target, receipt.state));
    page.field("ID", &revocation.revocation_id);
    page.field(
        "ordered",
        format_args!("{} by {}", revocation.ordered_at, revocation.ordered_by.as_str()),
    );
    page.field("reason", &revocation.reason);
    receipt.cut_at.iter().for_each(|at| page.field("cut", at));
    receipt.completed_at.iter().for_each(|at| page.field("complete", at));
    receipt.obstacle.iter().for_each(|obstacle| page.field("held up by", obstacle));
    for Item { kind, name, evidence, note } in &receipt.items {
        let note = note.as_ref().map_or_default(|note| format!(" ({note})"));
        page.field(&kind.to_string(), format_args!("{name}: {evidence}{note}"));
    }
    receipt.rotate.iter().for_each(|path| {
        page.field("ROTATE", format_args!("{path}: the skill could have read it"))
    });
    for name in &receipt.remove_from_code {
        page.field("REMOVE", format_args!("the role and policies {name}* from your Vault code"));
    }
    for (path, supervisors) in &receipt.held_by_supervisors {
        page.field(
            "stand-in only",
            format_args!(
                "{path}: rotate it if you doubt its hosts or its supervisors (keys: {})",
                joined(supervisors)
            ),
        );
    }
}
