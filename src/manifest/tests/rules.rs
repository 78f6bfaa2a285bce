use super::*;

const WHY: &str = "identity_files_write_justification: keeps notes";
const OWN: &str = "secret/data/skills/tracker";

fn secret(rest: &str) -> String {
    format!(
        "network: {{allow: ['*.a.example', b.example]}}\n\
         credentials:\n  secrets:\n    - {{path: {OWN}/api, field: key, {rest}}}\n"
    )
}

fn reasons(text: &str, approved: Option<&str>) -> Vec<String> {
    let (manifest, approved) = (valid(text), approved.map(valid));
    let mut reasons = manifest.review_reasons(&tracker(), &Rules::default());
    reasons.extend(BoundSecrets::of(&approved).widened_by(&manifest));
    reasons
}

#[test]
fn tier_and_protected_writes_agree() {
    refused("risk_tier: L0\nshell: true", "m.yaml:2: an L0 skill cannot");
    refused("risk_tier: L2\nfiles: {write: [MEMORY.md]}", "needs a reason");
    refused(
        "risk_tier: L2\nfiles: {write: [MEMORY.md]}\nidentity_files_write_justification: ' '",
        "needs a reason",
    );
    refused(&format!("files: {{write: [MEMORY.md]}}\n{WHY}"), "L2");
    refused(WHY, "no protected write");
    for denied in ["agent.memory.primary", "${WORKSPACE}"] {
        let text = format!(
            "risk_tier: L2\nfiles: {{write: [MEMORY.md], deny_write: ['{denied}']}}\n{WHY}"
        );
        refused(&text, "`deny_write` has");
    }
}

#[test]
fn limits_are_neither_zero_nor_over_the_ceiling() {
    for (setting, expected) in [
        ("ttl: 0", "no limit"),
        ("ttl: 0m", "no limit"),
        ("ttl: 500ms", "whole seconds"),
        ("ttl: -1", "whole seconds"),
        ("ttl: 1801", "over the ceiling of 30m"),
        ("uses: 0", "no limit"),
        ("uses: 501", "over the ceiling of 500"),
        ("uses: 4294967296", "not a count"),
    ] {
        refused(&format!("credentials: {{{setting}}}"), expected);
    }
}

#[test]
fn variables_are_unique_and_not_reserved() {
    for name in ["PATH", "LD_PRELOAD", "https_proxy", "CURL_CA_BUNDLE", "VAULT_ADDR", "SKILLKEY_X"]
    {
        refused(&format!("env: {{{name}: x}}"), "reserved");
        refused(&secret(&format!("env: {name}")), "reserved");
    }
    refused(&(secret("env: KEY") + "env: {KEY: x}"), "set twice");
    refused("env: {A=B: x}", "not a variable name");
    refused("env: {A: \"\\0\"}", "NUL");
}

#[test]
fn a_secret_goes_only_where_it_says() {
    refused(&secret("hosts: [b.example]"), "delivered nowhere");
    refused(&secret("env: K, hosts: []"), "`hosts` is empty");
    refused(&secret("env: K, hosts: "), "`hosts` is empty");
    refused(&secret("env: K, host: [b.example]"), "did you mean `hosts`?");
    refused(&secret("env: K, prefix: xoxb-"), "no stand-in");
    refused(&secret("file: ../key"), "plain file name");
    for host in ["a.example", "'*.b.example'", "'b.example:8443'"] {
        refused(&secret(&format!("env: K, hosts: [{host}]")), "outside `network.allow`");
    }
    let bound = secret("env: K, file: key, hosts: [x.a.example]");
    refused(&format!("{bound}  vault: [{{path: {OWN}/*, capabilities: [read]}}]"), "own token");
    refused(&format!("{bound}    - {{path: {OWN}/api, field: key, env: L}}"), "real value");
    refused(&format!("{bound}    - {{path: {OWN}/api, field: id, file: key}}"), "two secrets");
    let shared = valid(&format!("{bound}    - {{path: {OWN}/api, field: id, env: L}}"));
    assert_eq!(shared.credentials.secrets.len(), 2);
}

#[test]
fn review_is_asked_for_what_reaches_beyond_the_skill() {
    assert_eq!(
        reasons(&(secret("env: K") + "files: {write: ['${WORKSPACE}', ~/a]}"), None),
        [""; 0]
    );
    let text = format!(
        "risk_tier: L3\nfiles: {{read: [/srv/a], write: [SOUL.md]}}\n{WHY}\n\
         credentials: {{vault: [{{path: database/creds/ro, capabilities: [read]}}]}}"
    );
    assert_eq!(
        reasons(&text, None),
        [
            "is in the highest risk tier, L3",
            "writes the protected resource agent.identity.soul",
            "uses the Vault path database/creds/ro, outside its own prefix",
            "reads /srv/a, outside the workspace",
        ]
    );
}

#[test]
fn review_is_asked_when_a_secret_can_go_further() {
    let approved = secret("env: K, hosts: ['*.a.example']");
    let since = |text: &str| reasons(text, Some(&approved)).concat();
    assert_eq!(since(&secret("env: L, hosts: [x.a.example]")), "");
    assert!(since(&secret("env: K, hosts: [b.example]")).ends_with("new host b.example"));
    assert!(since(&secret("env: K")).contains("real value"));
    assert!(
        since(&format!("credentials: {{vault: [{{path: {OWN}/*, capabilities: [read]}}]}}"))
            .contains("real value")
    );
}

#[test]
fn dropping_a_secret_for_one_version_hides_no_widening() {
    let [narrow, wide] = ["x.a.example", "b.example"]
        .map(|host| valid(&secret(&format!("env: K, hosts: [{host}]"))));
    let since = |approved: &[&Manifest]| {
        String::from_iter(BoundSecrets::of(approved.iter().copied()).widened_by(&wide))
    };
    assert!(since(&[&valid("{}"), &narrow]).ends_with("new host b.example"));
    assert!(since(&[&narrow, &wide]).ends_with("new host b.example"));
    assert_eq!(since(&[&valid("{}"), &wide, &narrow]), "");
}

#[test]
fn the_operator_moves_the_rules() {
    let rules = operator(
        "max_ttl = '2h'\nown_prefixes = ['kv/{id}/']\nreadable_paths = ['/srv']\n\
         protected_resources = {'agent.notes' = '${WORKSPACE}/notes'}",
    );
    assert_eq!(serde_json::from_value::<Rules>(serde_json::json!(rules)).unwrap(), rules);
    assert_eq!(rules.protected_resources.len(), Rules::default().protected_resources.len() + 1);

    let text = "files: {read: [/srv/a, agent.notes], write: [/srv/b]}\n\
                credentials: {ttl: 1h, vault: [{path: kv/tracker/*, capabilities: [read]}]}";
    let manifest = parse_under(text, Some(&rules)).unwrap();
    assert_eq!(parse_under(text, None).unwrap(), manifest);
    assert_eq!(
        manifest.review_reasons(&tracker(), &rules),
        ["reads and writes /srv/b, outside the workspace"]
    );
    assert_eq!(manifest.check(&tracker(), &Rules::default()).unwrap_err().items().len(), 2);

    let by_file = valid("files: {write: ['${WORKSPACE}/notes/a']}");
    assert!(by_file.check(&tracker(), &rules).unwrap_err().to_string().contains("`agent.notes`"));
}

#[test]
fn a_stored_manifest_reads_back_though_it_breaks_a_rule() {
    let stored: Manifest =
        serde_json::from_str(r#"{"network": {"allow": [{"host": "*.com"}]}}"#).unwrap();
    assert!(stored.check(&tracker(), &Rules::default()).is_err());
}

#[test]
fn submitted_digests_are_checked() {
    let read = |paths: Vec<String>| {
        let files: serde_json::Value =
            paths.into_iter().map(|path| (path, Digest::of(b"").to_string())).collect();
        serde_json::from_value::<FileDigests>(files)
    };
    for path in ["", "/a", "a/../b", "a//b", "a\nb"] {
        assert!(read(vec![path.into()]).is_err(), "{path:?}");
    }
    assert!(read((0..20_000).map(|n| n.to_string()).collect()).is_ok());
    assert!(read((0..20_001).map(|n| n.to_string()).collect()).is_err());
}
