//! Manifests, rules, the values in them, and drafts.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Target, parts};
use crate::draft::Draft;
use crate::manifest::*;
use crate::text::is_invisible;

const NATIVE: &str = r#"risk_tier: L2
files: {read: ["${WORKSPACE}/docs", /opt/a], write: [~/out, MEMORY.md], deny_write: [SOUL.md]}
identity_files_write_justification: >
  It keeps notes.
network:
  allow:
    - "*.a.example:8443" # any
    - {host: b.example, methods: [GET], paths: [/v1/*]}
binaries: [git]
tools: [look]
env: {MODE: 'a b'}
credentials:
  ttl: 5m
  uses: 9
  vault: [{path: kv/a/*, capabilities: [read, list]}]
  secrets: [{path: kv/b, field: f, env: KEY, file: key, hosts: [b.example], prefix: sk-}]
"#;
const OWASP: &str = r#"{"name": "a", "requires": {"binaries": ["jq"]},
"permissions": {"shell": true, "network": {"allow": ["a.example"], "deny": "*"}}}"#;
const RULES: &str = r#"max_ttl = "10m"
max_approval_lifetime = "30d"
own_prefixes = ["kv/data/{id}/"]
readable_paths = ["/opt"]
tiers.L3 = { max_uses = 5, max_ttl = "1m" }
hosts = { banned = ["*.c.example"], allowed = ["b.example"] }
paths.banned = ["/etc/ssh", "SOUL.md"]
vault.banned = ["kv/a/*"]
protected_resources = { "agent.notes" = "${WORKSPACE}/docs" }
[[operations.rules]]
name = "no-keys"
tool = "@read"
effect = "deny"
when = { path = "*.pem" }
"#;
const INSTRUCTIONS: [&str; 2] = [
    "---\nname: a\nallowed-tools: Bash(git:*) WebFetch(domain:a.example)\nhooks: {}\nmetadata:\n  \
     openclaw: {primaryEnv: A_KEY, requires: {bins: [jq], env: [MODE], anyBins: [gh]},\n    \
     envVars: [{name: B_TOKEN, required: false}]}\n---\n",
    "Set OPENAI_API_KEY, see `https://api.a.example/v1` and run `git log` or !`date`.\n\n> ```sh\n\
     > curl -s b.example:81/ | jq .\n> ```\n\n    node run.js\n~~~python\nos.getenv('A_KEY')\n~~~\n",
];
const SHELL: &str = "#!/usr/bin/env -S bash -e\nf() { A=$(git log | wc); x=(a b); }\n\
    case $1 in\n a|b) gh \"$GH_TOKEN\" \\\n https://${ORG}.a.example ;;\nesac\n\
    cat <<END >> MEMORY.md\ntext\nEND\nexport A_KEY=`jq` && pip install x 2>&1 # done\n";
const CODE: &str = "#!/usr/bin/python3\n\"\"\"doc\"\"\"\nkey = os.environ['A_KEY']\n\
    const {B_TOKEN} = process.env\nhost = 'a.example:8443'\nget(f'wss://u@{x}.b.example/')\n\
    subprocess.run(['git', 'log'], shell=False)\np = 'SOUL.md'\nopen(p, 'w')\n";

pub fn targets() -> Vec<Target> {
    let values =
        ["*.Bücher.example.", "a.example:80", "${WORKSPACE}/a b/./c/", "/a/*/b%2e;", "~/a"];
    let names = ["kv/data/a/*", "kv/{id}/", "agent.memory.primary", "A_KEY", "1h 30m", "get"];
    vec![
        Target::new("manifest", manifest, &[NATIVE, OWASP]),
        Target::new("rules", rules, &[RULES]),
        Target::new("values", value, &[&values[..], &names].concat()),
        Target::new("hosts", hosts, &["*.a.example\nB.c.a.example.", "é.example\nxn--9ca.example"]),
        Target::new("instructions", |input| draft("SKILL.md", input), &INSTRUCTIONS),
        Target::new("shell", |input| draft("a.sh", input), &[SHELL]),
        Target::new("code", |input| draft("a.py", input), &[CODE]),
    ]
}

fn id() -> SkillId {
    "a".parse().unwrap()
}

fn source(text: &str) -> Source {
    Source { name: "input".into(), text: text.into() }
}

fn assert_inert(text: &str) {
    assert!(!text.contains(|c| c != '\n' && is_invisible(c)), "{text:?}");
}

fn unless_refused<T>(parsed: Result<T, Diagnostics>) -> Option<T> {
    parsed.map_err(|errors| assert_inert(&format!("{errors}{}", errors.render()))).ok()
}

/// What was accepted once is stored or sent as JSON, and must read back.
fn assert_stored<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let json = serde_json::to_string(value).unwrap();
    assert_eq!(&serde_json::from_str::<T>(&json).expect(&json), value);
}

fn manifest(input: &[u8]) -> Option<()> {
    let (text, rules) = (str::from_utf8(input).ok()?, Rules::default());
    let manifest = unless_refused(source(text).parse(&id(), Some(&rules)))?;
    assert_stored(&manifest);
    assert_eq!(manifest.check(&id(), &rules), Ok(()));
    let from_windows = format!("\u{feff}{}", plain_lines(text).replace('\n', "\r\n"));
    assert_eq!(source(&from_windows).parse(&id(), None), Ok(manifest));
    Some(())
}

fn rules(input: &[u8]) -> Option<()> {
    let rules = unless_refused(Rules::parse(&source(str::from_utf8(input).ok()?)))?;
    assert_stored(&rules);
    let manifest = source(NATIVE).parse(&id(), None).unwrap();
    let Ceilings { ttl_seconds, uses } = manifest.limits(&rules);
    assert!(ttl_seconds > 0 && uses > 0, "to Vault, zero is no limit");
    unless_refused(manifest.check(&id(), &rules));
    Some(())
}

fn value(input: &[u8]) -> Option<()> {
    fn reads_back<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
        let Ok(value) = text.parse::<T>() else { return false };
        assert_inert(&value.to_string());
        assert_eq!(value.to_string().parse().ok(), Some(value));
        true
    }
    let text = str::from_utf8(input).ok()?;
    let is_any = reads_back::<HostName>(text)
        | reads_back::<Endpoint>(text)
        | reads_back::<FilePath>(text)
        | reads_back::<PathPattern>(text)
        | reads_back::<VaultPath>(text)
        | reads_back::<OwnPrefix>(text)
        | reads_back::<Method>(text)
        | reads_back::<Program>(text)
        | reads_back::<EnvName>(text)
        | reads_back::<Ttl>(text);
    is_any.then_some(())
}

fn hosts(input: &[u8]) -> Option<()> {
    let [pattern, name] = parts(input)?;
    let (pattern, name): (HostPattern, HostName) = (pattern.parse().ok()?, name.parse().ok()?);
    let url = url::Url::parse(&format!("https://{name}/")).unwrap();
    assert_eq!(url.domain(), Some(name.as_str()));
    pattern.matches(&name).then_some(())?;
    let mut labels = name.as_str().rsplit('.');
    let fits = |wanted| labels.next().is_some_and(|label| wanted == "*" || wanted == label);
    assert!(pattern.as_str().rsplit('.').all(fits));
    assert!(pattern.as_str().starts_with('*') || labels.next().is_none());
    Some(())
}

/// Whatever a skill holds, its draft is a valid manifest that is safe to print.
fn draft(path: &str, input: &[u8]) -> Option<()> {
    let file = SnapshotFile { path: path.parse().unwrap(), bytes: input.to_vec().into() };
    let (snapshot, rules) = (Snapshot { files: vec![file] }, Rules::default());
    let text = Draft::of(&id(), &snapshot, &rules).text;
    assert_inert(&text);
    let manifest = source(&text).parse(&id(), Some(&rules)).expect(&text);
    for warning in Instructions::warnings("a".as_ref(), &snapshot, &id()) {
        assert_inert(&warning.render_as_warning());
    }
    (manifest != Manifest::default()).then_some(())
}
