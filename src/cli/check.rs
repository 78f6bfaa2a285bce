//! `skillkey check`, and the arguments with which other commands name a skill.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::failure::Exit;
use super::output::Page;
use super::{Failure, Output};
use crate::manifest::{
    Diagnostic, Digest, LoadError, Location, Manifest, ManifestHash, Rules, Skill, SkillId,
    Snapshot,
};

#[derive(clap::Args)]
struct Overrides {
    /// The skill's ID [default: from the folder's name]
    #[arg(long)]
    id: Option<SkillId>,
    /// Use this manifest instead of any in the folder
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
}

impl Overrides {
    fn of<'a>(&'a self, folder: &'a Path) -> Location<'a> {
        Location { folder, id: self.id.as_ref(), manifest: self.manifest.as_deref() }
    }
}

#[derive(clap::Args)]
pub struct SkillArgs {
    /// The skill's folder
    pub dir: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

impl SkillArgs {
    pub fn load(&self, rules: Option<&Rules>) -> Result<Skill, Failure> {
        self.overrides.of(&self.dir).load(rules).map_err(refusal)
    }

    pub fn load_with_snapshot(&self) -> Result<(Skill, Snapshot), Failure> {
        self.overrides.of(&self.dir).load_with_snapshot().map_err(refusal)
    }
}

fn refusal(error: LoadError) -> Failure {
    let (code, errors) = match error {
        LoadError::Manifest(errors) => ("invalid_manifest", errors),
        LoadError::Package(errors) => ("invalid_package", errors),
    };
    show(&errors.render());
    Failure::refused(code, errors)
}

/// Diagnostics are inert already, and their line breaks must stay.
fn show(rendered: &str) {
    let _ = writeln!(io::stderr(), "{rendered}");
}

#[derive(clap::Args)]
pub struct Args {
    /// The skills' folders
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Default, Serialize)]
struct Report {
    folder: String,
    skill_id: Option<SkillId>,
    manifest_hash: Option<ManifestHash>,
    needs_review: bool,
    review_reasons: Vec<String>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    /// With `package_digest`, all that is hashed.
    manifest: Option<Manifest>,
    package_digest: Option<Digest>,
}

pub fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    if args.dirs.len() > 1 && args.overrides.id.is_some() {
        return Err(Failure::usage("--id names one skill, so it takes one folder"));
    }
    let rules = Rules::default();
    let check = |dir: &PathBuf| Report::of(args.overrides.of(dir), &rules, output);
    let reports: Vec<_> = args.dirs.iter().map(check).collect();
    let describe = |page: &mut Page| reports.iter().for_each(|report| report.describe(page));
    match reports.as_slice() {
        [report] => output.report(report, describe)?,
        several => output.report(&several, describe)?,
    }
    let is_valid = reports.iter().all(|report| report.errors.is_empty());
    Ok(if is_valid { ExitCode::SUCCESS } else { Exit::Refused.into() })
}

impl Report {
    /// Checks one skill, and shows people its diagnostics on the way.
    fn of(location: Location, rules: &Rules, output: Output) -> Self {
        let folder = location.folder.display().to_string();
        let report = Self { folder, skill_id: location.skill_id().ok(), ..Self::default() };
        match location.load(Some(rules)) {
            Ok(skill) => {
                if !output.is_json() {
                    skill.warnings.iter().for_each(|warning| show(&warning.render_as_warning()));
                }
                let review_reasons = skill.manifest.review_reasons(&skill.id, rules, None);
                Self {
                    manifest_hash: Some(skill.hash),
                    needs_review: !review_reasons.is_empty(),
                    review_reasons,
                    warnings: skill.warnings,
                    manifest: Some(skill.manifest),
                    package_digest: Some(skill.files.digest()),
                    ..report
                }
            }
            Err(LoadError::Manifest(errors) | LoadError::Package(errors)) => {
                if !output.is_json() {
                    show(&errors.render());
                }
                Self { errors: errors.items().to_vec(), ..report }
            }
        }
    }

    fn describe(&self, page: &mut Page) {
        let (Some(id), Some(hash)) = (&self.skill_id, &self.manifest_hash) else {
            return page.line(format_args!("{} is not valid", self.folder));
        };
        page.line(format_args!("{} is valid", self.folder));
        page.field("skill ID", id);
        page.field("manifest hash", hash);
        for reason in &self.review_reasons {
            page.field("needs review", reason);
        }
    }
}
