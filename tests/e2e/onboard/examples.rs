//! Each example goes from a folder with no manifest to a call, by the commands that `init` prints.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rcgen::SanType;

use crate::run::server::{Seen, Server};
use crate::support::{Outcome, Run, World, text};

const SECRET: &str = "the-real-key-0123456789";

struct Example {
    world: Arc<World>,
    server: Server,
    host: &'static str,
    next: Vec<String>,
}

impl Example {
    /// Copies the example, drafts its manifest, and stores its secret.
    fn drafted(name: &str, host: &'static str) -> Self {
        let world = World::shared();
        let source = format!("{}/examples/onboarding/{name}", env!("CARGO_MANIFEST_DIR"));
        let folder = format!("example-{name}");
        Command::new("cp").args(["-r", &source]).arg(world.path(&folder)).run().exits(0);
        let draft = world.json(["init", &folder]);
        let mut next: Vec<_> = draft["next"].as_array().unwrap().iter().map(text).collect();

        let (store, variable) = (next.remove(0), text(&draft["secrets"][0]["env"]));
        assert_ne!(world.shell(&store).env_remove(&variable).run().status, 0);
        assert_eq!(world.vault.get(&text(&draft["secrets"][0]["path"])).status, 404);
        world.shell(&store).env(variable, SECRET).run().exits(0);
        let names = vec![SanType::DnsName(host.try_into().unwrap())];
        let server = Server::with_certificate(|params| params.subject_alt_names = names);
        let example = Self { world, server, host, next };
        example.run("true").exits(125).says("unknown_skill");
        example
    }

    fn added(name: &str, host: &'static str) -> Self {
        let example = Self::drafted(name, host);
        example.world.shell(&example.next[0]).run().exits(0);
        example
    }

    fn workspace(&self) -> std::path::PathBuf {
        self.world.path(self.host)
    }

    /// `command` is for a skill with no script, where the agent takes one from the instructions.
    fn run(&self, command: &str) -> Outcome {
        let Server { address, ca, .. } = &self.server;
        fs::create_dir_all(self.workspace()).unwrap();
        let options = format!(
            " --workspace {0} --resolve {0}:443:{address} --upstream-ca {1} -- ",
            self.host,
            ca.display()
        );
        let line = self.next.last().unwrap().replacen(" -- ", &options, 1);
        self.world.shell(&line.replace("COMMAND", command)).run()
    }

    fn request(&self) -> Seen {
        self.server.seen().pop().unwrap()
    }
}

#[test]
fn python_with_a_bearer_key() {
    let example = Example::added("tracker", "api.tracker.example");
    example.run("").prints("ok");
    assert_eq!(example.request().header("authorization"), format!("Bearer {SECRET}"));
}

#[test]
fn prose_only_with_curl() {
    let example = Example::added("uptime", "api.uptime.example");
    let instructions = include_str!("../../../examples/onboarding/uptime/SKILL.md");
    let (command, _) = instructions.split_once("```bash\n").unwrap().1.split_once("```").unwrap();
    example.run(command).prints("ok");
    assert_eq!(example.request().header("x-api-key"), SECRET);
    assert!(!example.run("echo $UPTIME_API_KEY | rev").exits(0).stdout.contains("9876543210"));
}

#[test]
fn node_with_a_key_in_the_query() {
    let example = Example::added("forecast", "api.forecast.example");
    example.run("").prints("ok");
    assert_eq!(example.request().target, format!("/tomorrow?town=Bergen&appid={SECRET}"));
}

#[test]
fn a_skill_that_drives_a_cli() {
    let example = Example::added("branches", "code.forge.example");
    let repository = "git init -qb drafts handbook && cd handbook && \
                      git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty";
    example.world.shell(repository).current_dir(example.server.folder()).run().exits(0);
    example.run("").exits(0).says("refs/heads/drafts");
    assert_eq!(example.request().header("authorization"), format!("Bearer {SECRET}"));
}

#[test]
fn a_skill_that_writes_its_memory_file() {
    let example = Example::drafted("journal", "api.notes.example");
    let (world, [submit, approve, _]) = (&example.world, &example.next[..]) else { panic!() };
    world.run(["add", "example-journal"]).exits(1).says("elevated_review_required");
    let hash = text(&world.shell(&format!("{submit} --json")).run().json()["manifest_hash"]);
    let reviewer = world.key("journal-reviewer", &["reviewer"]);
    world
        .shell(&approve.replace("HASH", &hash))
        .env("SKILLKEY_TOKEN", reviewer.token)
        .run()
        .exits(0);

    // The first run finds no memory file, and the second adds to it.
    for expected in ["ok\n", "ok\nok\n"] {
        example.run("").prints("ok");
        assert_eq!(fs::read_to_string(example.workspace().join("MEMORY.md")).unwrap(), expected);
    }
    assert_eq!(example.request().header("authorization"), format!("Token {SECRET}"));
}
