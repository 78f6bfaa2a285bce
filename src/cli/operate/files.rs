//! The files in the broker's folder, which only their owner may read.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::Mode;

use crate::cli::Failure;
use crate::config::Config;
use crate::secret::{Secret, read_secret};
use crate::text::shell_word;

pub const CONFIG: &str = "skillkey.toml";
pub const RULES: &str = "rules.toml";
pub const DATABASE: &str = "skillkey.db";
pub const SIGNING_KEY: &str = "ledger.key";
pub const SECRET_ID: &str = "vault-secret-id";
pub const ENV: &str = "env";

pub fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::usage(format_args!("cannot write {}: {error}", path.display()))
}

/// For the files that libraries and child processes create.
pub fn make_new_ones_private() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

pub fn make_folder(folder: &Path) -> Result<(), Failure> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(cannot_write(folder))
}

/// Replaces the file whole or not at all, and durably. A temporary file's mode is 0600.
pub fn write_private(path: &Path, content: &Secret) -> Result<(), Failure> {
    let write = || {
        let folder = path.parent().unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.expose().as_bytes())?;
        file.persist(path)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().map_err(cannot_write(path))
}

pub fn write_env(
    folder: &Path,
    config: &Config,
    admin: &Secret,
    more: &[(&str, &str)],
) -> Result<(), Failure> {
    let address = config.address();
    let variables = [("SKILLKEY_ADDR", address.as_str()), ("SKILLKEY_TOKEN", admin.expose())];
    let line =
        |(name, value): &(&str, &str)| format!("export {name}={}\n", shell_word(value, "_-.:/[]"));
    write_private(
        &folder.join(ENV),
        &String::from_iter(variables.iter().chain(more).map(line)).into(),
    )
}

pub fn admin_key_in_env(folder: &Path) -> Option<Secret> {
    let env = read_secret(&folder.join(ENV)).ok()?;
    let token =
        env.expose().lines().find_map(|line| line.strip_prefix("export SKILLKEY_TOKEN="))?;
    Some(token.trim().to_owned().into())
}
