//! Which hosts and ports a skill reaches.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use super::server::{ISSUER, Server};
use super::trial::Trial;

fn allowing(hosts: &str, server: &Server) -> Trial {
    Trial::new(&format!("shell: true\nnetwork: {{allow: [{hosts}]}}")).against(server)
}

/// Prints each URL's status, which is 000 if there was no reply.
fn statuses(urls: &str) -> String {
    format!("for url in {urls}; do curl -so /dev/null -w '%{{http_code}} ' $url; done; true")
}

#[test]
fn no_hosts_means_no_network() {
    let server = Server::start();
    let port = server.address.port();
    let urls =
        format!("https://api.test http://api.test http://127.0.0.1:{port} https://localhost");
    for manifest in ["shell: true", "shell: true\nnetwork: {allow: []}"] {
        let trial = Trial::new(manifest).against(&server);
        trial.sh(&statuses(&urls)).prints("000 000 000 000").tells("host api.test");
        trial.sh("tail -n +3 /proc/net/dev | cut -d: -f1 | xargs").prints("lo");
    }
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn only_declared_names_and_ports_are_reached() {
    let server = Server::start();
    let trial = allowing("api.test, '*.ok.test', 'other.test:8443'", &server);
    let allowed = "https://api.test https://API.Test https://a.ok.test https://other.test:8443";
    trial.sh(&statuses(allowed)).prints("200 200 200 200");
    let refused = "https://ok.test https://other.test http://api.test https://api.test:8443";
    let ran = trial.sh(&statuses(refused)).prints("000 000 000 000");
    let entries: Vec<_> = ran.stderr.lines().map(|line| line.split('`').nth(1).unwrap()).collect();
    let expected = ["ok.test", "other.test", "api.test:80", "api.test:8443"];
    assert_eq!(entries, expected.map(|host| format!("network.allow: [{host}]")));
    assert_eq!(server.requests().len(), 4);

    let blocks = trial.ledger("access_blocked");
    assert_eq!(blocks.len(), 4);
    let block = blocks.iter().find(|block| block["target"] == "ok.test").unwrap();
    assert_eq!(block["run_id"], trial.ledger("run_started")[1]["run_id"]);
    assert_eq!((&block["access"], &block["count"]), (&"host".into(), &1.into()));
    assert_eq!(block["reason"], "the manifest does not allow this host");
}

#[test]
fn each_redirect_is_a_new_decision() {
    let server = Server::start();
    let trial = allowing("api.test, {host: a.ok.test, paths: [/in]}", &server);
    let follow = |to| trial.sh(&format!("curl -sfL 'https://api.test/redirect?{to}'"));
    follow("https://a.ok.test/in").prints("ok");
    follow("https://a.ok.test/out").exits(22).tells("request GET a.ok.test/out");
    follow("https://other.test/out").exits(6).tells("host other.test");
    assert!(!server.requests().contains(&"GET /out".into()));
}

#[test]
fn a_tunnel_shows_the_real_certificate_and_checks_the_server_name() {
    let server = Server::start();
    let trial = allowing("api.test, 'api.test:8443', 'api.test:80'", &server);
    let ran = trial.sh("curl -sv https://api.test 2>&1");
    assert!(ran.stdout.contains(ISSUER), "{ran:?}");
    for port in [443, 8443, 80] {
        let script = format!("curl -s --connect-to ::api.test:{port} https://other.test");
        trial.sh(&script).exits(35).tells("names `other.test` instead");
    }
    trial.sh("curl -sk --connect-to ::api.test: https://127.0.0.1").tells("names no server");
    trial.sh("curl -s http://api.test:443").tells("only TLS may go to port 443");
    trial.sh("curl -s -H 'Host: other.test' http://api.test").tells("`other.test` instead");
    assert_eq!(server.requests(), ["GET /"]);
}

#[test]
fn a_handshake_in_pieces_is_still_checked() {
    let server = Server::start();
    let code = "import socket, ssl
for name in ['api.test', 'other.test']:
    sent = ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name)
    try: tls.do_handshake()
    except ssl.SSLWantReadError: hello = sent.read()[5:]
    peer = socket.create_connection(('api.test', 443))
    for at in range(0, len(hello), 50):
        piece = hello[at:at + 50]
        peer.sendall(b'\\x16\\x03\\x01\\0' + bytes([len(piece)]) + piece)
    print(peer.recv(1))";
    allowing("api.test", &server).python(code).prints("b'\\x16'\nb''");
}

#[test]
fn other_protocols_pass_even_if_the_server_speaks_first() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut trial = Trial::new("network: {allow: ['db.test:3306']}");
    trial.options = vec![format!("--resolve=db.test:3306:{}", listener.local_addr().unwrap())];
    std::thread::spawn(move || {
        let (mut peer, _) = listener.accept().unwrap();
        peer.write_all(b"hello\n").unwrap();
        let length = peer.read_to_end(&mut Vec::new()).unwrap();
        writeln!(peer, "{length}").unwrap();
    });
    let code = "import socket
peer = socket.create_connection(('db.test', 3306))
print(peer.recv(6))
peer.sendall(bytes(100000))
peer.shutdown(socket.SHUT_WR)
print(peer.makefile().read())";
    trial.python(code).prints("b'hello\\n'\n100000");
}

#[test]
fn no_query_leaves_and_no_odd_name_is_answered() {
    let outside = UdpSocket::bind("127.0.0.1:0").unwrap();
    outside.set_nonblocking(true).unwrap();
    let code = r"import socket
def ask(server, *labels):
    name = b''.join(bytes([len(label)]) + label for label in labels)
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.sendto(b'id\1\0\0\1\0\0\0\0\0\0' + name + b'\0\0\1\0\1', server)
    return udp
ask(('127.0.0.1', PORT), b'known', b'test')
for first in [b'fine', b'evil.test\0', b'evil%00', b'a\r\nHost: b', b'a.b']:
    print(ask(('127.0.0.53', 53), first, b'ok', b'test').recv(512)[3] & 15, end=' ')
try: socket.gethostbyname('known.test')
except socket.gaierror: print('unknown')";
    let mut trial = Trial::new("network: {allow: ['*.ok.test']}");
    trial.hosts_file = "127.0.0.1 known.test".into();
    let ran =
        trial.python(&code.replace("PORT", &outside.local_addr().unwrap().port().to_string()));
    let ran = ran.prints("0 3 3 3 3 unknown");
    assert_eq!(ran.stderr.lines().count(), 5, "{ran:?}");
    assert!(outside.recv(&mut [0]).is_err());
}

#[test]
fn a_flood_is_counted_and_not_dropped() {
    let code = "import socket
for name in ['same.test'] * 300 + [f'n{n}.test' for n in range(1100)]:
    try: socket.getaddrinfo(name, 443)
    except socket.gaierror: pass";
    let trial = Trial::new("{}");
    let ran = trial.python(code).tells("1300 more blocked");
    assert_eq!(ran.stderr.lines().count(), 101);
    let blocked = trial.blocked();
    assert_eq!((blocked["same.test"], blocked["(others)"]), (300, 101));
    assert_eq!(blocked.values().sum::<u64>(), 1400);
}

#[test]
fn connections_past_the_limit_are_refused_and_the_run_goes_on() {
    let server = Server::start();
    let code = "import resource, socket, urllib.request
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
idle = [socket.create_connection(('api.test', 443)) for _ in range(1001)]
print(idle[-1].recv(1))
for peer in idle[:10]:
    peer.shutdown(socket.SHUT_WR)
    peer.recv(1)
print(urllib.request.urlopen('https://api.test').read())";
    let ran = allowing("api.test", &server).python(code);
    ran.prints("b''\nb'ok'").tells("1000 connections open");
}

#[test]
fn a_refused_program_is_told_and_recorded() {
    let trial = Trial::new("binaries: [python3]");
    let ran = trial.python("import os; os.execv('/usr/bin/id', ['id'])");
    ran.tells("blocked program /usr/bin/id").tells("binaries");
    assert_eq!(trial.blocked()["/usr/bin/id"], 1);
}
