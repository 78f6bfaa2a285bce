//! `skillkey sign`.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use serde_json::json;

use super::check::SkillArgs;
use super::{Failure, Output};
use crate::manifest::{ManifestHash, Signature};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    skill: SkillArgs,
    /// An SSH private key, or the public key of one that ssh-agent holds
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
}

pub fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let skill = args.skill.load_unsigned()?;
    let armour = ssh_keygen(&args.key, &skill.hash)?;
    let signature = Signature::verify(&armour, &skill.manifest, &skill.files)
        .map_err(|error| Failure::refused("invalid_signature", error))?;
    let file = skill.signature_path.display();
    replace(&skill.signature_path, &signature.to_file(&skill.manifest, &skill.files)).map_err(
        |error| Failure::refused("signing_failed", format_args!("cannot write {file}: {error}")),
    )?;

    let report = json!({
        "skill_id": skill.id,
        "manifest_hash": skill.hash,
        "signer": signature.signer,
        "file": file.to_string(),
    });
    output.report(&report, |page| {
        page.line(format_args!("Signed {} in {file}", skill.id));
        page.field("manifest hash", &skill.hash);
        page.field("signer", &signature.signer);
    })?;
    Ok(ExitCode::SUCCESS)
}

/// As git does, this leaves passphrases, agents and hardware keys to OpenSSH, and never sees the key.
fn ssh_keygen(key: &Path, hash: &ManifestHash) -> Result<String, Failure> {
    let sign = || {
        let (message, mut sender) = io::pipe()?;
        sender.write_all(hash.as_str().as_bytes())?;
        drop(sender);
        let mut command = Command::new("ssh-keygen");
        command.args(["-q", "-Y", "sign", "-n", Signature::NAMESPACE, "-f"]).arg(key);
        command.stdin(message).stderr(Stdio::inherit()).output()
    };
    match sign() {
        Ok(signed) if signed.status.success() => Ok(String::from_utf8_lossy(&signed.stdout).into()),
        Ok(_) => Err(Failure::refused(
            "signing_failed",
            format_args!("ssh-keygen could not sign with {}", key.display()),
        )),
        Err(error) => Err(Failure::unavailable(
            "ssh_keygen_missing",
            format_args!("cannot start ssh-keygen, which comes with OpenSSH's client: {error}"),
        )),
    }
}

/// Renames into place, so that a link of that name leads nowhere and a failure loses nothing.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
