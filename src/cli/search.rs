//! `skillkey search`.

use std::process::ExitCode;

use super::output::{Page, joined, note};
use super::{Failure, Output, credentials};
use crate::api::{PathGrant, PathUse, SearchQuery, SearchResult};
use crate::client::Client;

/// The text is parsed here and not by clap, whose error would print a pasted token.
pub async fn run(text: String, output: Output) -> Result<ExitCode, Failure> {
    let query = SearchQuery { q: text.parse()?, before: None };
    let found = Client::from_env()?.search(&query).await?;
    output.report(&found, |page| {
        if let Some(credential) = &found.credential {
            return credentials::table(page, [credential]);
        }
        if !found.skills.is_empty() {
            page.line(format_args!("Skills: {}", joined(&found.skills)));
        }
        if found.concerns_a_path() {
            describe_path(page, &found);
        } else if found.skills.is_empty() {
            page.line(format_args!("No credential, skill, grant or call matches `{}`", query.q));
            page.line(found.caveat());
        }
    })?;
    if found.has_more {
        note("there are more: search for a longer path");
    }
    Ok(ExitCode::SUCCESS)
}

fn describe_path(page: &mut Page, found: &SearchResult) {
    let grant = |it: &PathGrant| {
        [
            it.skill_id.to_string(),
            format!("{:.12}", it.manifest_hash),
            it.status.to_string(),
            it.path.to_string(),
            joined(&it.capabilities),
            it.through.to_string(),
        ]
    };
    page.line("Who could");
    page.table(
        ["SKILL", "VERSION", "STATUS", "PATH", "MAY", "THROUGH"],
        found.could.iter().map(grant),
    );
    let deed = |it: &PathUse| {
        [
            it.skill_id.to_string(),
            it.path.clone(),
            format!("{}{}", it.operation, if it.allowed { "" } else { " (denied)" }),
            it.times.to_string(),
            it.first_at.to_string(),
            it.last_at.to_string(),
        ]
    };
    page.line("");
    page.line("Who did");
    page.table(
        ["SKILL", "PATH", "OPERATION", "TIMES", "FIRST", "LAST"],
        found.did.iter().map(deed),
    );
    page.line("");
    page.line(found.caveat());
}
