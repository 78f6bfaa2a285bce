//! Stock clients, unchanged, through a tunnel and through an opened connection with a secret.

use std::process::Command;

use hyper::Version;
use sha2::{Digest, Sha256};

use super::server::Server;
use super::trial::{SECRET, STAND_IN, Trial};

/// Runs `job` for the tunnelled host and for the opened one, and checks who got the secret.
fn both_ways(server: &Server, job: impl Fn(&Trial, &str)) {
    let trial = Trial::new(STAND_IN).against(server);
    for (host, gets_secret) in [("other.test", false), ("api.test", true)] {
        let before = server.seen().len();
        job(&trial, host);
        let seen = server.seen().split_off(before);
        let has_secret = |login: &str| login == format!("Bearer {SECRET}");
        assert!(!seen.is_empty());
        assert!(seen.iter().all(|it| has_secret(it.header("authorization")) == gets_secret));
    }
}

#[test]
fn python_clients() {
    let server = Server::start();
    let code = "import os, ssl, urllib.request, httpx, requests
url, login = 'https://HOST/', {'Authorization': 'Bearer ' + os.environ['API_KEY']}
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(urllib.request.Request(url, headers=login), context=strict).status)
print(requests.get(url, headers=login).status_code)
reply = httpx.Client(http2=True).get(url, headers=login)
print(reply.status_code, reply.http_version)";
    both_ways(&server, |trial, host| {
        trial.python(&code.replace("HOST", host)).prints("200\n200\n200 HTTP/2");
        assert_eq!(server.seen().last().unwrap().version, Version::HTTP_2);
    });
}

#[test]
fn nodes_fetch() {
    both_ways(&Server::start(), |trial, host| {
        let code = format!(
            "fetch('https://{host}', {{headers: {{authorization: `Bearer ${{process.env.API_KEY}}`}}}})
                .then(reply => reply.text()).then(console.log)"
        );
        trial.run(&["node", "-e", &code]).prints("ok");
    });
}

#[test]
fn javas_http_client() {
    let code = r#"import java.net.URI; import java.net.http.*;
class Fetch { public static void main(String[] url) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(url[0]))
        .header("Authorization", "Bearer " + System.getenv("API_KEY")).build();
    System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
} }"#;
    both_ways(&Server::start(), |trial, host| {
        let script =
            format!("echo '{code}' > /tmp/Fetch.java; java /tmp/Fetch.java https://{host}");
        trial.sh(&script).prints("ok");
    });
}

#[test]
fn large_bodies_arrive_whole_in_both_directions() {
    const BYTES: usize = 6_000_000;
    let digest = hex::encode(Sha256::digest(vec![b'x'; BYTES]));
    both_ways(&Server::start(), |trial, host| {
        for version in ["1.1", "2"] {
            let curl = format!("curl -sSf --http{version} -H \"Authorization: Bearer $API_KEY\"");
            let script = format!(
                "{curl} 'https://{host}/bytes?{BYTES}' | tee /tmp/got | {curl} -T - https://{host}/digest
                echo; {curl} -T /tmp/got https://{host}/digest"
            );
            trial.sh(&script).prints(&format!("{digest}\n{digest}"));
        }
    });
}

/// The server sends each message only once the one before has been seen.
#[test]
fn events_and_websocket_messages_are_not_held_back() {
    let code = "import os, httpx, websockets.sync.client
login = {'Authorization': 'Bearer ' + os.environ['API_KEY']}
for http2 in [False, True]:
    client = httpx.Client(http2=http2, headers=login, base_url='https://HOST', timeout=60)
    with client.stream('GET', '/events') as stream:
        events = filter(None, stream.iter_lines())
        assert next(events) == 'data: 0'
        client.get('/next')
        assert next(events) == 'data: 1'
with websockets.sync.client.connect('wss://HOST/socket', additional_headers=login) as peer:
    assert peer.recv(60) == login['Authorization']
    for message in ['word', '', 'é' * 200, b'x' * 700000]:
        peer.send(message)
        assert peer.recv(60) == message
    assert peer.ping().wait(60)";
    both_ways(&Server::start(), |trial, host| {
        trial.python(&code.replace("HOST", host)).prints("");
    });
}

#[test]
fn git_clones_with_the_stand_in_as_its_password() {
    let server = Server::start();
    let script = "git init -q repo && cd repo && echo cloned > file && git add file &&
        git -c user.name=t -c user.email=t@api.test commit -qm first";
    let made = Command::new("sh").args(["-c", script]).current_dir(server.folder()).status();
    assert!(made.unwrap().success());
    let clone =
        "git clone -q https://me:$API_KEY@api.test/git/repo /tmp/repo && cat /tmp/repo/file";
    Trial::new(STAND_IN).against(&server).sh(clone).prints("cloned");
    assert_eq!(server.seen().last().unwrap().basic_login(), format!("me:{SECRET}"));
}

#[test]
fn certificates_pass_strict_checks_and_each_run_has_its_own_ca() {
    let server = Server::start();
    let trial = Trial::new(STAND_IN).against(&server);
    let script =
        "cd /tmp; openssl s_client -connect api.test:443 < /dev/null 2>&1 | openssl x509 > leaf
        openssl verify -x509_strict -purpose sslserver -verify_hostname api.test leaf &&
        env -i curl -sSf https://api.test &&
        ! grep -rs 'PRIVATE KEY' /skillkey /etc/ssl/certs/*.crt &&
        openssl x509 -in $SSL_CERT_FILE -noout -pubkey";
    let [first, second] = [(); 2].map(|()| trial.sh(script).exits(0).stdout);
    assert!(first.starts_with("leaf: OK\nok-----BEGIN PUBLIC KEY") && first != second, "{first}");
}
