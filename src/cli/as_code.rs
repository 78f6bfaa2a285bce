//! An approval's policies and role, written out for teams that apply them to Vault themselves.

use serde_json::{Value, json};

use super::output::{Page, quote};
use crate::policy::Grant;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Resources for the Vault provider of Terraform or OpenTofu
    Terraform,
    /// Commands for the `vault` program
    Shell,
}

impl Format {
    pub fn write(self, page: &mut Page, grant: &Grant) {
        page.line(format_args!(
            "# Apply this unchanged, then run: skillkey activate {}",
            grant.name
        ));
        match self {
            Self::Terraform => terraform(page, grant),
            Self::Shell => shell(page, grant),
        }
    }
}

/// JSON's values are HCL's too. Names and Vault paths hold no `$` or `%`, so none is a template.
fn terraform(page: &mut Page, grant: &Grant) {
    let mut resource = |kind: &str, name: &str, settings: Vec<(&str, Value)>| {
        let width = settings.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
        page.line("");
        page.line(format_args!("resource \"{kind}\" \"{}\" {{", label(name)));
        for (key, value) in settings {
            page.line(format_args!(
                "  {key:<width$} = {}",
                value.to_string().replace("\",\"", "\", \"")
            ));
        }
        page.line("}");
    };
    for policy in &grant.policies {
        let settings = vec![("name", json!(policy.name)), ("policy", json!(policy.text))];
        resource("vault_policy", &policy.name, settings);
    }
    let role = json!(grant.role);
    let is_set = |value: &Value| ![json!([]), json!(""), json!(0)].contains(value);
    let settings = role.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
    let settings = settings.map(|(key, value)| (key.as_str(), value.clone()));
    let settings = [("role_name", json!(grant.name))].into_iter().chain(settings).collect();
    resource("vault_token_auth_backend_role", &grant.name.to_string(), settings);
}

/// Terraform's names hold no dot and begin with no digit.
fn label(name: &str) -> String {
    let start = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{start}{}", name.replace('.', "-"))
}

fn shell(page: &mut Page, grant: &Grant) {
    for policy in &grant.policies {
        page.line(format_args!(
            "printf %s {} | vault policy write {} -",
            quote(&policy.text),
            policy.name
        ));
    }
    let role = quote(&json!(grant.role).to_string());
    page.line(format_args!("printf %s {role} | vault write auth/token/roles/{} -", grant.name));
}
