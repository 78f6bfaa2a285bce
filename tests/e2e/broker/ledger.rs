//! Listing, exporting and verifying offline.

use std::fs;

use serde_json::{Value, json};

use super::kinds;
use crate::support::{World, block, report, text};

impl World {
    /// Changes the ledger as the database's owner could.
    fn force(&self, change: &str) {
        let trigger = if self.postgres.is_some() {
            "ledger_is_append_only ON ledger"
        } else {
            "ledger_is_never_changed"
        };
        self.sql(&format!("DROP TRIGGER {trigger}; {change}")).exits(0);
    }
}

#[test]
fn verify_names_the_first_entry_that_was_touched_however_the_file_was_saved() {
    let world = World::start();
    let skill = world.reader("proved");
    (0..3).for_each(|_| drop(world.issue(&skill)));
    let key = world.export("export");
    fs::write(world.path("key"), format!("\u{feff}{key}\r\n")).unwrap();
    world.broker.kill();
    let intact: Vec<String> =
        fs::read_to_string(world.path("export")).unwrap().lines().map(String::from).collect();
    let after = |edit: &dyn Fn(&mut Vec<String>)| {
        let mut lines = intact.clone();
        edit(&mut lines);
        fs::write(world.path("edited"), format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"))).unwrap();
        world.run(["ledger", "verify", "edited", "--key", "key"])
    };
    let last = intact.len() - 2;
    after(&|_| {}).exits(0).says(&format!("Verified {} entries", last + 1));
    after(&|lines| lines[6] = lines[6].replace("admin", "other"))
        .exits(1)
        .says("entry 6 (line 7) was changed");
    after(&|lines| drop(lines.remove(4))).exits(1).says("entry 4 was removed");
    after(&|lines| lines.swap(2, 5)).exits(1).says("entry 2 was removed or reordered");
    after(&|lines| drop(lines.remove(last))).exits(1).says("cut off");
    after(&|lines| lines.truncate(5)).exits(1).says("cut off");
    after(&|lines| lines.clear()).exits(1);

    let other =
        skillkey::ledger::SigningKey::parse(&skillkey::ledger::SigningKey::generate()).unwrap();
    world
        .run(["ledger", "verify", "export", "--key", other.public().as_str()])
        .exits(1)
        .says("not signed with this key");
}

#[test]
fn a_receipt_verifies_on_its_own_and_no_part_of_it_can_change() {
    let world = World::shared();
    let skill = world.reader("receipted");
    world.issue(&skill);
    let printed =
        world.run(["revoke", &skill.id, "--json", "--reason", "é \"quoted\"\n"]).exits(0).stdout;
    let key = text(&world.json(["ledger", "key"])["key"]);
    let verify = |receipt: String| {
        fs::write(world.path("receipt"), receipt).unwrap();
        world.run(["ledger", "verify", "receipt", "--key", &key])
    };
    verify(printed.clone()).exits(0).says("complete");
    fs::write(world.path("head"), world.run(["ledger", "checkpoint"]).stdout).unwrap();
    world.run(["ledger", "verify", "receipt", "--key", &key, "--since", "head"]).exits(2);
    let edits: [fn(&mut Value); 5] = [
        |receipt| receipt["rotate"] = json!([]),
        |receipt| receipt["items"][0]["name"] = "another".into(),
        |receipt| receipt["note"] = "added".into(),
        |receipt| {
            receipt["proof"]["entry"] =
                text(&receipt["proof"]["entry"]).replace("complete", "cut").into()
        },
        |receipt| receipt["proof"]["path"] = json!([]),
    ];
    for edit in edits {
        let mut receipt = serde_json::from_str(&printed).unwrap();
        edit(&mut receipt);
        verify(receipt.to_string()).exits(1);
    }
}

#[test]
fn the_database_refuses_to_change_an_entry_and_an_export_shows_it_if_forced() {
    let world = World::start();
    world.reader("forced");
    let change = "UPDATE ledger SET body = replace(body, 'forced', 'other') WHERE seq = 2";
    world.sql(change).says("append-only");
    world.sql("DELETE FROM ledger WHERE seq = 2").says("append-only");
    world.force(change);
    let key = world.export("export");
    world
        .run(["ledger", "verify", "export", "--key", &key])
        .exits(1)
        .says("entry 2 (line 3) was changed");

    // With its hashes changed too, the broker neither signs nor extends it.
    let other = "(SELECT substr(hashes, 1, 44) FROM ledger WHERE seq = 0)";
    world.sql(&format!("UPDATE ledger SET hashes = {other} || ' ' || {other} || ' ' || {other} || ' ' || {other}")).exits(0);
    world.run(["ledger", "export"]).says("changed without the broker's key");
    world.run(["setup", "--dir", "broker"]).says("changed without the broker's key");
}

#[test]
fn a_filter_by_time_finds_entries_from_when_the_clock_was_wrong_summarised_or_not() {
    let world = World::start();
    let skill = world.reader("timed");
    let blocked = |n| block(&format!("host-{n}.example"), 1);
    (0..25).for_each(|_| report(&world, &skill, (0..100).map(blocked).collect()));
    let summarise = || world.api.get("activity").ok();
    let seqs = |filter: &str| {
        let exported = world.run(["ledger", "export"].into_iter().chain(filter.split(' ')));
        let entries = exported.stdout.lines().map(|line| serde_json::from_str(line).unwrap());
        let exported = Vec::from_iter(entries.filter_map(|entry: Value| entry["seq"].as_u64()));
        let listed = world.json(["ledger", "list"].into_iter().chain(filter.split(' ')));
        let listed = listed["entries"].as_array().unwrap().iter().map(|it| it["seq"].as_u64());
        assert!(listed.flatten().eq(exported.iter().copied()), "{filter}");
        exported
    };
    summarise();
    let year = 366 * 86_400_000u64;
    // Without one of its tables, the worker cannot summarise them again.
    world.force(&format!(
        "ALTER TABLE summary_activity RENAME TO away;
         UPDATE ledger SET at = seq / 2000 * {year} WHERE seq IN (1023, 1024, 2500);
         DELETE FROM summary_times; UPDATE summary_progress SET next_seq = 0"
    ));
    let check = || {
        assert_eq!(seqs("--until 1999-01-01"), [1023, 1024, 2500]);
        assert_eq!(seqs("--until 1971-01-01"), [1023, 1024]);
        assert_eq!(seqs("--since 1971-01-01 --until 1999-01-01"), [2500]);
    };
    check();
    world.sql("ALTER TABLE away RENAME TO summary_activity").exits(0);
    summarise();
    check();
}

#[test]
fn filters_select_and_a_filtered_export_is_signed_as_an_excerpt() {
    let world = World::start();
    let (git, github) = (world.reader("git"), world.reader("github"));
    let credential = world.key("ci", &["provisioner"]).post("credentials", git.request()).ok();
    let (id, between) =
        (text(&credential["credential_id"]), text(&world.ledger("").pop().unwrap()["at"]));
    world.run(["skills"]);
    world.issue(&github);
    let list = |options: &[&str]| {
        world.json([&["ledger", "list"], options].concat())["entries"].as_array().unwrap().clone()
    };

    let issuance = ["credential_requested", "credential_issued"];
    assert_eq!(kinds(&list(&["--credential", &id])), issuance);
    assert_eq!(kinds(&list(&["--actor", "ci"])), issuance);
    assert_eq!(list(&["--kind", "credential_issued"]).len(), 2);
    assert!(list(&["--skill", "git"]).iter().all(|entry| entry["skill_id"] == "git"));
    assert_eq!([list(&["--until", &between]), list(&["--since", &between])].concat(), list(&[]));
    assert_eq!(kinds(&list(&["--actor", "ci", "--kind", issuance[1]])), issuance[1..]);
    assert_eq!(kinds(&list(&["--actor", "ci", "--since", &between])).last().unwrap(), issuance[1]);
    for nothing in [["--since", "2999-01-01"], ["--until", "2001-01-01"], ["--actor", "nobody"]] {
        assert_eq!(list(&nothing), [] as [Value; 0]);
    }
    let exported = world.run(["ledger", "export", "--until", &between]).exits(0).stdout;
    assert_eq!(exported.lines().count(), list(&["--until", &between]).len() + 1);
    let page = world.json(["ledger", "list", "--limit", "3"]);
    assert_eq!(
        [list(&["--before", &page["next"].to_string()]), list(&["--limit", "3"])].concat(),
        list(&[])
    );
    world.run(["ledger", "list", "--since", "01/02/2027"]).exits(2).says("2027-01-31");

    let (key, excerpt) =
        (world.export("whole"), world.run(["ledger", "export", "--skill", "git"]).exits(0).stdout);
    fs::write(world.path("excerpt"), &excerpt).unwrap();
    world
        .run(["ledger", "verify", "excerpt", "--key", &key])
        .exits(0)
        .says(r#"{"skill_id":"git"}"#);
    fs::write(world.path("excerpt"), excerpt.split_once('\n').unwrap().1).unwrap();
    world.run(["ledger", "verify", "excerpt", "--key", &key]).exits(1);
}

#[test]
fn csv_cells_stay_text_in_a_spreadsheet() {
    let world = World::shared();
    let skill = world.reader("spreadsheet");
    let credential = world.issue_with(&skill, json!({"instance_id": "a;=1+1,\"b\""})).ok();
    for path in ["=HYPERLINK(1)", "+1", "-1", "@SUM(1)", "a%0A=1"] {
        world.read(&credential, path);
    }
    crate::support::eventually("the calls are in the ledger", || {
        world.view(&credential)["uses_seen"].as_u64() >= Some(4)
    });
    let csv = world
        .run(["ledger", "export", "--format", "csv", "--skill", "spreadsheet"])
        .exits(0)
        .stdout;
    assert!(
        csv.starts_with("\u{feff}seq,at,actor,kind,")
            && csv.contains(",'=HYPERLINK(1),read,false,"),
        "{csv}"
    );
    for delimiter in *b",;" {
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .flexible(delimiter == b';')
            .from_reader(csv.as_bytes());
        for record in reader.records().map(Result::unwrap) {
            assert!(
                !record.iter().any(|cell| cell.starts_with(['=', '+', '-', '@'])),
                "{record:?}"
            );
        }
    }
}
