//! Runs: their credentials, their supervisors' reports, and the order to stop.

use std::sync::Arc;
use std::time::Duration;

use super::issue::{Approved, intend, pending, refuse};
use super::release::mark_released;
use super::{Broker, Result, not_found};
use crate::api::{Code, RunCredentials, RunOrder, RunReport, RunRequest, RunStarted};
use crate::ledger::{Actor, Event, RunEvent, RunId, RunOutcome, Subject};
use crate::manifest::Rules;
use crate::policy::{Approval, Caller, Refusal, Terms};
use crate::store::{Credential, Db, Lease, Run, Tx};
use crate::time::Timestamp;

/// The skill's own credential and the supervisor's, as far as the manifest needs them.
type Intents = [Option<(Credential, Terms)>; 2];

impl Broker {
    pub async fn start_run(
        self: &Arc<Self>,
        caller: &Caller,
        request: RunRequest,
    ) -> Result<RunStarted> {
        let _slot = self.admit_issuance(caller).await?;
        let RunRequest { skill_id, manifest_hash, command, workspace, options, for_seconds } =
            request;
        let span = Duration::from_secs(for_seconds.map_or(0, |seconds| seconds.get().into()));
        let run = Run {
            run_id: RunId::fresh(),
            skill_id,
            manifest_hash,
            caller: caller.name.clone(),
            workspace: workspace.clone(),
            refresh_until: Timestamp::now() + span,
            last_report: 0,
            stop_cause: None,
            outcome: None,
        };
        let mut tx = self.store.begin().await?;
        let (approval, intents) = match self.plan(&mut tx, caller, &run).await? {
            Ok(allowed) => allowed,
            Err(refusal) => {
                return refuse(
                    tx,
                    caller,
                    Subject::version(&run.skill_id, &run.manifest_hash),
                    refusal,
                )
                .await;
            }
        };
        self.require_room_for(&mut tx, &intents).await?;
        tx.add_run(&run).await?;
        tx.record(caller, run.subject(), Event::RunStarted { command, workspace, options });
        match self.mint_for_run(tx, &approval, &intents).await {
            Ok(credentials) => Ok(RunStarted {
                run_id: run.run_id,
                approval: approval.grant.name,
                caller: caller.clone(),
                credentials,
                refresh_until: run.refresh_until,
                grace_seconds: self
                    .settings
                    .timing
                    .run_grace
                    .as_secs()
                    .try_into()
                    .unwrap_or(u32::MAX),
                vault: self.vault.endpoint().clone(),
                rules: Rules::clone(&self.rules()),
                private_paths: self.settings.private_paths.clone(),
            }),
            Err(problem) => {
                // If this fails too, the run is ended as lost.
                let outcome = RunOutcome::NotStarted { cause: problem.detail.clone() };
                if let Ok(mut tx) = self.store.begin().await
                    && let Ok(Some(run)) = tx.run(&run.run_id).await
                {
                    let _ = self.end_run(tx, Actor::broker(), &run, outcome).await;
                }
                Err(problem)
            }
        }
    }

    /// A new issuance, judged as the first was.
    pub async fn refresh_run(
        self: &Arc<Self>,
        caller: &Caller,
        id: &RunId,
    ) -> Result<RunCredentials> {
        let _slot = self.admit_issuance(caller).await?;
        let mut tx = self.store.begin().await?;
        let run = own_run(&mut tx, caller, id).await?;
        if let Some(cause) = stop_cause(&run) {
            return Err(Code::RunEnded.because(cause));
        }
        if run.refresh_until < Timestamp::now() {
            return Err(Code::RunEnded.because("the time that --for gave this run is up"));
        }
        match self.plan(&mut tx, caller, &run).await? {
            Ok((approval, intents)) => {
                self.require_room_for(&mut tx, &intents).await?;
                self.mint_for_run(tx, &approval, &intents).await
            }
            Err(refusal) => refuse(tx, caller, run.subject(), refusal).await,
        }
    }

    async fn plan(
        &self,
        db: &mut Db,
        caller: &Caller,
        run: &Run,
    ) -> Result<std::result::Result<(Approval, Intents), Refusal>> {
        let approved = self.approved(db, caller, &run.skill_id, &run.manifest_hash).await?;
        Ok(approved.and_then(|Approved { manifest, approval }| {
            let rules = self.rules();
            let fenced = rules.check_workspace(&manifest, &run.workspace);
            fenced.map_err(|why| Refusal::WorkspaceNotAllowed(why.0))?;
            let ceiling = self.settings.timing.max_run;
            if run.refresh_until.remaining() > ceiling {
                let ceiling = humantime::format_duration(ceiling);
                return Err(Refusal::ScopeExceeded(format!("--for may be at most {ceiling}")));
            }
            let intent = |terms: Terms, for_supervisor| {
                let run_id = Some(run.run_id.clone());
                (Credential { run_id, for_supervisor, ..pending(caller, &approval, &terms) }, terms)
            };
            let [skill, supervisor] = Terms::for_run(caller, &manifest, &rules)?;
            let intents = [
                skill.map(|terms| intent(terms, false)),
                supervisor.map(|terms| intent(terms, true)),
            ];
            Ok((approval, intents))
        }))
    }

    async fn require_room_for(&self, tx: &mut Tx, intents: &Intents) -> Result<()> {
        let new = Vec::from_iter(intents.iter().flatten().map(|(credential, _)| credential));
        self.limiter.require_room(tx, &new).await
    }

    async fn mint_for_run(
        self: &Arc<Self>,
        mut tx: Tx,
        approval: &Approval,
        intents: &Intents,
    ) -> Result<RunCredentials> {
        for (credential, terms) in intents.iter().flatten() {
            intend(&mut tx, credential, terms);
        }
        tx.commit().await?;
        let mint = async |intent: &Option<(Credential, Terms)>| match intent {
            Some((credential, terms)) => self.mint(approval, terms, credential).await.map(Some),
            None => Ok(None),
        };
        // If only one succeeds, it is released when the run ends.
        let [skill, supervisor] = intents;
        let (skill, supervisor) = tokio::join!(mint(skill), mint(supervisor));
        Ok(RunCredentials { skill: skill?, supervisor: supervisor? })
    }

    /// Notes that the supervisor is alive, then waits a while for a reason to stop its run.
    pub async fn watch_run(&self, caller: &Caller, id: &RunId) -> Result<RunOrder> {
        let mut orders = self.stop_orders.subscribe();
        let mut tx = self.store.begin().await?;
        let run = own_run(&mut tx, caller, id).await?;
        if let Some(cause) = stop_cause(&run) {
            return Ok(RunOrder::Stop { cause });
        }
        tx.hear_from(id, run.last_report).await?;
        tx.commit().await?;
        let mut closing = self.closing.subscribe();
        let cause = tokio::select! {
            biased;
            Ok(orders) = orders.wait_for(|orders| orders.contains_key(id)) => orders.get(id).cloned(),
            _ = closing.wait_for(|is_closing| *is_closing) => None,
            () = tokio::time::sleep(self.settings.timing.run_grace / 4) => None,
        };
        Ok(cause.map_or(RunOrder::Continue, |cause| RunOrder::Stop { cause }))
    }

    /// Also finds the orders that other replicas gave.
    pub(super) async fn pass_on_stop_orders(&self) -> Result<()> {
        if self.stop_orders.receiver_count() > 0 {
            let orders = self.store.read().stop_orders().await?;
            self.stop_orders
                .send_if_modified(|known| std::mem::replace(known, orders.clone()) != orders);
        }
        Ok(())
    }

    pub async fn report_run(&self, caller: &Caller, id: &RunId, report: RunReport) -> Result<()> {
        let mut tx = self.store.begin().await?;
        let run = own_run(&mut tx, caller, id).await?;
        // A supervisor that was given up as lost can still say what happened.
        if !matches!(run.outcome, None | Some(RunOutcome::Lost)) {
            return tx.commit().await;
        }
        if report.number.get() > run.last_report {
            tx.hear_from(id, report.number.get()).await?;
            for event in report.events {
                record(&mut tx, caller, &run, event).await?;
            }
        }
        match report.end {
            Some(outcome) => self.end_run(tx, caller.into(), &run, outcome).await,
            None => tx.commit().await,
        }
    }

    /// By then a supervisor that lives has stopped its run for want of an answer.
    pub(super) async fn end_lost_runs(&self) -> Result<()> {
        let since = Timestamp::now() - self.settings.timing.run_grace.mul_f32(1.5);
        for silent in self.store.read().runs_silent_since(since).await? {
            let mut tx = self.store.begin().await?;
            if tx.run(&silent.run_id).await?.is_some_and(|run| run.outcome.is_none()) {
                self.end_run(tx, Actor::broker(), &silent, RunOutcome::Lost).await?;
            }
        }
        Ok(())
    }

    async fn end_run(
        &self,
        mut tx: Tx,
        actor: Actor,
        run: &Run,
        outcome: RunOutcome,
    ) -> Result<()> {
        let mut open = tx.open_credentials_of_run(&run.run_id).await?;
        // The revocation that stopped the run ends its credentials, and they keep that as their end.
        if run.stop_cause.is_some() {
            for credential in std::mem::take(&mut open) {
                if tx
                    .approval(&credential.approval)
                    .await?
                    .is_some_and(|it| it.retired_at.is_none())
                {
                    open.push(credential);
                }
            }
        }
        let cause = if outcome == RunOutcome::Lost {
            "its supervisor fell silent"
        } else {
            "its run ended"
        };
        tx.end_run(actor.clone(), run, outcome).await?;
        mark_released(&mut tx, actor, &open, cause).await?;
        tx.commit().await?;
        if run.stop_cause.is_some() {
            self.revocations_await.notify_one();
        }
        if let Err(problem) = self.settle(open).await {
            tracing::warn!(run_id = %run.run_id, %problem, "its tokens are left to the worker");
        }
        Ok(())
    }
}

async fn own_run(db: &mut Db, caller: &Caller, id: &RunId) -> Result<Run> {
    let run = db.run(id).await?.filter(|run| run.caller == caller.name);
    run.ok_or_else(|| not_found(format_args!("run {id} that this key started")))
}

fn stop_cause(run: &Run) -> Option<String> {
    let ended = run.outcome.as_ref().map(|_| "the broker has ended this run".into());
    run.stop_cause.clone().or(ended)
}

async fn record(tx: &mut Tx, caller: &Caller, run: &Run, event: RunEvent) -> Result<()> {
    let event = match event {
        RunEvent::Blocked(block) => Event::AccessBlocked(block),
        RunEvent::SecretUsed { path, field, host, count } => {
            Event::SecretUsed { path, field, host, count }
        }
        RunEvent::Lease { credential_id, path, lease_id } => {
            let credential = tx.credential(&credential_id).await?;
            let Some(credential) = credential.filter(|it| it.run_id.as_ref() == Some(&run.run_id))
            else {
                return Ok(());
            };
            let lease = Lease {
                lease_key: lease_id.clone(),
                path: path.to_string(),
                lease_id: Some(lease_id),
                valid_until: None,
                gone_at: None,
            };
            return tx.add_lease(caller.into(), &credential, lease).await;
        }
    };
    tx.record(caller, run.subject(), event);
    Ok(())
}
