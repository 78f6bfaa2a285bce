//! The tool gate, for hosts that enforce a skill's manifest in their own process.
//!
//! A [`Gate`] checks a tool call, a shell command or a URL, and on Linux it opens files. Every
//! check asks the broker, so a revocation or a change of rules holds from the next one. Carry a
//! call out only with a [`Permit`], and with the very arguments that were checked.
//! `docs/tools.md` has an example.

mod files;
mod git;
mod keeper;

use std::path::{Path, PathBuf};

pub(crate) use files::hashes;
pub(crate) use keeper::Keeper;
pub use keeper::{Permit, Stop};

use crate::api::{BlockedCall, MandateQuery};
use crate::client::Client;
use crate::home::credential_files;
use crate::ledger::Reason;
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{Denial, Object, Tool};

/// One skill in one project. The client's key needs the role `provisioner`.
pub struct Gate {
    client: Client,
    skill_id: SkillId,
    version: MandateQuery,
    project_root: PathBuf,
}

impl Gate {
    /// Follows whichever version of the skill is approved.
    pub fn new(
        client: Client,
        skill_id: SkillId,
        project_root: impl AsRef<Path>,
    ) -> Result<Self, Denial> {
        let given = project_root.as_ref();
        let project_root = given.join(".").canonicalize().map_err(|error| {
            Denial::new("project_root", format_args!("cannot use {}: {error}", given.display()))
        })?;
        Ok(Self { client, skill_id, version: MandateQuery::default(), project_root })
    }

    /// Refuses everything unless this is the approved version: the one that the host has loaded.
    pub fn pinned_to(self, manifest_hash: ManifestHash) -> Self {
        Self { version: MandateQuery { manifest_hash: Some(manifest_hash) }, ..self }
    }

    /// A tool that the manifest's `tools` must name.
    pub async fn check_tool(&self, name: &str, arguments: &Object) -> Result<Permit, Stop> {
        let name = name.parse().map_err(|why| Denial::new("manifest", why))?;
        self.check(&Tool::Named(name), arguments).await
    }

    /// A command line for a shell, which needs `shell: true`.
    pub async fn check_shell(&self, command: &str) -> Result<Permit, Stop> {
        self.check(&Tool::Shell, &Object::from([("command", command.into())])).await
    }

    /// A request, with the absolute URLs of at most 10 redirects. Call it before each hop.
    ///
    /// It judges names. Pass the address that a name resolves to through
    /// [`judge_address`](crate::policy::judge_address), and connect to that address.
    pub async fn check_url(
        &self,
        method: &str,
        url: &str,
        redirects: &[&str],
    ) -> Result<Permit, Stop> {
        let chain = [url].iter().chain(redirects).copied().collect();
        self.check(&Tool::Fetch, &Object::from([("method", method.into()), ("url", chain)])).await
    }

    async fn check(&self, tool: &Tool, arguments: &Object) -> Result<Permit, Stop> {
        self.keeper().await?.admit_or_record(tool, arguments).await
    }

    pub(crate) async fn keeper(&self) -> Result<Keeper, Stop> {
        let mut mandate = self.client.mandate(&self.skill_id, &self.version).await?.mandate;
        mandate.private_paths.extend(credential_files());
        let (client, project_root) = (self.client.clone(), self.project_root.clone());
        Ok(Keeper { client, mandate, project_root, run_id: None })
    }
}

impl Keeper {
    /// For a host that has no run in whose journal a denial could go.
    pub(crate) async fn admit_or_record(
        &self,
        tool: &Tool,
        arguments: &Object,
    ) -> Result<Permit, Stop> {
        match self.admit(tool, arguments, None).await {
            Err(Stop::Denied(denial)) => Err(self.record(tool, denial).await),
            other => other,
        }
    }

    pub(crate) async fn record(&self, tool: &Tool, denial: Denial) -> Stop {
        let call = BlockedCall {
            manifest_hash: self.mandate.manifest_hash.clone(),
            tool: tool.clone(),
            reason: Reason::abridged(&keeper::own_secrets().text(&denial.to_string())),
        };
        if let Err(problem) = self.client.record_block(&self.mandate.skill_id, &call).await {
            tracing::warn!(%problem, "a denial is not in the ledger");
        }
        denial.into()
    }
}
