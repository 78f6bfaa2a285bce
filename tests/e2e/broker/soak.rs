//! Mixed load while faults strike in a seeded order. `scripts/soak` runs it at length.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use super::faults::{allow_writes, refuse_writes, settled};
use super::role;
use crate::support::{Fault, Options, Reply, Skill, World, eventually, text};

const CALLERS: u64 = 4;
/// The last needs PostgreSQL.
const FAULTS: [&str; 7] = [
    "none",
    "replies lost",
    "replies late",
    "calls late",
    "Vault sealed",
    "database full",
    "database gone",
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn generator(seed: u64, stream: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed, stream, 0, 0].map(u64::to_le_bytes).concat())
}

struct Soak {
    world: World,
    skills: [Skill; 3],
    is_over: AtomicBool,
    calls: AtomicUsize,
    /// Every credential that reached a caller.
    issued: Mutex<Vec<Value>>,
    /// Every revocation that the broker acknowledged.
    revoked: Mutex<Vec<Value>>,
}

impl Soak {
    fn call(&self, mut random: TestRng, caller: u64) {
        while !self.is_over.load(Relaxed) {
            let skill = &self.skills[random.random_range(0..3)];
            let mut request = skill.request();
            (request["ttl_seconds"], request["uses"]) =
                (random.random_range(1..8).into(), random.random_range(1..4).into());
            let key = format!("{}-{caller}-{}", skill.id, random.random_range(0..20));
            let reply = Reply::to(
                self.world
                    .api
                    .request("POST", "credentials")
                    .header("idempotency-key", key)
                    .json(&request),
            );
            assert!([0, 201, 403, 429, 503].contains(&reply.status), "{reply:?}");
            if reply.status == 201 {
                self.world.read(&reply.body, &skill.secret());
                if random.random_bool(0.5) {
                    self.world
                        .api
                        .delete(&format!("credentials/{}", text(&reply.body["credential_id"])));
                }
                self.issued.lock().unwrap().push(reply.body);
            }
            self.calls.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(random.random_range(5..30)));
        }
    }

    /// Revokes one skill and brings it back, over and over.
    fn respond(&self) {
        let skill = &self.skills[0];
        while !self.is_over.load(Relaxed) {
            if let Reply { status: 200 | 202, body } = self.world.revoke(skill) {
                let reply = self.world.api.post("credentials", skill.request());
                assert_ne!(reply.status, 201, "issued after {body}");
                self.revoked.lock().unwrap().push(body);
            }
            self.world.run(["approve", &skill.id, &skill.hash, "--reinstate"]);
            self.let_calls_pass(60);
        }
    }

    fn let_calls_pass(&self, count: usize) {
        let goal = self.calls.load(Relaxed) + count;
        eventually("callers have had their turn", || {
            self.is_over.load(Relaxed) || self.calls.load(Relaxed) >= goal
        });
    }

    /// One fault, with `kill -9` during it or after it. Returns the fault's name.
    fn strike(&self, random: &mut TestRng) -> &'static str {
        let (world, mut luck) = (&self.world, generator(random.random(), 0));
        let name =
            FAULTS[random.random_range(0..FAULTS.len() - usize::from(world.postgres.is_none()))];
        let sometimes =
            |fault: Fault| world.proxy().set(move |_| luck.random_bool(0.2).then(|| fault.clone()));
        match name {
            "replies lost" => sometimes(Fault::LoseReply),
            "replies late" => sometimes(Fault::LateReply(Duration::from_millis(300))),
            "calls late" => sometimes(Fault::LateCall(Duration::from_millis(300))),
            "Vault sealed" => world.vault.seal(),
            "database full" => refuse_writes(world, "%"),
            "database gone" => world.postgres.as_ref().unwrap().set_reachable(false),
            _ => {}
        }
        self.let_calls_pass(random.random_range(5..30));
        let kills_first = random.random_bool(0.5);
        if kills_first {
            world.broker.kill();
        }
        match name {
            "Vault sealed" => world.vault.unseal(),
            "database full" => allow_writes(world),
            "database gone" => world.postgres.as_ref().unwrap().set_reachable(true),
            _ => world.proxy().heal(),
        }
        if !kills_first {
            self.let_calls_pass(random.random_range(5..30));
        }
        world.broker.restart();
        self.let_calls_pass(random.random_range(10..40));
        name
    }
}

/// Lets the other threads end if one fails.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn the_invariants_hold_through_kills_and_faults() {
    let (seed, kills) = (setting("SKILLKEY_SOAK_SEED", 1), setting("SKILLKEY_SOAK_KILLS", 12));
    let timing = "patrol_every = \"1s\"\nreconcile_every = \"2s\"";
    let world = World::with(Options { proxy: true, timing, ..Options::default() });
    let skills = ["revoked", "steady", "steadier"].map(|id| world.reader(id));
    let (is_over, calls, issued, revoked) = Default::default();
    let soak = &Soak { world, skills, is_over, calls, issued, revoked };
    let mut faults = BTreeMap::<_, u64>::new();
    std::thread::scope(|scope| {
        let _over = Over(&soak.is_over);
        (1..=CALLERS).for_each(|caller| {
            drop(scope.spawn(move || soak.call(generator(seed, caller), caller)))
        });
        scope.spawn(|| soak.respond());
        let mut random = generator(seed, 0);
        (0..kills).for_each(|_| *faults.entry(soak.strike(&mut random)).or_default() += 1);
    });

    let (world, issued, revoked) =
        (&soak.world, soak.issued.lock().unwrap(), soak.revoked.lock().unwrap());
    let receipts: Vec<_> =
        revoked.iter().map(|revocation| world.final_receipt(revocation)).collect();
    let report = settled(world);
    let export = std::fs::read_to_string(world.path("export")).unwrap();
    let entries: Vec<Value> =
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let recorded = entries.iter().filter(|entry| entry["kind"] == "credential_issued");
    let recorded: HashMap<_, _> =
        recorded.map(|entry| (&entry["credential_id"], &entry["accessor"])).collect();
    for credential in issued.iter() {
        assert_eq!(
            recorded.get(&credential["credential_id"]),
            Some(&&credential["accessor"]),
            "a token left without its entry"
        );
    }
    let (objects, items) = (
        world.objects(&soak.skills[0]),
        receipts.iter().flat_map(|receipt| receipt["items"].as_array().unwrap()),
    );
    for name in items.map(|item| text(&item["name"])) {
        assert!(!objects.contains(&name), "{name} was revoked and is in Vault");
        assert!(
            !issued.iter().any(|credential| role(credential) == name && world.is_live(credential))
        );
    }
    assert!(!issued.is_empty() && !receipts.is_empty());
    let result = json!({
        "seed": seed, "kills": kills, "faults": faults, "tokens_received": issued.len(), "revocations": receipts.len(),
        "entries": entries.len() - 1, "findings": report["open_findings"], "totals": report["totals"],
    });
    println!("{result:#}");
}
