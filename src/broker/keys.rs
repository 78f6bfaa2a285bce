//! API keys. Each is 256 random bits, so a plain hash of it is safe to store.

use std::collections::BTreeSet;

use super::{Broker, Result, not_found};
use crate::api::{Code, KeyList, NewKey};
use crate::ledger::{Actor, Event, Subject};
use crate::manifest::Digest;
use crate::policy::{Caller, KeyName, Role};
use crate::secret::{Secret, random_hex};
use crate::store::{Store, Tx};

fn digest(token: &Secret) -> Digest {
    Digest::of(token.expose().as_bytes())
}

fn is_full_admin(key: &Caller) -> bool {
    key.roles.contains(&Role::Admin) && key.skills.is_empty()
}

/// `None` if the name is taken.
async fn create(tx: &mut Tx, actor: Actor, key: &Caller) -> Result<Option<Secret>> {
    // The prefix lets secret scanners recognise one.
    let token = Secret::from(format!("skk_{}", random_hex::<32>()));
    let is_new = tx.add_key(key, &digest(&token)).await?;
    if is_new {
        tx.record(actor, Subject::default(), Event::KeyAdded { key: key.clone() });
    }
    Ok(is_new.then_some(token))
}

/// For `setup`: the admin's key that it wrote before, if that still works, or else a new one.
pub async fn ensure_admin(store: &Store, kept: Option<Secret>) -> Result<Secret> {
    if let Some(token) = kept
        && store.read().key_holder(&digest(&token)).await?.is_some_and(|key| is_full_admin(&key))
    {
        return Ok(token);
    }
    let mut tx = store.begin().await?;
    let names = std::iter::once("admin".into()).chain((2..).map(|n| format!("admin-{n}")));
    for name in names.filter_map(|name: String| name.parse().ok()) {
        let key = Caller { name, roles: BTreeSet::from([Role::Admin]), skills: Vec::new() };
        if let Some(token) = create(&mut tx, Actor::setup(), &key).await? {
            return tx.commit().await.map(|()| token);
        }
    }
    Err(Code::Conflict.because("every name for an admin's key is taken"))
}

impl Broker {
    pub async fn authenticate(&self, token: &Secret) -> Result<Caller> {
        let holder = self.store.read().key_holder(&digest(token)).await?;
        holder.ok_or_else(|| Code::Unauthenticated.because("the API key is unknown or was removed"))
    }

    pub async fn add_key(&self, caller: &Caller, key: Caller) -> Result<NewKey> {
        caller.require_skill(None)?;
        if key.roles.is_empty() {
            return Err(Code::InvalidRequest.because("a key needs at least one role"));
        }
        let mut tx = self.store.begin().await?;
        let token = create(&mut tx, caller.into(), &key).await?;
        tx.commit().await?;
        let taken =
            || Code::Conflict.because(format_args!("there is already a key `{}`", key.name));
        Ok(NewKey { token: token.ok_or_else(taken)?, key })
    }

    pub async fn keys(&self, caller: &Caller) -> Result<KeyList> {
        caller.require_skill(None)?;
        Ok(KeyList { keys: self.store.read().keys().await? })
    }

    pub async fn remove_key(&self, caller: &Caller, name: KeyName) -> Result<Caller> {
        caller.require_skill(None)?;
        let mut tx = self.store.begin().await?;
        let (named, others): (Vec<_>, Vec<_>) =
            tx.keys().await?.into_iter().partition(|key| key.name == name);
        let key =
            named.into_iter().next().ok_or_else(|| not_found(format_args!("key `{name}`")))?;
        if !others.iter().any(is_full_admin) {
            return Err(Code::Conflict.because("that is the last admin's key: add another first"));
        }
        tx.remove_key(&name).await?;
        tx.record(caller, Subject::default(), Event::KeyRemoved { name });
        tx.commit().await.map(|()| key)
    }
}
