//! The methods and paths to which a host can be limited.

use std::borrow::Cow;
use std::str::FromStr;

use percent_encoding::{percent_decode, percent_decode_str};

use super::names::is_made_of;
use super::refuse;
use crate::text::{Invalid, parsed_string};

parsed_string! {
    /// An HTTP method, in upper case.
    Method
}

impl FromStr for Method {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY \
            PROPFIND PROPPATCH REPORT SEARCH MKCOL MKCALENDAR COPY MOVE LOCK UNLOCK";
        match METHODS.split(' ').find(|method| method.eq_ignore_ascii_case(text)) {
            Some(method) => Ok(Self(method.to_owned())),
            None => refuse!(
                "`{text}` is not a method; use GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS or one of WebDAV's"
            ),
        }
    }
}

parsed_string! {
    /// A request path in which a segment may be `*`: any one segment or, at the end, all the rest.
    PathPattern
}

impl PathPattern {
    /// Judges a path as it is sent, without its query. One that a server might resolve to another
    /// place matches no pattern.
    pub fn matches(&self, path: &str) -> bool {
        if may_climb(path) {
            return false;
        }
        let mut wanted = self.0.split('/').peekable();
        let mut given = path.split('/').map(decode);
        while let Some(pattern) = wanted.next() {
            let Some(segment) = given.next() else { return false };
            let fits = match pattern {
                "*" if wanted.peek().is_none() => return true,
                "*" => !segment.is_empty() && !segment.iter().any(is_separator),
                literal => decode(literal) == segment,
            };
            if !fits {
                return false;
            }
        }
        given.next().is_none()
    }

    /// Whether this matches all that `other` does, as far as their text shows it.
    pub(super) fn includes(&self, other: &Self) -> bool {
        self == other || self.0.strip_suffix('*').is_some_and(|folder| other.0.starts_with(folder))
    }
}

fn decode(segment: &str) -> Cow<'_, [u8]> {
    percent_decode_str(segment).into()
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Whether a server could find a dot segment here. Some decode twice, split at `\`, or drop what
/// follows a `;`, a `?`, a `#` or a NUL, and trailing blanks.
fn may_climb(path: &str) -> bool {
    let decoded: Vec<u8> = percent_decode(&decode(path)).collect();
    decoded.split(is_separator).any(|segment| {
        let name = segment.split(|byte| b";?#\0".contains(byte)).next().unwrap_or(segment);
        matches!(name.trim_ascii(), b"." | b"..")
    })
}

impl FromStr for PathPattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if !text.starts_with('/') {
            refuse!("`{text}` is not a request path; begin it with `/`");
        }
        if !is_made_of(text, "/-._~!$&'()*+,;=:@%", 1024) {
            refuse!(
                "`{text}` is not a request path; leave out any query, percent-encode other \
                 characters, and stay within 1024 bytes"
            );
        }
        if text.split('/').any(|segment| segment.contains('*') && segment != "*") {
            refuse!("`{text}` has a misplaced `*`; make it a whole segment, as in `/acme/*`");
        }
        if may_climb(text) {
            refuse!("`{text}` holds a `.` or `..` segment; give the path that it leads to");
        }
        Ok(Self(text.to_owned()))
    }
}
