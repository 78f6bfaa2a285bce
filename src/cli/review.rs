//! `skillkey review` and `reject`, and the page that `approve` shows first.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::check::{refuse_with, show};
use super::output::Page;
use super::{Failure, Output};
use crate::api::{RejectionRequest, Version, VersionReview};
use crate::client::Client;
use crate::ledger::Reason;
use crate::manifest::{Diagnostic, FileChange, Location, ManifestHash, Quoted, SkillId, pattern};

/// More would push what matters off the screen. `--json` lists all.
const MAX_FILES_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct VersionArgs {
    pub id: SkillId,
    /// All 64 digits, as `check` and `submit` print it
    pub hash: ManifestHash,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub version: VersionArgs,
    /// The folder that you have read, whose bytes must be the submitted ones
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// The manifest that was submitted instead of the folder's
    #[arg(long, value_name = "FILE", requires = "dir")]
    manifest: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RejectArgs {
    #[command(flatten)]
    version: VersionArgs,
    /// Why. The submitter and the ledger get to see it
    #[arg(long)]
    reason: Reason,
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let sheet = Sheet::checked(&Client::from_env()?, &args).await?;
    sheet.warn(output);
    output.report(&sheet, |page| sheet.describe(page))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn reject(args: RejectArgs, output: Output) -> Result<ExitCode, Failure> {
    let RejectArgs { version: VersionArgs { id, hash }, reason } = args;
    let version = Client::from_env()?.reject(&id, &hash, &RejectionRequest { reason }).await?;
    output.report(&version, |page| {
        page.line(format_args!("Rejected {id}"));
        page.field("manifest hash", &hash);
        describe_rejection(page, &version);
    })?;
    Ok(ExitCode::SUCCESS)
}

/// All that a reviewer is shown.
#[derive(serde::Serialize)]
pub struct Sheet {
    #[serde(flatten)]
    review: VersionReview,
    /// Whether a folder here was found to hold the submitted bytes.
    pub folder_checked: bool,
    pub warnings: Vec<Diagnostic>,
}

impl Sheet {
    pub async fn fetch(
        client: &Client,
        id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<Self, Failure> {
        let review = client.review(id, hash).await?;
        let VersionReview { version, files, policies, .. } = &review;
        if version.manifest.hash(&files.digest()) != *hash || *policies != version.policies() {
            let detail = "the broker describes something other than that version";
            return Err(Failure::refused("hash_mismatch", detail));
        }
        Ok(Self { review, folder_checked: false, warnings: Vec::new() })
    }

    /// Fails unless the folder, if one is given, holds exactly what was submitted.
    pub async fn checked(client: &Client, args: &Args) -> Result<Self, Failure> {
        let VersionArgs { id, hash } = &args.version;
        let sheet = Self::fetch(client, id, hash).await?;
        let Some(folder) = &args.dir else { return Ok(sheet) };
        let location = Location { folder, id: Some(id), manifest: args.manifest.as_deref() };
        let warnings = location
            .compare(&sheet.review.version.manifest, &sheet.review.files)
            .map_err(|errors| refuse_with("folder_differs", &errors))?;
        Ok(Self { folder_checked: true, warnings, ..sheet })
    }

    pub fn warn(&self, output: Output) {
        self.warnings.iter().for_each(|warning| show(output, &warning.render_as_warning()));
    }

    /// What weighs most comes last, where it stays on the screen.
    pub fn describe(&self, page: &mut Page) {
        let VersionReview { version, compared_with, changed_files, .. } = &self.review;
        self.heading(page);
        section(page, "It may:", &self.review.permissions);
        let reason = version.manifest.justification.as_deref().map(Quoted);
        section(page, "Its reason for the protected write:", reason);
        section(page, "Vault policies:", &self.review.policies);

        let (shown, more) = changed_files.split_at(changed_files.len().min(MAX_FILES_SHOWN));
        let files = shown
            .iter()
            .map(|FileChange { path, change }| format!("{:<8} {path}", change.to_string()));
        let more =
            (!more.is_empty()).then(|| format!("and {} more, which --json lists", more.len()));
        match compared_with {
            None => section(page, "Files, all new:", files.chain(more)),
            Some(hash) if *hash == version.manifest_hash => {}
            Some(hash) => {
                let none = || changed_files.is_empty().then(|| "none".to_owned());
                let since = format!("Files changed since the approved version, {hash:.12}:");
                section(page, &since, files.chain(more).chain(none()));
                section(
                    page,
                    "Narrowed. It loses all or part of its right to:",
                    &self.review.narrowed,
                );
                section(page, "WIDENED. It may now also:", &self.review.widened);
                if self.review.widened.is_empty() {
                    page.line("");
                    page.line("Nothing has widened.");
                }
            }
        }
        section(
            page,
            "It needs ELEVATED REVIEW, by a second person, as it:",
            &version.review_reasons,
        );
        section(page, "The operator's rules refuse it:", &self.review.misfit);
        if !self.folder_checked {
            page.line("");
            page.line("The broker has only the files' digests. Read the skill, and pass its folder with --dir.");
        }
    }

    fn heading(&self, page: &mut Page) {
        let VersionReview { version, publisher, files, .. } = &self.review;
        page.line(format_args!("This version of {} is {}", version.skill_id, version.status));
        page.field("manifest hash", &version.manifest_hash);
        page.field("risk tier", version.manifest.risk_tier);
        page.field(
            "submitted",
            format_args!("{} by {}", version.submitted_at, version.submitted_by),
        );
        match (&version.signer, publisher) {
            (Some(key), Some(name)) => {
                page.field("signer", format_args!("{key}, trusted as {name}"))
            }
            (Some(key), None) => {
                page.field("signer", format_args!("{key}, NOT a trusted publisher"))
            }
            (None, _) => page.field("signer", "none"),
        }
        let checked = if self.folder_checked { ", the same as in your folder" } else { "" };
        page.field("files", format_args!("{}{checked}", files.iter().len()));
        describe_rejection(page, version);
    }
}

pub fn describe_rejection(page: &mut Page, version: &Version) {
    version.rejection.iter().for_each(|rejection| page.field("rejected", rejection));
}

/// Nothing, if there are no `lines`. They are indented, so none can pass for a title.
fn section(page: &mut Page, title: &str, lines: impl IntoIterator<Item = impl Display>) {
    let mut lines = lines.into_iter().peekable();
    if lines.peek().is_some() {
        page.line("");
        page.line(title);
    }
    lines.for_each(|line| page.line(format_args!("  {}", without_padding(&line.to_string()))));
}

/// Blanks could push a skill's words to the start of a wrapped line, and heaps of combining marks
/// could draw over their neighbours.
fn without_padding(line: &str) -> String {
    static BLANKS: LazyLock<Regex> = pattern!(" {5,}");
    let line = BLANKS.replace_all(line, |run: &Captures| format!("<{} spaces>", run[0].len()));
    line.chars()
        .map(|c| if c.is_ascii() { c.into() } else { c.escape_debug().to_string() })
        .collect()
}
