//! What keeps callers from wearing out Vault, and any flood of requests from delaying a revocation.

use std::collections::HashMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Result;
use super::queue::Queue;
use crate::api::{Code, Problem};
use crate::manifest::SkillId;
use crate::policy::{Action, Caller, KeyName};
use crate::store::{Credential, Tx};
use crate::sync::lock;

const MINUTE: Duration = Duration::from_mins(1);
/// These four, the metrics and readiness leave one of the store's nine readers to revocations.
const KEY_LOOKUPS: usize = 2;
const KEY_LOOKUPS_TO_REVOKE: usize = 1;
const LISTINGS: usize = 2;
const RECONCILIATIONS: usize = 1;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For each caller on each replica, unless its key or rule has a rate of its own.
    pub issuances_per_minute: NonZeroU32,
    /// Across all replicas.
    pub live_credentials_per_skill: NonZeroU32,
    /// The rest wait outside, so a revocation has no more than these ahead of it at the database
    /// and at Vault.
    pub issuances_at_once: NonZeroU16,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            issuances_per_minute: const { NonZeroU32::new(60_000).unwrap() },
            live_credentials_per_skill: const { NonZeroU32::new(50_000).unwrap() },
            issuances_at_once: const { NonZeroU16::new(64).unwrap() },
        }
    }
}

pub(super) struct Limiter {
    limits: Limits,
    pub issuances: Queue,
    /// Reads whose cost grows with the fleet or the ledger.
    pub listings: Queue,
    pub reconciliations: Queue,
    key_lookups: Semaphore,
    key_lookups_to_revoke: Semaphore,
    rates: Mutex<Rates>,
    counts: Mutex<HashMap<SkillId, Count>>,
}

/// A skill's open credentials, when the ledger had a certain size.
#[derive(Clone, Copy)]
struct Count {
    open: u64,
    ledger_size: u64,
    /// Counting holds up every writer, so a skill that is full is not counted again at once.
    stands_until: Instant,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            issuances: Queue::new("issuances", limits.issuances_at_once.get().into(), 1024),
            listings: Queue::new("listings", LISTINGS, 256),
            reconciliations: Queue::new("reconciliations", RECONCILIATIONS, 16),
            key_lookups: Semaphore::new(KEY_LOOKUPS),
            key_lookups_to_revoke: Semaphore::new(KEY_LOOKUPS_TO_REVOKE),
            rates: Mutex::default(),
            counts: Mutex::default(),
        }
    }

    /// For looking up a key or a session. One who wants to revoke waits behind no other calls.
    pub async fn lookup_turn(&self, wanted: Option<Action>) -> Option<SemaphorePermit<'_>> {
        match wanted {
            Some(Action::Revoke) => self.key_lookups_to_revoke.acquire().await.ok(),
            _ => self.key_lookups.acquire().await.ok(),
        }
    }

    /// Charges the caller one issuance, and waits for its turn.
    pub async fn turn(&self, caller: &Caller) -> Result<SemaphorePermit<'_>> {
        let rate = caller.issuances_per_minute.unwrap_or(self.limits.issuances_per_minute);
        lock(&self.rates).charge(&caller.name, rate, Instant::now()).map_err(|wait| {
            let detail = format!("`{}` may ask for {rate} credentials a minute", caller.name);
            Code::RateLimited.because(detail).retry_after(wait)
        })?;
        self.issuances.turn().await
    }

    /// Call it before writing. The credentials are of one skill.
    pub async fn require_room(&self, tx: &mut Tx, new: &[&Credential]) -> Result<()> {
        let Some(first) = new.first() else { return Ok(()) };
        let (skill_id, cap) = (first.approval.skill_id(), self.limits.live_credentials_per_skill);
        let fits = |open: u64| open + new.len() as u64 <= cap.get().into();
        let (known, ledger_size) = (lock(&self.counts).get(skill_id).copied(), tx.ledger_size());

        // Each new credential, on any replica, adds an entry: so the ledger's growth bounds the
        // count, and far from the cap nothing is counted.
        let most = known.and_then(|it| Some(it.open + ledger_size.checked_sub(it.ledger_size)?));
        if most.is_some_and(fits) {
            return Ok(());
        }
        if known.is_none_or(|it| fits(it.open) || it.stands_until <= Instant::now()) {
            let open = tx.count_open_credentials(skill_id).await?;
            let stands_until = Instant::now() + Duration::from_micros(open * 10);
            lock(&self.counts).insert(skill_id.clone(), Count { open, ledger_size, stands_until });
            if fits(open) {
                return Ok(());
            }
        }
        // A retry takes the place of its first attempt.
        if let Some(key) = &first.idempotency_key
            && tx.earlier_attempts(&first.caller, key).await?.iter().any(|it| !it.has_ended())
        {
            return Ok(());
        }
        Err(full(skill_id, cap))
    }
}

fn full(skill_id: &SkillId, cap: NonZeroU32) -> Problem {
    Code::TooManyCredentials.because(format_args!(
        "skill `{skill_id}` may have {cap} live credentials; release some, or wait until they end"
    ))
}

/// When each caller's allowance is whole again. A minute's worth may be spent at once.
#[derive(Default)]
struct Rates(HashMap<KeyName, Instant>);

impl Rates {
    /// The error is how long to wait.
    fn charge(
        &mut self,
        caller: &KeyName,
        per_minute: NonZeroU32,
        now: Instant,
    ) -> std::result::Result<(), Duration> {
        let whole_at =
            self.0.get(caller).map_or(now, |at| now.max(*at)) + MINUTE / per_minute.get();
        if whole_at > now + MINUTE {
            return Err(whole_at - (now + MINUTE));
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, at| *at > now);
        }
        self.0.insert(caller.clone(), whole_at);
        Ok(())
    }
}

#[cfg(test)]
mod tests {

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_caller_gets_its_burst_then_its_rate_and_the_wait_is_right(
            rate in 1..20u32,
            pauses in prop::collection::vec(0..4000u64, 1..200),
        ) {
            let (mut rates, start, name) = (Rates::default(), Instant::now(), "a".parse().unwrap());
            let (per_minute, mut now, mut granted) = (rate.try_into().unwrap(), start, 0);
            for pause in pauses {
                now += Duration::from_millis(pause);
                if let Err(wait) = rates.charge(&name, per_minute, now) {
                    prop_assert!(granted >= rate);
                    now += wait;
                    let early = now - Duration::from_millis(1);
                    prop_assert!(rates.charge(&name, per_minute, early).is_err());
                    prop_assert!(rates.charge(&name, per_minute, now).is_ok());
                }
                granted += 1;
                let minutes = (now - start).as_secs_f64() / 60.0;
                prop_assert!(f64::from(granted) <= f64::from(rate) * (1.0 + minutes) + 0.001);
            }
        }
    }

    #[test]
    fn idle_callers_are_forgotten() {
        let (mut rates, start) = (Rates::default(), Instant::now());
        for n in 0..10_000 {
            let name = format!("job-{n}").parse().unwrap();
            rates.charge(&name, NonZeroU32::MIN, start + Duration::from_secs(n)).unwrap();
        }
        assert!(rates.0.len() < 500, "{}", rates.0.len());
    }
}
