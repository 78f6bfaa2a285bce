use proptest::prelude::*;

use super::*;

const NATIVE: &str = r#"risk_tier: L2
files:
  read: ["${WORKSPACE}/reports"]
  deny_write: [agent.memory.primary]
network:
  allow:
    - api.tracker.example
    - "*.cdn.tracker.example:8443"
    - {host: git.tracker.example, methods: [GET], paths: ["/acme/*"]}
shell: false
binaries: [python3]
tools: [create_ticket]
env: {PROJECT: ops, RETRIES: 3, VERBOSE: no, MOOD: "😀"}
credentials:
  ttl: 10m
  uses: 50
  vault:
    - {path: database/creds/tracker-ro, capabilities: [read]}
  secrets:
    - path: secret/data/skills/tracker/api
      field: key
      env: TRACKER_API_KEY
      file: key.txt
      hosts: [api.tracker.example]
      prefix: tk_
"#;

fn hash(text: &str) -> ManifestHash {
    valid(text).hash(&Digest::of(b""))
}

#[test]
fn the_normalised_form_is_a_manifest_and_reads_back() {
    let manifest = valid(NATIVE);
    let json = serde_json::to_string(&manifest).unwrap();
    assert_eq!(serde_json::from_str::<Manifest>(&json).unwrap(), manifest);
    assert_eq!(valid(&json), manifest);
    assert_eq!(valid(&json.replace('😀', r"\ud83d\ude00").replace('/', r"\/")), manifest);
    assert_eq!(
        valid(&serde_json::to_string_pretty(&manifest).unwrap().replace("  ", "\t")),
        manifest
    );
}

#[test]
fn defaults_and_empty_sections_are_not_hashed() {
    let spelled_out = "risk_tier: L1\nshell: false\nfiles:\nnetwork: {allow: []}\nenv: {}\n\
                       credentials: {ttl: 30m, uses: 500, vault: []}";
    for text in ["", "# nothing", "{}", spelled_out] {
        assert_eq!(serde_json::to_string(&valid(text)).unwrap(), "{}");
    }
}

#[test]
fn the_owasp_form_has_the_native_hash() {
    let owasp = "---\nname: other\nversion: 1.0.0\nauthor: {name: A}\nprotected_resources: [a]\n\
                 permissions:\n  files: {deny_write: [SOUL.md]}\n  network: {allow: [a.example], deny: '*'}\n\
                 requires: {binaries: [jq], min_runtime_version: '1'}\nrisk_tier: L2\n---\n";
    let native = "risk_tier: L2\nfiles: {deny_write: [agent.identity.soul]}\n\
                  network: {allow: [a.example]}\nbinaries: [jq]";
    assert_eq!(hash(owasp), hash(native));
}

#[test]
fn what_could_be_read_two_ways_is_refused() {
    for (text, expected) in [
        ("shell: false\nshell: true", "m.yaml:2: duplicate key `shell`"),
        (r#"{"env": {"A": "1", "A": "2"}}"#, "duplicate key `A`"),
        ("netwrok: {}", "did you mean `network`?"),
        ("permissions: {}\nshell: true", "OWASP form"),
        ("permissions: {binaries: [a]}\nrequires: {binaries: [b]}", "given twice"),
        ("network: {deny: [a.example]}", "narrow `allow`"),
        ("network: {allow: [{host: a.example, methods: []}]}", "`methods` is empty"),
        ("network:\n  allow:\n    - *.a.example", "quotes around a value that begins with `*`"),
        ("files: {read: [${WORKSPACE}/a]}", "quotes around a value that holds `${"),
        ("files:\n\tread: []", "indent with spaces"),
        ("```yaml\nshell: true\n```", "m.yaml:1: this is a Markdown fence"),
        ("// note\n{\n\"tools\": []\n}", "m.yaml:1: `//` begins no comment"),
        ("risk_tier:\u{a0}L1\ntools: []", "m.yaml:1: this line has a no-break space"),
        ("shell: yes", "use one of `true`, `false`"),
        ("tools: a", "expected a list"),
        ("env:\n  A:\n", "m.yaml:2: a value is missing"),
        ("- a", "expected a mapping"),
        ("tools: &a [x]\nbinaries: *a", "aliases"),
        ("<<: {shell: true}", "unknown key `<<`"),
        ("tools: [!!binary YQ==]", "tags"),
        ("shell: false\n---\nshell: true", "second document"),
        ("shell: false\n\0tools: [a]", "NUL"),
    ] {
        refused(text, expected);
    }
}

#[test]
fn size_is_limited() {
    refused(&format!("changelog: {}{}", "[".repeat(17), "]".repeat(17)), "nested over 16");
    let grants: String =
        (0..257).map(|n| format!("{{path: kv/{n}, capabilities: [read]}},")).collect();
    refused(&format!("credentials: {{vault: [{grants}]}}"), "over the limit of 256");
    let hosts: String = (0..2001).map(|n| format!("h{n}.example,")).collect();
    refused(&format!("network: {{allow: [{hosts}]}}"), "over the limit of 2000");
    let errors = parse_under(&"#".repeat(256 * 1024 + 1), None).unwrap_err();
    assert_eq!(errors.to_string(), "m.yaml: the manifest is over the limit of 256 KB");
    let errors = parse_under(&format!("tools: [{}]", "a b,".repeat(1000)), None).unwrap_err();
    assert!(errors.to_string().ends_with("; 900 more errors are not shown"));
}

/// One setting of each kind, with the items of its list in any order.
fn sections() -> impl Strategy<Value = Vec<String>> {
    let list = |template: &'static str, items: &'static [&str]| {
        Just(items.to_vec())
            .prop_shuffle()
            .prop_map(move |items| template.replace('@', &items.join(", ")))
    };
    let lists = vec![
        list("files: {read: [@]}", &["/a", "/a/", "~/b", "SOUL.md"]),
        list("network: {allow: [@]}", &["b.example", "'B.example:443'", "{host: a.example}"]),
        list("tools: [@]", &["a", "b", "'b'"]),
        list("env: {@}", &["A: 1", "B: two"]),
        list(
            "credentials: {vault: [@]}",
            &["{path: kv/a, capabilities: [read, list]}", "{capabilities: [read], path: kv/b}"],
        ),
    ];
    lists.prop_shuffle()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn layout_does_not_change_the_hash(
        one in sections(),
        other in sections(),
        start in "\u{feff}?(---\n)?",
        line_end in "( # note)?(\n|\r\n|\r){1,2}",
    ) {
        prop_assert_eq!(hash(&one.join("\n")), hash(&(start + &other.join(&line_end))));
    }

    #[test]
    fn every_section_is_hashed(all in sections()) {
        prop_assert_ne!(hash(&all.join("\n")), hash(&all[1..].join("\n")));
    }

    #[test]
    fn different_packages_have_different_hashes(
        one in prop::collection::btree_map("[ab](/[ab])?", 0..2u8, 0..3),
        other in prop::collection::btree_map("[ab](/[ab])?", 0..2u8, 0..3),
    ) {
        let [first, second] = [&one, &other].map(|files| {
            let digests = files.iter().map(|(path, byte)| (path.parse().unwrap(), Digest::of(&[*byte])));
            Manifest::default().hash(&FileDigests(digests.collect()).digest())
        });
        prop_assert_eq!(first == second, one == other);
    }

    #[test]
    fn a_damaged_manifest_reads_back_or_gets_inert_errors(
        edits in prop::collection::vec((0..NATIVE.len() - 8, "[\\[\\]{}:,'\"*&!|>#\t\n\r\x1b\u{202e}é-]"), 1..4),
    ) {
        let mut text = NATIVE.to_owned();
        for (at, inserted) in edits {
            text.insert_str(text.floor_char_boundary(at), &inserted);
        }
        match parse_under(&text, None) {
            Ok(manifest) => prop_assert_eq!(serde_json::from_value::<Manifest>(serde_json::json!(manifest)).unwrap(), manifest),
            Err(errors) => {
                let shown = errors.render().replace('\n', "") + &errors.to_string();
                prop_assert!(!shown.contains(crate::text::is_invisible), "{shown:?}");
            }
        }
    }
}
