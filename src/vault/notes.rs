//! Revocations noted in Vault, where they outlast the loss of the database, and where a responder
//! can leave one for a broker that is down.

use serde_json::{Value, json};

use super::session::Call;
use super::{Result, Vault};
use crate::ledger::{Revocation, RevocationId};
use crate::policy::Prefix;

pub(super) fn mount(prefix: &Prefix) -> String {
    prefix.service("revocations")
}

impl Vault {
    /// Fails if the note exists: nobody may change one.
    pub async fn write_note(&self, prefix: &Prefix, revocation: &Revocation) -> Result<()> {
        let path = format!("{}/{}", mount(prefix), revocation.revocation_id);
        self.call(Call::post(path, json!(revocation))).await.map(drop)
    }

    pub async fn note_ids(&self, prefix: &Prefix) -> Result<Vec<RevocationId>> {
        let names = self.list::<String>(&mount(prefix)).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// `None` if there is none, or if it is not the revocation that its name says.
    pub async fn note(&self, prefix: &Prefix, id: &RevocationId) -> Result<Option<Revocation>> {
        let note: Option<Value> = self.read(format!("{}/{id}", mount(prefix))).await?;
        let revocation = note.and_then(|note| serde_json::from_value::<Revocation>(note).ok());
        Ok(revocation.filter(|revocation| revocation.revocation_id == *id))
    }
}
