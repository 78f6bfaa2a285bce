//! A typed client of the broker's API.

mod operations;
mod transport;

pub use transport::Client;

use std::time::Duration;

use reqwest::Method;

use self::transport::Download;
use crate::api::*;
use crate::ledger::{CredentialId, FindingId, Label, RevocationId, RunId};
use crate::manifest::{ManifestHash, SkillId};
use crate::policy::{ApprovalName, Caller, KeyName};

/// For calls whose work grows with the fleet.
const PATIENCE: Duration = Duration::from_secs(600);

impl Client {
    pub(crate) async fn submit(
        &self,
        skill_id: &SkillId,
        submission: &Submission,
    ) -> Result<Version, Problem> {
        self.post(&format!("skills/{skill_id}/versions"), submission).await
    }

    pub(crate) async fn review(
        &self,
        skill_id: &SkillId,
        hash: &ManifestHash,
    ) -> Result<VersionReview, Problem> {
        self.get(&format!("skills/{skill_id}/versions/{hash}"), &()).await
    }

    pub(crate) async fn reject(
        &self,
        skill_id: &SkillId,
        hash: &ManifestHash,
        request: &RejectionRequest,
    ) -> Result<Version, Problem> {
        self.post(&format!("skills/{skill_id}/versions/{hash}/reject"), request).await
    }

    pub(crate) async fn rules(&self) -> Result<RulesInForce, Problem> {
        self.get("rules", &()).await
    }

    pub(crate) async fn propose(
        &self,
        skill_id: &SkillId,
        hash: &ManifestHash,
        request: &ApprovalRequest,
    ) -> Result<Proposal, Problem> {
        self.post(&format!("skills/{skill_id}/versions/{hash}/approvals"), request).await
    }

    pub(crate) async fn activate(&self, approval: &ApprovalName) -> Result<Activated, Problem> {
        self.json(self.request(Method::POST, &format!("approvals/{approval}/activate"))).await
    }

    pub(crate) async fn abandon(&self, approval: &ApprovalName) -> Result<(), Problem> {
        self.send(self.request(Method::DELETE, &format!("approvals/{approval}"))).await.map(drop)
    }

    pub(crate) async fn skills(&self) -> Result<SkillList, Problem> {
        self.get("skills", &()).await
    }

    pub(crate) async fn skill(&self, skill_id: &SkillId) -> Result<SkillDetail, Problem> {
        self.get(&format!("skills/{skill_id}"), &()).await
    }

    pub(crate) async fn issue(
        &self,
        request: &CredentialRequest,
        idempotency_key: Option<&Label>,
    ) -> Result<IssuedCredential, Problem> {
        let mut call = self.request(Method::POST, "credentials").json(request);
        if let Some(key) = idempotency_key {
            call = call.header("idempotency-key", key.as_str());
        }
        self.json(call).await
    }

    pub(crate) async fn credentials(
        &self,
        filter: &CredentialFilter,
    ) -> Result<CredentialList, Problem> {
        self.get("credentials", filter).await
    }

    pub(crate) async fn release(&self, id: &CredentialId) -> Result<CredentialView, Problem> {
        self.json(self.request(Method::DELETE, &format!("credentials/{id}"))).await
    }

    pub(crate) async fn start_run(&self, request: &RunRequest) -> Result<RunStarted, Problem> {
        self.post("runs", request).await
    }

    /// Returns as soon as the run must stop, and otherwise within a quarter of its grace period.
    pub(crate) async fn watch_run(&self, id: &RunId) -> Result<RunOrder, Problem> {
        self.json(self.request(Method::POST, &format!("runs/{id}/watch")).timeout(PATIENCE)).await
    }

    /// Issues new credentials. The earlier ones last until they expire or are released.
    pub(crate) async fn refresh_run(&self, id: &RunId) -> Result<RunCredentials, Problem> {
        self.json(self.request(Method::POST, &format!("runs/{id}/credentials"))).await
    }

    pub(crate) async fn report_run(&self, id: &RunId, report: &RunReport) -> Result<(), Problem> {
        self.send(self.request(Method::POST, &format!("runs/{id}/reports")).json(report))
            .await
            .map(drop)
    }

    pub(crate) async fn revoke(
        &self,
        request: &RevocationRequest,
    ) -> Result<ProvenReceipt, Problem> {
        self.json(self.request(Method::POST, "revocations").json(request).timeout(PATIENCE)).await
    }

    pub(crate) async fn preview_revocation(&self, aim: &Aim) -> Result<Preview, Problem> {
        self.post("revocations/preview", aim).await
    }

    pub(crate) async fn receipt(&self, id: &RevocationId) -> Result<ProvenReceipt, Problem> {
        self.get(&format!("revocations/{id}"), &()).await
    }

    pub(crate) async fn revocations(&self) -> Result<RevocationList, Problem> {
        self.get("revocations", &()).await
    }

    /// Returns those of the revocations that the broker had lost.
    pub(crate) async fn recover(&self, recovery: &Recovery) -> Result<Recovery, Problem> {
        self.json(
            self.request(Method::POST, "revocations/recover").json(recovery).timeout(PATIENCE),
        )
        .await
    }

    pub(crate) async fn reconcile(&self) -> Result<Reconciliation, Problem> {
        self.json(self.request(Method::POST, "reconciliations").timeout(PATIENCE)).await
    }

    pub(crate) async fn findings(&self) -> Result<FindingList, Problem> {
        self.get("findings", &()).await
    }

    pub(crate) async fn acknowledge(
        &self,
        id: &FindingId,
        acknowledgement: &Acknowledgement,
    ) -> Result<Acknowledged, Problem> {
        self.post(&format!("findings/{id}/acknowledge"), acknowledgement).await
    }

    pub(crate) async fn ledger(&self, filter: &LedgerFilter) -> Result<LedgerPage, Problem> {
        self.get("ledger", filter).await
    }

    pub(crate) async fn search(&self, query: &SearchQuery) -> Result<SearchResult, Problem> {
        self.get("search", query).await
    }

    pub(crate) async fn ledger_head(&self) -> Result<LedgerHead, Problem> {
        self.get("ledger/head", &()).await
    }

    pub(crate) async fn export(&self, filter: &LedgerFilter) -> Result<Download<'_>, Problem> {
        self.download("ledger/export", filter).await
    }

    pub(crate) async fn ingest(
        &self,
        query: &IngestQuery,
        lines: Vec<u8>,
    ) -> Result<Ingested, Problem> {
        self.json(
            self.request(Method::POST, "ledger/ingest").query(query).body(lines).timeout(PATIENCE),
        )
        .await
    }

    pub(crate) async fn add_key(&self, key: &Caller) -> Result<NewKey, Problem> {
        self.post("keys", key).await
    }

    pub(crate) async fn keys(&self) -> Result<KeyList, Problem> {
        self.get("keys", &()).await
    }

    pub(crate) async fn rotate_key(
        &self,
        name: &KeyName,
        rotation: &Rotation,
    ) -> Result<NewKey, Problem> {
        self.post(&format!("keys/{name}/rotate"), rotation).await
    }

    pub(crate) async fn remove_key(&self, name: &KeyName) -> Result<Caller, Problem> {
        self.json(self.request(Method::DELETE, &format!("keys/{name}"))).await
    }

    pub(crate) async fn whoami(&self) -> Result<Caller, Problem> {
        self.get("whoami", &()).await
    }
}
