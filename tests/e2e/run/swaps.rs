//! Stand-ins: where they are swapped, for how long, and what comes back.

use serde_json::json;

use super::server::Server;
use super::trial::{SECRET, STAND_IN, Trial};
use crate::support::eventually;

const CURL: &str = "curl -s -H \"Authorization: Bearer $API_KEY\"";

#[test]
fn the_value_never_enters_the_sandbox() {
    let trial = Trial::new(&format!("{STAND_IN}\n      file: key\n      prefix: xoxb-"));
    let script = "echo $API_KEY; cat $SKILLKEY_SECRETS_DIR/key; echo; echo ${VAULT_TOKEN-none}
        cat /proc/[0-9]*/environ; grep -rsh '' /skillkey /tmp; true";
    let [first, second] = [(); 2].map(|()| trial.sh(script).exits(0).stdout);
    let lines: Vec<_> = first.lines().collect();
    assert!(lines[0].starts_with("xoxb-") && lines[0] == lines[1] && lines[2] == "none");
    assert!(!first.contains(SECRET) && !second.contains(lines[0]));
}

#[test]
fn it_is_swapped_in_headers_logins_and_the_query_and_nowhere_else() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    for version in ["1.1", "2"] {
        let script = format!(
            "curl -s --http{version} -u $API_KEY: -H \"X-Key: a $API_KEY,$API_KEY\" -d $API_KEY \
             \"https://API.test/digest?a=1&key=$API_KEY\"; echo; printf %s $API_KEY | sha256sum
             curl -so /dev/null https://api.test/$API_KEY"
        );
        let ran = trial.sh(&script).exits(0).tells("not swapped in a request's path");
        let digests = ran.tells("not swapped in a request's body").stdout;
        assert_eq!(digests[..64], digests[65..129]);
        let [.., swapped, in_path] = &server.seen()[..] else { panic!() };
        assert_eq!(swapped.basic_login(), format!("{SECRET}:"));
        assert_eq!(swapped.header("x-key"), format!("a {SECRET},{SECRET}"));
        let query = url::form_urlencoded::parse(swapped.target.as_bytes());
        assert_eq!(query.last().unwrap().1, SECRET);
        assert!(in_path.target.starts_with("/skillkey_"));
    }
    let uses = trial.ledger("secret_used");
    let facts = ["path", "field", "host", "count"].map(|name| uses[0][name].clone());
    assert_eq!(json!(facts), json!([trial.fill("$OWN/api"), "key", "api.test", 1]));
    assert_eq!(uses.len(), 2);
}

#[test]
fn it_is_swapped_only_towards_its_hosts_and_only_over_tls() {
    let server = Server::start();
    let more = "allow: [{host: a.ok.test, methods: [GET]}, 'api.test:8443', 'api.test:80', ";
    let trial = Trial::new(&STAND_IN.replace("allow: [", more)).against(&server);
    let elsewhere = "https://other.test https://a.ok.test https://api.test:8443";
    trial.sh(&format!("{CURL} {elsewhere}")).prints("okokok");
    for url in ["http://api.test", "http://api.test:443"] {
        trial.sh(&format!("{CURL} {url}")).tells("a secret is sent only over TLS");
    }
    trial.sh(&format!("{CURL} -H 'Host: other.test' https://api.test")).tells("instead");
    let logins: Vec<_> =
        server.seen().iter().map(|it| it.header("authorization")[..16].to_owned()).collect();
    assert_eq!(logins, ["Bearer skillkey_"; 3]);
    assert!(trial.ledger("secret_used").is_empty());
}

#[test]
fn an_echo_is_scrubbed_however_it_comes() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    let stars = "*".repeat(SECRET.len() + "2F2B".len());
    for version in ["1.1", "2"] {
        let script = format!(
            "echo $API_KEY; for path in echo echo/split echo/gzip; do
                {CURL} --http{version} --compressed -w ' %header{{x-echo}}\\n' \"https://api.test/$path?$API_KEY\"
            done"
        );
        let ran = trial.sh(&script);
        let stand_in = ran.stdout.lines().next().unwrap().to_owned();
        let echo = format!("<Bearer {stand_in}|{stars}>");
        ran.prints(&format!("{stand_in}\n{echo} {echo}\n{echo} \n{echo}"));
    }
    let basic = trial.sh("curl -s -u me:$API_KEY https://api.test/echo").stdout;
    assert!(basic.starts_with("<Basic bWU6****") && basic.trim_end_matches("|>").len() > 40);
    assert!(basic["<Basic bWU6".len()..].trim_start_matches('*').len() <= "A==|>".len());

    let ran = trial.sh(&format!("{CURL} -w %{{http_code}} https://api.test/echo/br"));
    assert!(ran.stdout.ends_with("502") && !ran.stdout.contains(SECRET), "{ran:?}");
    let last = server.seen().pop().unwrap();
    assert_eq!(last.header("accept-encoding"), "identity");
}

#[test]
fn swaps_are_counted_against_uses_and_nothing_else_is() {
    let server = Server::start();
    let trial = Trial::new(&format!("{STAND_IN}\n  uses: 3")).against(&server);
    let script = format!(
        "curl -s 'https://api.test/[1-5]'; {CURL} -Z -o /dev/null 'https://api.test/[1-10]' 2> /dev/null"
    );
    trial.sh(&script).tells("3 `uses` are spent");
    assert_eq!(server.seen().len(), 5 + 3);
    let counts = trial.ledger("secret_used").into_iter().map(|it| it["count"].as_u64().unwrap());
    assert_eq!((counts.sum::<u64>(), trial.blocked().values().sum::<u64>()), (3, 7));
}

#[test]
fn swaps_stop_at_the_ttl_and_the_skill_is_told_why() {
    let server = Server::start();
    let trial = Trial::new(&format!("{STAND_IN}\n  ttl: 4s")).against(&server);
    let script = format!(
        "while {CURL} -fo /dev/null https://api.test; do sleep 0.2; done; {CURL} https://api.test"
    );
    let why = "the secret's `ttl` is over; to allow it, add `--for DURATION`";
    trial.sh(&script).prints(&format!("skillkey blocked this request: {why}")).tells(why);
}

#[test]
fn for_carries_a_job_across_ttls_with_new_issuances_and_then_ends() {
    let server = Server::start();
    let own_token = "vault: [{path: $OWN/note, capabilities: [read]}]";
    let mut trial = Trial::new(&format!("{STAND_IN}\n  ttl: 6s\n  {own_token}")).against(&server);
    trial.put("$OWN/note", json!({"data": {"text": "hello"}}));
    trial.options.push("--for=8s".into());
    let mut run = trial.spawn(&format!(
        "echo $VAULT_TOKEN; read _
        curl -so /dev/null -w '%{{http_code}}\\n' -H \"X-Vault-Token: $VAULT_TOKEN\" $VAULT_ADDR/v1/$OWN/note
        while {CURL} -fo /dev/null https://api.test; do sleep 0.2; done"
    ));
    let first_token = run.line();
    trial.put("$OWN/api", json!({"data": {"key": "rotated-in-the-meantime"}}));
    eventually("the first token has expired", || !trial.is_live(&first_token));
    run.send("");
    assert_eq!(run.line(), "200");
    run.finish().tells("`ttl` is over, and `--for` has ended");
    assert_eq!(server.seen()[0].header("authorization"), "Bearer rotated-in-the-meantime");
    assert_eq!((trial.ledger("credential_issued").len(), trial.live_tokens()), (4, 0));
}
