use std::assert_matches;

use proptest::prelude::*;

use super::*;

fn beyond(new: &str, old: &str) -> Vec<String> {
    Allowance { manifest: &valid(new), rules: &Rules::default() }.beyond(&valid(old))
}

#[test]
fn a_manifest_reads_as_plain_words() {
    let manifest = valid(
        "risk_tier: L2\nidentity_files_write_justification: notes\n\
         files: {read: [/srv/a], write: ['${WORKSPACE}', MEMORY.md], deny_write: ['${WORKSPACE}/.git']}\n\
         network: {allow: ['*.a.example', {host: 'b.example:8443', methods: [GET], paths: [/v1/*]}]}\n\
         binaries: [jq]\ntools: [search]\nenv: {MODE: \"a\\\"\\e[2J\"}\n\
         credentials:\n  ttl: 10m\n  vault: [{path: db/creds/ro, capabilities: [read, list]}]\n  secrets:\n    \
         - {path: kv/a, field: key, env: KEY, hosts: [x.a.example]}\n    \
         - {path: kv/b, field: pem, file: key.pem}",
    );
    assert_eq!(
        Allowance { manifest: &manifest, rules: &Rules::default() }.describe(),
        [
            "read /srv/a on the host",
            "read and write the whole workspace, but not write ${WORKSPACE}/.git",
            "read and write the agent's protected agent.memory.primary, at ${WORKSPACE}/MEMORY.md",
            "send anything to every host in *.a.example",
            "send GET to b.example:8443, at /v1/*",
            "start the program jq",
            "call the MCP tool search",
            r#"see the setting MODE="a\"\u{1b}[2J""#,
            "send `key` of kv/a to x.a.example only, through a stand-in in $KEY",
            "see the real value of `pem` of kv/b, in the file key.pem",
            "list, read db/creds/ro in Vault, with its own token",
            "hold each credential for 10m",
            "use each credential 500 times",
        ]
    );
}

#[test]
fn every_kind_of_widening_shows_and_its_reverse_does_not() {
    let secret = "network: {allow: [a.example, b.example]}\ncredentials: {secrets: [{path: kv/a, field: k, env: K, @}]}";
    let vault = "credentials: {vault: [{path: kv/a, capabilities: [read]}], @}";
    let rule = "network: {allow: [{host: a.example, @}]}";
    let workspace = "files: {write: ['${WORKSPACE}'], deny_write: [@]}";
    for (template, narrow, wide, expected) in [
        ("files: {read: [@]}", "/a/b", "/a", "read /a on"),
        ("files: {@: [/a]}", "read", "write", "read and write /a"),
        (workspace, "'${WORKSPACE}/a'", "", "write ${WORKSPACE}/a, which `deny_write` kept"),
        ("network: {allow: ['@']}", "x.a.example", "*.a.example", "every host in"),
        (rule, "methods: [GET]", "methods: [GET, PUT]", "GET, PUT"),
        (rule, "methods: [GET]", "", "anything"),
        (rule, "paths: [/a/b/*]", "paths: [/a/*]", "at /a/*"),
        (rule, "paths: [/a]", "", "anything"),
        ("@", "binaries: [jq]", "shell: true", "a shell"),
        ("binaries: [@]", "jq", "jq, curl", "program curl"),
        ("tools: [@]", "", "a", "tool a"),
        ("env: {@}", "", "A: b", "setting A"),
        (
            secret,
            "hosts: [a.example]",
            "hosts: [a.example, b.example]",
            "a.example, b.example only",
        ),
        (secret, "hosts: [a.example]", "", "real value"),
        (
            "credentials: {vault: [{path: kv/a, capabilities: [@]}]}",
            "read",
            "read, update",
            "update",
        ),
        ("credentials: {vault: [{path: @, capabilities: [read]}]}", "kv/a", "kv/*", "kv/*"),
        (vault, "ttl: 1m", "ttl: 2m", "for 2m"),
        (vault, "uses: 1", "", "500 times"),
    ] {
        let [narrow, wide] = [narrow, wide].map(|value| template.replace('@', value));
        let widened = beyond(&wide, &narrow);
        assert_matches!(&widened[..], [one] if one.contains(expected), "{wide}: {widened:?}");
        assert_eq!(beyond(&narrow, &wide), [""; 0], "{narrow}");
    }
}

#[test]
fn dropping_the_list_of_programs_takes_none_away() {
    let old = Allowance { manifest: &valid("binaries: [python3, jq]"), rules: &Rules::default() };
    assert_eq!(old.lost_in(&valid("{}")), [""; 0]);
    assert_eq!(old.lost_in(&valid("binaries: [jq]")), ["start the program python3"]);
    assert_eq!(beyond("{}", "binaries: [jq]"), ["start the command that it is run with"]);
}

#[test]
fn a_folder_around_a_protected_file_did_not_already_grant_it() {
    let new = "risk_tier: L2\nidentity_files_write_justification: a\nfiles: {write: [MEMORY.md]}";
    assert_eq!(beyond(new, "files: {write: ['${WORKSPACE}']}").len(), 1);
}

#[test]
fn long_text_cannot_push_the_page_away() {
    let shown = Quoted(&"a\n".repeat(10_000)).to_string();
    assert!(shown.len() < 700 && shown.ends_with("\" and 19600 more bytes"), "{shown}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_request_that_only_the_new_version_allows_shows_as_widening(
        patterns in prop::array::uniform2("(/(a|b|\\*)){1,3}"),
        path in "(/[ab]){1,4}",
    ) {
        let [new, old] = patterns.map(|pattern| format!("network: {{allow: [{{host: a.example, paths: ['{pattern}']}}]}}"));
        let allows = |text: &str| valid(text).network.allow.iter().any(|rule| rule.allows("GET", &path));
        prop_assert!(!allows(&new) || allows(&old) || !beyond(&new, &old).is_empty());
    }
}
