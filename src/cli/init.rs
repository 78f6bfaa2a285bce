//! `skillkey init`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::check::{RulesFile, Skills, show, status};
use super::output::{Page, quote};
use super::{Failure, Output};
use crate::draft::{Draft, DraftedSecret};
use crate::manifest::{
    Diagnostic, Diagnostics, Instructions, Location, MANIFEST_NAMES, Rules, SkillId, Source,
};

#[derive(clap::Args)]
#[command(mut_arg("manifest", |arg| arg.help("Write the draft to this file instead of the folder")))]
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
    /// The file that was written.
    file: Option<String>,
    secrets: Vec<DraftedSecret>,
    review_reasons: Vec<String>,
    notes: Vec<String>,
    next: Vec<String>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

pub fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let rules = args.rules.load()?;
    let locations = args.skills.locations()?;
    if locations.len() > 1 && locations.iter().any(|location| location.manifest.is_some()) {
        return Err(Failure::usage("--manifest names one draft, so it takes one folder"));
    }
    let mut reports = Vec::new();
    for location in locations {
        let folder = location.folder.display().to_string();
        let mut report = Report { folder, skill_id: location.skill_id().ok(), ..Report::default() };
        if let Err(errors) = report.draft(location, &rules) {
            show(output, &errors.render());
            report.errors = errors.items().to_vec();
        }
        report.warnings.iter().for_each(|warning| show(output, &warning.render_as_warning()));
        reports.push(report);
    }
    let describe = |page: &mut Page| reports.iter().for_each(|report| report.describe(page));
    match reports.as_slice() {
        [report] => output.report(report, describe)?,
        several => output.report(&several, describe)?,
    }
    Ok(status(reports.iter().all(|report| report.errors.is_empty())))
}

impl Report {
    fn draft(&mut self, location: Location, rules: &Rules) -> Result<(), Diagnostics> {
        let (_, snapshot) = location.package(Draft::reads)?;
        let id = location.skill_id()?;
        let path = destination(location)?;
        let draft = Draft::of(&id, &snapshot, rules);
        let source = Source { name: path.display().to_string(), text: draft.text };
        let manifest = source.parse(&id, Some(rules))?;
        create(&path, &source.text)?;

        self.file = Some(source.name);
        self.warnings = Instructions::warnings(location.folder, &snapshot, &id);
        self.review_reasons = manifest.review_reasons(&id, rules);
        self.notes = draft.notes;
        self.secrets = draft.secrets;
        self.next = self.secrets.iter().map(store_secret).collect();
        let skill = arguments(location);
        if self.review_reasons.is_empty() {
            self.next.push(format!("skillkey add {skill}"));
        } else {
            self.next.push(format!("skillkey submit {skill}"));
            self.next.push(format!(
                "skillkey approve {id} HASH  # another reviewer, with the hash from `submit`"
            ));
        }
        let command = match draft.command {
            Some(words) => Vec::from_iter(words.iter().map(|word| quote(word))).join(" "),
            None if manifest.shell => "sh -c 'COMMAND'".to_owned(),
            None => "COMMAND".to_owned(),
        };
        self.next.push(format!("skillkey run {skill} -- {command}"));
        Ok(())
    }

    fn describe(&self, page: &mut Page) {
        let Some(file) = &self.file else {
            return page.line(format_args!("{} got no draft", self.folder));
        };
        page.line(format_args!(
            "Drafted {file}. Read it first: it grants nothing until it is approved."
        ));
        self.notes.iter().for_each(|note| page.field("to do", note));
        self.review_reasons.iter().for_each(|reason| page.field("needs review", reason));
        page.line("");
        page.line(if self.secrets.is_empty() {
            "Next:"
        } else {
            "Next, with each secret in its variable:"
        });
        self.next.iter().for_each(|command| page.line(format_args!("  {command}")));
    }
}

fn destination(location: Location) -> Result<PathBuf, Diagnostic> {
    if let Some(path) = location.manifest {
        return Ok(path.to_owned());
    }
    // Under any of its names, since a second manifest would make the first unusable.
    let [usual, others @ ..] = MANIFEST_NAMES.map(|name| location.folder.join(name));
    others
        .iter()
        .find(|path| path.symlink_metadata().is_ok())
        .map_or(Ok(usual), |path| Err(exists(path)))
}

fn create(path: &Path, text: &str) -> Result<(), Diagnostic> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => exists(path),
        _ => Diagnostic::in_file(
            path.display(),
            format_args!("cannot write the draft: {error}; write it elsewhere with --manifest"),
        ),
    };
    let written = File::create_new(path).map_err(failed)?.write_all(text.as_bytes());
    // Half a draft may well parse, and could lack a secret's `hosts`.
    written.inspect_err(|_| drop(fs::remove_file(path))).map_err(failed)
}

fn exists(path: &Path) -> Diagnostic {
    let message = "it exists, and was left as it is; write a draft elsewhere with --manifest";
    Diagnostic::in_file(path.display(), message)
}

/// The secret passes through a pipe, so it is in no argument and no shell history. An unset
/// variable stops the command before it can store an empty value.
fn store_secret(DraftedSecret { env, path, field }: &DraftedSecret) -> String {
    let kv_path = path.as_str().replacen("/data/", "/", 1);
    format!(
        r#": "${{{env}:?}}" && printf %s "${env}" | vault kv put {} {field}=-"#,
        quote(&kv_path)
    )
}

/// The arguments that name this skill to another command.
fn arguments(Location { folder, id, manifest }: Location) -> String {
    let path = |path: &Path| {
        let text = path.display().to_string();
        quote(&if text.starts_with('-') { format!("./{text}") } else { text })
    };
    let id = id.map_or_default(|id| format!(" --id {id}"));
    let manifest = manifest.map_or_default(|file| format!(" --manifest {}", path(file)));
    format!("{}{id}{manifest}", path(folder))
}
