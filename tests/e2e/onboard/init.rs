use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::check::Skills;

const SCRIPT: &str = "get('https://api.acme.example', os.environ['ACME_KEY'])";

#[test]
fn a_draft_passes_check_and_nothing_is_run() {
    let skills = Skills::new();
    skills.write(
        "My Skill/skill.md",
        "---\nname: other\nhooks: {Stop: touch ran}\n---\n!`touch ran`",
    );
    skills.write("My Skill/a.sh", "#!/bin/sh\ntouch ran\n");
    skills.write("My Skill/b.py", SCRIPT);
    let report = skills.json(&["init", "My Skill"], 0);

    let secret = json!({"env": "ACME_KEY", "path": "secret/data/skills/my-skill/ACME_KEY", "field": "value"});
    assert_eq!(report["secrets"], json!([secret]));
    assert_eq!(report["next"][1], "skillkey add 'My Skill'");
    assert_eq!(report["warnings"].to_string().matches("outside the sandbox").count(), 2);
    assert_eq!(skills.report(&["My Skill"], 0)["needs_review"], false);
    assert!(!skills.path("ran").exists() && !skills.path("My Skill/ran").exists());
}

#[test]
fn no_file_is_ever_overwritten() {
    let skills = Skills::new();
    skills.write("json/permissions.json", "{}");
    skills.write("link/SKILL.md", "");
    symlink("../target", skills.path("link/permissions.yaml")).unwrap();
    skills.write("new/a.py", SCRIPT);

    let reports = skills.json(&["init", "tracker", "json", "link", "new"], 1);
    for report in &reports.as_array().unwrap()[..3] {
        assert_eq!(report["errors"][0]["message"], "it exists, and was left as it is");
    }
    assert_eq!(reports[3]["file"], "new/permissions.yaml");
    skills.json(&["init", "new", "--manifest", "tracker/permissions.yaml"], 1);
    assert_eq!(fs::read(skills.path("tracker/permissions.yaml")).unwrap(), b"tools: [a]\n");
    assert!(!skills.path("target").exists() && !skills.path("json/permissions.yaml").exists());
}

#[test]
fn the_operator_can_keep_the_draft_elsewhere() {
    let skills = Skills::new();
    let arguments = ["tracker", "--id", "ours", "--manifest", "ours.yaml"];
    let report = skills.json(&[&["init"], &arguments[..]].concat(), 0);
    assert_eq!(report["next"][0], format!("skillkey add {}", arguments.join(" ")));
    assert_eq!(skills.report(&arguments, 0)["manifest"], json!({}));
}

#[test]
fn a_folder_that_is_no_package_gets_no_draft() {
    let skills = Skills::new();
    skills.write("linked/SKILL.md", "");
    symlink("../tracker/SKILL.md", skills.path("linked/a.py")).unwrap();
    let reports = skills.json(&["init", "linked", "absent"], 1);
    assert_eq!(reports[0]["errors"][0]["file"], "linked/a.py");
    assert!(!skills.path("linked/permissions.yaml").exists() && !skills.path("absent").exists());
}

#[test]
fn names_from_the_skill_stay_words_in_the_next_commands() {
    let skills = Skills::new();
    let name = "a'; touch ran; $(touch ran) '.py";
    skills.write(format!("it's/{name}"), "");
    let run = skills.json(&["init", "it's"], 0)["next"][1].take();
    let script = format!("skillkey() {{ printf '%s\\n' \"$@\"; }}; {}", run.as_str().unwrap());
    let output = Command::new("sh").args(["-c", &script]).current_dir(skills.path("")).output();
    let words = format!("run\nit's\n--\npython3\n$SKILL_DIR/{name}\n");
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), words);
}

#[test]
fn an_inline_command_is_flagged_though_it_starts_on_the_next_line() {
    let skills = Skills::new();
    skills.write("split/SKILL.md", "---\nname: split\n---\nStatus: !`\ngit status`\n");
    let warning = skills.json(&["init", "split"], 0)["warnings"][0].take();
    assert_eq!(warning["line"], 4);
    assert!(warning.to_string().contains("an inline `!` command"));
}

#[test]
fn a_pointer_to_the_schema_is_accepted_and_not_hashed() {
    let skills = Skills::new();
    let hash = skills.hash();
    fs::remove_file(skills.path("tracker/permissions.yaml")).unwrap();
    skills.write("tracker/permissions.json", r#"{"$schema": "./schema.json", "tools": ["a"]}"#);
    assert_eq!(skills.hash(), hash);
}
