//! Reads a skill's folder by handle, so that nothing swapped in meanwhile can lead outside it.
//!
//! Each file is read once. What is hashed and what is kept are therefore the same bytes, however
//! the folder changes.

use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use sha2::{Digest as _, Sha256};

use super::digest::MAX_FILES;
use super::shelf::Shelf;
use super::{Diagnostic, Diagnostics, Digest, FileDigests, PackagePath};

const MAX_PACKAGE_BYTES: u64 = 256 * 1024 * 1024;
pub const MANIFEST_NAMES: [&str; 3] = ["permissions.yaml", "permissions.yml", "permissions.json"];

/// Exactly the files that were hashed, in the order of their paths.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub files: Vec<SnapshotFile>,
}

#[derive(Debug)]
pub struct SnapshotFile {
    pub path: PackagePath,
    pub bytes: Bytes,
}

impl SnapshotFile {
    /// Follows from the bytes. A file's mode is not hashed, so it must not change a run.
    pub fn is_executable(&self) -> bool {
        self.bytes.starts_with(b"#!") || self.bytes.starts_with(b"\x7fELF")
    }
}

/// An open skill folder.
pub(super) struct Folder {
    pub path: PathBuf,
    handle: File,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self {
            path: path.to_owned(),
            handle: rustix::fs::open(path, flags, Mode::empty())?.into(),
        })
    }

    /// The regular file of this name on top of the folder, if anything has the name.
    pub fn file(&self, name: &str) -> io::Result<Option<File>> {
        match open_entry(&self.handle, &CString::new(name)?) {
            Ok(Entry::File(file, _)) => Ok(Some(file)),
            Ok(Entry::Folder(_)) => Err(io::Error::other("is a folder; make it a file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Hashes every file but the manifest, its signature and `.git`, and keeps the bytes of those
    /// that `keep` picks. What is in `apart` is left out wherever in the folder it is.
    pub fn read(
        &self,
        apart: &[&File],
        keep: fn(&PackagePath) -> bool,
    ) -> Result<(FileDigests, Snapshot), Diagnostics> {
        let mut walk = Walk {
            root: &self.path,
            apart: (apart.iter())
                .filter_map(|file| file.metadata().ok())
                .filter(|file| file.nlink() == 1)
                .map(|file| (file.dev(), file.ino()))
                .collect(),
            keep,
            digests: FileDigests::default(),
            kept: Shelf::default(),
            errors: Vec::new(),
            entries: 0,
            bytes: 0,
            buffer: vec![0; 64 * 1024],
        };
        let walked = walk.folder(&self.handle, "");
        let Walk { digests, kept, mut errors, .. } = walk;
        errors.extend(walked.err().map(|error| Diagnostic::in_file(self.path.display(), error)));
        Diagnostics::refuse_any(errors.into_iter())?;
        let mut files: Vec<_> = kept.into_files().collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok((digests, Snapshot { files }))
    }
}

enum Entry {
    File(File, std::fs::Metadata),
    Folder(File),
}

fn open_entry(parent: impl AsFd, name: &CStr) -> io::Result<Entry> {
    // Look first, because merely opening a device can act on it.
    let stat = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile | FileType::Directory => None,
        FileType::Symlink => Some("a symbolic link"),
        FileType::Fifo => Some("a named pipe"),
        FileType::Socket => Some("a socket"),
        _ => Some("a device"),
    };
    if let Some(kind) = kind {
        return Err(io::Error::other(format!(
            "is {kind}, which a package cannot hold; remove it, or put a regular file there"
        )));
    }
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let handle = File::from(rustix::fs::openat(parent, name, flags, Mode::empty())?);
    match handle.metadata()? {
        metadata if metadata.is_file() => Ok(Entry::File(handle, metadata)),
        metadata if metadata.is_dir() => Ok(Entry::Folder(handle)),
        _ => Err(io::Error::other("was replaced while it was being read; try again")),
    }
}

fn is_unhashed(path: &str) -> bool {
    path == ".git" || MANIFEST_NAMES.contains(&path.trim_suffix(".sig"))
}

struct Walk<'a> {
    root: &'a Path,
    /// The device and inode of each, unless a hard link could make another file pass for it.
    apart: Vec<(u64, u64)>,
    keep: fn(&PackagePath) -> bool,
    digests: FileDigests,
    kept: Shelf,
    errors: Vec<Diagnostic>,
    entries: usize,
    bytes: u64,
    buffer: Vec<u8>,
}

impl Walk<'_> {
    /// Notes what is wrong with single entries, and fails only when the walk cannot go on.
    fn folder(&mut self, handle: &File, prefix: &str) -> io::Result<()> {
        let mut names = Vec::new();
        for entry in Dir::read_from(handle)? {
            let name = entry?.file_name().to_owned();
            if !matches!(name.to_bytes(), b"." | b"..") {
                names.push(name);
                self.entries += 1;
                self.check_limits()?;
            }
        }
        names.sort();
        for name in names {
            let path = format!("{prefix}{}", name.to_string_lossy());
            if name.to_str().is_err() {
                self.refuse(&path, "the name is not UTF-8; rename it");
            } else if !is_unhashed(&path) {
                let read = self.entry(handle, &name, &path);
                self.check_limits()?;
                read.unwrap_or_else(|error| self.refuse(&path, error));
            }
        }
        Ok(())
    }

    fn entry(&mut self, parent: &File, name: &CStr, path: &str) -> io::Result<()> {
        let path: PackagePath = path.parse().map_err(io::Error::other)?;
        match open_entry(parent, name)? {
            Entry::Folder(handle) => self.folder(&handle, &format!("{path}/")),
            Entry::File(_, file) if self.apart.contains(&(file.dev(), file.ino())) => Ok(()),
            Entry::File(handle, file) => self.file(handle, file.len(), path),
        }
    }

    fn file(&mut self, mut handle: File, size: u64, path: PackagePath) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        self.check_limits()?;
        let mut room = match (self.keep)(&path) {
            true => self.kept.room_for(&path, size as usize)?,
            false => &mut [],
        };
        let mut hasher = Sha256::new();
        let mut length = 0;
        while length <= size {
            let count = handle.read(&mut self.buffer)?;
            let Some(chunk) = self.buffer.get(..count).filter(|chunk| !chunk.is_empty()) else {
                break;
            };
            hasher.update(chunk);
            // It takes nothing of a file that is not kept, and no more than fits of one that grows.
            let _ = room.write(chunk);
            length += count as u64;
        }
        if length != size {
            return Err(io::Error::other("changed while it was being read; try again"));
        }
        self.digests.0.insert(path, Digest::finish(hasher));
        Ok(())
    }

    fn check_limits(&self) -> io::Result<()> {
        let limit = if self.bytes > MAX_PACKAGE_BYTES {
            format!("{} MB", MAX_PACKAGE_BYTES >> 20)
        } else if self.digests.0.len() > MAX_FILES {
            format!("{MAX_FILES} files")
        } else if self.entries > 3 * MAX_FILES {
            format!("{MAX_FILES} files or {} files and folders", 3 * MAX_FILES)
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!(
            "the package is over the limit of {limit}; move out what the skill does not need"
        )))
    }

    fn refuse(&mut self, path: &str, message: impl Display) {
        self.errors.push(Diagnostic::in_file(self.root.join(path).display(), message));
    }
}
