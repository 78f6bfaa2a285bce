//! What the supervisor asks of a sandbox.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::home::user_homes;
use crate::manifest::{Manifest, Rules};
use crate::secret::Secret;
use crate::text::Invalid;

pub struct Spec<'a> {
    pub manifest: &'a Manifest,
    pub workspace: &'a Workspace,
    pub rules: &'a Rules,
    /// Runs with the same key share a private home. It must be one file name.
    pub home_key: &'a str,
    /// Host paths that no grant reveals, beside the user's state folder and Vault token.
    pub hidden: &'a [PathBuf],
    pub command: &'a [OsString],
    pub limits: Limits,
    /// Set on top of the manifest's `env`, `PATH`, `HOME`, `SKILL_DIR`, `WORKSPACE`,
    /// `SKILLKEY_SECRETS_DIR` and the caller's language, time zone and terminal type.
    pub env: Vec<(String, Secret)>,
    /// Read-only files in memory, by absolute path. Each takes the place of what is there; one
    /// that is new to a folder of the host's (a CA bundle of another distribution) is left out.
    pub files: Vec<(PathBuf, Secret)>,
    /// The same, for what is neither secret nor text.
    pub public_files: Vec<(PathBuf, Vec<u8>)>,
    /// Any local address and any port but 0 can be bound.
    pub tcp: Vec<SocketAddr>,
    pub udp: Vec<SocketAddr>,
}

/// The folder that a command starts in, and that `${WORKSPACE}` stands for.
#[derive(Clone, Debug)]
pub struct Workspace(PathBuf);

impl Workspace {
    /// Takes the given folder, or else the current one unless that would be far too much.
    pub fn choose(given: Option<&Path>) -> Result<Self, Error> {
        let named = given.unwrap_or(Path::new("."));
        let path = fs::canonicalize(named.join(".")).map_err(|error| {
            let cause = format!("cannot use {} as the workspace: {error}", named.display());
            Error::new(cause, "give an existing folder with --workspace")
        })?;
        let holds_home = user_homes().any(|home| home.starts_with(&path));
        if given.is_none() && (holds_home || path.parent().is_none()) {
            return Err(Error::new(
                format!("{} holds your whole home, so it is no default workspace", path.display()),
                "change to a project's folder, or name one with --workspace",
            ));
        }
        Ok(Self(path))
    }

    /// Absolute and free of symlinks. It is the same inside the sandbox.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Limits {
    /// Kill the run after this long, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
    /// Memory for all of the run's processes and its /tmp, such as 512M or 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_memory: Option<u64>,
    /// Processes and threads that the run may have at once
    #[arg(long, value_name = "COUNT")]
    pub max_processes: Option<NonZeroU32>,
}

fn parse_size(text: &str) -> Result<u64, Invalid> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = unit.and_then(|unit| number.trim().parse::<u64>().ok()?.checked_mul(unit));
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| {
        Invalid("give a whole number above zero and K, M or G, as in 512M".to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_needs_a_unit_and_must_fit() {
        for text in ["512M", "512m", "512MB", "512 MiB", "524288K"] {
            assert_eq!(parse_size(text), Ok(512 << 20), "{text}");
        }
        for text in ["512", "0M", "-1G", "1.5G", "M", "1T", "99999999999999G", ""] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
