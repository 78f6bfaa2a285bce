//! From a stranger's folder to an approved skill: drafts, signatures, review and the operator's rules.

mod init;
mod signing;

use std::path::Path;
use std::process::Command;

/// Makes an SSH key with `ssh-keygen`, and returns the line of its public half.
fn ssh_key(path: &Path, kind: &[&str]) -> String {
    let made =
        Command::new("ssh-keygen").args(["-q", "-N", "", "-f"]).arg(path).args(kind).status();
    assert!(made.unwrap().success());
    std::fs::read_to_string(path.with_extension("pub")).unwrap().trim().to_owned()
}
