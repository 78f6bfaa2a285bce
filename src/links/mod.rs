//! Symlinks and hard links on this machine, as the sandbox and the tool gate must both see them.

mod aliases;
mod trail;
mod tree;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use aliases::{Store, linked_below, names_behind};
pub use trail::{Trail, walk};

/// What a file is under any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }

    pub fn of(metadata: &fs::Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    /// The inode, if it is a file that has another name too.
    pub fn if_linked(metadata: &fs::Metadata) -> Option<Self> {
        (metadata.is_file() && metadata.nlink() > 1).then(|| Self::of(metadata))
    }
}
