//! Fuzz targets for what a skill, its hosts and its MCP client send. See `crate::fuzz`.

use std::assert_matches;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::request::Parts;
use memchr::memmem;
use serde_json::{Value, json};

use super::egress::{request, resolver::Query};
use super::journal::Journal;
use super::mcp::message::{self, Message};
use super::secrets::{Fetched, StandIns};
use crate::fuzz::{Target, parts};
use crate::manifest::Manifest;
use crate::policy::Route;
use crate::time::Timestamp;

static MANIFEST: LazyLock<Manifest> = LazyLock::new(|| {
    let host = json!({"host": "a.example", "methods": ["GET"], "paths": ["/a/*/b", "/c/*"]});
    let secret = json!({"path": "kv/a", "field": "f", "hosts": ["a.example"]});
    let manifest = json!({"network": {"allow": [host]}, "credentials": {"secrets": [secret]}});
    serde_json::from_value(manifest).unwrap()
});

pub fn targets() -> Vec<Target> {
    let requests =
        ["GET\n/a/%41;/b?x=1&_y\nA.example.:443", "GET\nhttps://a.example/c/.d/\na.example"];
    let replies =
        ["0123456789abcdef01\nab/\n<0123456789abcdef01>ab%2Fab\\/ a\0b\0/", "ab\nbab\nabab"];
    let messages = [
        "{\"jsonrpc\":\"2.0\",\r\"id\":1,\"method\":\"ping\",\"params\":{\"a\":[]}}\r\n{\"id\":\"a\",}",
        "\u{feff}{\"jsonrpc\":\"2.0\",\"result\":{},\"id\":\"a\"}\n{\"jsonrpc\":\"2.0\",\"method\":\"a\"}",
    ];
    vec![
        Target::new("dns", dns, &[b"id\x01\0\0\x01\0\0\0\0\0\0\x01a\x07example\0\0\x01\0\x01"]),
        Target::new("request", request, &requests),
        Target::new("swap", swap, &["a/b+c&é\nBearer \n,x"]),
        Target::new("scrub", scrub, &replies),
        Target::new("mcp", mcp, &messages),
    ]
}

fn route() -> Arc<Route> {
    Arc::new(Route::judge(&MANIFEST, "a.example".parse().unwrap(), 443).unwrap())
}

fn head(request: hyper::http::request::Builder) -> Option<Parts> {
    Some(request.body(()).ok()?.into_parts().0)
}

fn stand_ins<const N: usize>(values: [&str; N]) -> Option<(StandIns, [String; N])> {
    values.iter().all(|value| !value.is_empty()).then_some(())?;
    let journal = Arc::new(Journal::new(Default::default()).0);
    let all = StandIns::new(1, Timestamp::now() + Duration::from_secs(3600), false, journal);
    let binding = &MANIFEST.credentials.secrets[0];
    let add =
        |value: &str| all.add(Fetched { binding, value: value.to_owned().into(), lease: None });
    let each = values.map(|value| add(value).expose().to_owned());
    Some((all, each))
}

/// An answer repeats the ID and the question, and is never taken for a query.
fn dns(packet: &[u8]) -> Option<()> {
    let query = Query::parse(packet)?;
    let (refusal, answer) = (query.answer(None), query.answer(Some(Ipv4Addr::LOCALHOST)));
    assert!(packet.starts_with(&refusal[..2]) && packet[12..].starts_with(&refusal[12..]));
    assert_eq!(answer.len(), refusal.len() + 16 * usize::from(answer[7]));
    assert!(Query::parse(&refusal).is_none() && Query::parse(&answer).is_none());
    Some(())
}

/// What is let through is still allowed once a server has resolved it, and passes again unchanged.
fn request(input: &[u8]) -> Option<()> {
    let [method, target, host] = parts(input)?;
    let mut head = head(hyper::Request::builder().method(method).uri(target).header("host", host))?;
    request::admit(&route(), &mut head, false).ok()?;
    let sent = format!("https://{}{}", head.headers["host"].to_str().unwrap(), head.uri);
    let url = url::Url::parse(&sent).unwrap();
    assert_eq!((method, url.domain(), url.port()), ("GET", Some("a.example"), None));
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
    let segments = Vec::from_iter(path.split('/'));
    assert_matches!(segments[..], ["", "a", _, "b"] | ["", "c", _, ..], "{sent}");
    let before = format!("{head:?}");
    request::admit(&route(), &mut head, false).unwrap();
    assert_eq!(format!("{head:?}"), before);
    Some(())
}

/// A server reads the value wherever the skill put the stand-in, and all else as it was.
fn swap(input: &[u8]) -> Option<()> {
    let [value, before, after] = parts(input)?;
    let (all, [stand_in]) = stand_ins([value])?;
    let text = |secret| format!("{before}{secret}{after}");
    let login = |secret| format!("Basic {}", BASE64_STANDARD.encode(text(secret)));
    let request = hyper::Request::get(format!("/?key={stand_in}&next"));
    let mut head = head(request.header("a", text(&*stand_in)).header("b", login(&*stand_in)))?;
    all.swap(&route(), true, &mut head).ok()?;
    assert_eq!(head.headers["a"].as_bytes(), text(value).as_bytes());
    assert_eq!(head.headers["b"], login(value));
    let query = url::form_urlencoded::parse(head.uri.query().unwrap().as_bytes());
    assert!(query.eq([("key".into(), value.into()), ("next".into(), "".into())]));
    Some(())
}

/// A reply keeps its length and loses each value, in whatever pieces it comes.
fn scrub(input: &[u8]) -> Option<()> {
    let [first, second, reply] = parts(input)?;
    let (reply, (all, _)) = (reply.as_bytes(), stand_ins([first, second])?);
    let mut scrubber = all.swap(&route(), true, &mut head(Default::default())?).unwrap().unwrap();
    let whole = scrubber.clean(reply)?;
    assert_eq!(whole.len(), reply.len());
    // A short value, or one with stars, can turn up in what covers another.
    for value in [first, second].iter().filter(|it| it.len() > 8 && !it.contains(['*', '\0'])) {
        assert_eq!(memmem::find(&whole, value.as_bytes()), None);
    }
    for size in [1, 2, 7, reply.len() / 2 + 1] {
        let mut sent = Vec::from_iter(reply.chunks(size).flat_map(|it| scrubber.pass(it, false)));
        sent.extend(scrubber.pass(b"", true));
        assert_eq!(sent, whole, "in pieces of {size}");
    }
    scrubber.clean_link(reply).map(drop)
}

/// What is passed on is one line, which another reader takes for the same message.
fn mcp(input: &[u8]) -> Option<()> {
    let mut passed = None;
    message::each_line(input, |line| {
        let (bytes, id, method) = match line {
            Ok((Message::Request { id, method, .. }, it)) => (it.to_vec(), Some(id), Some(method)),
            Ok((Message::Notification { method, .. }, it)) => (it.to_vec(), None, Some(method)),
            Ok((Message::Response { id, .. }, it)) => (it.to_vec(), id, None),
            Err(bad) => (message::error(bad.id.as_ref(), bad.code, &bad.why), bad.id, None),
        };
        assert_eq!(memchr::memchr2(b'\r', b'\n', &bytes), Some(bytes.len() - 1));
        message::each_line(&bytes[..], |again| {
            assert!(again.is_ok_and(|(_, again)| again == bytes));
            Ok(())
        });
        // It alone objects to deep nesting, huge numbers and lone surrogates in what we do not read.
        if let Ok(usual) = serde_json::from_slice::<Value>(&bytes) {
            assert_eq!((&usual["id"], &usual["method"]), (&json!(id), &json!(method)));
            passed = Some(());
        }
        Ok(())
    });
    passed
}
