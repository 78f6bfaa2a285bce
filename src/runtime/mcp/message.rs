//! JSON-RPC messages, read strictly enough that the other side cannot read them differently.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::manifest::pattern;
use crate::text::without_bom;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const BUFFER_BYTES: usize = 1 << 16;
/// How much of each end of an unreadable message is searched for its ID.
const END_BYTES: usize = 256;

const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "an ID is text or a whole number")]
pub enum Id {
    Number(i64),
    Text(String),
}

pub enum Message<'a> {
    Request {
        id: Id,
        method: String,
        params: Option<&'a RawValue>,
    },
    Notification {
        method: String,
        params: Option<&'a RawValue>,
    },
    /// With no `result`, it is an error.
    Response {
        id: Option<Id>,
        result: Option<&'a RawValue>,
    },
}

/// A message and the bytes to pass on for it, or what is wrong with it.
pub type Line<'a> = Result<(Message<'a>, &'a [u8]), Unreadable>;

pub struct Unreadable {
    pub id: Option<Id>,
    /// Each side numbers its own requests, so an ID alone does not say who is waiting.
    pub begins_as: Option<Kind>,
    pub code: i32,
    pub why: String,
}

pub enum Kind {
    Request,
    Response,
}

/// A key that comes twice, or in another letter case, is refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    jsonrpc: String,
    id: Option<Id>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Returns when the stream ends, or `handle` fails.
pub fn each_line(stream: impl Read, mut handle: impl FnMut(Line) -> io::Result<()>) {
    let mut stream = BufReader::with_capacity(BUFFER_BYTES, stream);
    let mut read = |line: &mut Vec<u8>| {
        let count = (&mut stream).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', line);
        count.is_ok_and(|count| count > 0)
    };
    let mut line = Vec::new();
    while read(&mut line) {
        let handled = if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
            line = ends(&line);
            while !line.ends_with(b"\n") && read(&mut line) {
                line = ends(&line);
            }
            let why = format!("the message is over the limit of {} MB", MAX_MESSAGE_BYTES >> 20);
            handle(Err(unreadable(&line, INVALID_REQUEST, why)))
        } else {
            // In JSON a bare CR is a blank, and to Python's and Node's readers it ends a message.
            line.truncate(line.trim_ascii_end().len());
            line.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b' ');
            line.push(b'\n');
            match without_bom(&line) {
                b"\n" => Ok(()),
                whole => handle(parse(whole)),
            }
        };
        if handled.is_err() {
            return;
        }
        line.clear();
        line.shrink_to(BUFFER_BYTES);
    }
}

fn parse(line: &[u8]) -> Line<'_> {
    let Envelope { jsonrpc, id, method, params, result, error } =
        object(line).map_err(|error| {
            unreadable(line, if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR }, error)
        })?;
    let message = match (jsonrpc.as_str(), method, id, result.iter().chain(&error).count()) {
        ("2.0", Some(method), Some(id), 0) => Message::Request { id, method, params },
        ("2.0", Some(method), None, 0) => Message::Notification { method, params },
        ("2.0", None, id, 1) => Message::Response { id, result },
        _ => return Err(unreadable(line, INVALID_REQUEST, "it is no JSON-RPC 2.0 message")),
    };
    Ok((message, line))
}

/// serde would also fill a struct from a list.
pub fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    if json.trim_ascii_start().starts_with(b"[") {
        return Err(serde::de::Error::custom("expected an object, not a list or a batch"));
    }
    serde_json::from_slice(json)
}

fn ends(line: &[u8]) -> Vec<u8> {
    let (head, rest) = line.split_at(line.len().min(END_BYTES));
    [head, rest.split_at(rest.len().saturating_sub(END_BYTES)).1].concat()
}

/// Without its ID, whoever waits for the answer would wait for ever. SDKs put it first or last.
fn unreadable(line: &[u8], code: i32, why: impl ToString) -> Unreadable {
    static ID: LazyLock<Regex> = pattern!(
        r#"(?x) ^\s*\{ (?:\s*"\w+"\s*:\s*"[^"\\]*"\s*,)* \s*"id"\s*:\s*(-?[0-9]+|"[^"\\]*")\s*[,}]
              | ,\s*"id"\s*:\s*(-?[0-9]+|"[^"\\]*") (?:\s*,\s*"\w+"\s*:\s*"[^"\\]*")* \s*\}\s*$"#
    );
    static FIRST_MEMBER: LazyLock<Regex> = pattern!(r#""(?:method|params|(result|error))"\s*:"#);
    let ends = ends(line);
    let ends = String::from_utf8_lossy(&ends);
    let id = ID.captures(&ends).and_then(|found| found.get(1).or(found.get(2)));
    Unreadable {
        id: id.and_then(|id| serde_json::from_str(id.as_str()).ok()),
        begins_as: (FIRST_MEMBER.captures(&ends))
            .map(|found| found.get(1).map_or(Kind::Request, |_| Kind::Response)),
        code,
        why: why.to_string(),
    }
}

pub fn error(id: Option<&Id>, code: i32, why: &str) -> Vec<u8> {
    let error = json!({"code": code, "message": format!("skillkey: {why:.1000}")});
    let message = match id {
        Some(id) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
        // Unlike JSON-RPC, MCP allows no null here.
        None => json!({"jsonrpc": "2.0", "error": error}),
    };
    format!("{message}\n").into()
}

/// `result` is JSON on one line.
pub fn result(id: &Id, result: impl std::fmt::Display) -> Vec<u8> {
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}\n", json!(id)).into()
}
