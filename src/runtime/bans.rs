//! The operator's bans on paths, judged where the symbolic links are.

use std::path::{Path, PathBuf};

use crate::manifest::{Manifest, Rules};
use crate::text::Invalid;

pub fn check(rules: &Rules, manifest: &Manifest, workspace: &Path) -> Result<(), Invalid> {
    rules.check_bans(manifest, workspace, real_path)
}

/// Follows links as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let through = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}
