//! Exports, checkpoints and receipts, and the lines of Vault's audit log.

use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tlog_tiles::record_hash;

use super::Target;
use crate::ledger::*;
use crate::policy::Prefix;
use crate::time::Timestamp;
use crate::vault::audit::{self, Deed, Sighting};

const AT: &str = "2027-01-31T09:30:00.000Z";
const ID: &str = "0123456789abcdef0123456789abcdef";
const ROLE: &str = "skill_a_0123456789ab_0123456789ab";

/// A ledger of two entries, the second of which records a receipt.
struct Genuine {
    key: PublicKey,
    entries: [String; 2],
    checkpoint: Checkpoint,
    export: String,
    receipt: Value,
    proof: Proof,
}

static GENUINE: LazyLock<Genuine> = LazyLock::new(|| {
    let receipt = json!({"revocation_id": format!("rev_{ID}"), "state": "complete", "items": [1]});
    let gap = json!({"kind": "audit_gap", "node": "a", "from": AT, "to": AT, "cause": "é\n"});
    let advance = json!({
        "kind": "revocation_advanced", "revocation_id": receipt["revocation_id"],
        "state": "complete", "receipt_sha256": Proof::digest(&receipt).unwrap(),
    });
    let entries = [(0, gap), (1, advance)].map(|(seq, event)| {
        let (at, event) = (AT.parse().unwrap(), serde_json::from_value(event).unwrap());
        let entry = Entry { seq, at, actor: Actor::broker(), subject: Subject::default(), event };
        serde_json::to_string(&entry).unwrap()
    });
    let leaves = entries.each_ref().map(|entry| record_hash(entry.as_bytes()));
    let root = tlog_tiles::node_hash(leaves[0], leaves[1]);
    let checkpoint = Checkpoint { size: 2, root, signed_at: AT.parse().unwrap(), excerpt: None };
    let key = fixed_key();
    let note = key.sign(checkpoint.clone()).unwrap();
    let lines = [0, 1].map(|seq| entry_line(&entries[seq], &leaves[seq])).join("\n");
    let export = format!("{lines}\n{}\n", closing_line(note.clone()));
    let path = vec![leaves[0].to_string()];
    let proof = Proof { entry: entries[1].clone(), path, checkpoint: note };
    Genuine { key: key.public().clone(), entries, checkpoint, export, receipt, proof }
});

/// The same in every process, so that an input that was kept means the same later.
fn fixed_key() -> SigningKey {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[0; 32]).unwrap();
    let keys = [&[0; 32], pair.public_key().as_ref()].map(|key| [&[1], key].concat());
    let id = signed_note::key_id("fuzz", &keys[1]);
    let [private, public] =
        keys.map(|key| format!("fuzz+{id:08x}+{}", BASE64_STANDARD.encode(key)));
    SigningKey::parse(&format!("PRIVATE+KEY+{private} {public}").into()).unwrap()
}

pub fn targets() -> Vec<Target> {
    let mut proven = GENUINE.receipt.clone();
    proven["proof"] = json!(GENUINE.proof);
    vec![
        Target::new("export", export, &[&GENUINE.export]),
        Target::new("entry", entry, &GENUINE.entries),
        Target::new("checkpoint", checkpoint, &[&GENUINE.proof.checkpoint]),
        Target::new("receipt", receipt, &[proven.to_string()]),
        Target::new("audit", audit_line, &audit_lines()),
    ]
}

fn export(input: &[u8]) -> Option<()> {
    let (mut verifier, mut entries) = (Verifier::new(&GENUINE.key, None), Vec::new());
    for line in String::from_utf8_lossy(input).lines() {
        entries.extend(verifier.feed(line).ok()?);
    }
    assert_eq!(verifier.finish().ok()?.checkpoint, GENUINE.checkpoint);
    assert_eq!(entries, GENUINE.entries);
    Some(())
}

fn entry(input: &[u8]) -> Option<()> {
    let written = serde_json::to_string(&serde_json::from_slice::<Entry>(input).ok()?).unwrap();
    let read: Entry = serde_json::from_str(&written).expect(&written);
    assert_eq!(serde_json::to_string(&read).unwrap(), written);
    Some(())
}

fn checkpoint(input: &[u8]) -> Option<()> {
    assert_eq!(GENUINE.key.open(str::from_utf8(input).ok()?).ok()?, GENUINE.checkpoint);
    Some(())
}

fn receipt(input: &[u8]) -> Option<()> {
    let mut receipt: Value = serde_json::from_slice(input).ok()?;
    let proof: Proof = serde_json::from_value(receipt.as_object_mut()?.remove("proof")?).ok()?;
    assert_eq!(proof.verify(&receipt, &GENUINE.key).ok()?, GENUINE.checkpoint);
    // Canonical JSON takes `1.0` for `1`.
    assert_eq!(Proof::digest(&receipt).unwrap(), Proof::digest(&GENUINE.receipt).unwrap());
    Some(())
}

fn audit_lines() -> [String; 6] {
    let auth = json!({
        "accessor": "hmac-sha256:a", "policies": [ROLE], "remaining_uses": 2,
        "metadata": {"credential_id": format!("cred_{ID}")}, "policy_results": {"allowed": true},
    });
    let certificate = json!({"data": {"serial_number": "1", "expiration": 1800000000}});
    [
        ("request", "kv/a".into(), json!({})),
        ("response", "pki/issue/a".into(), certificate),
        ("response", "db/creds/a".into(), json!({"secret": {"lease_id": "db/creds/a/1"}})),
        ("response", format!("auth/token/create/{ROLE}"), json!({"auth": auth})),
        ("response", format!("sys/policies/acl/{ROLE}_1"), json!({})),
        ("response", "auth/token/revoke-accessor".into(), json!({})),
    ]
    .map(|(half, path, response)| {
        let data = json!({"accessor": "hmac-sha256:b"});
        let request = json!({"id": "1", "operation": "update", "path": path, "data": data});
        json!({"type": half, "time": AT, "auth": auth, "request": request, "response": response})
            .to_string()
    })
}

/// A forwarder's prefix changes nothing, and what is taken from a line can be stored.
fn audit_line(input: &[u8]) -> Option<()> {
    let logged = audit::read(input, &Prefix::default())?;
    let forwarded = audit::read(&[b"vault[1]: ", input].concat(), &Prefix::default()).unwrap();
    assert_eq!((forwarded.request_id, forwarded.time), (logged.request_id, logged.time));
    assert_eq!(logged.time.to_string().parse::<Timestamp>(), Ok(logged.time));
    if let Sighting::Token(_, deed) = logged.sighting? {
        serde_json::from_value::<Deed>(json!(deed)).unwrap();
    }
    Some(())
}
