//! What credentials obtained beyond their scope's static secrets: leases, certificates, stray reads.

use super::credentials::within;
use super::sql::Conditions;
use super::value::{named_row, params};
use super::{Credential, Db, Result, Tx};
use crate::ledger::{Actor, Event, Label, Target};
use crate::time::Timestamp;

pub struct Lease {
    pub lease_key: Label,
    pub path: String,
    /// A certificate has none.
    pub lease_id: Option<Label>,
    pub valid_until: Option<Timestamp>,
    pub gone_at: Option<Timestamp>,
}

named_row!(Lease { lease_key, path, lease_id, valid_until, gone_at });

impl Lease {
    /// The audit log does not show what a wrapped answer held.
    pub fn is_wrapped(&self) -> bool {
        self.lease_id.is_none() && self.valid_until.is_none()
    }
}

/// What follows `FROM`. A cross join makes SQLite begin with `table`, and not with all the credentials
/// that a skill has had.
fn with_holders(table: &str, only: &Conditions) -> String {
    let only = only.sql();
    format!("{table} l CROSS JOIN credentials c WHERE c.credential_id = l.credential_id AND {only}")
}

impl Db {
    pub async fn stray_reads(&mut self, target: &Target) -> Result<Vec<String>> {
        let only = within(target, Conditions::default());
        let sql = format!("SELECT DISTINCT path FROM {}", with_holders("stray_reads", &only));
        self.column(&sql, only.params).await
    }

    /// Leases that Vault should be ending, since their tokens are dead.
    pub async fn orphaned_leases(&mut self) -> Result<Vec<Label>> {
        let sql = format!(
            "SELECT lease_id FROM {} AND gone_at IS NULL AND lease_id IS NOT NULL AND dead_at IS NOT NULL",
            with_holders("leases", &Conditions::default())
        );
        self.column(&sql, params![]).await
    }

    /// Of the target's credentials from before `at`, and not known to have gone by then.
    pub async fn leases_at(&mut self, target: &Target, at: Timestamp) -> Result<Vec<Lease>> {
        let only = within(target, Conditions::given(params![at]));
        let sql = format!(
            "SELECT l.* FROM {} AND (gone_at IS NULL OR gone_at >= $1) AND requested_at <= $1",
            with_holders("leases", &only)
        );
        self.all(&sql, only.params).await
    }
}

impl Tx {
    /// Does nothing if it is known: both a supervisor and the audit log may tell of it.
    pub async fn add_lease(
        &mut self,
        actor: Actor,
        holder: &Credential,
        lease: Lease,
    ) -> Result<()> {
        let Lease { lease_key, path, lease_id, valid_until, .. } = lease;
        // Only a certificate has a `valid_until`, and it goes then and no sooner.
        let sql = "INSERT INTO leases VALUES ($1, $2, $3, $4, $5, $5) ON CONFLICT DO NOTHING";
        if self
            .write(sql, params![lease_key, holder.credential_id, path, lease_id, valid_until])
            .await?
        {
            let lease_id = lease_id.as_ref().map(Label::to_string);
            self.record(
                actor,
                holder.subject(),
                Event::LeaseGranted { path, lease_id, valid_until },
            );
        }
        Ok(())
    }

    pub async fn add_stray_read(&mut self, reader: &Credential, path: &str) -> Result<()> {
        let sql = "INSERT INTO stray_reads VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.write(sql, params![reader.credential_id, path]).await.map(drop)
    }

    pub async fn close_lease(&mut self, lease_id: &Label) -> Result<()> {
        let sql = "UPDATE leases SET gone_at = $2 WHERE lease_key = $1 AND gone_at IS NULL";
        self.write(sql, params![lease_id, Timestamp::now()]).await.map(drop)
    }
}
