//! `skillkey skills` and `show`.

use std::process::ExitCode;

use super::output::{joined, or_dash};
use super::{Failure, Output};
use crate::api::SkillSummary;
use crate::client::Client;
use crate::manifest::SkillId;

pub async fn skills(output: Output) -> Result<ExitCode, Failure> {
    let list = Client::from_env()?.skills().await?;
    let row = |skill: &SkillSummary| {
        [
            skill.skill_id.to_string(),
            skill.status.to_string(),
            format!("{:.12}", or_dash(skill.manifest_hash.as_ref())),
            or_dash(skill.expires_at),
            skill.pending_versions.to_string(),
            skill.live_credentials.to_string(),
        ]
    };
    let header = ["SKILL", "STATUS", "VERSION", "EXPIRES", "PENDING", "LIVE"];
    output.report(&list, |page| page.table(header, list.skills.iter().map(row)))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn show(id: SkillId, output: Output) -> Result<ExitCode, Failure> {
    let skill = Client::from_env()?.skill(&id).await?;
    output.report(&skill, |page| {
        let SkillSummary { status, live_credentials, .. } = &skill.summary;
        page.line(format_args!("{id} is {status}, with {live_credentials} live credentials"));
        for version in &skill.versions {
            page.line("");
            page.line(format_args!("{} is {}", version.manifest_hash, version.status));
            page.field(
                "submitted",
                format_args!("{} by {}", version.submitted_at, version.submitted_by),
            );
            if let Some(approval) = &version.approval {
                page.field(
                    "approved",
                    format_args!("{} by {}", or_dash(approval.approved_at), approval.reviewer),
                );
                page.field("expires", approval.expires_at);
                page.field(
                    "Vault policies",
                    joined(approval.grant.policies.iter().map(|policy| &policy.name)),
                );
            }
            version.review_reasons.iter().for_each(|reason| page.field("needs review", reason));
            page.field("manifest", serde_json::json!(version.manifest));
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
