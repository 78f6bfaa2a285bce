//! Shell completions and manual pages.

use std::fs;
use std::process::Command;

use crate::support::{BINARY, Run};

#[test]
fn bash_completes_commands_and_their_options() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _skillkey skillkey "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Command::new("bash").args(["-c", &script, BINARY]).run().exits(0).stdout
    };
    assert_eq!(complete("skillkey revok"), "revoke\n");
    assert_eq!(complete("skillkey ledger verify --k"), "--key\n");
}

#[test]
fn every_command_has_a_manual_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    Command::new(BINARY).args(["man", "--dir"]).arg(&pages).run().exits(0);
    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("skillkey-ledger-verify.1").contains(r"\-\-key"));
    let main = Command::new(BINARY).arg("man").run().exits(0).stdout;
    assert!(main.contains(r"skillkey\-revoke(1)") && main.contains(".TH skillkey 1"));
}
