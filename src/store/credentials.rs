//! Credentials. One has *ended* once we decide or learn so, and is *dead* once its token is known
//! to be gone. Until then it is open, and the broker goes on working at it.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::rarity::{equals, unindexed};
use super::sql::Conditions;
use super::value::{Json, named_row, params};
use super::{Db, Result, Tx};
use crate::api::{CredentialFilter, CredentialView, Totals};
use crate::ledger::{
    Accessor, Actor, CredentialId, CredentialState, Ending, Event, Label, RunId, Subject, Target,
};
use crate::manifest::{ManifestHash, SkillId, VaultPath};
use crate::policy::{ApprovalName, KeyName};
use crate::time::Timestamp;

/// How many rows one turn at the shared transaction changes.
const CHUNK: u32 = 500;

/// A revocation and an expiry end a credential at once, and its row only a little later.
const CURRENT: &str = "(
    SELECT c.*, CASE WHEN c.state <> 'active' THEN c.state
                     WHEN a.retired_at < c.expires_at THEN 'revoked'
                     WHEN c.expires_at <= $1 THEN 'expired'
                     ELSE 'active' END AS current_state
    FROM credentials c JOIN approvals a ON a.name = c.approval) AS c";

/// The IDs of at least those that are in `state`. They make a subquery, since SQLite would otherwise
/// walk all credentials to spare itself a sort. `skill_id` is the number of a parameter.
fn open_ones(skill_id: Option<usize>, state: Option<CredentialState>) -> String {
    use CredentialState::{Expired, Revoked};
    let which = match (skill_id, state) {
        (Some(n), _) => format!("approval IN (SELECT name FROM approvals WHERE skill_id = ${n})"),
        (None, Some(state @ (Expired | Revoked))) => format!("state IN ('active', '{state}')"),
        (None, Some(state)) => format!("state = '{state}'"),
        (None, None) => "TRUE".into(),
    };
    format!("SELECT credential_id FROM credentials WHERE dead_at IS NULL AND {which}")
}

/// Whether Vault's answer to a credential's mint ever reached the database.
pub enum Token {
    Seen,
    Unseen,
    Either,
}

#[derive(Clone)]
pub struct Credential {
    pub credential_id: CredentialId,
    pub approval: ApprovalName,
    pub manifest_hash: ManifestHash,
    pub state: CredentialState,
    pub accessor: Option<Accessor>,
    pub caller: KeyName,
    /// It reads a run's `secrets`, and stays outside the sandbox.
    pub for_supervisor: bool,
    pub instance_id: Option<Label>,
    pub run_id: Option<RunId>,
    pub idempotency_key: Option<Label>,
    pub scope: BTreeSet<VaultPath>,
    pub num_uses: u32,
    pub uses_seen: u32,
    pub uses_counted: u32,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub dead_at: Option<Timestamp>,
}

named_row!(Credential {
    credential_id, approval, manifest_hash, state, accessor, caller, for_supervisor, instance_id,
    run_id, idempotency_key, num_uses, uses_seen, uses_counted, requested_at, expires_at, ended_at,
    dead_at,
} json { scope });

impl Credential {
    pub fn subject(&self) -> Subject {
        Subject {
            run_id: self.run_id.clone(),
            credential_id: Some(self.credential_id.clone()),
            ..Subject::version(self.approval.skill_id(), &self.manifest_hash)
        }
    }

    pub fn has_ended(&self) -> bool {
        self.state.is_end()
    }
}

impl super::value::FromRow for CredentialView {
    fn from_row(row: &super::value::Row) -> Result<Self> {
        let (credential, state): (_, CredentialState) =
            (Credential::from_row(row)?, row.get("current_state")?);
        Ok(Self {
            credential_id: credential.credential_id,
            skill_id: credential.approval.skill_id().clone(),
            manifest_hash: credential.manifest_hash,
            policy_revision: credential.approval.revision().into(),
            state,
            cleanup_pending: credential.dead_at.is_none()
                && state.is_end()
                && state != CredentialState::Expired,
            accessor: credential.accessor,
            caller: credential.caller,
            instance_id: credential.instance_id,
            run_id: credential.run_id,
            scope: credential.scope,
            num_uses: credential.num_uses,
            uses_seen: credential.uses_seen,
            requested_at: credential.requested_at,
            expires_at: credential.expires_at,
            ended_at: credential.ended_at,
        })
    }
}

/// The credentials that a revocation is aimed at.
pub(super) fn within(target: &Target, conditions: Conditions) -> Conditions {
    conditions
        .and("skill_id =", target.skill_id())
        .and("manifest_hash =", target.manifest_hash())
        .and("c.credential_id =", target.credential_id())
}

fn as_of_now() -> Conditions {
    Conditions::given(params![Timestamp::now()])
}

impl Db {
    pub(super) async fn write_queued(&mut self) -> Result<()> {
        let table = "credentials (credential_id, approval, skill_id, manifest_hash, state, accessor, caller,
            for_supervisor, instance_id, run_id, idempotency_key, scope, num_uses, requested_at, expires_at)";
        let activate = "ON CONFLICT (credential_id) DO UPDATE
            SET state = excluded.state, accessor = excluded.accessor, expires_at = excluded.expires_at";
        let rows = std::mem::take(&mut self.queued);
        self.insert(table, rows, activate).await
    }

    pub async fn credential(&mut self, id: &CredentialId) -> Result<Option<Credential>> {
        self.first("SELECT * FROM credentials WHERE credential_id = $1", params![id]).await
    }

    pub async fn credential_with(&mut self, accessor: &Accessor) -> Result<Option<Credential>> {
        self.first("SELECT * FROM credentials WHERE accessor = $1", params![accessor]).await
    }

    pub async fn credential_view(&mut self, id: &CredentialId) -> Result<Option<CredentialView>> {
        let sql = format!("SELECT * FROM {CURRENT} WHERE credential_id = $2");
        self.first(&sql, params![Timestamp::now(), id]).await
    }

    /// Newest first.
    pub async fn credential_views(
        &mut self,
        filter: &CredentialFilter,
        caller: Option<&KeyName>,
        limit: u32,
    ) -> Result<Vec<CredentialView>> {
        let (skill_id, state) = (filter.skill_id.as_ref(), filter.state);
        let own = ("credentials", "dead_at IS NOT NULL AND caller =");
        let by_caller =
            self.caller_leads(own, caller, skill_id.is_some() || state.is_some()).await?;
        let conditions = |state_column, age: &str, by_others| {
            as_of_now()
                .and(&equals("skill_id", by_others), skill_id)
                .and(&equals(state_column, by_others), state)
                .and(&format!("{age} <"), filter.before.as_ref())
                .and(&equals("caller", by_caller), caller)
        };
        let mut as_stored = conditions("state", "credential_id", !by_caller);
        // SQLite is to read the listed IDs, and walk no index in their place.
        let as_now = conditions("current_state", &unindexed("credential_id"), false).sql();
        let newest = format!("ORDER BY credential_id DESC LIMIT {}", as_stored.bind(limit));
        let open = open_ones(skill_id.map(|_| 2), state);
        // Only the dead are indexed by state and by caller, so that no issuance pays for that.
        let which = match state {
            None if caller.is_none() => as_stored.sql(),
            Some(state) if !state.is_end() => format!("{as_now} AND credential_id IN ({open})"),
            _ => format!(
                "{as_now} AND credential_id IN ({open} UNION ALL SELECT * FROM (
                     SELECT credential_id FROM credentials
                     WHERE dead_at IS NOT NULL AND {} {newest}) AS dead)",
                as_stored.sql()
            ),
        };
        self.all(&format!("SELECT * FROM {CURRENT} WHERE {which} {newest}"), as_stored.params).await
    }

    /// For each skill that has any.
    pub async fn live_credentials(&mut self, target: &Target) -> Result<HashMap<SkillId, u64>> {
        let only = within(target, as_of_now());
        let sql = format!(
            "SELECT skill_id, count(*) FROM {CURRENT}
             WHERE credential_id IN ({}) AND current_state = 'active' AND {} GROUP BY skill_id",
            open_ones(target.skill_id().map(|_| 2), Some(CredentialState::Active)),
            only.sql()
        );
        Ok(self.all(&sql, only.params).await?.into_iter().collect())
    }

    /// The requests are counted in the ledger and the states in the table, by one query, so their
    /// sums agree unless one of them has lost something.
    pub async fn totals(mut self) -> Result<Totals> {
        // It counts the whole history.
        self.time_limit = Duration::from_mins(10);
        let sql = format!(
            "SELECT state, count(*) FROM credentials WHERE state <> 'active' GROUP BY state
             UNION ALL SELECT current_state, count(*) FROM {CURRENT} WHERE state = 'active'
             GROUP BY current_state
             UNION ALL SELECT kind, count(*) FROM ledger
             WHERE kind IN ('credential_requested', 'credential_refused') GROUP BY kind"
        );
        let rows: Vec<(String, u64)> = self.all(&sql, params![Timestamp::now()]).await?;
        let count =
            |name: &str| rows.iter().filter(|row| row.0 == name).map(|row| row.1).sum::<u64>();
        let refused = count("credential_refused");
        Ok(Totals::new(count("credential_requested") + refused, refused, |state| {
            count(&state.to_string())
        }))
    }

    pub async fn earlier_attempts(
        &mut self,
        caller: &KeyName,
        key: &Label,
    ) -> Result<Vec<Credential>> {
        let sql = "SELECT * FROM credentials WHERE caller = $1 AND idempotency_key = $2 AND dead_at IS NULL";
        self.all(sql, params![caller, key]).await
    }

    /// Those of a skill whose tokens may live, or are being minted.
    pub async fn count_open_credentials(&mut self, skill_id: &SkillId) -> Result<u64> {
        let sql = "SELECT count(*) FROM credentials WHERE dead_at IS NULL AND approval IN (
                       SELECT name FROM approvals WHERE skill_id = $1 AND retired_at IS NULL)";
        self.count(sql, params![skill_id]).await
    }

    pub async fn open_credentials_of_run(&mut self, run: &RunId) -> Result<Vec<Credential>> {
        self.all("SELECT * FROM credentials WHERE run_id = $1 AND dead_at IS NULL", params![run])
            .await
    }

    pub async fn open_credentials_of(
        &mut self,
        approval: &ApprovalName,
    ) -> Result<Vec<Credential>> {
        let sql = format!(
            "SELECT * FROM credentials WHERE approval = $1 AND dead_at IS NULL LIMIT {CHUNK}"
        );
        self.all(&sql, params![approval]).await
    }

    /// Those whose tokens had been issued by then, and have no known end.
    pub async fn credentials_alive_at(
        &mut self,
        approval: &ApprovalName,
        time: Timestamp,
    ) -> Result<Vec<Credential>> {
        // The open and the dead have an index each, and neither half reads the skill's history.
        let sql = "SELECT * FROM credentials WHERE approval = $2 AND requested_at < $3
                       AND dead_at IS NULL AND state IN ('active', 'ended_unknown')
                   UNION ALL SELECT * FROM credentials WHERE approval = $2 AND requested_at < $3
                       AND dead_at IS NOT NULL AND skill_id = $1 AND state = 'ended_unknown'";
        self.all(sql, params![approval.skill_id(), approval, time]).await
    }

    pub async fn minting_approvals(&mut self) -> Result<BTreeSet<ApprovalName>> {
        let sql = "SELECT approval FROM credentials WHERE state = 'pending' AND dead_at IS NULL";
        Ok(self.column(sql, params![]).await?.into_iter().collect())
    }

    /// The accessor of each open credential, with how many uses its token was given.
    pub async fn open_accessors(&mut self) -> Result<HashMap<Accessor, u32>> {
        let sql = "SELECT accessor, num_uses FROM credentials WHERE dead_at IS NULL AND accessor IS NOT NULL";
        Ok(self.all(sql, params![]).await?.into_iter().collect())
    }

    /// Active ones past their time, and pending ones that were requested before `stalled`.
    pub async fn lapsed_credentials(&mut self, stalled: Timestamp) -> Result<Vec<Credential>> {
        let sql = format!(
            "SELECT * FROM credentials WHERE dead_at IS NULL AND state = 'active' AND expires_at <= $1
             UNION ALL
             SELECT * FROM credentials WHERE dead_at IS NULL AND state = 'pending' AND requested_at < $2
             LIMIT {CHUNK}"
        );
        self.all(&sql, params![Timestamp::now(), stalled]).await
    }

    /// Those that ended before `before`, and whose tokens may still live.
    pub async fn unsettled_credentials(
        &mut self,
        before: Timestamp,
        token: Token,
    ) -> Result<Vec<Credential>> {
        let has_token = match token {
            Token::Seen => "accessor IS NOT NULL",
            Token::Unseen => "accessor IS NULL",
            Token::Either => "TRUE",
        };
        let sql = format!(
            "SELECT * FROM credentials
             WHERE dead_at IS NULL AND state IN ('released', 'revoked', 'failed') AND ended_at < $1
                 AND {has_token} ORDER BY ended_at LIMIT {CHUNK}"
        );
        self.all(&sql, params![before]).await
    }
}

impl Tx {
    /// Takes a pending one, under an approval that this turn has seen to stand.
    pub fn add_credential(&mut self, new: &Credential) {
        self.queue(new);
        if let Some(memory) = &mut self.memory {
            memory.minting.insert(new.credential_id.clone());
        }
    }

    /// Returns false if the credential or its approval was withdrawn since the request.
    pub async fn activate_credential(&mut self, active: &Credential) -> Result<bool> {
        let sql = "SELECT count(*) FROM credentials c JOIN approvals a ON a.name = c.approval
                   WHERE credential_id = $1 AND c.state = 'pending' AND retired_at IS NULL";
        let id = &active.credential_id;
        let stands = self.stop_minting(id) || self.count(sql, params![id]).await? > 0;
        if stands {
            self.add_holding(active).await?;
            self.queue(active);
        }
        Ok(stands)
    }

    fn stop_minting(&mut self, id: &CredentialId) -> bool {
        self.memory.as_mut().is_some_and(|memory| memory.minting.remove(id))
    }

    fn queue(&mut self, it: &Credential) {
        self.writing().queued.push(params![
            it.credential_id,
            it.approval,
            it.approval.skill_id(),
            it.manifest_hash,
            it.state,
            it.accessor,
            it.caller,
            it.for_supervisor,
            it.instance_id,
            it.run_id,
            it.idempotency_key,
            Json(&it.scope),
            it.num_uses,
            it.requested_at,
            it.expires_at
        ]);
    }

    /// Notes the token that a mint left behind although nobody got it, so that it is revoked.
    pub async fn attach_token(&mut self, id: &CredentialId, accessor: &Accessor) -> Result<bool> {
        let sql = "UPDATE credentials SET accessor = $2, dead_at = NULL
                   WHERE credential_id = $1 AND accessor IS NULL AND state <> 'pending'";
        self.write(sql, params![id, accessor]).await
    }

    /// Moves it from the state in which it was read. Does nothing if it has left that state.
    pub async fn end_credential(
        &mut self,
        actor: impl Into<Actor>,
        credential: &Credential,
        state: CredentialState,
        ending: Ending,
        dead_at: Option<Timestamp>,
    ) -> Result<()> {
        let sql =
            "UPDATE credentials SET state = $3, ended_at = $4, dead_at = coalesce($5, dead_at)
                   WHERE credential_id = $1 AND state = $2";
        self.stop_minting(&credential.credential_id);
        let ended_at = dead_at.unwrap_or_else(Timestamp::now);
        let values = params![credential.credential_id, credential.state, state, ended_at, dead_at];
        let ended = self.write(sql, values).await?;
        if let Some(event) = state.reached(ending).filter(|_| ended) {
            self.record(actor, credential.subject(), event);
        }
        Ok(())
    }

    /// Records that an ended credential has no token. `accessor` is the one that was checked, so
    /// that this does nothing if a token has turned up since.
    pub async fn bury(&mut self, credential: &Credential, was_live: bool) -> Result<()> {
        let sql = "UPDATE credentials SET dead_at = $2
                   WHERE credential_id = $1 AND dead_at IS NULL AND coalesce(accessor, '') = $3
                     AND state NOT IN ('pending', 'active')";
        let accessor = credential.accessor.as_ref().map_or("", Accessor::as_str);
        if self.write(sql, params![credential.credential_id, Timestamp::now(), accessor]).await? {
            self.record(Actor::broker(), credential.subject(), Event::TokenGone { was_live });
        }
        Ok(())
    }
}
