//! `shell: false`.

use super::case::{SHELL, as_each_user};
use crate::support::Run;

#[test]
fn only_listed_programs_start_and_each_refusal_is_explained() {
    as_each_user(|case| {
        let skill = case.skill("binaries: [python3, cat]");
        let run = skill.passes("kernel", &["only_listed"]);
        let run = run.says("binaries: [cat, python3, id]").says("shell: true");
        run.says("binaries: [cat, python3, /tmp/cat]");
        assert!(skill.blocked().contains("/bin/id"));
        skill.run(&["id"]).exits(125).says("binaries: [cat, python3, id]");
    });
}

#[test]
fn with_none_listed_the_command_alone_starts() {
    as_each_user(|case| {
        let skill = case.skill("shell: false");
        skill.run(&["env", "env"]).exits(0).says("SKILL_DIR=");
        let refused = skill.run(&["env", "id"]).exits(126).says("binaries: [env, id]");
        assert_eq!(refused.stderr.matches("blocked program").count(), 1);
        skill.run(&["$SKILL_DIR/hello.py"]).exits(0).says("hello from a script");
        skill.run(&["no-such-program"]).exits(125).says("no-such-program");
    });
}

#[test]
fn a_script_starts_only_if_its_interpreter_may() {
    as_each_user(|case| {
        let script = ["$SKILL_DIR/hello.py"];
        case.skill("binaries: [python3]").run(&script).exits(0).says("hello from a script");
        case.skill("binaries: [cat]").run(&script).exits(125).says("binaries");
    });
}

#[test]
fn no_shell_starts_even_as_the_command_or_when_listed() {
    as_each_user(|case| {
        case.on_host("ln -s /bin/bash tool");
        let files = "files: {read: ['${WORKSPACE}']}\n";
        for binaries in ["", "binaries: [$HOME/work/tool]"] {
            let skill = case.skill(&format!("{files}{binaries}"));
            for shell in ["sh", "bash", "/bin/sh", "./tool", "$SKILL_DIR/hello.sh"] {
                skill.run(&[shell]).exits(125).says("shell: true");
            }
        }
        case.skill(SHELL).run(&["$SKILL_DIR/hello.sh"]).exits(0).says("hello from a shell script");
    });
}

#[test]
fn check_refuses_a_shell_in_binaries() {
    as_each_user(|case| {
        let skill = case.skill(SHELL);
        let check = |manifest: String| {
            std::fs::write(skill.dir.join("permissions.yaml"), manifest).unwrap();
            case.command(case.binary()).arg("check").arg(&skill.dir).run()
        };
        for shell in ["sh", "/bin/bash", "ksh93"] {
            assert_ne!(check(format!("binaries: [jq, {shell}]")).says("is a shell").status, 0);
            check(format!("{SHELL}binaries: [{shell}]")).exits(0);
        }
        check("binaries: [ssh, shasum]".to_owned()).exits(0);
    });
}
