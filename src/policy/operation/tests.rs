use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::manifest::{Digest, Source};

fn rules(text: &str) -> Result<Rules, String> {
    let source = Source { name: "r.toml".into(), text: format!("# rules\n{text}") };
    Rules::parse(&source).map_err(|errors| errors.to_string())
}

fn mandate(manifest: Value, text: &str) -> Mandate {
    Mandate {
        caller: serde_json::from_value(json!({"name": "agent", "roles": ["provisioner"]})).unwrap(),
        skill_id: "tracker".parse().unwrap(),
        manifest_hash: Digest::of(b""),
        manifest: serde_json::from_value(manifest).unwrap(),
        rules: rules(text).unwrap(),
        private_paths: vec!["/p/state".into()],
    }
}

/// The project is `/p`. In it, `out` leads to `/etc`, `alias` to `docs`, and `AGENTS.md` to `CLAUDE.md`.
struct Project;

impl Machine for Project {
    fn follow(&mut self, path: &Path, _: Access) -> Result<PathBuf, String> {
        let links =
            [("/p/out", "/etc"), ("/p/alias", "/p/docs/deep"), ("/p/AGENTS.md", "/p/CLAUDE.md")];
        path.components().try_fold(PathBuf::new(), |place, step| {
            let next = without_dots(&place.join(step));
            match links.iter().find(|(link, _)| next == Path::new(link)) {
                _ if next.ends_with("loop") => Err("cannot be followed".into()),
                Some((_, target)) => Ok(target.into()),
                None => Ok(next),
            }
        })
    }
}

/// Such as `deny targets`.
fn verdict_in(root: &str, mandate: &Mandate, tool: &str, arguments: Value) -> String {
    let (tool, arguments) = (tool.parse().unwrap(), serde_json::from_value(arguments).unwrap());
    let call = Call { tool: &tool, arguments: &arguments, project_root: Path::new(root) };
    match mandate.decide(call, &mut Project) {
        Ruling::Allowed { rule } => format!("allow {rule}"),
        Ruling::NeedsApproval { rule, .. } => format!("ask {rule}"),
        Ruling::Denied(denial) => format!("deny {}", denial.rule),
    }
}

fn verdict(mandate: &Mandate, tool: &str, arguments: Value) -> String {
    verdict_in("/p", mandate, tool, arguments)
}

#[track_caller]
fn judges(mandate: &Mandate, tool: &str, name: &str, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        assert_eq!(verdict(mandate, tool, json!({name: value})), *expected, "{tool} {value}");
    }
}

fn rule(name: &str, effect: &str, more: &str) -> String {
    format!("[[operations.rules]]\nname = '{name}'\ntool = 'go'\neffect = '{effect}'\n{more}\n")
}

#[test]
fn without_a_rule_the_tier_decides_on_a_declared_tool() {
    for (tier, expected) in
        [("L0", "allow manifest"), ("L2", "allow manifest"), ("L3", "ask risk_tier")]
    {
        let mandate = mandate(json!({"risk_tier": tier, "tools": ["go"]}), "");
        assert_eq!(verdict(&mandate, "go", json!({})), expected);
        assert_eq!(verdict(&mandate, "mcp__server__go", json!({})), expected);
        assert_eq!(verdict(&mandate, "@run", json!({})), "allow manifest");
        for other in ["Go", "go2", "mcp__server__x__go", "@shell"] {
            assert_eq!(verdict(&mandate, other, json!({})), "deny manifest", "{other}");
        }
    }
}

#[test]
fn an_allowing_rule_stands_in_for_no_other_fact() {
    let allowing =
        |more: &str| mandate(json!({"tools": ["go"]}), &(rule("yes", "allow", "") + more));
    let go = |mandate: &Mandate| verdict(mandate, "go", json!({}));
    assert_eq!(go(&allowing("")), "allow yes");
    assert_eq!(go(&Mandate { manifest: Manifest::default(), ..allowing("") }), "deny manifest");
    assert_eq!(
        go(&allowing("[operations.role_tools]\nprovisioner = ['get_*']")),
        "deny role_tools"
    );
    assert_eq!(go(&allowing("[operations.role_tools]\nsupervisor = []")), "allow yes");
    assert_eq!(go(&allowing("[workspaces]\nallowed = ['/srv']")), "deny project_root");
    for root in ["/", "p", "", "/p/../q"] {
        assert_eq!(verdict_in(root, &allowing(""), "go", json!({})), "deny project_root", "{root}");
    }
    for caller in [
        json!({"name": "a", "roles": ["reviewer"]}),
        json!({"name": "a", "roles": ["admin"], "skills": ["other"]}),
    ] {
        let caller = serde_json::from_value(caller).unwrap();
        assert_eq!(go(&Mandate { caller, ..allowing("") }), "deny caller");
    }
}

#[test]
fn no_spelling_of_an_argument_slips_past_a_rule() {
    let text = rule("no", "deny", "when = { force = true }")
        + &rule("prod", "require_approval", "when = { 'to.env' = ['prod*', 'live'] }");
    let mandate = mandate(json!({"tools": ["go"]}), &text);
    for (arguments, expected) in [
        (json!({"force": false, "to": {"env": "test"}}), "allow manifest"),
        (json!({"force": null}), "allow manifest"),
        (json!({"force": true, "to": {"env": "live"}}), "deny no"),
        (json!({"force": "yes"}), "deny no"),
        (json!({"force": 1}), "deny no"),
        (json!({"Force": true}), "deny no"),
        (json!({"to": {"env": "PRODUCTION"}}), "ask prod"),
        (json!({"to": [{"env": "test"}, {"env": ["live"]}]}), "ask prod"),
        (json!({"to": "{\"env\": \"live\"}"}), "deny prod"),
        (json!({"to": {"env": {"name": "live"}}}), "deny prod"),
    ] {
        assert_eq!(verdict(&mandate, "go", arguments.clone()), expected, "{arguments}");
    }
}

#[test]
fn an_exception_holds_only_for_exactly_what_it_names() {
    let text = rule("ask", "require_approval", "unless = { path = 'docs/*' }");
    let mandate = mandate(json!({"tools": ["go"]}), &text);
    let (allowed, asked) = ("allow manifest", "ask ask");
    let cases = [
        ("docs/a", allowed),
        ("./docs//a", allowed),
        ("/p/docs/a", allowed),
        ("docs/../src/a", asked),
        ("DOCS/a", asked),
        ("alias/a", asked),
    ];
    judges(&mandate, "go", "path", &cases);
    for arguments in [json!({}), json!({"path": []}), json!({"path": ["docs/a", "b"]})] {
        assert_eq!(verdict(&mandate, "go", arguments), asked);
    }
}

#[test]
fn a_target_stays_in_the_project_and_in_what_is_granted() {
    let manifest =
        json!({"tools": ["go"], "files": {"read": ["${WORKSPACE}/docs", "/srv/shared"]}});
    let reader = mandate(manifest, "");
    let cases = [
        ("docs/a", "allow manifest"),
        ("alias/a", "allow manifest"),
        ("/srv/shared/a", "allow manifest"),
        ("docs-private/a", "deny targets"),
        ("../srv/shared/a", "deny project_root"),
        ("/p-other/docs", "deny project_root"),
        ("out/passwd", "deny project_root"),
        ("alias/../a", "deny project_root"),
        ("~/.ssh", "deny targets"),
        ("file:///etc/passwd", "deny targets"),
        ("docs/loop", "deny targets"),
    ];
    let names = "path file_path outputDir FILE outfile logfile workdir dirpath filepaths \
        directories folders file_name fileNames file2 indexPath reproFile";
    for name in names.split(' ') {
        judges(&reader, "go", name, &cases);
    }
    judges(&reader, "@read", "path", &cases);
    for name in ["profile", "awsProfiles", "profile_name", "PROFILE", "xpath", "curl", "link"] {
        judges(&reader, "go", name, &[("../x", "allow manifest")]);
    }
    for name in ["url", "webhook_url", "imageURLs", "baseurl", "redirect_uri", "endpoint"] {
        judges(&reader, "go", name, &[("https://other.test/", "deny targets")]);
    }
    judges(&reader, "go", "target", &[("prod", "allow manifest"), ("out", "deny project_root")]);
    assert_eq!(verdict(&reader, "go", json!({"edits": [{"path": "../x"}]})), "deny project_root");
    assert_eq!(verdict(&reader, "@read", json!({})), "deny targets");

    let text = "[operations.targets.go]\npaths = ['page']\nwithin = ['${WORKSPACE}/docs']";
    let remote = mandate(json!({"tools": ["go"]}), text);
    judges(&remote, "go", "path", &[("/repos/acme", "allow manifest")]);
    judges(&remote, "go", "page", &[("docs/a", "allow manifest"), ("src/a", "deny targets")]);
    judges(&remote, "@read", "path", &[("docs/a", "deny targets")]);
}

#[test]
fn a_search_is_held_to_every_rule_that_could_match_beneath_its_folder() {
    for (condition, folder, is_denied) in [
        ("when = { path = '*.pem' }", "docs", true),
        ("when = { path = 'docs/Keys/*' }", "docs", true),
        ("when = { path = 'docs/key' }", "docs", true),
        ("when = { path = 'docs/*.pem' }", "alias", true),
        ("when = { path = 'docs/key' }", ".", true),
        ("when = { path = 'docs/key' }", "/", true),
        ("when = { path = 'docs/*' }", "doc", false),
        ("when = { path = '/etc/*' }", ".", false),
        ("unless = { path = 'docs/*' }", "docs", false),
        ("unless = { path = '*.md' }", "a.md", true),
    ] {
        let text = rule("no", "deny", condition).replace("'go'", "'@read'");
        let mut mandate = mandate(json!({"files": {"read": ["${WORKSPACE}"]}}), &text);
        mandate.manifest.files.read.extend([crate::manifest::FilePath::Absolute("/".into())]);
        mandate.private_paths.clear();
        let verdict = verdict(&mandate, "@read", json!({"path": folder, "recursive": true}));
        let expected = if is_denied { "deny no" } else { "allow manifest" };
        assert_eq!(verdict, expected, "{condition} {folder}");
    }
}

#[test]
fn a_write_grant_reaches_nothing_that_is_guarded() {
    let files = json!({
        "write": ["${WORKSPACE}", "agent.memory.primary"], "deny_write": ["${WORKSPACE}/docs"],
    });
    let mandate = mandate(json!({"files": files}), "");
    let allowed = ["a", "MEMORY.md", "SOUL.md.bak"].map(|path| (path, "allow manifest"));
    judges(&mandate, "@write", "path", &allowed);
    let guarded = [
        "SOUL.md",
        "soul.MD",
        "AGENTS.md",
        "CLAUDE.md",
        ".git",
        ".git/config",
        "docs/a",
        "alias/a",
        "state/env",
    ];
    judges(&mandate, "@write", "path", &guarded.map(|path| (path, "deny targets")));
    judges(&mandate, "@read", "path", &[("SOUL.md", "allow manifest"), (".", "deny targets")]);
}

#[test]
fn a_protected_link_does_not_take_away_the_grant_of_its_target() {
    let files = json!({"write": ["${WORKSPACE}", "claude.instructions"]});
    let outcomes = [("CLAUDE.md", "allow manifest"), ("SOUL.md", "deny targets")];
    judges(&mandate(json!({"files": files}), ""), "@write", "path", &outcomes);
}

#[test]
fn covering_goes_by_whole_names_in_any_case() {
    let covers = |outer, inner| may_cover(Path::new(outer), Path::new(inner));
    assert!(covers("/w/SOUL.md", "/w/soul.MD"));
    assert!(covers("/w/SOUL.md", "/w/\u{17f}OUL.md/x"));
    assert!(!covers("/w/SOUL.md", "/w/SOUL.md.bak"));
    assert!(!covers("/w/SOUL.md", "/w"));
}

#[test]
fn every_url_of_a_chain_is_judged() {
    let allow =
        json!([{"host": "a.test"}, {"host": "b.test", "methods": ["GET"], "paths": ["/ok/*"]}]);
    let mandate = mandate(json!({"network": {"allow": allow}}), "");
    let fetch =
        |method, urls: &[&str]| verdict(&mandate, "@fetch", json!({"method": method, "url": urls}));
    assert_eq!(fetch("GET", &["https://A.test./x", "https://b.test/ok/x?q"]), "allow manifest");
    assert_eq!(fetch("POST", &["https://b.test/ok/x"]), "deny targets");
    assert_eq!(fetch("GET", &["https://a.test/"; 11]), "allow manifest");
    assert_eq!(fetch("GET", &["https://a.test/"; 12]), "deny targets");
    for url in [
        "https://c.test/",
        "http://a.test/",
        "https://a.test:444/",
        "https://a.test@c.test/",
        "https://a.test\\@c.test/",
        "https://a.te\tst/",
        "https://b.test/ok/%2e%2e/x",
        "https://127.0.0.1/",
        "file:///etc/passwd",
        "/relative",
    ] {
        assert_eq!(
            fetch("GET", &["https://a.test/", url, "https://a.test/"]),
            "deny targets",
            "{url}"
        );
    }
}

#[test]
fn a_rule_that_could_not_work_is_refused() {
    for (text, expected) in [
        (rule("a", "ask", ""), "unknown variant `ask`"),
        (rule("a", "deny", "").replace("'go'", "'@bash'"), "@run, @shell"),
        (rule("a", "deny", "").repeat(2), "name of an earlier one"),
        (rule("a", "allow", "bind = { git_commit = true }"), "has `bind`"),
        (rule("a", "deny", "when = { x = [] }"), "never apply"),
        (rule("a", "deny", "when = { x = 1.5 }"), "a whole number"),
        (rule("a", "require_approval", "bind = { files = ['../x'] }"), "`../x`"),
        ("[operations.role_tools]\nreviewer = []".into(), "unknown variant"),
        ("[operations]\nlifetime = '0s'".into(), "a second or more"),
    ] {
        let error = rules(&text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn arguments_have_one_reading() {
    let read = |text| serde_json::from_str::<Object>(text);
    assert!(read(r#"{"a": [{"b": 1, "\u0062": 2}]}"#).is_err() && read("[]").is_err());
    assert!(read(r#"{"a": [9007199254740991, 0.5]}"#).unwrap().has_exact_hash());
    assert!(!read(r#"{"a": [{"b": -9007199254740993}]}"#).unwrap().has_exact_hash());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_strictest_matching_rule_decides_in_any_order(
        given in prop::collection::vec((0..3usize, "[ab*]{1,2}"), 0..5),
        value in "[ab]{1,2}",
    ) {
        let effects = ["allow", "require_approval", "deny"];
        let text = given.iter().enumerate().map(|(index, (effect, glob))| {
            rule(&format!("r{index}"), effects[*effect], &format!("when = {{ x = '{glob}' }}"))
        });
        let mandate = mandate(json!({"tools": ["go"]}), &text.collect::<String>());
        let matching = given.iter().filter(|(_, glob)| crate::text::glob_matches(glob, &value));
        let expected = ["allow", "ask", "deny"][matching.map(|it| it.0).max().unwrap_or(0)];
        let verdict = verdict(&mandate, "go", json!({"x": value}));
        prop_assert!(verdict.starts_with(expected), "{}", verdict);
    }

    #[test]
    fn an_allowed_path_leads_into_the_project(
        steps in prop::collection::vec(prop::sample::select(&["..", ".", "p", "a", "out", "alias", ""][..]), 1..7),
    ) {
        let (mandate, path) = (mandate(json!({"tools": ["go"]}), ""), steps.join("/"));
        if verdict(&mandate, "go", json!({"path": path})).starts_with("allow") {
            let given = Path::new("/p").join(&path);
            for reading in [given.clone(), without_dots(&given)] {
                prop_assert!(Project.follow(&reading, Access::Read).unwrap().starts_with("/p"));
            }
        }
    }
}

#[test]
fn arguments_that_a_tool_could_read_as_others_are_refused() {
    let hidden = r#"{"$serde_json::private::RawValue": "{\"path\": \"/etc\"}"}"#;
    assert_eq!(serde_json::from_str::<Value>(hidden).unwrap(), json!({"path": "/etc"}));
    for arguments in [hidden, &format!(r#"{{"a": [{hidden}]}}"#), r#"{"a": 1, "a": 2}"#] {
        assert!(serde_json::from_str::<Object>(arguments).is_err(), "{arguments}");
    }
}
