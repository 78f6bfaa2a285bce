//! The operator's bans on paths, judged where the symbolic links are.

use std::path::Path;

use crate::links::Trail;
use crate::manifest::{Manifest, Rules};
use crate::text::Invalid;

pub fn check(rules: &Rules, manifest: &Manifest, workspace: &Path) -> Result<(), Invalid> {
    rules.check_bans(manifest, workspace, |path| Trail::of(path).end)
}
