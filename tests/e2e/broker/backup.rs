//! Backup and restore, as `docs/database.md` describes them.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::{Run, World, eventually, text};

fn back_up(world: &World) {
    let file = world.path("backup");
    match &world.postgres {
        Some(postgres) => Command::new("pg_dump")
            .args(["--format=custom", "--file"])
            .arg(file)
            .arg(postgres.url.as_str())
            .run(),
        None => world.sql(&format!("VACUUM INTO '{}'", file.display())),
    }
    .exits(0);
}

fn restore(world: &World) {
    world.broker.kill();
    if let Some(postgres) = &world.postgres {
        let options = ["--clean", "--single-transaction", "--dbname", postgres.url.as_str()];
        Command::new("pg_restore").args(options).arg(world.path("backup")).run().exits(0);
    } else {
        ["-wal", "-shm"].iter().for_each(|suffix| {
            fs::remove_file(world.path(format!("broker/skillkey.db{suffix}"))).unwrap()
        });
        fs::copy(world.path("backup"), world.path("broker/skillkey.db")).unwrap();
    }
    world.broker.restart();
}

#[test]
fn a_restored_database_gets_later_revocations_back_from_vault_and_the_rollback_shows() {
    let world = World::start();
    let (kept, revoked) = (world.reader("kept"), world.reader("revoked"));
    let before = world.issue(&kept);
    fs::write(world.path("early"), world.run(["ledger", "checkpoint"]).exits(0).stdout).unwrap();
    back_up(&world);
    let (after, newer) = (world.issue(&kept), world.reader("newer"));
    let revocation = world.final_receipt(&world.revoke(&revoked).ok());
    let key = world.export("late");
    world
        .run(["ledger", "verify", "late", "--key", &key, "--since", "early"])
        .exits(0)
        .says("continues");

    restore(&world);
    world.api.post("credentials", revoked.request()).fails(403, "skill_revoked");
    let recovered = world.final_receipt(&revocation);
    assert_eq!(
        [&recovered["origin"], &recovered["reason"], &recovered["ordered_by"]],
        ["recovered", "a test", "admin"]
    );
    assert_eq!(
        recovered["rotate"],
        json!([revoked.secret()]),
        "its tokens may be lost from the ledger"
    );
    eventually("what the ledger lost has left Vault", || {
        !world.is_live(&after) && world.objects(&newer).is_empty()
    });
    assert_eq!(world.read(&before, &kept.secret()).status, 200);
    assert_eq!(world.findings(), ["stale_approval", "unknown_token"]);

    let against = |earlier: &str| {
        world.export("now");
        world.run(["ledger", "verify", "now", "--key", &key, "--since", earlier])
    };
    against("early").exits(0);
    against("late").exits(1).says("history was r");
    (0..10).for_each(|_| drop(world.issue(&kept)));
    against("late").exits(1).says("history was rewritten");
}

#[test]
fn an_export_brings_back_a_revocation_that_vault_never_heard_of() {
    let world = World::start();
    let skill = world.reader("unheard");
    let credential = world.issue(&skill);
    back_up(&world);
    world.vault.seal();
    let revocation = world.revoke(&skill).ok();
    world.export("export");
    restore(&world);
    world.vault.unseal();
    assert!(world.is_live(&credential));

    let recovered = world.json(["ledger", "recover", "export"]);
    assert_eq!(recovered["revocations"][0]["revocation_id"], revocation["revocation_id"]);
    world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
    assert_eq!(text(&world.final_receipt(&revocation)["origin"]), "recovered");
    assert!(!world.is_live(&credential));

    world.json(["approve", &skill.id, &skill.hash, "--reinstate"]);
    assert_eq!(world.json(["ledger", "recover", "export"])["revocations"], json!([]));
    world.issue(&skill);
}
