//! Several brokers on one PostgreSQL database.

use serde_json::{Value, json};

use crate::support::{Options, World, eventually, text};

#[test]
fn replicas_share_one_gapless_ledger_and_killing_one_loses_nothing() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    let skill = world.reader("spread");
    let [(second, on_second), (_third, on_third)] =
        ["second", "third"].map(|name| world.replica(name));
    let issued: Vec<Value> = std::thread::scope(|scope| {
        let callers = [&world.api, &on_second, &on_second, &on_third].map(|api| {
            let (request, world, secret) = (skill.request(), &world, skill.secret());
            scope.spawn(move || {
                let replies = (0..40)
                    .map(|_| api.post("credentials", request.clone()))
                    .filter(|reply| reply.status == 201);
                replies
                    .map(|reply| reply.body)
                    .inspect(|it| drop(world.read(it, &secret).ok()))
                    .collect::<Vec<_>>()
            })
        });
        eventually("some are issued", || world.ledger("kind=credential_issued").len() >= 30);
        second.kill();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    assert!(issued.len() >= 80);
    assert_eq!(world.findings(), [""; 0]);
    for credential in &issued {
        let view =
            on_third.get(&format!("credentials/{}", text(&credential["credential_id"]))).ok();
        assert_eq!(
            (&view["state"], &view["uses_seen"]),
            (&json!("active"), &json!(1)),
            "all follow one log, and count once"
        );
    }
    let key = world.export("export");
    world.run(["ledger", "verify", "export", "--key", &key]).exits(0);
}

#[test]
fn a_revocation_through_one_replica_binds_all_and_another_finishes_it() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    let skill = world.reader("bound");
    let (second, on_second) = world.replica("second");
    let request = json!({"skill_id": skill.id, "manifest_hash": skill.hash, "command": ["x"], "workspace": "/w", "options": []});
    let run = world.api.post("runs", request).ok();
    let watch = || world.api.post(&format!("runs/{}/watch", text(&run["run_id"])), json!({})).ok();
    world.vault.seal();

    let revocation = std::thread::scope(|scope| {
        let watching =
            scope.spawn(|| eventually("the run is told to stop", || watch()["order"] == "stop"));
        let revocation = on_second.post("skills/bound/revoke", json!({"reason": "x"})).ok();
        world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
        watching.join().map(|()| revocation).unwrap()
    });
    second.kill();
    world.vault.unseal();
    let path = format!("revocations/{}", text(&revocation["revocation_id"]));
    eventually("it is complete", || world.api.get(&path).ok()["state"] == "complete");
    assert_eq!(world.vault.skill_tokens().len(), 0);
}
