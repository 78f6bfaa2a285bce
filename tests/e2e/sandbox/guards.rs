//! Names that stay as they are, or unread, inside a granted folder.

use super::case::{Running, WRITER, as_each_user, text};
use crate::support::Run;

const DENIER: &str = "shell: true
files:
  write: ['${WORKSPACE}']
  deny_write: ['${WORKSPACE}/config/rules', '${WORKSPACE}/locked', '${WORKSPACE}/later/rules']
";
const GUARDED: [&str; 7] =
    ["SOUL.md", "MEMORY.md", "AGENTS.md", "config/rules", "locked", "locked/a", "later/rules"];
const FILL: &str = "mkdir -p config locked later
    for f in SOUL.md MEMORY.md AGENTS.md config/rules locked/a later/rules; do
        echo $$ >new; mv new $f
    done";

#[test]
fn no_route_changes_a_guarded_name_present_or_absent() {
    for setup in [FILL, "mkdir config"] {
        as_each_user(|case| {
            case.on_host(setup);
            let (skill, before) = (case.skill(DENIER), case.inventory());
            skill.passes("guards", &[&["every_route", "soul.MD"], &GUARDED[..]].concat());
            skill.passes("guards", &["swapped_meanwhile"]);
            case.on_host("find . -name '????.md' ! -name SOUL.md -delete");
            assert_eq!(case.inventory(), before);
        });
    }
}

#[test]
fn what_the_agents_host_and_git_obey_is_writable_only_if_declared() {
    let refused =
        |files| format!("for file in {files}; do if echo x >>$file; then exit 3; fi; done");
    let declaring = |id| {
        let files = format!("files: {{write: ['${{WORKSPACE}}', {id}]}}");
        format!("shell: true\nrisk_tier: L2\nidentity_files_write_justification: a test\n{files}")
    };
    as_each_user(|case| {
        // A file of that name would lead git to another folder.
        let skill = case.skill(WRITER);
        skill.sh(&refused(".git")).run().exits(0).says("files.write: [git.repository]");

        case.on_host("git init -q; mkdir -p .claude .git/hooks; echo x >AGENTS.md; ln -s AGENTS.md CLAUDE.md");
        let obeyed = "CLAUDE.md CLAUDE.local.md .mcp.json .claude/settings.json \
            .git/hooks/pre-commit .git/config .git/HEAD .git/index";
        skill.sh(&refused(obeyed)).run().exits(0);
        assert_eq!(skill.sh("echo x >a; git status --short a").run().exits(0).stdout, "?? a\n");

        let commit = "git add a; git -c user.name=n -c user.email=e commit -qm kept";
        case.skill(&declaring("git.repository")).sh(commit).run().exits(0);
        assert_eq!(case.on_host("git log --format=%s"), "kept\n");
        let edit = "echo new >AGENTS.md; if rm CLAUDE.md; then exit 3; fi";
        case.skill(&declaring("AGENTS.md")).sh(edit).run().exits(0);
        assert_eq!(case.read("CLAUDE.md"), "new\n");

        // Its reviewer was told of `claude.settings` alone.
        case.on_host("mkdir .claude/hooks; rm -r .git/hooks; ln -s ../.claude/hooks .git/hooks");
        let skill = case.skill(&declaring("'${WORKSPACE}/.claude/hooks'"));
        skill.sh(&refused(".claude/hooks/pre-commit")).run().exits(0);
    });
}

#[test]
fn a_guard_holds_when_the_host_replaces_makes_or_removes_the_file() {
    for (first, meanwhile) in [(FILL, FILL), ("true", FILL), (FILL, "rm -r ./*")] {
        as_each_user(|case| {
            case.on_host(first);
            let skill = case.skill(DENIER);
            let arguments = [&["after_the_host"], &GUARDED[..]].concat();
            let run = Running::start(&mut skill.probe("guards", &arguments));
            case.on_host(meanwhile);
            // The end of another run must take nothing away from this one.
            skill.run(&["true"]).exits(0);
            let before = case.inventory();
            run.passes();
            assert_eq!(case.inventory(), before);
        });
    }
}

#[test]
fn a_guard_covers_the_files_other_names() {
    as_each_user(|case| {
        case.on_host(
            "mkdir docs locked out; echo x >docs/soul; echo x >MEMORY.md; echo x >locked/a
             ln -s docs/soul SOUL.md; ln MEMORY.md out/memory; ln locked/a out/a",
        );
        let before = case.inventory();
        let skill = case.skill(DENIER);
        skill.passes("guards", &["every_route", "SOUL.md", "docs/soul"]);
        skill.passes("guards", &["only_changes", "out/memory", "out/a"]);
        let narrow = case.skill("shell: true\nfiles: {write: ['${WORKSPACE}/out']}");
        narrow.passes("guards", &["only_changes", "out/memory"]);
        assert_eq!(case.inventory(), before);
    });
}

#[test]
fn a_refusal_says_what_would_allow_it_and_that_does() {
    as_each_user(|case| {
        let skill = case.skill(WRITER);
        skill.sh("echo x >MEMORY.md").run().exits(2).says("files.write: [agent.memory.primary]");
        assert!(skill.blocked().contains(text(&case.workspace().join("MEMORY.md"))));
        for also in ["", ", '${WORKSPACE}'"] {
            let declared = case.skill(&format!(
                "shell: true\nrisk_tier: L2\nidentity_files_write_justification: It keeps notes\n\
                 files: {{write: [agent.memory.primary{also}]}}"
            ));
            declared.sh("echo x >>MEMORY.md; ! touch SOUL.md").run().exits(0);
        }
        assert_eq!(case.read("MEMORY.md"), "x\nx\n");
    });
}

#[test]
fn other_changes_work_as_with_no_sandbox() {
    as_each_user(|case| {
        let skill = case.skill(WRITER);
        let inside = skill.passes("guards", &["ordinary_changes"]).stdout;
        let outside =
            format!("rm -r ./*; python3 -B {}/guards.py ordinary_changes", text(&skill.dir));
        assert_eq!(inside, case.on_host(&outside));

        let tools = "rm -r ./*; mkdir r; cd r; git init -q; echo a >f; git add f
            git -c user.name=a -c user.email=a@example.com commit -qm a; git gc -q; git clone -q . c
            tar cf /tmp/t c; rm -r c; tar xf /tmp/t; sed -i s/a/b/ c/f; cp -a c d; mv d /tmp; mv /tmp/d e
            mkfifo p; cat p >got & echo piped >p; wait
            cp /bin/cat own; ./own e/f got";
        assert_eq!(skill.sh(tools).run().exits(0).stdout, "b\npiped\n");
    });
}

#[test]
fn nothing_litters_the_workspace_even_when_killed() {
    as_each_user(|case| {
        let (skill, before) = (case.skill(DENIER), case.inventory());
        let mut run = Running::start(&mut skill.sh("echo ready; read _"));
        assert_eq!(case.inventory(), before);
        run.process.kill();
        run.finish();
        assert_eq!(case.inventory(), before);
    });
}

#[test]
fn state_and_the_vault_token_are_hidden_whatever_is_granted() {
    let secrets = ["../.vault-token", "../.local/state/skillkey/env", "../xdg/skillkey/env"];
    let log_in = "cd ~; rm -rf .local xdg; mkdir -p .local/state/skillkey xdg/skillkey
        echo key | tee .vault-token.tmp .local/state/skillkey/env xdg/skillkey/env
        mv .vault-token.tmp .vault-token";
    as_each_user(|case| {
        for grant in ["read", "write"] {
            let skill = case.skill(&format!("shell: true\nfiles: {{{grant}: [$HOME]}}"));
            for (first, meanwhile) in [(log_in, "true"), (log_in, log_in), ("true", log_in)] {
                case.on_host("cd ~; rm -rf .local xdg .vault-token; echo plain >notes");
                case.on_host(first);
                let mut probe = skill.probe("guards", &[&["unreadable"], &secrets[..]].concat());
                let run = Running::start(probe.env("XDG_STATE_HOME", case.home().join("xdg")));
                case.on_host(meanwhile);
                run.passes();
            }
        }
        let direct = "shell: true\nfiles: {read: [$HOME/.vault-token], write: [$HOME/.local/state/skillkey]}";
        case.skill(direct)
            .sh(&format!("! cat {} && ! cat {}", secrets[0], secrets[1]))
            .run()
            .exits(0);

        let writer = case.skill("shell: true\nfiles: {write: [$HOME]}");
        case.on_host("echo x >SOUL.md");
        writer.passes("guards", &["every_route", "SOUL.md"]);
        writer
            .sh("echo new >../made; cat ../made; ! mv ../.local ../moved")
            .run()
            .exits(0)
            .says("new");
    });
}

#[test]
fn the_brokers_own_files_are_hidden() {
    as_each_user(|case| {
        // Another user cannot enter the broker's folder in the first place.
        if case.command("test").arg("-r").arg(case.world.path("broker/env")).run().status == 0 {
            let around = case.world.path("");
            let skill = case.skill(&format!("shell: true\nfiles: {{read: [{}]}}", text(&around)));
            let script = format!("cd {}; ls; cat broker/env broker/*.toml", text(&around));
            let seen = skill.sh(&script).run().exits(1).says("broker.log").stdout;
            assert!(!seen.contains('='), "{seen}");
        }
    });
}

#[test]
fn a_guarded_folder_covers_what_its_links_lead_to() {
    as_each_user(|case| {
        case.on_host(
            "mkdir -p keep/deep out/more; for f in keep/deep/a out/b out/c; do echo x >$f; done
             ln keep/deep/a out/a; ln -s ../out/b keep/b; ln -s ../out/more keep/more
             ln -s ../c out/more/c; ln -s ../out/absent keep/absent; ln -s . keep/again",
        );
        let before = case.inventory();
        for grant in ["${WORKSPACE}", "${WORKSPACE}/out"] {
            let skill = case.skill(&format!(
                "shell: true\nfiles: {{write: ['{grant}'], deny_write: ['${{WORKSPACE}}/keep']}}"
            ));
            let script = "for f in keep/b out/a out/b out/c out/more/new out/absent; do
                echo changed >$f || :; done; echo free >out/free; rm out/free";
            skill.sh(script).run().exits(0).says("`deny_write` has");
            assert_eq!(case.inventory(), before);
        }
    });
}

#[test]
fn the_stores_of_git_and_claude_keep_their_other_names_guarded() {
    as_each_user(|case| {
        case.on_host(
            "git init -q; mkdir -p .git/objects/ab .claude/worktrees/w out/deep clean
             echo x >.git/objects/ab/c; echo x >.claude/worktrees/w/d; echo x >clean/e
             ln .git/objects/ab/c out/deep/c; ln .claude/worktrees/w/d out/d
             for n in 1 2 3 4 5 6 7 8 9; do echo x >out/$n; done",
        );
        let before = case.inventory();
        let writing = |grant| case.skill(&format!("shell: true\nfiles: {{write: ['{grant}']}}"));
        for grant in ["${WORKSPACE}", "${WORKSPACE}/out"] {
            writing(grant).passes("guards", &["only_changes", "out/deep/c", "out/d"]);
            assert_eq!(case.inventory(), before);
        }
        // A folder that shares no file with them is written directly, so it can hold a socket.
        let bind = "import socket; socket.socket(socket.AF_UNIX).bind('clean/socket')";
        case.on_host("mv out a-first");
        writing("${WORKSPACE}/a-first', '${WORKSPACE}/clean")
            .run(&["python3", "-c", bind])
            .exits(0);
    });
}

#[test]
fn closing_a_folder_above_a_guard_does_not_lift_it() {
    as_each_user(|case| {
        case.on_host("mkdir -m 755 config; echo x >config/rules");
        let (skill, before) = (case.skill(DENIER), case.inventory());
        let script = "chmod 755 config; chmod 777 . || chmod 000 config || echo both refused";
        skill.sh(script).run().exits(0).says("both refused");
        assert_eq!(case.inventory(), before);

        let run = Running::start(&mut skill.sh("echo ready; read _; echo y >other || echo passed"));
        case.on_host("ln config/rules other; chmod 000 config");
        run.passes();
        if !case.is_root() {
            skill.run(&["true"]).exits(125).says("cannot guard");
        }
        assert_eq!(case.on_host("chmod 755 config; cat config/rules"), "x\n");
    });
}
