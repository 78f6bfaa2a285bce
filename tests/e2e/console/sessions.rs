//! Who gets in, what their roles let them do, and which forms are believed.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::redirect::Policy;
use serde_json::json;

use crate::support::{Api, World, text};

struct Session {
    address: String,
    cookie: String,
}

fn request(method: &str, address: &str, page: &str) -> RequestBuilder {
    let http = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
    http.build().unwrap().request(method.parse().unwrap(), format!("{address}/console{page}"))
}

fn form(request: RequestBuilder, fields: &[(&str, &str)]) -> Response {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header("content-type", "application/x-www-form-urlencoded").body(body).send().unwrap()
}

fn header(reply: &Response, name: &str) -> String {
    reply.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

impl Session {
    fn open(api: &Api) -> Self {
        let reply = form(request("POST", &api.address, "/sign-in"), &[("token", &api.token)]);
        let cookie = header(&reply, "set-cookie").split_once(';').unwrap().0.to_owned();
        Self { address: api.address.clone(), cookie }
    }

    fn to(&self, method: &str, page: &str) -> RequestBuilder {
        request(method, &self.address, page).header("cookie", &self.cookie)
    }

    fn status(&self, page: &str) -> u16 {
        self.to("GET", page).send().unwrap().status().as_u16()
    }

    fn page(&self, page: &str) -> String {
        self.to("GET", page).send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    fn csrf(&self) -> String {
        self.page("").split_once(r#"name="csrf" value=""#).unwrap().1[..64].to_owned()
    }

    fn submit(&self, page: &str, reason: &str) -> Response {
        form(self.to("POST", page), &[("csrf", &self.csrf()), ("reason", reason)])
    }
}

#[test]
fn a_session_works_on_every_replica_and_ends_with_its_key_its_time_or_a_sign_out() {
    let world = World::start();
    let (_replica, there) = world.replica("replica");
    let key = world.key("rita", &["responder"]);
    let open = || Session { address: there.address.clone(), ..Session::open(&key) };

    let session = open();
    assert_eq!(session.status("/findings"), 200);
    assert!(!session.cookie.contains(&key.token));
    for file in fs::read_dir(world.path("broker")).unwrap() {
        let stored = String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!(!stored.contains(&key.token) && !stored.contains(&hex::encode(&key.token)));
        assert!(!stored.contains(session.cookie.split_once('=').unwrap().1));
    }
    assert_eq!(session.submit("/sign-out", "").status(), 303);
    assert_eq!(session.status(""), 401);

    let session = open();
    world.sql("UPDATE console_sessions SET expires_at = expires_at - 8 * 3600 * 1000").exits(0);
    assert_eq!(session.status(""), 401);

    let session = open();
    world.api.delete("keys/rita").ok();
    assert_eq!(session.status(""), 401);
}

#[test]
fn signing_in_sets_a_guarded_cookie_and_never_leads_to_another_site() {
    let world = World::shared();
    let (address, token) = (&world.api.address, format!(" {}\n", world.api.token));
    let sign_in = |token: &str, next: &str| {
        form(request("POST", address, "/sign-in"), &[("token", token), ("next", next)])
    };
    let reply = sign_in(&token, "/console/findings?a=b");
    assert_eq!(header(&reply, "location"), "/console/findings?a=b");
    assert!(header(&reply, "set-cookie").ends_with("; HttpOnly; SameSite=Strict; Secure"));
    for next in ["//other.example", "https://other.example/console", "/console\r\nx: y", ""] {
        assert_eq!(header(&sign_in(&token, next), "location"), "/console");
    }
    for token in ["skk_wrong", &world.key("console-machine", &["supervisor"]).token] {
        let reply = sign_in(token, "");
        assert_eq!((reply.status().as_u16(), header(&reply, "set-cookie")), (401, String::new()));
        assert!(header(&reply, "content-security-policy").starts_with("default-src 'none';"));
        assert!(!reply.text().unwrap().contains(token));
    }
    let proxied = request("GET", address, "").bearer_auth(&world.api.token).send().unwrap();
    assert_eq!(
        (proxied.status().as_u16(), header(&proxied, "cache-control")),
        (200, "no-store".into())
    );
    let cookie = Session::open(&world.api).cookie;
    let api = world.api.with("").request("GET", "skills").header("cookie", cookie);
    assert_eq!(api.send().unwrap().status(), 401);
}

#[test]
fn a_form_counts_only_from_the_sessions_own_pages() {
    let world = World::shared();
    let (skill, page) = (world.reader("console-forged"), "/revoke?skill=console-forged");
    let (session, other) = (Session::open(&world.api), Session::open(&world.api));
    let (own, others) = (session.csrf(), other.csrf());
    for (name, value, csrf) in [
        ("sec-fetch-site", "same-origin", ""),
        ("sec-fetch-site", "same-origin", &others),
        ("sec-fetch-site", "cross-site", &own),
        ("sec-fetch-site", "same-site", &own),
        ("origin", "https://other.example", &own),
        ("origin", "null", &own),
    ] {
        let reply =
            form(session.to("POST", page).header(name, value), &[("csrf", csrf), ("reason", "x")]);
        assert_eq!(reply.status(), 403, "{name}: {value}");
    }
    assert_eq!(form(session.to("POST", page), &[("reason", "x")]).status(), 403);
    let sign_in =
        request("POST", &world.api.address, "/sign-in").header("sec-fetch-site", "cross-site");
    assert_eq!(form(sign_in, &[("token", &world.api.token)]).status(), 403);
    assert_eq!(session.submit(page, " ").status(), 422);
    for unclear in ["", "?skill=", "?skil=console-forged", "?all=true&skill=console-forged"] {
        assert_eq!(session.submit(&format!("/revoke{unclear}"), "x").status(), 422);
    }
    assert_eq!(session.status("/revoke?skill=console-absent"), 404);
    world.issue(&skill);

    let receipt = header(&session.submit(page, "really"), "location");
    world.api.post("credentials", skill.request()).fails(403, "skill_revoked");
    let download = session.page(&format!("{}/json", receipt.trim_start_matches("/console")));
    fs::write(world.path("console-receipt"), download).unwrap();
    let key = text(&world.json(["ledger", "key"])["key"]);
    world.run(["ledger", "verify", "console-receipt", "--key", &key]).exits(0);
}

#[test]
fn pages_have_the_roles_and_the_skills_of_the_key() {
    let world = World::shared();
    let (mine, theirs) = (world.reader("console-mine"), world.reader("console-theirs"));
    let timeline = |skill| format!("/credentials/{}", text(&world.issue(skill)["credential_id"]));
    let (my_timeline, their_timeline) = (timeline(&mine), timeline(&theirs));
    let open = |role| Session::open(&world.key(&format!("console-{role}"), &[role]));
    let (auditor, reviewer) = (open("auditor"), open("reviewer"));
    let limited = json!({"name": "console-limited", "roles": ["responder"], "skills": [mine.id]});
    let limited =
        Session::open(&world.api.with(&text(&world.api.post("keys", limited).ok()["token"])));

    for (page, statuses) in [
        ("", [200, 200, 200]),
        ("/skills/console-mine", [200, 200, 200]),
        ("/skills/console-theirs", [200, 200, 403]),
        ("/credentials?skill_id=console-mine", [200, 403, 200]),
        (&my_timeline, [200, 403, 200]),
        (&their_timeline, [200, 403, 403]),
        ("/search?q=secret", [200, 403, 200]),
        ("/findings", [200, 403, 403]),
        ("/revocations", [200, 403, 200]),
        ("/revoke?skill=console-mine", [403, 403, 200]),
        ("/revoke?skill=console-theirs", [403, 403, 403]),
        ("/revoke?all=true", [403, 403, 403]),
        ("/nowhere", [404, 404, 404]),
    ] {
        assert_eq!([&auditor, &reviewer, &limited].map(|it| it.status(page)), statuses, "{page}");
        assert_eq!(request("GET", &world.api.address, page).send().unwrap().status(), 401);
    }
    for session in [&auditor, &reviewer, &limited] {
        assert_eq!(session.submit("/revoke?skill=console-theirs", "x").status(), 403);
    }
    for form in ["/operations/any/approve", "/operations/any/reject"] {
        assert_eq!([&auditor, &limited].map(|it| it.submit(form, "x").status()), [403, 403]);
    }
    assert_eq!(auditor.submit(&format!("/findings/find_{:032}", 0), "x").status(), 403);
    assert!(!auditor.page("/skills/console-mine").contains("/console/revoke"));
    assert!(!reviewer.page("/skills/console-mine").contains("cred_"));
    for page in ["", "/search?q=secret", "/search?q=console"] {
        let page = limited.page(page);
        assert!(page.contains(&mine.id) && !page.contains(&theirs.id));
    }
    world.issue(&theirs);
}

#[test]
fn a_proxys_token_wins_over_a_cookie_that_has_died() {
    let world = World::shared();
    let page = request("GET", &world.api.address, "").header("cookie", "skillkey_session=dead");
    assert_ne!(page.bearer_auth(&world.api.token).send().unwrap().status(), 401);
}

#[test]
fn a_form_may_arrive_after_its_headers() {
    let world = World::shared();
    let (host, form) =
        (world.api.address.trim_start_matches("http://"), format!("token={}", world.api.token));
    let mut stream = TcpStream::connect(host).unwrap();
    let head = format!(
        "POST /console/sign-in HTTP/1.1\r\nhost: {host}\r\nexpect: 100-continue\r\n\
         content-type: application/x-www-form-urlencoded\r\ncontent-length: {}\r\n\r\n",
        form.len()
    );
    stream.write_all(head.as_bytes()).unwrap();
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    let mut status = || lines.find(|line| line.starts_with("HTTP/")).unwrap();
    assert_eq!(status(), "HTTP/1.1 100 Continue");
    std::thread::sleep(Duration::from_millis(50));
    stream.write_all(form.as_bytes()).unwrap();
    assert_eq!(status(), "HTTP/1.1 303 See Other");
}
