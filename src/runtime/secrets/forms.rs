//! The spellings in which a secret is looked for.

use std::collections::BTreeSet;
use std::iter::successors;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::secret::Secret;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter piece of Base64 turns up in innocent data.
const SHORTEST_BASE64: usize = 6;
/// A shorter value may well be a word.
const SHORTEST_RARE: usize = 12;

pub(super) fn for_query(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

/// The ways in which a server is likely to write one value.
pub(super) struct Forms {
    /// Each with what takes its place.
    forms: Vec<(Finder<'static>, Vec<u8>)>,
    /// The same in UTF-16, which only a text with a NUL can hold.
    wide_forms: Vec<(Finder<'static>, Vec<u8>)>,
    /// As it would be in a URL's query.
    pub in_links: Vec<Finder<'static>>,
    pub stand_in: String,
    /// Which secret this is, for people.
    name: String,
    pub lower_case: Secret,
    pub longest: usize,
    /// The bytes that a form could be made of.
    pub alphabet: [bool; 256],
}

impl Forms {
    pub fn of(value: &Secret, stand_in: &str, name: String) -> Self {
        let value = value.expose();
        let spellings: BTreeSet<_> =
            in_urls(value).into_iter().chain(escaped(value)).chain(in_base64(value)).collect();
        let mut alphabet = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        let wide = spellings.iter().flat_map(|it| in_utf16(it));
        let all: BTreeSet<_> =
            spellings.iter().map(|it| it.clone().into_bytes()).chain(wide).collect();
        for byte in all.iter().flatten().copied().chain(*b"+/-_") {
            alphabet.get_mut(usize::from(byte)).into_iter().for_each(|member| *member = true);
        }
        let forms = all.iter().map(|form| {
            // With the stand-in in its place, a link to the next page still works.
            let fits = form == value.as_bytes() && form.len() == stand_in.len();
            let stars = form.iter().map(|&byte| if byte == 0 { 0 } else { b'*' });
            let cover: Vec<u8> = if fits { stand_in.into() } else { stars.collect() };
            (Finder::new(form).into_owned(), cover)
        });
        let (wide_forms, forms) = forms.partition(|(form, _)| form.needle().contains(&0));
        Self {
            forms,
            wide_forms,
            in_links: in_urls(value).iter().map(|it| Finder::new(it).into_owned()).collect(),
            stand_in: stand_in.into(),
            name,
            lower_case: value.to_ascii_lowercase().into(),
            longest: all.iter().map(Vec::len).max().unwrap_or_default(),
            alphabet,
        }
    }

    /// Where each form starts in the text, and what covers it.
    pub fn find<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let wide_forms = memchr::memchr(0, text).into_iter().flat_map(|_| &self.wide_forms);
        let forms = self.forms.iter().chain(wide_forms);
        forms.flat_map(move |(form, cover)| {
            // Also where it overlaps itself, or what is found would depend on where a piece begins.
            let next = move |from: usize| Some(from + form.find(text.get(from..)?)?);
            successors(next(0), move |start| next(start + 1)).map(|start| (start, &cover[..]))
        })
    }

    pub fn why_overwritten(&self) -> String {
        let mut why = format!("the value of {} was overwritten in the reply", self.name);
        if self.lower_case.expose().len() < SHORTEST_RARE {
            why +=
                "; so short a value also turns up in honest text, which a longer one would spare";
        }
        why
    }
}

/// As it is, and as URL libraries escape it.
fn in_urls(value: &str) -> [String; 5] {
    let url = for_query(value);
    let lower =
        |piece: &str| piece.get(..2).unwrap_or(piece).to_lowercase() + piece.get(2..).unwrap_or("");
    let mut pieces = url.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    let url_in_lower_case = pieces.fold(first, |text, piece| format!("{text}%{}", lower(piece)));
    [value.to_owned(), url.replace("%2F", "/"), url.replace("%20", "+"), url_in_lower_case, url]
}

/// As JSON and HTML libraries escape it, and in a URL within a URL.
fn escaped(value: &str) -> Vec<String> {
    let json = serde_json::Value::from(value).to_string();
    let json = json.get(1..json.len() - 1).unwrap_or_default();
    let unicode = |is_escaped: fn(char) -> bool| -> String {
        let units =
            |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}")).collect();
        json.chars().map(|c| if is_escaped(c) { units(c) } else { c.to_string() }).collect()
    };
    let html = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    vec![
        for_query(&for_query(value)),
        json.to_owned(),
        json.replace('/', r"\/"),
        unicode(|c| !c.is_ascii()),
        unicode(|c| "<>&".contains(c)),
        unicode(|c| "<>&='".contains(c)),
        html.replace('"', "&quot;").replace('\'', "&#x27;"),
        html.replace('"', "&#34;").replace('\'', "&#39;"),
        html,
    ]
}

/// Without the NULs at its ends, so that for ASCII the two byte orders are one form.
fn in_utf16(text: &str) -> [Vec<u8>; 2] {
    [u16::to_le_bytes, u16::to_be_bytes].map(|order| {
        let mut bytes: Vec<_> = text.encode_utf16().flat_map(order).collect();
        bytes.pop_if(|last| *last == 0);
        bytes.trim_prefix(&[0]).to_vec()
    })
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
