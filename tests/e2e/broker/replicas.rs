//! Several brokers on one PostgreSQL database.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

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

/// Passes connections on. Those that were opened before the counter last moved fall silent.
fn forward(upstream: String, failovers: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, born) =
                (TcpStream::connect(&upstream).unwrap(), failovers.load(Ordering::SeqCst));
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let (failovers, mut buffer) = (failovers.clone(), [0; 8192]);
                to.set_nodelay(true).unwrap();
                thread::spawn(move || {
                    while let Ok(count @ 1..) = from.read(&mut buffer) {
                        if failovers.load(Ordering::SeqCst) == born {
                            let _ = to.write_all(&buffer[..count]);
                        }
                    }
                    let _ = to.shutdown(std::net::Shutdown::Both);
                });
            }
        }
    });
    address
}

#[test]
fn connections_that_a_failover_leaves_silent_are_replaced() {
    let world = World::with(Options { postgres: true, ..Options::default() });
    let url = &world.postgres.as_ref().unwrap().url;
    let direct = format!("{}:{}", url.host().unwrap(), url.port().unwrap());
    let failovers = Arc::new(AtomicUsize::new(0));
    let forwarded = forward(direct.clone(), failovers.clone());
    world.reconfigure(|text| {
        assert!(text.contains(&direct), "{text}");
        text.replace(&direct, &forwarded)
    });
    let skill = world.reader("patient");
    let credential = world.issue(&skill);
    failovers.fetch_add(1, Ordering::SeqCst);
    eventually("it can revoke again", || world.revoke(&skill).status == 200);
    assert_eq!(world.read(&credential, &skill.secret()).status, 403);
}
