//! Finds a secret in what a server sends back, and overwrites it.
//!
//! The length never changes, so every length that the server has stated stays true.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::secret::Secret;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter piece of Base64 turns up in innocent data.
const SHORTEST_BASE64: usize = 6;

pub(super) fn for_query(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

/// The ways in which a server is likely to write one value.
pub(super) struct Forms {
    /// Each with what takes its place.
    forms: Vec<(Finder<'static>, Vec<u8>)>,
    lower_case: Secret,
    longest: usize,
    /// The bytes that a form could be made of.
    alphabet: [bool; 256],
}

impl Forms {
    pub fn of(value: &Secret, stand_in: &str) -> Self {
        let value = value.expose();
        let spellings: BTreeSet<_> = escaped(value).into_iter().chain(in_base64(value)).collect();
        let mut alphabet = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for byte in spellings.iter().flat_map(|it| it.bytes()).chain(*b"+/-_") {
            alphabet.get_mut(usize::from(byte)).into_iter().for_each(|member| *member = true);
        }
        let forms = spellings.iter().map(|form| {
            // With the stand-in in its place, a link to the next page still works.
            let fits = form == value && form.len() == stand_in.len();
            let cover = if fits { stand_in.into() } else { vec![b'*'; form.len()] };
            (Finder::new(form).into_owned(), cover)
        });
        Self {
            forms: forms.collect(),
            lower_case: value.to_ascii_lowercase().into(),
            longest: spellings.iter().map(String::len).max().unwrap_or_default(),
            alphabet,
        }
    }
}

/// As it is, and as URL, JSON and HTML libraries escape it.
fn escaped(value: &str) -> Vec<String> {
    let url = for_query(value);
    let lower =
        |piece: &str| piece.get(..2).unwrap_or(piece).to_lowercase() + piece.get(2..).unwrap_or("");
    let mut pieces = url.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    let url_in_lower_case = pieces.fold(first, |text, piece| format!("{text}%{}", lower(piece)));

    let json = serde_json::Value::from(value).to_string();
    let json = json.get(1..json.len() - 1).unwrap_or_default();
    let unicode = |is_escaped: fn(char) -> bool| -> String {
        let units =
            |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect();
        json.chars().map(|c| if is_escaped(c) { units(c) } else { c.to_string() }).collect()
    };
    let html = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    vec![
        value.to_owned(),
        url.replace("%2F", "/"),
        url.replace("%20", "+"),
        for_query(&url),
        url_in_lower_case,
        json.to_owned(),
        json.replace('/', r"\/"),
        unicode(|c| !c.is_ascii()),
        unicode(|c| "<>&".contains(c)),
        unicode(|c| "<>&='".contains(c)),
        html.replace('"', "&quot;").replace('\'', "&#x27;"),
        html.replace('"', "&#34;").replace('\'', "&#39;"),
        html,
        url,
    ]
}

/// The characters that depend on the value alone, for each place it can have in a group of three.
fn in_base64(value: &str) -> impl Iterator<Item = String> {
    let cores = (0..3).filter_map(move |lead: usize| {
        let encoded = STANDARD_NO_PAD.encode(" ".repeat(lead) + value);
        let core = encoded.get((lead * 8).div_ceil(6)..(lead + value.len()) * 8 / 6)?;
        (core.len() >= SHORTEST_BASE64).then(|| core.to_owned())
    });
    cores.flat_map(|core| {
        [core.replace('+', "-").replace('/', "_"), core.replace('/', r"\/"), for_query(&core), core]
    })
}

/// Scrubs one stream.
#[derive(Clone)]
pub struct Scrubber {
    secrets: Vec<Arc<Forms>>,
    /// As it came, and as it is to go. Secrets can overlap, so the search is in the first.
    held: (Vec<u8>, Vec<u8>),
}

impl Scrubber {
    pub(super) fn new(secrets: Vec<Arc<Forms>>) -> Self {
        Self { secrets, held: Default::default() }
    }

    /// For a text that is whole. Returns nothing if it holds no secret.
    pub fn clean(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.find(text).next()?;
        let mut clean = text.to_vec();
        self.cover(text, &mut clean);
        Some(clean)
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
        self.cover(raw, &mut clean);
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

    fn cover(&self, raw: &[u8], clean: &mut [u8]) {
        for (start, cover) in self.find(raw) {
            if let Some(place) = clean.get_mut(start..start + cover.len()) {
                place.copy_from_slice(cover);
            }
        }
    }

    fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let forms = self.secrets.iter().flat_map(|secret| &secret.forms);
        forms.flat_map(move |(form, cover)| form.find_iter(text).map(|start| (start, &cover[..])))
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scrubber(values: &[&str]) -> Scrubber {
        let forms = |value: &&str| Arc::new(Forms::of(&value.to_string().into(), "stand-in"));
        Scrubber::new(values.iter().map(forms).collect())
    }

    #[test]
    fn escaped_forms_are_found() {
        let scrubber = scrubber(&["a/b c+d&\"é"]);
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
