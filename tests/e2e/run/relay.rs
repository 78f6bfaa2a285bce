//! `VAULT_TOKEN` and `VAULT_ADDR` inside the sandbox.

use super::trial::{OWN_TOKEN, SECRET, Trial};

#[test]
fn the_stock_cli_and_hvac_work() {
    let trial = Trial::new(
        "shell: true
binaries: [vault]
credentials:
  vault:
    - {path: $OWN/*, capabilities: [read, create, update]}
    - {path: secret/metadata/skills/$ID/*, capabilities: [list]}",
    );
    let script = "vault kv get -field=key secret/skills/$ID/api && echo &&
        vault kv put secret/skills/$ID/note text=written > /dev/null &&
        vault kv list -format=yaml secret/skills/$ID";
    trial.sh(script).prints(&format!("{SECRET}\n- api\n- note"));
    let code = "import hvac
client = hvac.Client()
kv = client.secrets.kv.v2
print(client.is_authenticated(), kv.list_secrets('skills/$ID')['data']['keys'])
print(kv.read_secret_version('skills/$ID/note', raise_on_deleted_version=True)['data']['data'])
client.auth.token.revoke_self()
print(client.is_authenticated())";
    let ran = trial.python(code).tells("the skill has revoked it");
    assert_eq!(ran.stdout, "True ['api', 'note']\n{'text': 'written'}\nFalse\n");
}

#[test]
fn only_this_token_reaches_only_its_own_paths() {
    let trial = Trial::new(OWN_TOKEN);
    let sibling = Trial::new(OWN_TOKEN);
    let mut siblings_run = sibling.spawn("echo $VAULT_TOKEN; read _");
    let other_token = siblings_run.line();
    let own = "-H \"X-Vault-Token: $VAULT_TOKEN\"";
    let theirs = format!("secret/data/skills/{}/api", sibling.id);
    let calls = [
        (format!("{own} $V/{theirs}"), "it is another skill's"),
        (format!("-H 'X-Vault-Token: {other_token}' $V/{theirs}"), "only this run's"),
        (format!("-H 'Authorization: Bearer {other_token}' $V/$OWN/api"), "only this run's"),
        ("$V/sys/health".into(), "only this run's"),
        (format!("{own} $V/sys/health"), "no skill may call this path"),
        (format!("{own} -d {{}} $V/auth/approle/login"), "no skill may call this path"),
        (format!("{own} -d {{}} $V/auth/token/renew-self"), "no skill may call this path"),
        (format!("{own} -d {{}} $V/$OWN/api"), "capabilities: [create, update]"),
        (format!("{own} --path-as-is $V/$OWN/../{}/api", sibling.id), "not a plain Vault path"),
        (format!("{own} -H 'X-Vault-Wrap-TTL: 1h' $V/$OWN/api"), "wrapped reply"),
        (format!("{own} -H 'X-Vault-Namespace: x' $V/$OWN/api"), "namespace"),
    ];
    let script = calls.iter().map(|(call, _)| format!("curl -s {call} -w ' %{{http_code}}\\n'\n"));
    let ran = trial.sh(&format!("V=$VAULT_ADDR/v1\n{}", String::from_iter(script)));
    assert_eq!(ran.stdout.lines().count(), calls.len(), "{ran:?}");
    for (line, (call, reason)) in ran.stdout.lines().zip(&calls) {
        assert!(line.contains(reason) && line.ends_with(" 403"), "{call}: {line}");
    }
    assert_eq!(trial.blocked().values().sum::<u64>(), calls.len() as u64);
    assert!(!format!("{:?}", trial.ledger("run_started")).contains(&other_token));
}

#[test]
fn a_skill_that_runs_out_is_told_why() {
    let read = "curl -s -H \"X-Vault-Token: $VAULT_TOKEN\" $VAULT_ADDR/v1/$OWN/api";
    let few = Trial::new(&format!("{OWN_TOKEN}\n  uses: 2"));
    let ran = few.sh(&format!("{read}; {read}; {read}")).tells("its 2 `uses` are spent");
    assert_eq!(ran.stdout.matches("request_id").count(), 2);

    let brief = Trial::new(&format!("{OWN_TOKEN}\n  ttl: 1s"));
    let script = format!("while {read} | grep -q request_id; do sleep 0.2; done");
    brief.sh(&script).tells("its `ttl` is over; to allow it, add `--for DURATION`");
}

#[test]
fn a_host_on_vaults_usual_port_does_not_displace_the_relay() {
    let trial = Trial::new(&format!("{OWN_TOKEN}\nnetwork: {{allow: ['api.test:8200']}}"));
    let read = "curl -fso /dev/null -H \"X-Vault-Token: $VAULT_TOKEN\" $VAULT_ADDR/v1/$OWN/api";
    trial.sh(read).exits(0);
}
