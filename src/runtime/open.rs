//! Opening a file for a skill, so that the file that is used is the one that was judged.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fcntl_setfl, openat2};
use rustix::io::Errno;
use serde::Serialize;

use crate::gate::{Gate, Permit, Stop};
use crate::manifest::FilePath;
use crate::policy::{Denial, Object, Tool};

const CONTROL_ID: &str = "AID-H-018.009";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileOperation {
    Read,
    /// Creates the file, or empties it.
    Write,
    /// Creates the file, or adds to its end.
    Append,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FileReceipt {
    pub control_id: &'static str,
    pub root_id: String,
    pub relative_path: String,
    pub operation: FileOperation,
    /// `<device>:<inode>` of the open file.
    pub opened_object_id: String,
}

/// Use `file`, and never open its path again.
pub struct Opened {
    pub file: File,
    pub receipt: FileReceipt,
    pub permit: Permit,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Stopped(#[from] Stop),
    /// It is allowed, and the system refuses. A kernel without `openat2` ends here.
    #[error("cannot open the file: {0}")]
    Io(#[from] io::Error),
}

impl Gate {
    /// Opens a regular file beneath `root`, a folder written as in a manifest, through no link.
    pub async fn open(
        &self,
        root: &FilePath,
        relative_path: &str,
        operation: FileOperation,
    ) -> Result<Opened, OpenError> {
        let keeper = self.keeper().await?;
        let tool = if operation == FileOperation::Read { Tool::Read } else { Tool::Write };
        let deny = async |why| {
            let reason = format_args!("`{relative_path:.200}` beneath {root} {why}");
            OpenError::from(keeper.record(&tool, Denial::new("targets", reason)).await)
        };
        let Some(folder) = keeper.mandate.locate(root, &keeper.project_root) else {
            return Err(deny("is no place on this host").await);
        };
        let relative = Path::new(relative_path);
        if !relative.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir)) {
            return Err(deny("is absolute or holds `..`").await);
        }
        let arguments = Object::from([("path", folder.join(relative).to_string_lossy().into())]);
        let permit = keeper.admit_or_record(&tool, &arguments).await?;

        let file = match open_beneath(&folder, relative, operation) {
            Err(Errno::LOOP | Errno::XDEV) => return Err(deny("leads through a link").await),
            opened => opened.map_err(io::Error::from)?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.nlink() > 1 {
            return Err(deny("is not a regular file with one name").await);
        }
        let mut flags = OFlags::empty();
        match operation {
            FileOperation::Read => {}
            // Only now that it is known which file this is.
            FileOperation::Write => file.set_len(0)?,
            FileOperation::Append => flags = OFlags::APPEND,
        }
        fcntl_setfl(&file, flags).map_err(io::Error::from)?;
        let receipt = FileReceipt {
            control_id: CONTROL_ID,
            root_id: root.to_string(),
            relative_path: relative_path.into(),
            operation,
            opened_object_id: format!("{}:{}", metadata.dev(), metadata.ino()),
        };
        Ok(Opened { file, receipt, permit })
    }
}

/// Does not wait, in case a pipe is there.
fn open_beneath(folder: &Path, relative: &Path, operation: FileOperation) -> Result<File, Errno> {
    let pin = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = openat2(CWD, folder, pin, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let (access, mode) = match operation {
        FileOperation::Read => (OFlags::RDONLY, Mode::empty()),
        _ => (OFlags::WRONLY | OFlags::CREATE, Mode::from_raw_mode(0o666)),
    };
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    openat2(folder, relative, flags, mode, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
        .map(File::from)
}
