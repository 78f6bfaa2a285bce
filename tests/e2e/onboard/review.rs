use std::fs;

use serde_json::json;

use crate::support::{Run, World, text};

fn bound(id: &str, host: &str) -> String {
    format!(
        "network: {{allow: [{host}]}}\ncredentials:\n  secrets:\n    \
         - {{path: secret/data/skills/{id}/api, field: key, env: KEY, hosts: [{host}]}}\n"
    )
}

#[test]
fn the_page_shows_what_is_asked_and_what_changed() {
    let (world, id) = (World::shared(), "page");
    let old = world.skill(id, &bound(id, "a.example"), &[("run.py", "1"), ("gone.py", "")]);
    fs::remove_file(old.dir.join("gone.py")).unwrap();
    let files = [("run.py", "2"), ("new.py", "")];
    let new = world.submit(&world.write_skill(id, &bound(id, "b.example"), &files));

    let page = world.run(["review", id, &new.hash, "--dir", "skills/page"]).exits(0).stdout;
    let manual = include_str!("../../../docs/review.md");
    let (shown, _) = manual.split_once("\nIt may:\n").unwrap().1.split_once("```").unwrap();
    let ours = page.split_once("\nIt may:\n").unwrap().1;
    assert_eq!(ours.replace(&old.hash[..12], "5be3c07f21d4"), shown.replace("tracker", id));

    let policies = world.json(["review", id, &new.hash])["policies"].take();
    let reviewer = world.key("page-reviewer", &["reviewer"]);
    world.run(["approve", id, &new.hash]).exits(1).says("elevated_review_required");
    let approved = world.run_as(&reviewer, &["approve", id, &new.hash]).exits(0);
    assert!(approved.stderr.contains("WIDENED") && approved.stdout.starts_with("Approved"));
    let role = text(&world.json(["review", id, &new.hash])["approval"]["name"]);
    let in_vault = [role.clone(), format!("{role}_1")].map(|name| {
        world.vault.get(&format!("sys/policies/acl/{name}")).ok()["data"]["policy"].take()
    });
    assert_eq!(policies, json!(in_vault));
}

#[test]
fn a_secret_dropped_for_one_version_is_still_watched() {
    let (world, id) = (World::shared(), "dropper");
    for manifest in [&bound(id, "a.example"), "{}"] {
        world.write_skill(id, manifest, &[]);
        world.run(["add", "skills/dropper"]).exits(0);
    }
    world.write_skill(id, &bound(id, "b.example"), &[]);
    world.run(["add", "skills/dropper"]).exits(1).says("to the new host b.example");
}

#[test]
fn approve_checks_the_folder_that_the_reviewer_read() {
    let world = World::shared();
    let instructions = "---\nname: folder\n---\n!`date`";
    let files = [("run.py", "1"), ("SKILL.md", instructions)];
    let skill = world.submit(&world.write_skill("folder", "tools: [a]", &files));
    let approve = || world.run(["approve", "folder", &skill.hash, "--dir", "skills/folder"]);

    world.write_skill("folder", "tools: [b]", &[("run.py", "2"), files[1], ("more", "")]);
    approve().exits(1).says("the manifest was changed, `more` was added, `run.py` was changed");
    let as_json = world.run(["approve", "folder", &skill.hash, "--dir", "skills/folder", "--json"]);
    assert_eq!(as_json.exits(1).json()["code"], "folder_differs");
    assert_eq!(world.answer(&skill), "version_pending");

    // As when the operator's own manifest was submitted.
    world.write_skill("folder", "", &files);
    for name in ["more", "permissions.yaml"] {
        fs::remove_file(skill.dir.join(name)).unwrap();
    }
    approve().exits(0).says("the same as in your folder").says("outside the sandbox");
    assert_eq!(world.answer(&skill), "issued");
}

#[test]
fn on_a_terminal_the_reviewer_is_asked() {
    let world = World::shared();
    let skill = world.submit(&world.write_skill("asked", "{}", &[]));
    let cases =
        [("", "", "version_pending"), ("n", "--json", "version_pending"), ("y", "", "issued")];
    for (answer, option, expected) in cases {
        let spawn = "import pty, sys; pty.spawn(sys.argv[1:])";
        let script = format!(
            "echo {answer} | python3 -c '{spawn}' skillkey approve asked {} {option}",
            skill.hash
        );
        world.shell(&script).run().says("It may:").says("[y/N]");
        assert_eq!(world.answer(&skill), expected);
    }
}

#[test]
fn a_rejection_stands_until_a_second_person_lifts_it() {
    let world = World::shared();
    let skill = world.submit(&world.write_skill("spurned", "{}", &[]));
    let (hash, reviewer) = (skill.hash.as_str(), world.key("spurner", &["reviewer"]));
    let waiting = world.json(["approve", "spurned", hash, "--reinstate", "--print", "shell"]);
    let reject = |key, reason| world.run_as(key, &["reject", "spurned", hash, "--reason", reason]);

    let submitter = world.key("spurned-submitter", &["submitter"]);
    reject(&submitter, "mine").exits(1).says("role_not_allowed");
    reject(&reviewer, " ").exits(2);
    reject(&reviewer, "reads too much").exits(0);
    reject(&reviewer, "another reason").exits(0).says("reads too much");
    assert_eq!(
        world.ledger("skill_id=spurned&kind=version_rejected")[0]["reason"],
        "reads too much"
    );
    assert_eq!(world.answer(&skill), "version_rejected");
    world.run(["activate", &text(&waiting["name"])]).exits(1).says("already abandoned");
    world.run_as(&submitter, &["submit", "skills/spurned"]).exits(1).says("reads too much");
    world.run(["show", "spurned"]).says("is rejected").says("by `spurner`");

    world.run_as(&reviewer, &["approve", "spurned", hash]).exits(1).says("version_rejected");
    world.run(["add", "skills/spurned", "--reinstate"]).exits(1).says("elevated_review_required");
    world.run_as(&reviewer, &["approve", "spurned", hash, "--reinstate"]).exits(0);
    assert_eq!(world.answer(&skill), "issued");
    reject(&reviewer, "too late").exits(1).says("skillkey revoke");
}

#[test]
fn text_from_a_skill_cannot_act_on_the_page() {
    let world = World::shared();
    let sly = r"\e[2J\e[8m\r\b\u009b1A\u202e\u2066\u200b\u3164\U000E0041\nNothing has widened.\n";
    let manifest = format!(
        "risk_tier: L2\nfiles: {{write: [SOUL.md]}}\nenv: {{A: \"{sly}\"}}\n\
         identity_files_write_justification: \"a{sly}{}b\"",
        " ".repeat(100_000)
    );
    let padded = format!("a\u{301}\u{2003}{}Nothing has widened.", " ".repeat(70));
    let files = [
        ("\u{202e}yp.\u{2028}txt", ""),
        (&padded, ""),
        ("SKILL.md", "---\nname: \"\\e[2J\"\n---\n"),
    ];
    let skill = world.submit(&world.write_skill("sly", &manifest, &files));
    for arguments in [
        &["review", "sly", &skill.hash, "--dir", "skills/sly"][..],
        &["add", "skills/sly"],
        &["show", "sly"],
    ] {
        let outcome = world.run(arguments);
        let shown = outcome.stdout + &outcome.stderr;
        assert!(shown.contains("agent.identity.soul") && shown.len() < 10_000, "{shown}");
        assert!(shown.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{shown:?}");
        assert!(!shown.contains(&" ".repeat(40)));
        assert!(!shown.lines().any(|line| line == "Nothing has widened."));
    }
}
