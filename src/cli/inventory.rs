//! `skillkey skills`, `show` and `rules`.

use std::process::ExitCode;

use super::check::status;
use super::output::{Page, joined, note, or_dash};
use super::review::describe_rejection;
use super::{Failure, Output};
use crate::api::SkillSummary;
use crate::client::Client;
use crate::manifest::SkillId;

pub async fn skills(output: Output) -> Result<ExitCode, Failure> {
    let list = Client::from_env()?.skills().await?;
    let row = |skill: &SkillSummary| {
        [
            skill.skill_id.to_string(),
            match skill {
                SkillSummary { misfit: Some(_), .. } => "refused".to_owned(),
                SkillSummary { expires_soon: true, .. } => "expiring".to_owned(),
                _ => skill.status.to_string(),
            },
            format!("{:.12}", skill.manifest_hash),
            or_dash(skill.expires_at),
            skill.pending_versions.to_string(),
            skill.live_credentials.to_string(),
        ]
    };
    let header = ["SKILL", "STATUS", "VERSION", "EXPIRES", "PENDING", "LIVE"];
    output.report(&list, |page| {
        page.table(header, list.skills.iter().map(row));
        list.skills.iter().for_each(|skill| advise(page, skill));
    })?;
    Ok(ExitCode::SUCCESS)
}

fn advise(page: &mut Page, skill: &SkillSummary) {
    let SkillSummary { skill_id: id, manifest_hash: hash, .. } = skill;
    if let Some(misfit) = &skill.misfit {
        page.line(format_args!("{id} gets no credentials: {misfit}"));
    } else if skill.expires_soon {
        let how = if skill.as_code { " --print terraform  # or shell" } else { "" };
        page.line(format_args!("Renew {id} without an outage: skillkey approve {id} {hash}{how}"));
    }
}

/// Fails if the file has been changed to something that the broker refuses.
pub async fn rules(output: Output) -> Result<ExitCode, Failure> {
    let in_force = Client::from_env()?.rules().await?;
    let text = toml::to_string(&in_force.rules)
        .map_err(|error| Failure::refused("output_failed", error))?;
    output.report(&in_force, |page| {
        match &in_force.file {
            Some(file) => page.line(format_args!("# In force, from {}", file.display())),
            None => page.line("# The defaults: the broker has no rules file"),
        }
        text.lines().for_each(|line| page.line(line));
    })?;
    if let Some(why) = &in_force.refused {
        note(format_args!(
            "error: the file is refused, and the earlier rules stay in force: {why}"
        ));
    }
    Ok(status(in_force.refused.is_none()))
}

pub async fn show(id: SkillId, output: Output) -> Result<ExitCode, Failure> {
    let skill = Client::from_env()?.skill(&id).await?;
    output.report(&skill, |page| {
        let SkillSummary { status, live_credentials, .. } = &skill.summary;
        page.line(format_args!("{id} is {status}, with {live_credentials} live credentials"));
        advise(page, &skill.summary);
        for version in &skill.versions {
            page.line("");
            page.line(format_args!("{} is {}", version.manifest_hash, version.status));
            page.field(
                "submitted",
                format_args!("{} by {}", version.submitted_at, version.submitted_by),
            );
            version.signer.iter().for_each(|signer| page.field("signer", signer));
            describe_rejection(page, version);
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
            let hash = &version.manifest_hash;
            page.field("what it may do", format_args!("skillkey review {id} {hash}"));
        }
    })?;
    Ok(ExitCode::SUCCESS)
}
