use std::fs;
use std::process::Command;

use super::ssh_key;
use crate::check::Skills;

const SIGNATURE: &str = "tracker/permissions.yaml.sig";

/// The skill `tracker`, signed with `key`.
fn signed(kind: &[&str]) -> Skills {
    let skills = Skills::new();
    skills.write("tracker/run.py", "print(1)");
    let public = ssh_key(&skills.path("key"), kind);
    skills.write("allowed", format!("acme {public}"));
    skills.json(&["sign", "tracker", "--key", "key"], 0);
    skills
}

fn shell(skills: &Skills, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env("HASH", skills.hash().as_str().unwrap());
    let output = command.current_dir(skills.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn ssh_keygen_interoperates_both_ways() {
    let kinds: [&[&str]; 4] =
        [&["-ted25519"], &["-tecdsa"], &["-tecdsa", "-b384"], &["-trsa", "-b2048"]];
    for skills in kinds.map(signed) {
        let verify = "printf %s $HASH | ssh-keygen -Y verify -f allowed -I acme -n skillkey -s";
        let verdict = shell(&skills, &format!("{verify} {SIGNATURE}"));
        for print in ["printf %s", "echo"] {
            shell(
                &skills,
                &format!("{print} $HASH | ssh-keygen -Y sign -n skillkey -f key > {SIGNATURE}"),
            );
            let signer = skills.report(&["tracker"], 0)["signer"].take();
            assert!(verdict.trim_end().ends_with(signer.as_str().unwrap()), "{verdict}");
        }
    }
}

#[test]
fn what_changed_after_signing_is_named() {
    let skills = signed(&["-ted25519"]);
    let saved = fs::read_to_string(skills.path(SIGNATURE)).unwrap();
    skills.write(SIGNATURE, format!("\u{feff}{}", saved.replace('\n', "\r\n")));
    skills.write("tracker/permissions.yaml", "# Only the layout differs.\ntools:\n  - a\n");
    skills.hash();

    skills.write("tracker/permissions.yaml", "tools: [a, b]");
    skills.write("tracker/new.py", "");
    skills.write("tracker/run.py", "print(2)");
    fs::remove_file(skills.path("tracker/SKILL.md")).unwrap();
    let named = "the manifest was changed, `SKILL.md` was removed, `new.py` was added, `run.py` was changed";
    assert!(skills.errors().contains(named), "{}", skills.errors());

    skills.json(&["sign", "tracker", "--key", "key"], 0);
    assert!(skills.report(&["tracker"], 0)["signer"].is_string());
}

#[test]
fn the_listing_after_a_signature_is_not_trusted() {
    let skills = signed(&["-ted25519"]);
    let before = fs::read_to_string(skills.path(SIGNATURE)).unwrap();
    skills.write("tracker/run.py", "print(2)");
    skills.json(&["sign", "tracker", "--key", "key"], 0);
    let after = fs::read_to_string(skills.path(SIGNATURE)).unwrap();
    let (armour, listing) = (before.split_once('{').unwrap().0, after.split_once('{').unwrap().1);
    skills.write(SIGNATURE, format!("{armour}{{{listing}"));
    assert!(skills.errors().contains("does not hold for this manifest hash"));
}

#[test]
fn a_bad_signature_is_refused_with_its_cause() {
    let skills = signed(&["-ted25519"]);
    ssh_key(&skills.path("weak"), &["-trsa", "-b1024"]);
    for (make, expected) in [
        ("echo $HASH | ssh-keygen -Y sign -n git -f key", "was made for `git`"),
        ("echo other | ssh-keygen -Y sign -n skillkey -f key", "does not hold"),
        ("echo $HASH | ssh-keygen -Y sign -n skillkey -f weak", "weak or unsupported"),
        ("echo $HASH | ssh-keygen -Y sign -n skillkey -f key | sed 3d", "not an SSH signature"),
        ("true", "not an SSH signature"),
    ] {
        fs::remove_file(skills.path(SIGNATURE)).unwrap();
        shell(&skills, &format!("{make} > {SIGNATURE}"));
        assert!(skills.errors().contains(expected), "{make}: {}", skills.errors());
    }
}

#[test]
fn a_failed_signing_keeps_the_earlier_signature() {
    let skills = signed(&["-ted25519"]);
    assert_eq!(skills.json(&["sign", "tracker", "--key", "absent"], 1)["code"], "signing_failed");
    assert!(skills.report(&["tracker"], 0)["signer"].is_string());
}

#[test]
fn an_operators_manifest_is_signed_beside_itself() {
    let skills = signed(&["-ted25519"]);
    for manifest in ["ours.yaml", "tracker/ours.yaml"] {
        skills.write(manifest, "tools: [b]");
        assert!(skills.report(&["tracker", "--manifest", manifest], 0)["signer"].is_null());
        skills.json(&["sign", "tracker", "--manifest", manifest, "--key", "key"], 0);
        assert!(skills.report(&["tracker", "--manifest", manifest], 0)["signer"].is_string());
    }
}

#[test]
fn a_signature_that_a_renamed_manifest_left_behind_is_refused() {
    let skills = signed(&["-ted25519"]);
    let rename = |from, to| fs::rename(skills.path(from), skills.path(to)).unwrap();
    rename("tracker/permissions.yaml", "tracker/permissions.yml");
    assert_eq!(skills.report(&["tracker"], 1)["errors"][0]["file"], SIGNATURE);
    rename(SIGNATURE, "tracker/permissions.yml.sig");
    assert!(skills.report(&["tracker"], 0)["signer"].is_string());
}
