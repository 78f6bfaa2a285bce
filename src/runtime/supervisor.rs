//! One run from start to end: ask the broker, start the sandbox, watch, and release.

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::sync::mpsc::UnboundedReceiver;

use super::credentials::Credentials;
use super::egress::{Egress, Upstream};
use super::journal::{Journal, Reporter};
use super::passage::{Gating, Passage};
use super::redact::Redactor;
use super::sandbox::{self, Booting, DenialKind, Event, KILLED, Sandbox, Spec, Workspace};
use super::secrets::Unavailable;
use super::tasks::Tasks;
use super::{Options, watch};
use crate::api::{Problem, RunRequest, RunStarted};
use crate::client::Client;
use crate::gate::{Keeper, Stop};
use crate::ledger::{BlockKind, RunOutcome};
use crate::manifest::Skill;
use crate::policy::{Denied, Mandate};
use crate::text::Invalid;
use crate::time::Timestamp;

const VAULT_PORT: u16 = 8200;

pub struct Job {
    pub skill: Skill,
    pub command: Vec<OsString>,
    pub options: Options,
    pub gating: Gating,
}

/// Why the command never ran.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Usage(#[from] Invalid),
    #[error(transparent)]
    Broker(#[from] Problem),
    #[error(transparent)]
    Gate(#[from] Stop),
    #[error(transparent)]
    Secret(#[from] Unavailable),
    #[error(transparent)]
    Sandbox(#[from] sandbox::Error),
}

impl StartError {
    pub fn code(&self) -> &str {
        match self {
            Self::Usage(_) => "usage",
            Self::Broker(problem) => &problem.code,
            Self::Gate(stop) => stop.code(),
            Self::Secret(_) => "secret_unavailable",
            Self::Sandbox(_) => "sandbox_refused",
        }
    }
}

/// Returns the command's exit status. `print` shows a line to the user, and may block.
pub async fn supervise(
    client: &Client,
    booting: Booting,
    job: Job,
    print: fn(String),
) -> Result<u8, StartError> {
    // No core file is to hold the secrets, and no other process of this user is to read them.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|error| Invalid(format!("cannot shield the supervisor's memory: {error}")))?;
    let (manifest, options) = (&job.skill.manifest, &job.options);
    let workspace = Workspace::choose(options.workspace.as_deref())?;
    let upstream = Upstream::new(manifest, &options.resolve, &options.upstream_ca)?;
    let tasks = Tasks::new().map_err(|error| Invalid(format!("cannot start a thread: {error}")))?;
    let redactor = Redactor::new(std::env::vars_os());
    let request = RunRequest {
        skill_id: job.skill.id.clone(),
        manifest_hash: job.skill.hash.clone(),
        command: redactor.command(&job.command),
        workspace: workspace.path().display().to_string(),
        options: options.recorded().chain(upstream.recorded()).collect(),
        for_seconds: options.for_seconds,
    };
    let asked_at = Timestamp::now();
    let started = client.start_run(&request).await?;

    let (journal, lines) = Journal::new(redactor);
    let printer = tokio::spawn(print_lines(lines, print));
    let journal = Arc::new(journal);
    let is_refreshed = options.for_seconds.is_some();
    let credentials = Credentials::new(&job.skill, &started, asked_at, is_refreshed, &journal);
    let stand_ins = credentials.stand_ins.clone();
    let egress = Egress::new(manifest.clone(), upstream, stand_ins, journal.clone(), tasks.clone());
    let fresh_until =
        (options.for_seconds).map(|seconds| asked_at + Duration::from_secs(seconds.get().into()));
    let egress = Arc::new(egress);
    let run = Run { client, started, workspace, fresh_until, credentials, egress, journal, tasks };
    let status = run.see_through(booting, job).await;
    run.journal.close();
    let _ = printer.await;
    status
}

async fn print_lines(mut lines: UnboundedReceiver<String>, print: fn(String)) {
    while let Some(line) = lines.recv().await {
        let _ = tokio::task::spawn_blocking(move || print(line)).await;
    }
}

/// A run that the broker has allowed.
struct Run<'a> {
    client: &'a Client,
    started: RunStarted,
    workspace: Workspace,
    fresh_until: Option<Timestamp>,
    credentials: Credentials,
    egress: Arc<Egress>,
    journal: Arc<Journal>,
    tasks: Tasks,
}

impl Run<'_> {
    /// Every way out of here ends the run at the broker.
    async fn see_through(&self, booting: Booting, job: Job) -> Result<u8, StartError> {
        let RunStarted { run_id, grace_seconds, .. } = &self.started;
        let grace = Duration::from_secs((*grace_seconds).into());
        let mut reporter = Reporter::new(self.client, run_id, &self.journal);
        // Outlives the report, because dropping it waits for the kernel.
        let mut sandbox = None;
        let mut passage = Passage::default();
        let exit = async {
            passage.enter(self.keeper(&job.skill), &job, &self.journal).await?;
            let sandbox = sandbox.insert(self.launch(booting, job).await?);
            tokio::select! {
                status = self.until_exit(sandbox) => Ok::<_, StartError>(status),
                never = self.keep_fresh() => match never {},
            }
        };
        let (status, outcome) = tokio::select! {
            exit = exit => match exit {
                Ok(status) => (Ok(status), RunOutcome::Exited { status }),
                Err(error) => {
                    let cause = self.journal.fit(&error);
                    (Err(error), RunOutcome::NotStarted { cause })
                }
            },
            cause = watch::until_stopped(self.client, run_id, grace) => {
                self.journal.tell(format_args!("stopped: {cause}"));
                (Ok(KILLED), RunOutcome::Stopped { cause })
            }
            never = reporter.keep_reporting() => match never {},
        };
        let kill = async {
            if let Some(sandbox) = &mut sandbox {
                sandbox.kill().await;
            }
        };
        tokio::join!(kill, self.tasks.stop());
        if let Err(trouble) = reporter.finish(outcome.clone()).await {
            self.journal.tell(format_args!("cannot report the end of {run_id}: {trouble}"));
            self.credentials.revoke_at_vault().await;
        }
        passage.leave(outcome, &self.journal).await;
        status
    }

    fn keeper(&self, skill: &Skill) -> Keeper {
        let RunStarted { run_id, caller, rules, private_paths, .. } = &self.started;
        let mandate = Mandate {
            caller: caller.clone(),
            skill_id: skill.id.clone(),
            manifest_hash: skill.hash.clone(),
            manifest: skill.manifest.clone(),
            rules: rules.clone(),
            private_paths: private_paths.clone(),
        };
        let (client, project_root) = (self.client.clone(), self.workspace.path().into());
        Keeper { client, mandate, project_root, run_id: Some(run_id.clone()) }
    }

    async fn launch(&self, booting: Booting, job: Job) -> Result<Sandbox, StartError> {
        super::bans::check(&self.started.rules, &job.skill.manifest, self.workspace.path())?;
        let mut spec = Spec {
            manifest: &job.skill.manifest,
            workspace: &self.workspace,
            rules: &self.started.rules,
            home_key: &self.started.approval.to_string(),
            hidden: &self.started.private_paths,
            command: &job.command,
            limits: job.options.limits,
            env: Vec::new(),
            files: Vec::new(),
            public_files: Vec::new(),
            tcp: Vec::new(),
            udp: Vec::new(),
        };
        self.egress.equip(&mut spec);
        let taken = self.egress.ports();
        let port = (VAULT_PORT..u16::MAX).find(|port| !taken.contains(port)).unwrap_or(VAULT_PORT);
        let relay_address = (Ipv4Addr::LOCALHOST, port).into();
        self.credentials.equip(&mut spec, relay_address, self.fresh_until.is_some()).await?;

        let (sandbox, mut sockets) = booting.start(spec).await?;
        if let Some(relay) = self.credentials.relay.clone()
            && let Some(listener) = sockets.tcp.pop()
        {
            self.tasks.serve(listener, move |stream| relay.clone().serve(stream));
        }
        self.egress.serve(sockets.tcp, sockets.udp);
        Ok(sandbox)
    }

    async fn until_exit(&self, sandbox: &mut Sandbox) -> u8 {
        loop {
            match sandbox.next().await {
                Event::Exited(status) => return status,
                Event::Denied(sandbox::Denial { kind, target, reason, allow_with }) => {
                    let kind = match kind {
                        // We know which name the address stands for, and so what would allow it.
                        DenialKind::Address if let Ok(address) = target.parse() => {
                            self.egress.route_to(address);
                            continue;
                        }
                        DenialKind::Address => BlockKind::Host,
                        DenialKind::Program | DenialKind::Limit => BlockKind::Program,
                        DenialKind::File => BlockKind::File,
                    };
                    self.journal.block(kind, target, &Denied { reason, allow_with });
                }
            }
        }
    }

    async fn keep_fresh(&self) -> ! {
        if let Some(until) = self.fresh_until {
            self.credentials.keep_fresh(self.client, &self.started.run_id, until).await;
        }
        std::future::pending().await
    }
}
