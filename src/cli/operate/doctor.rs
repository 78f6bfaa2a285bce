//! `skillkey doctor`.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use crate::cli::failure::Exit;
use crate::cli::{Failure, Output};
use crate::client::Client;
use crate::config::Config;
use crate::store::Store;
use crate::text::Invalid;

#[derive(clap::Args)]
pub struct Args {
    /// On the broker's machine: also check its own access to Vault and the database
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct Report {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

impl Report {
    fn check(
        &mut self,
        name: &'static str,
        outcome: Result<impl Display, impl Display>,
        fix: &str,
    ) {
        let (ok, detail) =
            outcome.map_or_else(|why| (false, why.to_string()), |seen| (true, seen.to_string()));
        self.checks.push(Check { name, ok, detail, fix: (!ok).then(|| fix.into()) });
    }

    async fn check_own_access(&mut self, file: &Path) -> Result<(), Failure> {
        let config = Config::read(file)?;
        let set_up_again = "run `skillkey setup` again, which is safe";
        let key = config.signing_key().map(|key| key.public().clone());
        self.check(
            "ledger key",
            key,
            "restore the key's file from a backup, or copy it from another replica",
        );
        let entries = async {
            let store = Store::open(&config.database()?, config.signing_key()?.seal()).await?;
            Ok::<_, Failure>(store.read().tree().await?)
        };
        let entries = entries
            .await
            .map_err(|why| why.detail)
            .map(|tree| format!("holds {} ledger entries", tree.size()));
        self.check(
            "database",
            entries,
            "start the database, or mend `database` in the configuration",
        );
        let approvals = async {
            config
                .vault()
                .map_err(|why| why.0)?
                .inventory(&config.prefix)
                .await
                .map_err(|why| why.to_string())
        };
        let approvals = approvals
            .await
            .map(|all| format!("the broker logs in and sees {} approvals", all.len()));
        self.check(
            "Vault",
            approvals,
            &format!("start and unseal Vault; if it refuses the broker, {set_up_again}"),
        );
        if let Some(tls) = &config.tls {
            let pair = tls.load().map(|_| format!("{} fits its key", tls.cert_file.display()));
            self.check("certificate", pair, "mend the files that [tls] names");
        }
        for issuer in &config.oidc {
            let keys = issuer.fetch_keys().await.and_then(|keys| match keys.len() {
                0 => Err(Invalid(format!("`{}` has no public key for signatures", issuer.name))),
                count => Ok(format!("`{}` has {count} keys", issuer.name)),
            });
            self.check("JWT issuer", keys, "mend its [[oidc]], or give it a `jwks_file`");
        }
        if let Some(file) = config.audit_file() {
            let opened =
                std::fs::File::open(&file).map(|_| format!("{} can be read", file.display()));
            let opened = opened.map_err(|error| format!("cannot read {}: {error}", file.display()));
            self.check(
                "audit file",
                opened,
                "give the audit device `mode=0640` and add the broker's user to its group",
            );
        }
        Ok(())
    }

    async fn check_broker(&mut self) {
        let client = match Client::from_env() {
            Ok(client) => client,
            Err(why) => {
                return self.check(
                    "broker",
                    Err::<&str, _>(why),
                    "set SKILLKEY_ADDR and SKILLKEY_TOKEN",
                );
            }
        };
        let ready = client
            .ready()
            .await
            .map(|()| format!("{} reaches Vault and its database", client.address()));
        let fix = match ready.as_ref().map_err(|problem| problem.code.split('_').next()) {
            Err(Some("vault")) => {
                "start and unseal Vault; `doctor --config` on the broker's machine says more"
            }
            Err(Some("database")) => {
                "start the database; `doctor --config` on the broker's machine says more"
            }
            _ => "start it with `skillkey dev` or `skillkey serve`, or mend SKILLKEY_ADDR",
        };
        let is_ready = ready.is_ok();
        self.check("broker", ready, fix);
        if is_ready {
            let key = client.whoami().await.map(|key| {
                format!("`{}`, as {}", key.name, crate::cli::output::joined(&key.roles))
            });
            self.check("API key", key, "ask an admin for one: `skillkey keys add`");
        }
    }

    #[cfg(target_os = "linux")]
    fn check_sandbox(&mut self) {
        for crate::runtime::sandbox::Check { name, outcome } in crate::runtime::sandbox::diagnose()
        {
            let fix = outcome.as_ref().err().map_or_default(|error| error.fix.clone());
            self.check(name, outcome.map_err(|error| error.cause), &fix);
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn check_sandbox(&mut self) {
        self.check("sandbox", Err::<&str, _>("this is not Linux"), "use `run` on a Linux machine");
    }
}

pub async fn run(args: Args, output: Output) -> Result<ExitCode, Failure> {
    let mut report = Report::default();
    if let Some(file) = &args.config {
        report.check_own_access(file).await?;
    }
    report.check_broker().await;
    report.check_sandbox();
    output.report(&report, |page| {
        for Check { name, ok, detail, fix } in &report.checks {
            page.line(format_args!("{:<4}  {name:<16} {detail}", if *ok { "ok" } else { "FAIL" }));
            fix.iter().for_each(|fix| page.line(format_args!("      {:<16} {fix}", "to fix:")));
        }
    })?;
    Ok(if report.checks.iter().all(|check| check.ok) {
        ExitCode::SUCCESS
    } else {
        Exit::Unavailable.into()
    })
}
