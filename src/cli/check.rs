//! `skillkey check`, and the arguments with which other commands name a skill.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::failure::Exit;
use super::output::Page;
use super::{Failure, Output};
use crate::manifest::{
    Diagnostic, Diagnostics, Digest, LoadError, Location, Manifest, ManifestHash, Rules, Signer,
    Skill, SkillId, Snapshot,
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

    pub fn load_unsigned(&self) -> Result<Skill, Failure> {
        self.overrides.of(&self.dir).load_unsigned().map_err(refusal)
    }

    pub fn load_with_snapshot(&self) -> Result<(Skill, Snapshot), Failure> {
        self.overrides.of(&self.dir).load_with_snapshot().map_err(refusal)
    }
}

fn refusal(error: LoadError) -> Failure {
    let code = match error {
        LoadError::Manifest(_) => "invalid_manifest",
        LoadError::Package(_) => "invalid_package",
        LoadError::Signature(_) => "invalid_signature",
    };
    refuse_with(code, &error.into())
}

pub fn refuse_with(code: &str, errors: &Diagnostics) -> Failure {
    // With a line of source to show, the excerpt says more than the one line that follows it.
    if errors.items().iter().any(|error| error.line.is_some()) {
        show(Output::new(false), &errors.render());
    }
    Failure::refused(code, errors)
}

/// Shows diagnostics to people. They are inert already, and their line breaks must stay.
pub fn show(output: Output, rendered: &str) {
    if !output.is_json() {
        let _ = writeln!(io::stderr(), "{rendered}");
    }
}

pub fn status(is_fine: bool) -> ExitCode {
    if is_fine { ExitCode::SUCCESS } else { Exit::Refused.into() }
}

#[derive(clap::Args)]
pub struct Skills {
    /// The skills' folders
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Skills {
    pub fn locations(&self) -> Result<Vec<Location<'_>>, Failure> {
        if self.dirs.len() > 1 && self.overrides.id.is_some() {
            return Err(Failure::usage("--id names one skill, so it takes one folder"));
        }
        Ok(self.dirs.iter().map(|dir| self.overrides.of(dir)).collect())
    }
}

#[derive(clap::Args)]
pub struct RulesFile {
    /// Apply these operator's rules instead of the defaults
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
}

impl RulesFile {
    pub fn load(&self) -> Result<Rules, Failure> {
        let rules = self.rules.as_deref().map(Rules::read).transpose();
        Ok(rules.map_err(|errors| refuse_with("invalid_rules", &errors))?.unwrap_or_default())
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    skills: Skills,
    #[command(flatten)]
    rules: RulesFile,
}

#[derive(Default, Serialize)]
struct Report {
    folder: String,
    skill_id: Option<SkillId>,
    manifest_hash: Option<ManifestHash>,
    signer: Option<Signer>,
    needs_review: bool,
    review_reasons: Vec<String>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    /// With `package_digest`, all that is hashed.
    manifest: Option<Manifest>,
    package_digest: Option<Digest>,
}

pub fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let rules = args.rules.load()?;
    let locations = args.skills.locations()?.into_iter();
    let reports: Vec<_> = locations.map(|location| Report::of(location, &rules, output)).collect();
    let invalid = reports.iter().filter(|report| !report.errors.is_empty()).count();
    let describe = |page: &mut Page| {
        reports.iter().for_each(|report| report.describe(page));
        if reports.len() > 1 {
            page.line(format_args!("{} valid, {invalid} not valid", reports.len() - invalid));
        }
    };
    match reports.as_slice() {
        [report] => output.report(report, describe)?,
        several => output.report(&several, describe)?,
    }
    Ok(status(invalid == 0))
}

pub fn schema() -> Result<ExitCode, Failure> {
    Output::new(true).report(&Manifest::schema(), |_| {})?;
    Ok(ExitCode::SUCCESS)
}

impl Report {
    /// Checks one skill, and shows people its diagnostics on the way.
    fn of(location: Location, rules: &Rules, output: Output) -> Self {
        let folder = location.folder.display().to_string();
        let report = Self { folder, skill_id: location.skill_id().ok(), ..Self::default() };
        match location.load(Some(rules)) {
            Ok(skill) => {
                skill
                    .warnings
                    .iter()
                    .for_each(|warning| show(output, &warning.render_as_warning()));
                let review_reasons = skill.manifest.review_reasons(&skill.id, rules);
                Self {
                    manifest_hash: Some(skill.hash),
                    signer: skill.signature.map(|signature| signature.signer),
                    needs_review: !review_reasons.is_empty(),
                    review_reasons,
                    warnings: skill.warnings,
                    manifest: Some(skill.manifest),
                    package_digest: Some(skill.files.digest()),
                    ..report
                }
            }
            Err(error) => {
                let errors = Diagnostics::from(error);
                show(output, &errors.render());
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
        self.signer.iter().for_each(|signer| page.field("signer", signer));
        for reason in &self.review_reasons {
            page.field("needs review", reason);
        }
    }
}
