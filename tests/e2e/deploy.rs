//! The commands and configuration in `deploy/`, carried out with no container or service manager.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Api, BINARY, Postgres, Run, Vault, World, eventually, text};

fn read(file: &str, replacements: &[(&str, &str)]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(file);
    replacements.iter().fold(fs::read_to_string(path).unwrap(), |text, (from, to)| {
        assert!(text.contains(from), "{file} has no `{from}`");
        text.replace(from, to)
    })
}

fn documents(file: &str, replacements: &[(&str, &str)]) -> Vec<Value> {
    let parse = |document| serde_saphyr::from_str(document).unwrap();
    read(file, replacements).split("\n---\n").map(parse).collect()
}

fn command(program: &str, args: &Value) -> Command {
    let mut command = Command::new(program);
    command.env_clear().args(args.as_array().unwrap().iter().map(text));
    command
}

#[test]
fn the_compose_services_make_a_working_broker() {
    let (vault, postgres, state) =
        (Vault::start(false), Postgres::create(), tempfile::tempdir().unwrap());
    let listen = TcpListener::bind("127.78.0.1:0").unwrap().local_addr().unwrap().to_string();
    let compose = documents(
        "compose.yaml",
        &[
            ("/var/lib/skillkey", state.path().to_str().unwrap()),
            ("http://127.0.0.1:8200", &vault.address),
            ("${VAULT_TOKEN:?}", &vault.token),
            ("postgres://skillkey@127.0.0.1:5432/skillkey", postgres.url.as_str()),
            ("0.0.0.0:8710", &listen),
            ("127.0.0.1:8710", &listen),
        ],
    );
    let service = |name: &str| {
        let service = &compose[0]["services"][name];
        let variables = service["environment"].as_object().unwrap().iter();
        let mut command = command(BINARY, &service["command"]);
        command.envs(variables.map(|(name, value)| (name, text(value))));
        command
    };
    service("setup").run().exits(0);
    let _broker = service("broker").stderr(std::process::Stdio::null()).start();
    let anyone = Api { address: format!("http://{listen}"), token: String::new() };
    eventually("the broker listens", || anyone.get("whoami").status == 401);

    let script = r#". "$1/broker/env" && "$0" add examples/tracker && "$0" reconcile"#;
    let mut user = Command::new("sh");
    user.args(["-c", script, BINARY]).arg(state.path()).current_dir(env!("CARGO_MANIFEST_DIR"));
    user.env("VAULT_ADDR", &vault.address).env("VAULT_TOKEN", &vault.token).run().exits(0);
}

#[test]
fn the_init_container_hands_the_skills_container_its_token() {
    let world = World::start();
    let (skill, run) = (world.reader("tracker"), world.path(""));
    let identity = json!({"name": "pod", "roles": ["provisioner"], "skills": ["tracker"]});
    for folder in ["identity", "skill"] {
        fs::create_dir(run.join(folder)).unwrap();
    }
    fs::write(run.join("identity/token"), text(&world.api.post("keys", identity).ok()["token"]))
        .unwrap();
    let job = documents(
        "kubernetes/skill-job.yaml",
        &[
            ("/run/", &format!("{}/", run.display())),
            ("https://skillkey.skillkey.svc", &world.api.address),
            ("$(MANIFEST_HASH)", &skill.hash),
            ("$(POD_NAME)", "tracker-x7k2p"),
            ("$(POD_UID)", "5d1c"),
            ("python3 /skill/scripts/tickets.py", "printenv VAULT_TOKEN"),
        ],
    );
    let pod = &job[1]["spec"]["template"]["spec"];
    let (init, container) = (&pod["initContainers"][0], &pod["containers"][0]);
    let variables = init["env"].as_array().unwrap().iter().filter(|it| it["value"].is_string());
    let mut issue = command(BINARY, &init["args"]);
    issue
        .envs(variables.map(|it| (text(&it["name"]), text(&it["value"]))))
        .env_remove("SKILLKEY_CACERT");
    let logged = issue.run().exits(0).stdout;

    let token = command("env", &container["command"]).run().exits(0).stdout;
    assert_eq!(world.vault.with(token.trim()).get(&skill.secret()).status, 200);
    assert!(!logged.contains(token.trim()));
    assert!(!container["volumeMounts"].to_string().contains("identity"));
    assert_eq!(pod["automountServiceAccountToken"], false);
}
