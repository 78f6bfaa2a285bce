//! Redaction, a tool's arguments, and the paths of calls to Vault.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{Target, parts};
use crate::manifest::Rules;
use crate::policy::{Object, RelayedCall, VaultAccess};
use crate::redact::Redactor;

pub fn targets() -> Vec<Target> {
    let commands = [
        "curl -u me:a -H 'Authorization: Bearer b' https://me:c@a.example/?key=d\n--no-auth é",
        "mysql -pa; sshpass -p 'b c' go --token \"d\" sk-0123456789abcdef\n bypass=1 hvs.0123456789",
    ];
    let calls = ["GET\n/v1/kv/a/b%20c\nversion=2", "LIST\n/v1/kv/a/\nlist=1"];
    vec![
        Target::new("redaction", redaction, &commands),
        Target::new("arguments", arguments, &[r#"{"a": [1.5, {"b": null}], "token": "\u00e9"}"#]),
        Target::new("relay", relay, &calls),
    ]
}

/// No text around a known value or a token lets it through.
fn redaction(input: &[u8]) -> Option<()> {
    let [before, after] = parts(input)?;
    let (known, token) = ("known-value", format!("hvs.{}", "A".repeat(24)));
    let mut redactor = Redactor::default();
    redactor.learn(known.to_owned().into());
    for secret in [known, &token] {
        let line = format!("{before}{secret}{after}");
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        for shown in [redactor.text(&line), redactor.line(&line), redactor.command(&words).concat()]
        {
            assert!(!shown.contains(secret), "{shown}");
        }
        let once = redactor.text(&line);
        assert_eq!(redactor.text(&once), once);
    }
    Some(())
}

/// Our reader agrees with the usual one wherever it accepts.
fn arguments(input: &[u8]) -> Option<()> {
    let Object(ours) = serde_json::from_slice(input).ok()?;
    let usual: Option<Value> = serde_json::from_slice(input).unwrap();
    Redactor::default().for_review(&ours);
    assert_eq!(Value::from(ours), usual.unwrap_or(json!({})));
    Some(())
}

/// Vault is sent the path that was judged, and that stays inside the grant.
fn relay(input: &[u8]) -> Option<()> {
    let [method, path, query] = parts(input)?;
    let grants = json!([{"path": "kv/a/*", "capabilities": ["read", "list"]}]);
    let (skill_id, grants) = ("a".parse().unwrap(), serde_json::from_value(grants).unwrap());
    let access = VaultAccess { skill_id, grants, rules: Rules::default() };
    let call = RelayedCall::judge(&access, method, path, query).ok()?;
    let url = call.url(&"https://vault.example".parse().unwrap());
    let sent = percent_decode_str(url.path()).decode_utf8().unwrap();
    assert_eq!(sent, format!("/v1/{}", call.path()));
    assert!(!sent.split('/').any(|segment| segment == "..") && url.fragment().is_none());
    let open = ["kv/a/", "auth/token/lookup-self/", "sys/internal/ui/mounts/kv/"];
    let is_open = open.iter().any(|folder| format!("{}/", call.path()).starts_with(folder));
    assert!(call.revokes_self() || is_open && call.method() == "GET");
    Some(())
}
