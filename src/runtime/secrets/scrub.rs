//! Finds a secret in what a server sends back, and overwrites it.
//!
//! The length never changes, so every length that the server has stated stays true.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::forms::Forms;
use crate::ledger::BlockKind;
use crate::policy::{Denied, Route};
use crate::runtime::journal::Journal;

/// Scrubs one stream.
#[derive(Clone)]
pub struct Scrubber {
    secrets: Vec<Arc<Forms>>,
    /// As it came, and as it is to go. Secrets can overlap, so the search is in the first.
    held: (Vec<u8>, Vec<u8>),
    /// Hears of the first secret that is found, and is then dropped.
    witness: Option<Witness>,
}

/// The journal, and the host whose reply this is.
pub(super) type Witness = (Arc<Journal>, Arc<Route>);

impl Scrubber {
    pub(super) fn new(secrets: Vec<Arc<Forms>>, witness: Option<Witness>) -> Self {
        Self { secrets, held: Default::default(), witness }
    }

    /// The most bytes that a secret can take up.
    pub fn longest(&self) -> usize {
        self.secrets.iter().map(|secret| secret.longest).max().unwrap_or_default()
    }

    /// For a text that is whole. Returns nothing if it holds no secret.
    pub fn clean(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        self.secrets.iter().find_map(|secret| secret.find(text).next())?;
        let mut clean = text.to_vec();
        self.cover(text, &mut clean, 0);
        Some(clean)
    }

    /// As `clean`, but with the stand-in whatever its length, so that the link can be followed.
    pub fn clean_link(&mut self, text: &[u8]) -> Option<Vec<u8>> {
        let clean = self.clean(text)?;
        let mut places = BTreeSet::new();
        for secret in &self.secrets {
            for form in &secret.in_links {
                let place =
                    |start: usize| (start, Reverse(start + form.needle().len()), &secret.stand_in);
                places.extend(form.find_iter(text).map(place));
            }
        }
        let (mut link, mut copied) = (Vec::new(), 0);
        for (start, Reverse(end), stand_in) in places {
            if let Some(between) = clean.get(copied..start) {
                link.extend([between, stand_in.as_bytes()].concat());
                copied = end;
            }
        }
        link.extend(clean.get(copied..).unwrap_or_default());
        Some(link)
    }

    /// Header names reach us in lower case. A short value is in too many honest ones.
    pub fn is_in_name(&self, name: &str) -> bool {
        let mut values = self.secrets.iter().map(|secret| secret.lower_case.expose());
        values.any(|value| value.len() >= 8 && name.contains(value))
    }

    /// Takes the stream's next piece, and returns what can safely go on.
    pub fn pass(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        let (raw, clean) = std::mem::take(&mut self.held);
        let mut clean = [&clean, piece].concat();
        let raw = if raw.is_empty() { piece } else { &[&raw, piece].concat() };
        self.cover(raw, &mut clean, raw.len() - piece.len());
        let safe = raw.len() - if is_last { 0 } else { self.unfinished(raw) };
        self.held = (raw.split_at(safe).1.to_vec(), clean.split_off(safe));
        clean
    }

    /// How much of the end could be the start of a secret. This looks only at the kind of each
    /// byte: were it to compare them, a skill could guess the secret from what is held back.
    fn unfinished(&self, text: &[u8]) -> usize {
        let word = |secret: &Arc<Forms>| {
            let is_member = |byte: &&u8| secret.alphabet.get(usize::from(**byte)) == Some(&true);
            text.iter().rev().take(secret.longest.saturating_sub(1)).take_while(is_member).count()
        };
        self.secrets.iter().map(word).max().unwrap_or_default()
    }

    /// Covers what ends past `done`. Going by their ends, overlaps come out alike in any pieces.
    fn cover(&mut self, raw: &[u8], clean: &mut [u8], done: usize) {
        let mut places = Vec::new();
        for secret in &self.secrets {
            for (start, cover) in secret.find(raw) {
                places.push((start..start + cover.len(), cover));
                if let Some((journal, route)) = self.witness.take() {
                    let why = Denied::new(secret.why_overwritten());
                    journal.block(BlockKind::Secret, format_args!("echo from {route}"), &why);
                }
            }
        }
        places.sort_by_key(|(place, _)| (place.end, Reverse(place.start)));
        for (place, cover) in places.into_iter().filter(|(place, _)| place.end > done) {
            clean.get_mut(place).into_iter().for_each(|place| place.copy_from_slice(cover));
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scrubber(values: &[&str]) -> Scrubber {
        let forms = |value: &&str| {
            Arc::new(Forms::of(&value.to_string().into(), "stand-in", String::new()))
        };
        Scrubber::new(values.iter().map(forms).collect(), None)
    }

    #[test]
    fn escaped_forms_are_found() {
        let mut scrubber = scrubber(&["a/b c+d&\"é"]);
        for form in [
            "a%2Fb%20c%2Bd%26%22%C3%A9",
            "a%2fb%20c%2bd%26%22%c3%a9",
            "a/b%20c%2Bd%26%22%C3%A9",
            "a%2Fb+c%2Bd%26%22%C3%A9",
            r#"a\/b c+d&\"é"#,
            r#"a/b c+d&\"\u00e9"#,
            r#"a/b c+d\u0026\"é"#,
            "a/b c+d&amp;&quot;é",
        ] {
            assert_eq!(scrubber.clean(form.as_bytes()), Some(vec![b'*'; form.len()]), "{form}");
        }
    }

    #[test]
    fn the_stand_in_takes_the_place_of_a_value_of_its_length() {
        assert_eq!(scrubber(&["8 bytes."]).clean(b"<8 bytes.>").unwrap(), b"<stand-in>");
    }

    #[test]
    fn overlapping_values_come_out_alike_in_any_pieces() {
        for (values, text, expected) in [
            (&["abab"][..], "ababab", "******"),
            (&["67890", "12345678"], "1234567890", "stand*****"),
        ] {
            let mut scrubber = scrubber(values);
            assert_eq!(scrubber.clean(text.as_bytes()).unwrap(), expected.as_bytes());
            let mut sent = Vec::from_iter(text.bytes().flat_map(|it| scrubber.pass(&[it], false)));
            sent.extend(scrubber.pass(b"", true));
            assert_eq!(sent, expected.as_bytes());
        }
    }

    #[test]
    fn what_is_held_back_says_nothing_of_the_secret() {
        let sent = |guess: &[u8]| scrubber(&["topsecret"]).pass(guess, false).len();
        assert_eq!(sent(b"> tops"), sent(b"> topx"));
        assert_eq!(sent(b"data: tops\n\n"), 12);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_are_scrubbed_as_the_whole_would_be(
            text in "(alphabet|betterment|alphabetterment|alpha|ment|[ a-z]){0,12}",
            size in 1..20usize,
        ) {
            let mut scrubber = scrubber(&["alphabet!", "alphabe", "betterment"]);
            let whole = scrubber.clean(text.as_bytes()).unwrap_or(text.clone().into());
            let mut sent: Vec<_> =
                text.as_bytes().chunks(size).flat_map(|it| scrubber.pass(it, false)).collect();
            sent.extend(scrubber.pass(b"", true));
            prop_assert_eq!(&sent, &whole);
            let sent = String::from_utf8(sent).unwrap();
            prop_assert!(sent.len() == text.len() && !sent.contains("alphabe") && !sent.contains("terment"));
        }

        #[test]
        fn base64_is_found_wherever_the_secret_sits(
            before in "[ -~]{0,7}", value in "[!-~]{9,40}", after in "[ -~]{0,4}",
        ) {
            for engine in [STANDARD, URL_SAFE] {
                let text = engine.encode(format!("{before}{value}{after}"));
                let clean = scrubber(&[&value]).clean(text.as_bytes()).unwrap();
                let covered = clean.iter().filter(|byte| **byte == b'*').count();
                prop_assert!(covered * 6 + 10 >= value.len() * 8);
            }
        }
    }
}
