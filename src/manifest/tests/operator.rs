use proptest::prelude::*;

use super::*;

const SHIPPED: &str = include_str!("../../../policies/rules.toml");

/// The errors of a manifest under these rules, which a stored one must meet alike.
fn verdict(rules: &str, text: &str) -> String {
    let rules = operator(rules);
    let written = parse_under(text, Some(&rules));
    let stored = parse_under(text, None).unwrap().check(&tracker(), &rules);
    assert_eq!(written.is_ok(), stored.is_ok(), "{text}");
    written.err().map_or_default(|errors| errors.to_string())
}

#[track_caller]
fn judges(rules: &str, template: &str, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        let verdict = verdict(rules, &template.replace('@', value));
        assert!(verdict.contains(expected), "{value}: {verdict}");
        assert_eq!(verdict.starts_with("m.yaml:1:"), !expected.is_empty(), "{value}: {verdict}");
    }
}

#[test]
fn the_shipped_file_holds_the_defaults_and_working_examples() {
    assert_eq!(operator(SHIPPED), Rules::default());
    let is_example = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let lines =
        SHIPPED.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
    let rules = operator(&lines.collect::<Vec<_>>().join("\r\n"));
    assert_eq!(rules.ceilings(RiskTier::L3), Ceilings { ttl_seconds: 300, uses: 20 });
    assert_eq!(serde_json::from_value::<Rules>(serde_json::json!(rules)).unwrap(), rules);
}

#[test]
fn a_broken_file_is_refused_with_its_cause() {
    for (text, expected) in [
        ("", "is empty"),
        ("max_ttl = '0s'", "r.toml:1: a ceiling must be a second or more"),
        ("max_ttl = '500ms'", "a second or more"),
        ("max_uses =\u{a0}5", "no-break space"),
        ("```toml\nmax_uses = 5\n```", "Markdown fence"),
        ("max_uses = 0", "nonzero"),
        ("max_approval_lifetime = '0d'", "a second or more"),
        ("[tiers.L1]\nmax_uses = 0", "r.toml:2:"),
        ("[tiers.L1]\nmax_ttl = '0m'", "r.toml:2:"),
        ("[tiers.L1]\nmax_ttl = '2h'", "can only lower"),
        ("[tiers.L4]", "unknown variant `L4`"),
        ("[hosts]\nbaned = []", "r.toml:2: unknown field `baned`"),
        ("[hosts]\nbanned = ['https://a.example']", "not a host name"),
        ("[hosts]\nmax_uses = 5", "unknown field `max_uses`"),
        ("[paths]\nbanned = ['~/.ssh']", "give an absolute path"),
        ("[paths]\nbanned = ['secrets.txt']", "give an absolute path"),
        ("[workspaces]\nallowed = ['${WORKSPACE}']", "give an absolute path"),
        ("[signatures.publishers]\nacme = 'ssh-ed25519 AAAA'", "not an SSH public key"),
        ("max_uses = 5\nmax_uses = 6", "duplicate key"),
    ] {
        let errors = parse_rules(text).expect_err(text).to_string();
        assert!(errors.contains(expected), "{text}: {errors}");
    }
}

#[test]
fn each_tier_has_its_ceilings() {
    let rules = "[tiers.L2]\nmax_ttl = '5m'\nmax_uses = 20";
    judges(
        rules,
        "{risk_tier: L2, credentials: {@}}",
        &[
            ("ttl: 5m, uses: 20", ""),
            ("ttl: 301", "over the ceiling of 5m for L2"),
            ("uses: 21", "over the ceiling of 20 for L2"),
        ],
    );
    let limits = |text| valid(text).limits(&operator(rules));
    assert_eq!(limits("risk_tier: L2"), Ceilings { ttl_seconds: 300, uses: 20 });
    assert_eq!(limits("credentials: {uses: 50}"), Ceilings { ttl_seconds: 1800, uses: 50 });
}

#[test]
fn hosts_are_fenced() {
    let rules =
        "[hosts]\nallowed = ['*.corp.example', 'b.example']\nbanned = ['hr.eu.corp.example']";
    judges(
        rules,
        "network: {allow: ['@']}",
        &[
            ("a.corp.example:8443", ""),
            ("*.us.corp.example", ""),
            ("chr.eu.corp.example", ""),
            ("corp.example", "not in the operator's `hosts.allowed`"),
            ("*.b.example", "`hosts.allowed`"),
            ("HR.eu.corp.example.:8443", "`hosts.banned`"),
            ("www.hr.eu.corp.example", "`hosts.banned`"),
            ("*.corp.example", "`hosts.banned`"),
        ],
    );
    judges("hosts.allowed = []", "network: {allow: [@]}", &[("a.example", "`hosts.allowed`")]);
}

#[test]
fn paths_are_fenced() {
    let rules = "[paths]\nallowed = ['/srv']\nbanned = ['/srv/a/pay', '${WORKSPACE}/SOUL.md']";
    judges(
        rules,
        "files: {read: ['@']}",
        &[
            ("/srv/a/payments", ""),
            ("${WORKSPACE}/out", ""),
            ("~", ""),
            ("/etc", "`paths.allowed`"),
            ("/srv/a/pay/slips", "`paths.banned`"),
            ("/srv/a", "`paths.banned`"),
            ("${WORKSPACE}", "`paths.banned`"),
            ("agent.identity.soul", "`paths.banned`"),
        ],
    );
    judges(
        rules,
        "@",
        &[
            ("files: {write: [/srv/a/pay]}", "`paths.banned`"),
            ("binaries: [/opt/tool]", "`paths.allowed`"),
            ("files: {deny_write: [/srv/a/pay]}", ""),
        ],
    );
}

#[test]
fn vault_paths_are_fenced() {
    let rules = "[vault]\nallowed = ['kv', 'db/creds/*']\nbanned = ['kv/data/prod']";
    judges(
        rules,
        "credentials: {vault: [{path: '@', capabilities: [read]}]}",
        &[
            ("db/creds/*", ""),
            ("kv/data/products", ""),
            ("db/*", "`vault.allowed`"),
            ("kv2/a", "`vault.allowed`"),
            ("kv/data/prod", "`vault.banned`"),
            ("kv/destroy/prod/a", "`vault.banned`"),
            ("kv/metadata/*", "`vault.banned`"),
        ],
    );
    let secret = "credentials: {secrets: [{path: @, field: a, env: A}]}";
    judges(rules, secret, &[("kv/data/prod/a", "`vault.banned`")]);
}

#[test]
fn a_vault_ban_holds_as_the_kv_command_spells_it() {
    judges(
        "vault.banned = ['secret/skills/tracker', 'team/kv/prod/*']",
        "credentials: {vault: [{path: '@', capabilities: [read]}]}",
        &[
            ("secret/data/skills/tracker/KEY", "`vault.banned`"),
            ("secret/metadata/skills/tracker/*", "`vault.banned`"),
            ("team/kv/data/prod", "`vault.banned`"),
            ("team/kv/destroy/*", "`vault.banned`"),
            ("team/kv/prod/a", "`vault.banned`"),
            ("team/kv/data/products", ""),
        ],
    );
}

#[test]
fn a_manifest_path_as_the_kv_command_spells_it_gets_the_api_path() {
    let secret = "credentials: {secrets: [{path: @, field: a, env: A}]}";
    let short = "secret/skills/tracker/db";
    judges("max_uses = 500", secret, &[(short, "write `secret/data/skills/tracker/db`")]);
    judges("own_prefixes = ['secret/skills/{id}/']", secret, &[(short, "")]);
}

#[test]
fn a_workspace_leads_around_no_rule() {
    let rules = operator(
        "workspaces = {allowed = ['/srv'], banned = ['/srv/x/admin']}\n\
         paths.banned = ['/srv/a/pay', '${WORKSPACE}/.env']",
    );
    for (workspace, read, expected) in [
        ("/srv/a", "${WORKSPACE}/out", ""),
        ("/srv2", "~", "`workspaces.allowed`"),
        ("/srv/x", "~", "`workspaces.banned`"),
        ("/srv/../etc", "~", "not a plain absolute path"),
        ("/srv/a", "${WORKSPACE}/pay", "`paths.banned`"),
        ("/srv/b", "/srv/b", "`paths.banned`"),
    ] {
        let manifest = valid(&format!("files: {{read: ['{read}']}}"));
        let verdict = rules.check_workspace(&manifest, workspace).err().map(|why| why.0);
        assert_eq!(verdict.is_none(), expected.is_empty(), "{workspace} {read}: {verdict:?}");
        assert!(verdict.unwrap_or_default().contains(expected));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_passes_reaches_only_allowed_hosts_and_no_banned_one(
        patterns in prop::array::uniform3("(\\*\\.)?([ab]\\.){0,2}x\\.example"),
    ) {
        let [asked, allowed, banned] = &patterns;
        let rules = format!("hosts = {{allowed = ['{allowed}'], banned = ['{banned}']}}");
        let passes = verdict(&rules, &format!("network: {{allow: ['{asked}']}}")).is_empty();
        let matches = |pattern: &str, name: &str| pattern.parse::<HostPattern>().unwrap().matches(&name.parse().unwrap());
        let names = ["", "a.", "b.", "c."].map(|a| ["", "a.", "b."].map(|b| ["", "a.", "b."].map(|c| format!("{a}{b}{c}x.example"))));
        let is_fine = |name: &&String| {
            let is_banned = matches(banned, name) || name.ends_with(&format!(".{banned}"));
            matches(allowed, name) && !is_banned
        };
        let mut reached = names.iter().flatten().flatten().filter(|name| matches(asked, name));
        prop_assert_eq!(passes, reached.all(|name| is_fine(&name)));
    }
}
