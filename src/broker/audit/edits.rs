//! Telling an edit of an approval's objects from a write of what was approved.

use serde_json::{Value, json};

use crate::broker::{Broker, Result};
use crate::ledger::FindingKind;
use crate::policy::{Approval, ApprovalName};
use crate::time::Timestamp;
use crate::vault::Drift;
use crate::vault::audit::Edit;

impl Broker {
    /// To write the approved text again is no drift, whenever Vault's clock says that it was.
    pub(super) async fn judge_edit(
        &self,
        edit: Edit,
        time: Timestamp,
    ) -> Result<Option<(ApprovalName, Drift)>> {
        let Edit { approval: name, policy, body, by } = edit;
        let approval = self.store.read().approval(&name).await?;
        let stood = |it: &Approval| {
            it.approved_at.is_some_and(|at| at < time) && it.retired_at.is_none_or(|at| time < at)
        };
        let Some(approval) = approval.filter(stood) else {
            return Ok(None);
        };
        let (kind, object, approved) = match &policy {
            None => (FindingKind::RoleDrift, format!("role {name}"), json!(approval.grant.role)),
            Some(policy) => {
                let ours = approval.grant.policies.iter().find(|ours| ours.name == *policy);
                let text = ours.map(|ours| &ours.text);
                (
                    FindingKind::PolicyDrift,
                    format!("policy {policy}"),
                    json!({"policy": text, "rules": text, "name": policy}),
                )
            }
        };
        let verb = match &body {
            Some(body) if self.logs_as(&approved, body).await? => return Ok(None),
            Some(_) => "edited",
            None => "deleted",
        };
        let detail = format!("{object} was {verb} by {by} at {time}, as the audit log shows");
        Ok(Some((name, Drift { kind, absent: body.is_none(), detail })))
    }

    /// Whether each value in a logged request is the one in `ours`. Vault hashes numbers as text.
    async fn logs_as(&self, ours: &Value, logged: &Value) -> Result<bool> {
        let mut pairs = vec![(ours, logged)];
        while let Some(pair) = pairs.pop() {
            match pair {
                (ours, logged) if ours == logged => {}
                // Vault will not hash an empty text for us. Only `path_suffix` is one, and it grants nothing.
                (Value::String(ours), Value::String(_)) if ours.is_empty() => {}
                (Value::Object(ours), Value::Object(logged)) => {
                    pairs.extend(
                        logged
                            .iter()
                            .map(|(key, value)| (ours.get(key).unwrap_or(&Value::Null), value)),
                    );
                }
                (Value::Array(ours), Value::Array(logged)) if ours.len() == logged.len() => {
                    pairs.extend(ours.iter().zip(logged));
                }
                (ours @ (Value::String(_) | Value::Number(_)), Value::String(logged)) => {
                    let text = ours.as_str().map_or_else(|| ours.to_string(), String::from);
                    if !self.vault.logged_forms(&text).await?.contains(logged) {
                        return Ok(false);
                    }
                }
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}
