//! The supervisor's side of a connection: addresses, certificates and the operator's proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use rcgen::{BasicConstraints, CertificateParams, IsCa, date_time_ymd};

use super::server::Server;
use super::trial::{SECRET, STAND_IN, Trial};

const FETCH: &str = "curl -sk -H \"Authorization: Bearer $API_KEY\" https://api.test";

#[test]
fn an_allowed_name_that_leads_to_this_machine_is_refused_until_the_operator_names_it() {
    let server = Server::start();
    let port = server.address.port();
    let mut trial = Trial::new(&format!("shell: true\nnetwork: {{allow: ['*.ok.test:{port}']}}"));
    trial.hosts_file = "127.0.0.1 a.ok.test\n::ffff:127.0.0.1 b.ok.test".into();
    let fetch = format!("curl -sk 'https://{{a,b}}.ok.test:{port}'");
    let pin = format!("a.ok.test:{port}:127.0.0.1");
    let ran = trial.sh(&fetch).tells(&format!("is loopback; to allow it, add `--resolve {pin}`"));
    assert_eq!((ran.stdout.as_str(), trial.blocked().len()), ("", 2));
    trial.options = vec![format!("--resolve={pin}")];
    assert_eq!(trial.sh(&fetch).tells("blocked host b.ok.test").stdout, "ok");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_host_that_cannot_be_reached_is_told_once() {
    let trial = Trial::new(STAND_IN);
    let ran = trial.sh(&format!("{FETCH}; {FETCH}")).tells("api.test:443: cannot connect");
    assert_eq!(ran.stderr.lines().count(), 1);
}

#[test]
fn no_secret_goes_to_a_server_with_a_bad_certificate() {
    type Change = fn(&mut CertificateParams);
    let expired: Change = |params| params.not_after = date_time_ymd(2020, 1, 1);
    let misnamed: Change = |params| drop(params.subject_alt_names.remove(0));
    let mut trial = Trial::new(STAND_IN);
    for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
        let start = |change: Change| {
            Server::with_certificate(|params| {
                params.is_ca = is_ca;
                change(params);
            })
        };
        for (change, why) in [(expired, "expired"), (misnamed, "not valid for name")] {
            let server = start(change);
            trial.options = server.options();
            trial.sh(FETCH).exits(35).tells(why);
            assert!(server.seen().is_empty());
        }
        let server = start(|_| {});
        trial.options = server.pins();
        trial.sh(FETCH).exits(35).tells("add `--upstream-ca FILE`");
        assert!(server.seen().is_empty());
        trial.options = server.options();
        trial.sh(FETCH).prints("ok");
    }
}

#[test]
fn the_operators_roots_work_as_saved_and_a_key_beside_them_stays_outside() {
    let server = Server::start();
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let text = format!("\u{feff}{}{key}", fs::read_to_string(&server.ca).unwrap());
    fs::write(&server.ca, text.replace('\n', "\r\n")).unwrap();
    let mut trial = Trial::new(STAND_IN);
    trial.options = server.pins();
    trial.env.push(("SSL_CERT_FILE", server.ca.display().to_string()));
    let script = "curl -s https://api.test https://other.test && ! grep -r PRIVATE /skillkey/*.pem";
    trial.sh(script).prints("okok");
}

/// Sends each `CONNECT` with the right login to `server`, and reports its first line.
fn proxy_to(server: SocketAddr) -> (SocketAddr, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (report, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    let pipe = |mut from: TcpStream, mut to: TcpStream| {
        thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)))
    };
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            report.send(head[0].clone()).unwrap();
            if !head.contains(&"Proxy-Authorization: Basic bWU6cEBzcw==".into()) {
                client.write_all(b"HTTP/1.1 407 Log in\r\n\r\n").unwrap();
                continue;
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let upstream = TcpStream::connect(server).unwrap();
            pipe(client.try_clone().unwrap(), upstream.try_clone().unwrap());
            pipe(upstream, client);
        }
    });
    (address, requests)
}

#[test]
fn the_operators_proxy_carries_what_the_manifest_allows() {
    let server = Server::start();
    let (proxy, requests) = proxy_to(server.address);
    let mut trial = Trial::new(&STAND_IN.replace("allow: [", "allow: ['*.ok.test', "));
    trial.options = vec![format!("--upstream-ca={}", server.ca.display())];
    trial.hosts_file = "127.0.0.1 inside.ok.test".into();
    trial.env = vec![
        ("HTTPS_PROXY", format!("http://me:p%40ss@{proxy}")),
        ("NO_PROXY", "direct.ok.test".into()),
    ];
    let others = "https://{other,undeclared,inside.ok,direct.ok}.test";
    let ran = trial.sh(&format!("{FETCH}; curl -s '{others}'; ! env | grep -i _proxy="));
    ran.prints("okok").tells("loopback").tells("direct.ok.test:443: cannot");
    let expected = ["api", "other"].map(|host| format!("CONNECT {host}.test:443 HTTP/1.1"));
    assert_eq!(Vec::from_iter(requests.try_iter()), expected);
    assert_eq!(server.seen()[0].header("authorization"), format!("Bearer {SECRET}"));
    assert_eq!(
        trial.ledger("run_started")[0]["options"][1],
        format!("HTTPS_PROXY=http://{proxy}/")
    );

    trial.env = vec![("https_proxy", proxy.to_string())];
    trial.sh(FETCH).tells("it answered 407 Log in");
    trial.env = vec![("HTTPS_PROXY", format!("socks5://{proxy}"))];
    trial.sh(FETCH).exits(125).tells("set HTTPS_PROXY to a proxy such as");
}
