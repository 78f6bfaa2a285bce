//! The broker, through its commands and its HTTP API.

mod audit;
mod backup;
mod examples;
mod faults;
mod filters;
mod input;
mod issuance;
mod leases;
mod ledger;
#[cfg(target_os = "linux")]
mod progress;
mod reconcile;
mod registry;
mod replicas;
mod revocation;
mod roles;
mod setup;
mod soak;
mod story;

use std::fs;

use serde_json::{Value, json};

use crate::support::{Reply, Skill, World, text};

const MINT: &str = "POST auth/token/create/";

/// What these tests ask of a world again and again.
impl World {
    fn revoke(&self, skill: &Skill) -> Reply {
        self.api.post(&format!("skills/{}/revoke", skill.id), json!({"reason": "a test"}))
    }

    fn issue_with(&self, skill: &Skill, options: Value) -> Reply {
        let mut request = skill.request();
        request.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        self.api.post("credentials", request)
    }

    fn is_live(&self, credential: &Value) -> bool {
        let lookup = json!({"accessor": credential["accessor"]});
        self.vault.post("auth/token/lookup-accessor", lookup).status == 200
    }

    /// The kinds of a credential's entries, in order.
    fn timeline(&self, credential: &Value) -> Vec<String> {
        kinds(&self.ledger(&format!("credential_id={}", text(&credential["credential_id"]))))
    }

    fn reconcile(&self) -> Value {
        self.api.post("reconciliations", json!({})).ok()
    }

    /// The kinds of the open findings after a reconciliation, each once and sorted.
    pub fn findings(&self) -> Vec<String> {
        let mut found = kinds(self.reconcile()["findings"].as_array().unwrap());
        found.sort();
        found.dedup();
        found
    }

    /// The names of a skill's policies and roles in Vault.
    fn objects(&self, skill: &Skill) -> Vec<String> {
        let all =
            [self.vault.list("sys/policies/acl"), self.vault.list("auth/token/roles")].concat();
        all.into_iter().filter(|name| name.starts_with(&format!("skill_{}_", skill.id))).collect()
    }

    /// Saves an export under the name, and returns the key that verifies it.
    fn export(&self, name: &str) -> String {
        fs::write(self.path(name), self.run(["ledger", "export"]).exits(0).stdout).unwrap();
        text(&self.api.get("ledger/head").ok()["key"])
    }
}

fn kinds(values: &[Value]) -> Vec<String> {
    values.iter().map(|value| text(&value["kind"])).collect()
}

/// The approval's name, which is also that of its role and its base policy.
fn role(credential: &Value) -> String {
    text(&credential["policy_names"][0])
}
