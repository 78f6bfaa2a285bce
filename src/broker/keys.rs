//! Who is calling, and API keys. Each key is 256 random bits, so a plain hash of it is safe to store.

use std::time::Duration;

use super::{Broker, Result, not_found};
use crate::api::{Code, KeyList, NewKey, Rotation};
use crate::ledger::{Actor, Event, Subject};
use crate::manifest::Digest;
use crate::policy::{Action, Caller, KeyName, Role};
use crate::secret::{Secret, random_hex};
use crate::store::{Store, Tx};
use crate::time::Timestamp;

pub(super) fn digest(token: &Secret) -> Digest {
    Digest::of(token.expose().as_bytes())
}

fn fresh_token() -> Secret {
    // The prefix lets secret scanners recognise one.
    format!("skk_{}", random_hex::<32>()).into()
}

/// The time at which the key expired, if it has.
fn expired(key: &Caller) -> Option<Timestamp> {
    key.expires_at.filter(|at| *at <= Timestamp::now())
}

fn require_unexpired(key: &Caller) -> Result<()> {
    let past = |at| format!("the key's expiry, {at}, has passed: give a later one");
    expired(key).map_or(Ok(()), |at| Err(Code::InvalidRequest.because(past(at))))
}

fn is_full_admin(key: &Caller) -> bool {
    key.roles.contains(&Role::Admin) && key.skills.is_empty() && expired(key).is_none()
}

/// The key of that name, and all the others.
async fn find(tx: &mut Tx, name: &KeyName) -> Result<(Caller, Vec<Caller>)> {
    let (mut named, others): (Vec<_>, Vec<_>) =
        tx.keys().await?.into_iter().partition(|key| key.name == *name);
    Ok((named.pop().ok_or_else(|| not_found(format_args!("key `{name}`")))?, others))
}

/// `None` if the name is taken.
async fn create(tx: &mut Tx, actor: Actor, key: &Caller) -> Result<Option<Secret>> {
    let token = fresh_token();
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
        let key = Caller::new(name, [Role::Admin]);
        if let Some(token) = create(&mut tx, Actor::setup(), &key).await? {
            return tx.commit().await.map(|()| token);
        }
    }
    Err(Code::Conflict.because("every name for an admin's key is taken"))
}

impl Broker {
    /// Takes an API key or a JWT.
    pub async fn authenticate(&self, token: &Secret, wanted: Option<Action>) -> Result<Caller> {
        if token.expose().contains('.') {
            return self.issuers.authenticate(token).await;
        }
        let _turn = self.limiter.lookup_turn(wanted).await;
        let holder = self.store.read().key_holder(&digest(token)).await?.ok_or_else(|| {
            Code::Unauthenticated.because("the API key is unknown, or was removed or rotated")
        })?;
        match expired(&holder) {
            Some(at) => Err(Code::Unauthenticated
                .because(format_args!("the API key `{}` expired at {at}", holder.name))),
            None => Ok(holder),
        }
    }

    pub async fn add_key(&self, caller: &Caller, key: Caller) -> Result<NewKey> {
        caller.require_skill(None)?;
        if key.roles.is_empty() {
            return Err(Code::InvalidRequest.because("a key needs at least one role"));
        }
        if key.name.is_from_issuer() {
            return Err(Code::InvalidRequest.because("names with `:` are for the holders of JWTs"));
        }
        require_unexpired(&key)?;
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

    /// The name stays, and with it the credentials and runs that are the key's own.
    pub async fn rotate_key(
        &self,
        caller: &Caller,
        name: KeyName,
        rotation: Rotation,
    ) -> Result<NewKey> {
        caller.require_skill(None)?;
        let mut tx = self.store.begin().await?;
        let (old, _) = find(&mut tx, &name).await?;
        let overlap_end = Timestamp::now() + Duration::from_secs(rotation.overlap_seconds.into());
        let old_token_until = old.expires_at.map_or(overlap_end, |at| at.min(overlap_end));
        let key = Caller { expires_at: rotation.expires_at.or(old.expires_at), ..old };
        require_unexpired(&key)?;
        let token = fresh_token();
        // With no overlap, a replica whose clock is behind must refuse the old token too.
        let until = (rotation.overlap_seconds > 0).then_some(old_token_until);
        tx.rotate_key(&key, &digest(&token), until).await?;
        let rotated = Event::KeyRotated { key: key.clone(), old_token_until };
        tx.record(caller, Subject::default(), rotated);
        tx.commit().await.map(|()| NewKey { key, token })
    }

    pub async fn remove_key(&self, caller: &Caller, name: KeyName) -> Result<Caller> {
        caller.require_skill(None)?;
        let mut tx = self.store.begin().await?;
        let (key, others) = find(&mut tx, &name).await?;
        // An admin who signs in with a JWT needs no key.
        if !caller.name.is_from_issuer() && !others.iter().any(is_full_admin) {
            return Err(Code::Conflict.because("that is the last admin's key: add another first"));
        }
        tx.remove_key(&name).await?;
        tx.record(caller, Subject::default(), Event::KeyRemoved { name });
        tx.commit().await.map(|()| key)
    }
}
