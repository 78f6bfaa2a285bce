//! TLS, plain HTTP, slow clients, shutdown, and what the process leaves open.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::fixtures::make_certificates;
use crate::support::{Broker, Fault, Options, Run, World, eventually};

fn socket_address(world: &World) -> &str {
    world.broker.address.trim_start_matches("http://")
}

/// Sends the text, and returns all that comes back until the broker hangs up.
fn until_closed(world: &World, text: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(socket_address(world)).unwrap(), Vec::new());
    stream.set_read_timeout(Some(Duration::from_secs(25))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream.read_to_end(&mut reply).expect("the broker hangs up");
    String::from_utf8_lossy_owned(reply)
}

#[test]
fn tls_takes_up_a_new_certificate_and_serves_on_while_its_files_are_wrong() {
    let world = World::start();
    let host = socket_address(&world).split(':').next().unwrap();
    make_certificates(&world.path("old"), host);
    make_certificates(&world.path("new"), host);
    world
        .run(["setup", "--dir", "broker", "--tls-cert", "old/cert.pem", "--tls-key", "old/key.pem"])
        .exits(0);
    assert!(fs::read_to_string(world.path("broker/env")).unwrap().contains("=https://"));
    world.reconfigure(|text| format!("client_timeout = '3s'\n{text}"));
    let trusting = |ca: &str| {
        let mut skills = world.command(["skills"]);
        skills.env("SKILLKEY_ADDR", world.broker.address.replace("http", "https"));
        skills.env("SKILLKEY_CACERT", format!("{ca}/ca.pem")).run()
    };
    trusting("old").exits(0);
    trusting("new").exits(3).says("certificate");
    world.run(["skills"]).exits(3);
    assert_eq!(until_closed(&world, ""), "");

    fs::copy(world.path("new/cert.pem"), world.path("old/cert.pem")).unwrap();
    eventually("it complains", || world.broker.log().contains("not a usable pair"));
    world.broker.signal(Signal::HUP);
    trusting("old").exits(0);
    world.run(["doctor", "--config", "broker/skillkey.toml"]).exits(3).says("not a usable pair");

    fs::copy(world.path("new/key.pem"), world.path("old/key.pem")).unwrap();
    eventually("it serves the new one", || trusting("new").status == 0);
    trusting("old").exits(3);
}

#[test]
fn plain_http_off_loopback_takes_the_operators_word_on_every_side() {
    // Such an address does not count as loopback, and yet its packets stay there.
    let disguised = |address: &str| {
        let (host, port) = address.trim_start_matches("http://").split_once(':').unwrap();
        format!("[::ffff:{host}]:{port}")
    };
    let world = World::start();
    let config = world.path("broker/skillkey.toml");
    let listen = disguised("127.0.0.1:0");
    world
        .run(["serve", "--config", "broker/skillkey.toml", "--listen", &listen])
        .exits(2)
        .says("in the clear");
    for (command, variable, address) in [
        (vec!["skills"], "SKILLKEY_ADDR", &world.broker.address),
        (vec!["setup", "--dir", "broker", "--proxy-ends-tls"], "VAULT_ADDR", &world.vault.address),
    ] {
        let mut command = world.command(command);
        command.env(variable, format!("http://{}", disguised(address)));
        command.run().exits(2).says("in the clear");
        command.env("SKILLKEY_PROXY_ENDS_TLS", "0").run().exits(2).says("in the clear");
        command.env("SKILLKEY_PROXY_ENDS_TLS", "1").run().exits(0);
    }
    let behind_proxy = Broker::start_at(&config, world.path("proxied.log"), &listen);
    let mut doctor = world.command(["doctor"]);
    doctor.env("SKILLKEY_ADDR", &behind_proxy.address).env("SKILLKEY_PROXY_ENDS_TLS", "1");
    doctor.run().says("reaches Vault");

    let text = fs::read_to_string(&config).unwrap();
    let (top, vault) = text.split_once("[vault]").unwrap();
    fs::write(&config, format!("{top}[vault]{}", vault.replace("proxy_ends_tls = true", "")))
        .unwrap();
    world
        .run(["serve", "--config", "broker/skillkey.toml", "--listen", &listen])
        .exits(2)
        .says("under [vault]");
}

#[test]
fn a_client_that_stalls_at_any_step_is_dropped() {
    let world = World::start();
    world.reconfigure(|text| format!("client_timeout = '1s'\n{text}"));
    assert_eq!(until_closed(&world, ""), "");
    until_closed(&world, "GET /healthz HTTP/1.1\r\nHost: a");
    assert!(until_closed(&world, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").contains("alive"));
    let head =
        format!("POST /v1/keys HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}", world.api.token);
    let half = until_closed(&world, &format!("{head}\r\nContent-Length: 9\r\n\r\n{{"));
    assert!(half.contains("did not arrive whole"), "{half}");

    // Asks for more than the sockets' buffers hold, and reads none of it.
    let mut deaf = TcpStream::connect(socket_address(&world)).unwrap();
    deaf.write_all("GET /openapi.json HTTP/1.1\r\nHost: a\r\n\r\n".repeat(1000).as_bytes())
        .unwrap();
    eventually("the broker has hung up", || {
        deaf.write(b"G").is_err_and(|error| {
            matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        })
    });
}

#[test]
fn shutdown_finishes_an_issuance_and_lets_a_run_go_on() {
    let timing = "run_grace = '10m'";
    let world = World::with(Options { proxy: true, timing, ..Options::default() });
    let skill = world.reader("draining");
    fs::create_dir(world.path("work")).unwrap();
    let mut run =
        world.command(["run", "skills/draining", "--workspace", "work", "--", "sleep", "600"]);
    let mut run = run.stdin(Stdio::null()).stderr(Stdio::null()).start();
    eventually("the run has its token", || world.ledger("kind=credential_issued").len() == 1);
    let _idle = TcpStream::connect(socket_address(&world)).unwrap();

    let ((arrive, arrived), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let resumed = Mutex::new(resumed);
    let pause = move || {
        arrive.send(()).unwrap();
        resumed.lock().unwrap().recv().unwrap();
    };
    world.proxy().once("POST auth/token/create/", Fault::Then(Arc::new(pause)));
    let credential = std::thread::scope(|scope| {
        let issuing = scope.spawn(|| world.issue(&skill));
        arrived.recv().unwrap();
        world.broker.signal(Signal::TERM);
        eventually("it takes no new call", || TcpStream::connect(socket_address(&world)).is_err());
        resume.send(()).unwrap();
        issuing.join().unwrap()
    });
    assert!(world.broker.wait().success());
    let log = world.broker.log();
    assert!(log.contains("stopping") && !log.contains("calls under way"), "{log}");

    world.broker.restart();
    assert_eq!(world.view(&credential)["state"], "active");
    assert!(!run.has_exited());
    world.api.post("skills/draining/revoke", json!({"reason": "done"})).ok();
    eventually("the run has stopped", || run.has_exited());
}

#[test]
fn the_broker_leaves_no_core_and_refuses_a_key_that_all_may_read() {
    let world = World::start();
    let limits = fs::read_to_string(format!("/proc/{}/limits", world.broker.pid())).unwrap();
    let core = limits.lines().find(|line| line.contains("core file")).unwrap();
    assert_eq!(core.split_whitespace().filter(|word| *word == "0").count(), 2, "{core}");

    for name in ["ledger.key", "vault-secret-id"] {
        let chmod = |mode| {
            fs::set_permissions(world.path("broker").join(name), Permissions::from_mode(mode))
                .unwrap()
        };
        chmod(0o644);
        world
            .run(["serve", "--config", "broker/skillkey.toml", "--listen", "127.0.0.1:0"])
            .exits(2)
            .says(&format!("{name} is open to every user"));
        chmod(0o440);
    }
    world.broker.restart();
}
