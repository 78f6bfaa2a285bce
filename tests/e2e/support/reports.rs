//! Ledger entries in bulk, as a skill's supervisor would report them.

use serde_json::{Value, json};

use super::{Skill, World, text};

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
