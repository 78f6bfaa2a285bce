//! A skill on disk: its ID, its manifest and its files, under one hash.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::package::{Folder, MANIFEST_NAMES};
use super::source::{MAX_MANIFEST_BYTES, too_large};
use super::tree::{Documents, Node};
use super::{
    Diagnostic, Diagnostics, FileDigests, Manifest, ManifestHash, PackagePath, Rules, SkillId,
    Snapshot, Source,
};

#[derive(Clone, Debug)]
pub struct Skill {
    pub id: SkillId,
    pub source: Source,
    pub manifest: Manifest,
    pub files: FileDigests,
    pub hash: ManifestHash,
    pub warnings: Vec<Diagnostic>,
}

/// Where to find a skill.
#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub folder: &'a Path,
    /// Instead of the ID that the folder's name gives.
    pub id: Option<&'a SkillId>,
    /// Instead of any manifest in the folder.
    pub manifest: Option<&'a Path>,
}

#[derive(Debug)]
pub enum LoadError {
    /// The manifest is at fault, and perhaps the package too.
    Manifest(Diagnostics),
    Package(Diagnostics),
}

impl Location<'_> {
    pub fn skill_id(self) -> Result<SkillId, Diagnostic> {
        self.id
            .cloned()
            .map_or_else(|| SkillId::from_folder(self.folder), Ok)
            .map_err(Diagnostic::new)
    }

    pub fn load(self, rules: Option<&Rules>) -> Result<Skill, LoadError> {
        self.read(rules, is_instructions).map(|(skill, _)| skill)
    }

    /// Also keeps the bytes that were hashed. The operator's rules are the broker's to apply.
    pub fn load_with_snapshot(self) -> Result<(Skill, Snapshot), LoadError> {
        self.read(None, |_| true)
    }

    fn read(
        self,
        rules: Option<&Rules>,
        keep: fn(&PackagePath) -> bool,
    ) -> Result<(Skill, Snapshot), LoadError> {
        let folder = Folder::open(self.folder).map_err(|error| {
            let message =
                format_args!("cannot open the folder: {error}; name the one that holds SKILL.md");
            LoadError::Package(Diagnostic::in_file(self.folder.display(), message).into())
        })?;
        let id = self.skill_id().map_err(|error| LoadError::Package(error.into()))?;
        let opened = self.open_manifest(&folder);
        let package = folder.read(opened.as_ref().ok().map(|(_, file)| file), keep);
        let parsed = opened
            .and_then(read_source)
            .map_err(Diagnostics::from)
            .and_then(|source| source.parse(&id, rules).map(|manifest| (source, manifest)));
        match (parsed, package) {
            (Ok((source, manifest)), Ok((files, snapshot))) => {
                let hash = manifest.hash(&files.digest());
                let blank = source.text.trim().is_empty().then(|| {
                    Diagnostic::in_file(
                        &source.name,
                        "the manifest is empty and grants nothing; write `{}` if that is meant",
                    )
                });
                let warnings = blank
                    .into_iter()
                    .chain(instructions_warning(self.folder, &snapshot, &id))
                    .collect();
                Ok((Skill { id, source, manifest, files, hash, warnings }, snapshot))
            }
            (Ok(_), Err(errors)) => Err(LoadError::Package(errors)),
            (Err(errors), Ok(_)) => Err(LoadError::Manifest(errors)),
            (Err(errors), Err(more)) => Err(LoadError::Manifest(errors.and(more))),
        }
    }

    fn open_manifest(self, folder: &Folder) -> Result<(String, File), Diagnostic> {
        // The operator's own file may well be a link or a pipe.
        if let Some(path) = self.manifest {
            let file =
                File::open(path).map_err(|error| Diagnostic::in_file(path.display(), error))?;
            return Ok((path.display().to_string(), file));
        }
        let mut found = None;
        for name in MANIFEST_NAMES {
            let path = folder.path.join(name).display().to_string();
            let Some(file) =
                folder.file(name).map_err(|error| Diagnostic::in_file(&path, error))?
            else {
                continue;
            };
            if let Some((first, _)) = found.replace((path.clone(), file)) {
                return Err(Diagnostic::in_file(
                    path,
                    format_args!("{first} is a manifest too; keep one"),
                ));
            }
        }
        found.ok_or_else(|| {
            let message =
                "the folder has no manifest; add permissions.yaml, or give one with --manifest";
            Diagnostic::in_file(folder.path.display(), message)
        })
    }
}

fn read_source((name, file): (String, File)) -> Result<Source, Diagnostic> {
    let mut bytes = Vec::new();
    let read = file.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| Diagnostic::in_file(&name, error))? > MAX_MANIFEST_BYTES {
        return Err(too_large(&name));
    }
    match String::from_utf8(bytes) {
        Ok(text) => Ok(Source { name, text }),
        Err(error) => {
            let valid = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
            let mut diagnostic =
                Diagnostic::in_file(name, "the manifest is not UTF-8; save it as UTF-8");
            diagnostic.line = Some(valid.filter(|byte| **byte == b'\n').count() + 1);
            Err(diagnostic)
        }
    }
}

fn is_instructions(path: &PackagePath) -> bool {
    path.as_str().eq_ignore_ascii_case("SKILL.md")
}

/// Nothing is taken from `SKILL.md`, so what is odd about it is only worth a warning.
fn instructions_warning(folder: &Path, snapshot: &Snapshot, id: &SkillId) -> Option<Diagnostic> {
    let Some(file) = snapshot.files.iter().find(|file| is_instructions(&file.path)) else {
        return Some(Diagnostic::in_file(folder.display(), "the folder has no SKILL.md"));
    };
    let head = String::from_utf8_lossy(file.bytes.get(..MAX_MANIFEST_BYTES).unwrap_or(&file.bytes));
    let front_matter = head
        .trim_start_matches('\u{feff}')
        .strip_prefix("---")
        .and_then(|rest| rest.split_once("\n---"));
    let message = match front_matter.map(|(yaml, _)| Documents::of(yaml).next_document()) {
        None => "it has no front matter".to_owned(),
        Some(Err(_)) => {
            "its front matter is not plain YAML; put quotes around values that hold `: `".to_owned()
        }
        Some(Ok(root)) => {
            match root.as_ref().and_then(|root| root.get("name")).and_then(Node::text) {
                Some(name) if name == id.as_str() => return None,
                Some(name) => format!(
                    "it names the skill `{name}`, but the ID is `{id}`, from the folder or --id"
                ),
                None => "its front matter has no `name`".to_owned(),
            }
        }
    };
    Some(Diagnostic::in_file(folder.join(file.path.as_str()).display(), message))
}
