//! What a skill holds in place of a secret, and the swap on the way to the secret's hosts.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use memchr::memmem;

use super::Fetched;
use super::forms::{Forms, for_query};
use super::scrub::Scrubber;
use crate::manifest::SecretBinding;
use crate::policy::{Denied, Route};
use crate::runtime::credentials::ttl_is_over;
use crate::runtime::journal::Journal;
use crate::secret::{Secret, random_hex};
use crate::sync::lock;
use crate::time::Timestamp;

const DEFAULT_PREFIX: &str = "skillkey_";
const FEWEST_RANDOM_CHARS: usize = 16;

pub struct StandIns {
    journal: Arc<Journal>,
    uses: u32,
    is_refreshed: bool,
    state: Mutex<State>,
}

struct State {
    swaps: Vec<Swap>,
    uses_left: u32,
    ends: Timestamp,
}

struct Swap {
    binding: SecretBinding,
    stand_in: String,
    value: Secret,
    /// Of this value and the one before, which may still be good.
    forms: Vec<Arc<Forms>>,
}

impl StandIns {
    pub fn new(uses: u32, ends: Timestamp, is_refreshed: bool, journal: Arc<Journal>) -> Self {
        Self {
            journal,
            uses,
            is_refreshed,
            state: Mutex::new(State { swaps: Vec::new(), uses_left: uses, ends }),
        }
    }

    /// Returns the stand-in. It is as long as the value if there is room, so that it can take the
    /// value's place in a reply.
    pub fn add(&self, Fetched { binding, value, .. }: Fetched) -> Secret {
        // Our own prefix gives way where that makes the stand-in fit.
        let room = value.expose().len().checked_sub(FEWEST_RANDOM_CHARS);
        let default = room.and_then(|room| DEFAULT_PREFIX.get(..room)).unwrap_or(DEFAULT_PREFIX);
        let mut stand_in = binding.prefix.as_ref().map_or(default, |it| it.as_str()).to_owned();
        let length = value.expose().len().max(stand_in.len() + FEWEST_RANDOM_CHARS);
        while stand_in.len() < length {
            stand_in += &random_hex::<32>();
        }
        stand_in.truncate(length);
        let forms = vec![Arc::new(Forms::of(&value, &stand_in, name(binding)))];
        let swap = Swap { binding: binding.clone(), stand_in: stand_in.clone(), value, forms };
        lock(&self.state).swaps.push(swap);
        stand_in.into()
    }

    /// For a dynamic secret's lease, which can end before the token that fetched it.
    pub fn end_at(&self, ends: Timestamp) {
        lock(&self.state).ends = ends;
    }

    /// Starts the term of a new credential. The stand-ins stay the same.
    pub fn renew(&self, fetched: Vec<Fetched>, ends: Timestamp) {
        let mut state = lock(&self.state);
        (state.uses_left, state.ends) = (self.uses, ends);
        for Fetched { binding, value, .. } in fetched {
            let swap = state.swaps.iter_mut().find(|swap| swap.binding == *binding);
            if let Some(swap) = swap.filter(|swap| swap.value.expose() != value.expose()) {
                swap.forms.insert(0, Arc::new(Forms::of(&value, &swap.stand_in, name(binding))));
                swap.forms.truncate(2);
                swap.value = value;
            }
        }
    }

    /// Puts the values of the route's secrets in the request, at the price of one use. Returns the
    /// scrubber that the reply needs if the route has secrets, whether or not this request has.
    pub fn swap(
        &self,
        route: &Arc<Route>,
        is_tls: bool,
        head: &mut Parts,
    ) -> Result<Option<Scrubber>, Denied> {
        let mut state = lock(&self.state);
        let State { swaps, uses_left, ends } = &mut *state;
        let is_for_route = |swap: &&Swap| {
            // Without TLS, any port: `http://` for `https://` deserves its explanation.
            let mut hosts = swap.binding.hosts.iter();
            hosts.any(|it| it.host.matches(route.name()) && (it.port == route.port() || !is_tls))
        };
        let swaps: Vec<_> = swaps.iter().filter(is_for_route).collect();
        let mut used = BTreeSet::new();
        for swap in &swaps {
            swap.warn_if_in("path", head.uri.path().as_bytes(), route, &self.journal);
            if swap.apply(head)? {
                used.insert((&swap.binding.path, &swap.binding.field));
            }
        }
        if !used.is_empty() {
            if !is_tls {
                return Err(Denied::new("a secret is sent only over TLS"));
            }
            if Timestamp::now() >= *ends {
                return Err(ttl_is_over("the secret's", self.is_refreshed));
            }
            *uses_left = uses_left.checked_sub(1).ok_or_else(|| {
                Denied::new(format!("the secrets' {} `uses` are spent", self.uses))
                    .unless("credentials.uses: MORE")
            })?;
            used.into_iter().for_each(|(path, field)| self.journal.secret_used(path, field, route));
        }
        let forms: Vec<_> = swaps.iter().flat_map(|swap| &swap.forms).cloned().collect();
        let witness = || Some((self.journal.clone(), route.clone()));
        Ok((!forms.is_empty()).then(|| Scrubber::new(forms, witness())))
    }

    /// For a `place` in a request where nothing is swapped.
    pub fn warn_if_in(&self, place: &str, text: &[u8], route: &Route) {
        for swap in &lock(&self.state).swaps {
            swap.warn_if_in(place, text, route, &self.journal);
        }
    }
}

fn name(binding: &SecretBinding) -> String {
    format!("`{}` of {}", binding.field, binding.path)
}

impl Swap {
    fn warn_if_in(&self, place: &str, text: &[u8], route: &Route, journal: &Journal) {
        if memmem::find(text, self.stand_in.as_bytes()).is_some() {
            journal.warn(format_args!(
                "{route}: the stand-in for {} is not swapped in a request's {place}; send it in a \
                 header or the query, or drop its `hosts` to give the skill the value",
                name(&self.binding)
            ));
        }
    }

    /// Returns whether the request held the stand-in.
    fn apply(&self, head: &mut Parts) -> Result<bool, Denied> {
        let unfit = || Denied::new(format!("`{}` cannot go in a request", self.binding.field));
        let mut found = false;
        for header in head.headers.values_mut() {
            let text = header.as_bytes();
            if let Some(swapped) = self.replace(text).or_else(|| self.replace_in_login(text)) {
                *header = HeaderValue::from_bytes(&swapped).map_err(|_| unfit())?;
                // Keeps it out of HTTP/2's compression tables, where its bytes could be guessed.
                header.set_sensitive(true);
                found = true;
            }
        }
        if let Some(query) = head.uri.query().filter(|query| query.contains(&self.stand_in)) {
            let query = query.replace(&self.stand_in, &for_query(self.value.expose()));
            let target = format!("{}?{query}", head.uri.path());
            let mut parts = std::mem::take(&mut head.uri).into_parts();
            parts.path_and_query = Some(target.try_into().map_err(|_| unfit())?);
            head.uri = Uri::from_parts(parts).map_err(|_| unfit())?;
            found = true;
        }
        Ok(found)
    }

    fn replace(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (mut swapped, mut copied) = (Vec::new(), 0);
        for start in memmem::find_iter(text, &self.stand_in) {
            swapped.extend(text.get(copied..start)?);
            swapped.extend(self.value.expose().as_bytes());
            copied = start + self.stand_in.len();
        }
        (copied > 0).then(|| [&swapped, text.get(copied..).unwrap_or_default()].concat())
    }

    fn replace_in_login(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (scheme, login) = text.split_at_checked("Basic ".len())?;
        if !scheme.eq_ignore_ascii_case(b"Basic ") {
            return None;
        }
        let login = self.replace(&STANDARD.decode(login.trim_ascii()).ok()?)?;
        Some([scheme, STANDARD.encode(login).as_bytes()].concat())
    }
}
