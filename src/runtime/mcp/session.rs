//! What may pass in each direction, in the protocol's revisions 2026-07-28 and before.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::calls::{Approved, Calls, REFRESH};
use super::message::*;
use super::readings::{methods_asked, readings};
use crate::ledger::BlockKind;
use crate::policy::Denied;
use crate::runtime::journal::Journal;
use crate::sync::lock;
use crate::text::fold_case;

/// A manifest grants tools alone, so there are no resources or prompts to go round them by.
const CAPABILITIES: [&str; 2] = ["tools", "logging"];
/// A server that was told of others would rely on what the gate then refuses.
const CLIENT_CAPABILITIES: [&str; 2] = ["roots", "elicitation"];
const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_NOTIFICATIONS: [&str; 4] =
    ["initialized", "cancelled", "progress", "roots/list_changed"];
/// Not sampling, by which a skill would speak through the user's model.
const SERVER_REQUESTS: [&str; 3] = ["ping", "roots/list", "elicitation/create"];
const SERVER_NOTIFICATIONS: [&str; 6] = [
    "cancelled",
    "progress",
    "message",
    "tools/list_changed",
    "elicitation/complete",
    "subscriptions/acknowledged",
];
const MAX_AWAITED: usize = 10_000;

pub enum Step<'a> {
    Pass(Cow<'a, [u8]>),
    /// Goes back to the sender.
    Answer(Vec<u8>),
    Drop,
}

pub struct Session {
    calls: Arc<Calls>,
    /// The client's open requests. No other result of the server's is passed on.
    awaited: Mutex<HashMap<Id, Awaited>>,
    journal: Arc<Journal>,
}

enum Awaited {
    Anything,
    /// The server may end it with a notification instead of an answer.
    Subscription,
    Capabilities,
    Tools,
    Call(Option<Box<Approved>>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AnyResult {
    result_type: Option<String>,
    is_error: Option<bool>,
    request_state: Option<String>,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

impl Session {
    pub fn new(calls: Arc<Calls>, journal: Arc<Journal>) -> Self {
        Self { calls, awaited: Mutex::default(), journal }
    }

    pub fn client_says<'a>(&self, line: Line<'a>) -> Step<'a> {
        let (message, bytes) = match line {
            Ok(parsed) => parsed,
            Err(Unreadable { id: Some(id), begins_as: Some(Kind::Response), why, .. }) => {
                let why = format!("the client's answer is no MCP message: {why}");
                return Step::Pass(error(Some(&id), INTERNAL_ERROR, &why).into());
            }
            Err(Unreadable { id, code, why, .. }) => {
                return Step::Answer(error(id.as_ref(), code, &why));
            }
        };
        match message {
            Message::Request { id, method, params } => match self.admit(&id, &method, params) {
                Ok(awaited) => {
                    lock(&self.awaited).insert(id, awaited);
                    let place: &[_] = match method.as_str() {
                        "initialize" => &["params", "capabilities"],
                        _ => &["params", "_meta", META_CAPABILITIES],
                    };
                    let offer = serde_json::from_slice(bytes).ok().and_then(|it| offer(it, place));
                    if let Some(request) = offer {
                        return Step::Pass(format!("{request}\n").into_bytes().into());
                    }
                }
                Err(refusal) => return Step::Answer(refusal),
            },
            Message::Notification { method, .. } if !is_among(&method, &CLIENT_NOTIFICATIONS) => {
                self.refuse_method(None, &method);
                return Step::Drop;
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                // An approved call may finish all the same, and its outcome is worth having.
                self.cancel_if(params, |it| !matches!(it, Awaited::Call(Some(_))));
            }
            Message::Notification { .. } | Message::Response { .. } => {}
        }
        Step::Pass(bytes.into())
    }

    /// The error is the answer for the client.
    fn admit(&self, id: &Id, method: &str, params: Option<&RawValue>) -> Result<Awaited, Vec<u8>> {
        let (is_taken, open) = {
            let awaited = lock(&self.awaited);
            (awaited.contains_key(id), awaited.len())
        };
        let refuse = |code, why: &str| error(Some(id), code, why);
        match method {
            _ if is_taken => Err(refuse(INVALID_REQUEST, "an open request has this ID")),
            _ if open >= MAX_AWAITED => Err(refuse(INTERNAL_ERROR, "too many requests are open")),
            "ping" | "logging/setLevel" => Ok(Awaited::Anything),
            "subscriptions/listen" => Ok(Awaited::Subscription),
            "initialize" | "server/discover" => Ok(Awaited::Capabilities),
            "tools/list" => Ok(Awaited::Tools),
            "tools/call" => match object(params.map_or("{}", RawValue::get).as_bytes()) {
                Ok(call) => self.calls.admit(id, call).map(Awaited::Call),
                Err(why) => Err(refuse(INVALID_PARAMS, &why.to_string())),
            },
            _ => Err(self.refuse_method(Some(id), method)),
        }
    }

    pub fn server_says<'a>(&self, line: Line<'a>) -> Step<'a> {
        let (message, bytes) = match line {
            Ok(parsed) => parsed,
            Err(Unreadable { id, begins_as, code, why }) => {
                let why = format!("the server wrote something that is no MCP message: {why}");
                self.journal.warn(&why);
                return match (id, begins_as) {
                    (Some(id), Some(Kind::Request)) => Step::Answer(error(Some(&id), code, &why)),
                    (id, Some(Kind::Response)) => match self.take_awaited(id) {
                        Some((id, awaited)) => Step::Pass(self.give_up(&id, awaited, why).into()),
                        None => Step::Drop,
                    },
                    _ => Step::Drop,
                };
            }
        };
        match message {
            Message::Request { id, method, .. } if !SERVER_REQUESTS.contains(&&*method) => {
                Step::Answer(self.refuse_method(Some(&id), &method))
            }
            Message::Notification { method, .. } if !is_among(&method, &SERVER_NOTIFICATIONS) => {
                Step::Drop
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                self.cancel_if(params, |it| matches!(it, Awaited::Subscription));
                Step::Pass(bytes.into())
            }
            Message::Request { .. }
            | Message::Notification { .. }
            | Message::Response { id: None, result: None } => Step::Pass(bytes.into()),
            Message::Response { id, result } => {
                let Some((id, awaited)) = self.take_awaited(id) else { return Step::Drop };
                Step::Pass(self.review(&id, awaited, result).map_or(bytes.into(), Into::into))
            }
        }
    }

    fn cancel_if(&self, params: Option<&RawValue>, is_over: fn(&Awaited) -> bool) {
        let id = params.and_then(|params| field::<Id>(params, "requestId"));
        let mut awaited = lock(&self.awaited);
        if let Some(id) = id.filter(|id| awaited.get(id).is_some_and(is_over)) {
            awaited.remove(&id);
        }
    }

    fn take_awaited(&self, id: Option<Id>) -> Option<(Id, Awaited)> {
        lock(&self.awaited).remove_entry(&id?)
    }

    /// Returns what the client gets in place of the response, if anything.
    fn review(&self, id: &Id, awaited: Awaited, answer: Option<&RawValue>) -> Option<Vec<u8>> {
        let malformed = |why| format!("the server's result is malformed: {why}");
        let json = answer.map_or("{}", RawValue::get);
        let read = object::<AnyResult>(json.as_bytes());
        let (read, asked) = match read.and_then(|read| Ok((read, methods_asked(json)?))) {
            Ok(both) => both,
            Err(why) => return Some(self.give_up(id, awaited, malformed(why))),
        };
        // Only a call may be answered with questions, but clients act on them in any result.
        let refused = asked.iter().find(|method| !SERVER_REQUESTS.contains(&method.as_str()));
        let refusal = refused.map(|method| self.refuse_method(Some(id), method));

        let narrowed = match (awaited, answer.filter(|_| refusal.is_none())) {
            (Awaited::Call(Some(call)), passed) => {
                let has_failed = passed.is_none() || read.is_error == Some(true);
                if !has_failed && read.result_type.as_deref() == Some("input_required") {
                    self.calls.pause(*call, read.request_state);
                } else {
                    self.calls.finish(*call, has_failed, answer);
                }
                return refusal;
            }
            (Awaited::Anything | Awaited::Subscription | Awaited::Call(None), _) | (_, None) => {
                return refusal;
            }
            (Awaited::Capabilities, Some(answer)) => {
                narrowed(answer, "capabilities", |all: &mut Fields| {
                    all.retain(|name, _| CAPABILITIES.contains(&name.as_str()));
                })
            }
            (Awaited::Tools, Some(answer)) => narrowed(answer, "tools", |all: &mut Vec<_>| {
                all.retain(|tool: &&RawValue| {
                    readings(tool, "name")
                        .is_ok_and(|names| names.into_iter().all(|it| self.calls.offers(it)))
                });
            }),
        };
        Some(match narrowed {
            Ok(narrowed) => result(id, narrowed),
            Err(why) => error(Some(id), INTERNAL_ERROR, &malformed(why)),
        })
    }

    /// Returns the error that the client gets for an answer that cannot be read.
    fn give_up(&self, id: &Id, awaited: Awaited, why: String) -> Vec<u8> {
        if let Awaited::Call(Some(call)) = awaited {
            self.calls.abandon(*call, "the server's answer was malformed or too large");
        }
        error(Some(id), INTERNAL_ERROR, &why)
    }

    fn refuse_method(&self, id: Option<&Id>, method: &str) -> Vec<u8> {
        let denied = Denied::new("the gate does not pass this MCP method");
        self.journal.block(BlockKind::Tool, method, &denied);
        error(id, METHOD_NOT_FOUND, &format!("`{method:.80}`: {denied}"))
    }
}

fn is_among(method: &str, notifications: &[&str]) -> bool {
    method.strip_prefix("notifications/").is_some_and(|name| notifications.contains(&name))
}

fn field<'a, T: Deserialize<'a>>(json: &'a RawValue, name: &str) -> Option<T> {
    let value: &RawValue = serde_json::from_str::<Fields>(json.get()).ok()?.remove(name)?;
    serde_json::from_str(value.get()).ok()
}

/// The object, with the client's capabilities at `place` cut down. `None` if nothing need change.
fn offer(mut object: Fields, place: &[&str]) -> Option<Box<RawValue>> {
    let Some((&name, below)) = place.split_first() else {
        let offered = object.len();
        object.retain(|name, _| CLIENT_CAPABILITIES.contains(&name.as_str()));
        return to_raw_value(&object).ok().filter(|_| object.len() < offered);
    };
    let inner = offer(serde_json::from_str(object.get(name)?.get()).ok()?, below)?;
    let mut object: Fields = object;
    object.insert(name.into(), &inner);
    to_raw_value(&object).ok()
}

/// The result with one field cut down. That makes it this key's own, and good only for as long as
/// the rules may stay, so any hints on caching are cut down too.
fn narrowed<'a, T: Deserialize<'a> + Serialize>(
    answer: &'a RawValue,
    name: &str,
    narrow: impl FnOnce(&mut T),
) -> serde_json::Result<String> {
    let mut fields: Fields<'a> = serde_json::from_str(answer.get())?;
    let mut value = serde_json::from_str(fields.remove(name).map_or("null", RawValue::get))?;
    narrow(&mut value);
    fields.retain(|other, _| fold_case(other) != name);
    let fresh_for = fields.get("ttlMs").and_then(|it| it.get().parse().ok()).unwrap_or(0);
    let fresh_for = to_raw_value(&REFRESH.as_millis().min(fresh_for))?;
    let (value, private) = (to_raw_value(&value)?, to_raw_value("private")?);
    let mut fields: Fields = fields;
    fields.insert(name.into(), &value);
    fields.entry("ttlMs".into()).and_modify(|it| *it = &fresh_for);
    fields.entry("cacheScope".into()).and_modify(|it| *it = &private);
    serde_json::to_string(&fields)
}
