//! The console, in headless Chromium and over plain HTTP, and the queries behind it.

mod browser;
mod pages;
mod search;
mod sessions;

use serde_json::{Value, json};

use crate::support::{Skill, World, text};

/// Reports events as the skill's supervisor would.
pub fn report(world: &World, skill: &Skill, events: Value) {
    let mut request = skill.request();
    for (name, value) in
        [("command", json!(["sh"])), ("workspace", json!("/w")), ("options", json!([]))]
    {
        request[name] = value;
    }
    let run = text(&world.api.post("runs", request).ok()["run_id"]);
    let end = json!({"outcome": "exited", "status": 0});
    world
        .api
        .post(&format!("runs/{run}/reports"), json!({"number": 1, "events": events, "end": end}))
        .ok();
}

pub fn block(target: &str, count: u64) -> Value {
    json!({"event": "blocked", "access": "host", "target": target, "reason": "not allowed", "count": count})
}
