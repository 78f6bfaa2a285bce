//! A skill on disk: its ID, its manifest and its files, under one hash.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::instructions::is_instructions;
use super::package::{Folder, MANIFEST_NAMES};
use super::{
    Diagnostic, Diagnostics, FileChange, FileDigests, Instructions, Manifest, ManifestHash,
    PackagePath, Rules, Signature, SkillId, Snapshot, Source,
};

/// Enough for the listing of the largest package that follows a signature.
const MAX_SIGNATURE_BYTES: u64 = 48 * 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Skill {
    pub id: SkillId,
    pub source: Source,
    pub manifest: Manifest,
    pub files: FileDigests,
    pub hash: ManifestHash,
    /// Only [`Location::load`] looks for this, and for `warnings`.
    pub signature: Option<Signature>,
    pub warnings: Vec<Diagnostic>,
    /// Where its signature is or would be: beside the manifest.
    pub signature_path: PathBuf,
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
    Signature(Diagnostics),
}

impl From<LoadError> for Diagnostics {
    fn from(error: LoadError) -> Self {
        let (LoadError::Manifest(errors)
        | LoadError::Package(errors)
        | LoadError::Signature(errors)) = error;
        errors
    }
}

/// A manifest and its signature, opened.
struct Opened {
    path: PathBuf,
    manifest: File,
    signature: Option<File>,
}

impl Location<'_> {
    pub fn skill_id(self) -> Result<SkillId, Diagnostic> {
        self.id
            .cloned()
            .map_or_else(|| SkillId::from_folder(self.folder), Ok)
            .map_err(Diagnostic::new)
    }

    /// Reads a skill for a person to judge: with its signature checked, and with warnings.
    pub fn load(self, rules: Option<&Rules>) -> Result<Skill, LoadError> {
        let (mut skill, snapshot, signature) = self.read(rules, is_instructions)?;
        let refuse = |error| {
            LoadError::Signature(Diagnostic::in_file(skill.signature_path.display(), error).into())
        };
        if let Some(file) = signature {
            let text = io::read_to_string(file.take(MAX_SIGNATURE_BYTES)).unwrap_or_default();
            let verified = Signature::verify(&text, &skill.manifest, &skill.files);
            skill.signature = Some(verified.map_err(|error| refuse(error.to_string()))?);
        } else if let Some(stray) = self.any_signature() {
            let message = format_args!(
                "this signature is beside no manifest of its name; rename it to {}, or remove it",
                skill.signature_path.display()
            );
            return Err(LoadError::Signature(Diagnostic::in_file(stray.display(), message).into()));
        }
        if let Some(rules) = rules {
            let signer = skill.signature.as_ref().map(|signature| &signature.signer);
            rules.signatures.admit(signer).map_err(|error| refuse(error.to_string()))?;
        }
        if skill.source.text.trim().is_empty() {
            skill.warnings.push(Diagnostic::in_file(
                &skill.source.name,
                "the manifest is empty and grants nothing; write `{}` if that is meant",
            ));
        }
        skill.warnings.extend(Instructions::warnings(self.folder, &snapshot, &skill.id));
        Ok(skill)
    }

    /// A signature in the folder under any manifest's name, unless the manifest is from elsewhere.
    fn any_signature(self) -> Option<PathBuf> {
        let paths = MANIFEST_NAMES.map(|name| self.folder.join(format!("{name}.sig")));
        paths.into_iter().find(|path| self.manifest.is_none() && path.symlink_metadata().is_ok())
    }

    /// Reads a skill whatever its signature says, so that it can be signed.
    pub fn load_unsigned(self) -> Result<Skill, LoadError> {
        self.read(None, |_| false).map(|(skill, ..)| skill)
    }

    /// Also keeps the bytes that were hashed. Rules and signatures are the broker's to apply.
    pub fn load_with_snapshot(self) -> Result<(Skill, Snapshot), LoadError> {
        self.read(None, |_| true).map(|(skill, snapshot, _)| (skill, snapshot))
    }

    /// Fails unless the folder holds exactly this version, and returns its warnings. A folder with
    /// no manifest, as when the operator's was submitted, is judged by its files alone.
    pub fn compare(
        self,
        manifest: &Manifest,
        files: &FileDigests,
    ) -> Result<Vec<Diagnostic>, Diagnostics> {
        let exists = |name| self.folder.join(name).symlink_metadata().is_ok();
        let (is_manifest_changed, (found, snapshot)) =
            if self.manifest.is_some() || MANIFEST_NAMES.into_iter().any(exists) {
                let (skill, snapshot, _) = self.read(None, is_instructions)?;
                (skill.manifest != *manifest, (skill.files, snapshot))
            } else {
                (false, self.package(is_instructions)?)
            };
        match FileChange::summary(is_manifest_changed, &found.changes_since(files)) {
            same if same.is_empty() => {
                Ok(Instructions::warnings(self.folder, &snapshot, &self.skill_id()?))
            }
            changes => {
                let message =
                    format_args!("since it was submitted, {changes}; get the submitted files");
                Err(Diagnostic::in_file(self.folder.display(), message).into())
            }
        }
    }

    /// The package alone, with the bytes of the files that `keep` picks.
    pub fn package(
        self,
        keep: fn(&PackagePath) -> bool,
    ) -> Result<(FileDigests, Snapshot), Diagnostics> {
        self.open()?.read(&[], keep)
    }

    fn open(self) -> Result<Folder, LoadError> {
        Folder::open(self.folder).map_err(|error| {
            let message =
                format_args!("cannot open the folder: {error}; name the one that holds SKILL.md");
            LoadError::Package(Diagnostic::in_file(self.folder.display(), message).into())
        })
    }

    fn read(
        self,
        rules: Option<&Rules>,
        keep: fn(&PackagePath) -> bool,
    ) -> Result<(Skill, Snapshot, Option<File>), LoadError> {
        let folder = self.open()?;
        let id = self.skill_id().map_err(|error| LoadError::Package(error.into()))?;
        let opened = self.open_manifest(&folder);
        let apart = opened.iter().flat_map(|files| files.signature.iter().chain([&files.manifest]));
        let package = folder.read(&apart.collect::<Vec<_>>(), keep);
        let parsed = opened.map_err(Diagnostics::from).and_then(|opened| {
            let name = opened.path.display().to_string();
            let source = Source::read("the manifest", name, &opened.manifest)?;
            Ok((source.parse(&id, rules)?, source, opened))
        });
        match (parsed, package) {
            (Ok((manifest, source, opened)), Ok((files, snapshot))) => {
                let skill = Skill {
                    hash: manifest.hash(&files.digest()),
                    signature: None,
                    warnings: Vec::new(),
                    signature_path: opened.path.with_added_extension("sig"),
                    id,
                    source,
                    manifest,
                    files,
                };
                Ok((skill, snapshot, opened.signature))
            }
            (Ok(_), Err(errors)) => Err(LoadError::Package(errors)),
            (Err(errors), Ok(_)) => Err(LoadError::Manifest(errors)),
            (Err(errors), Err(more)) => Err(LoadError::Manifest(errors.and(more))),
        }
    }

    fn open_manifest(self, folder: &Folder) -> Result<Opened, Diagnostic> {
        // The operator's own file may well be a link or a pipe.
        if let Some(path) = self.manifest {
            let manifest =
                File::open(path).map_err(|error| Diagnostic::in_file(path.display(), error))?;
            let beside = path.with_added_extension("sig");
            let signature = beside.is_file().then(|| File::open(&beside)).transpose();
            let signature =
                signature.map_err(|error| Diagnostic::in_file(beside.display(), error))?;
            return Ok(Opened { path: path.to_owned(), manifest, signature });
        }
        let open = |name: &str| {
            let refuse = |error| Diagnostic::in_file(folder.path.join(name).display(), error);
            folder.file(name).map_err(refuse)
        };
        let mut found: Option<Opened> = None;
        for name in MANIFEST_NAMES {
            let Some(manifest) = open(name)? else { continue };
            let path = folder.path.join(name);
            if let Some(first) = &found {
                let message = format_args!("{} is a manifest too; keep one", first.path.display());
                return Err(Diagnostic::in_file(path.display(), message));
            }
            found = Some(Opened { path, manifest, signature: open(&format!("{name}.sig"))? });
        }
        found.ok_or_else(|| {
            let message = "the folder has no manifest; draft one with `skillkey init`, or give one \
                           with --manifest";
            Diagnostic::in_file(folder.path.display(), message)
        })
    }
}
