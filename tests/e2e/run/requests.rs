//! A host's `methods` and `paths`.

use super::server::Server;
use super::trial::Trial;

fn limited(server: &Server) -> Trial {
    Trial::new(
        "shell: true
network:
  allow:
    - {host: api.test, methods: [GET], paths: ['/public/*', '/@scope%2Fname']}
    - {host: api.test, methods: [POST], paths: [/inbox]}
    - {host: 'api.test:80', methods: [GET], paths: ['/public/*']}",
    )
    .against(server)
}

#[test]
fn every_request_on_a_connection_is_judged() {
    let server = Server::start();
    let trial = limited(&server);
    for (version, origin) in [("1.1", "https"), ("2", "https"), ("1.1", "http")] {
        let each =
            format!("-s --http{version} -o /dev/null -w '%{{http_code}}:%{{num_connects}} '");
        let host = format!("{origin}://api.test");
        let script = format!(
            "curl {each} {host}/public/a --next {each} {host}/private?key=hush \
             --next {each} -X DELETE {host}/public/a --next {each} {host}/public/b"
        );
        let ran = trial.sh(&script).prints("200:1 403:0 403:0 200:0");
        assert!(!ran.stderr.contains("hush"));
        ran.tells(r#"methods: [GET], paths: ["/private"]}]`"#);
    }
    assert_eq!(server.requests(), ["GET /public/a", "GET /public/b"].repeat(3));
    assert_eq!(trial.blocked()["GET api.test/private"], 2);
}

#[test]
fn no_spelling_escapes_a_path_rule_and_an_honest_one_passes() {
    let server = Server::start();
    let escapes = "/public/../x /public/%2e%2e/x /public/%2E./x /public/..;a/x /public/..%2fx \
        /public/..%5cx /public/%252e%252e/x /public/a/../../x //public/a /PUBLIC/a /publicity \
        /x?/public/a /x#/public/a /@scope/name";
    let calls = escapes.split(' ').chain(["/@scope%2Fname", "/public/a..b?q=../x"]).map(|path| {
        format!(
            "curl -so /dev/null -w '%{{http_code}} ' --request-target '{path}' https://api.test\n"
        )
    });
    let expected = "403 ".repeat(escapes.split(' ').count()) + "200 200";
    limited(&server).sh(&String::from_iter(calls)).prints(&expected);
    assert_eq!(server.requests(), ["GET /@scope%2Fname", "GET /public/a..b?q=../x"]);
}

#[test]
fn a_request_cannot_mean_something_else_to_the_server() {
    let server = Server::start();
    let code = r"import socket, ssl
def send(text):
    peer = socket.create_connection(('api.test', 443))
    peer = ssl.create_default_context().wrap_socket(peer, server_hostname='api.test')
    peer.sendall(text.replace('\n', '\r\n').encode())
    print(peer.recv(12)[9:].decode(), end=' ')
get, host, hidden = 'GET /public/a HTTP/1.1\n', 'Host: api.test\n', 'GET /x HTTP/1.1\n\n'
send(get + 'Host: other.test\n\n')
send(get + host + 'Host: other.test\n\n')
send(get + '\n')
send('GET https://other.test/public/a HTTP/1.1\n' + host + '\n')
send('CONNECT api.test:443 HTTP/1.1\n' + host + '\n')
send(get + host + 'X-HTTP-Method-Override: DELETE\n\n')
send(get + host + 'X_HTTP_METHOD_OVERRIDE: DELETE\n\n')
send(get + host + 'X_Original.URL: /x\n\n')
for query in '_method=DELETE', 'a=1;%5FMethod=PUT', 'a&.method=PUT':
    send(f'GET /public/a?{query} HTTP/1.1\n' + host + '\n')
send(get + host + 'X-Original-URL: /x\n\n')
send(get + host + 'Content-Length: 19\n\n' + hidden)
send('POST /inbox HTTP/1.1\n' + host + 'Transfer-Encoding: gzip, chunked\n\n0\n\n')
send('SSH-2.0-client\n\n')
send('GET https://API.test/public/a HTTP/1.1\n' + host + 'Upgrade: h2c\nConnection: upgrade\n\n')";
    let ran = limited(&server).python(code);
    ran.prints(&("403 ".repeat(14) + "400 200"));
    let [seen] = &server.seen()[..] else { panic!("{:?}", server.seen()) };
    assert_eq!(
        [&seen.target, seen.header("host"), seen.header("upgrade")],
        ["/public/a", "api.test", ""]
    );
}

#[test]
fn a_refused_head_gets_its_status() {
    let script = "for version in 1.1 2; do
        curl -sSI --http$version -o /dev/null -w '%{http_code} ' https://api.test/x || exit; done";
    limited(&Server::start()).sh(script).prints("403 403");
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_by_its_variable() {
    let server = Server::start();
    let mut trial = limited(&server);
    for name in ["ALL_PROXY", "https_proxy"] {
        trial.env = vec![(name, "socks5://127.0.0.1:1".into())];
        trial.sh("true").exits(125).tells(&format!("set {name} to"));
    }
}

#[test]
fn a_server_that_closes_its_connection_is_dialled_again() {
    let server = Server::start();
    let trial = Trial::new("shell: true\nnetwork: {allow: [{host: api.test, methods: [GET]}]}");
    let script = "curl -s --http1.1 -w '%{num_connects} ' 'https://api.test/close?[1-3]'";
    trial.against(&server).sh(script).prints("ok1 ok1 ok1");
}
