//! Byte ranges from a secret's host (RFC 9110, section 14).
//!
//! An echo could be fetched in pieces too small to recognise. So we ask for a margin on each side
//! of a range, scrub the whole, and cut the margins off.

use std::ops::Range;

use hyper::StatusCode;
use hyper::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderMap, HeaderValue, RANGE};
use hyper::http::response::Parts;

use crate::policy::Denied;

/// Servers take offsets for signed 64-bit numbers.
const FARTHEST: u64 = i64::MAX as u64;

#[derive(Clone, Copy)]
enum Wanted {
    From { first: u64, last: Option<u64> },
    Last(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Widened {
    wanted: Wanted,
    margin: u64,
}

/// A `Range` that is not one span of bytes. It has been taken out of the request.
pub(super) struct Dropped;

pub(super) fn widen(headers: &mut HeaderMap, margin: u64) -> Result<Option<Widened>, Dropped> {
    let Some(asked) = headers.remove(RANGE) else { return Ok(None) };
    let wanted = Wanted::parse(&asked).ok_or(Dropped)?;
    let more = |offset: u64| offset.saturating_add(margin).min(FARTHEST);
    let span = match wanted {
        Wanted::From { first, last } => {
            let last = last.map_or_default(|last| more(last).to_string());
            format!("bytes={}-{last}", first.saturating_sub(margin))
        }
        Wanted::Last(count) => format!("bytes=-{}", more(count)),
    };
    headers.insert(RANGE, span.try_into().map_err(|_| Dropped)?);
    Ok(Some(Widened { wanted, margin }))
}

impl Wanted {
    fn parse(header: &HeaderValue) -> Option<Self> {
        let text = header.to_str().ok()?.to_ascii_lowercase();
        match text.strip_prefix("bytes=")?.trim().split_once('-')? {
            ("", count) => count.parse().ok().map(Self::Last),
            (first, "") => Some(Self::From { first: first.parse().ok()?, last: None }),
            (first, last) => {
                let (first, last) = (first.parse().ok()?, last.parse().ok()?);
                (first <= last).then_some(Self::From { first, last: Some(last) })
            }
        }
    }
}

/// Makes the head answer the client's own range. Returns the part of the body that goes with it,
/// unless that is all of it.
pub(super) fn narrow(
    head: &mut Parts,
    widened: Option<Widened>,
) -> Result<Option<Range<u64>>, Denied> {
    if head.status != StatusCode::PARTIAL_CONTENT {
        return Ok(None);
    }
    let text = |name| {
        let value = head.headers.get(name).and_then(|it| it.to_str().ok());
        value.unwrap_or_default().to_ascii_lowercase()
    };
    let stated = text(CONTENT_RANGE);
    // Some APIs number their pages of records in this way.
    let is_bytes = stated.starts_with("bytes") || text(CONTENT_TYPE).contains("byteranges");
    if widened.is_none() && !is_bytes {
        return Ok(None);
    }
    let unsafe_part = || Denied::new("the reply is a part that could hold a piece of a secret");
    let (Widened { wanted, margin }, (sent, total)) =
        widened.zip(parse_sent(&stated)).ok_or_else(unsafe_part)?;
    let wanted = match wanted {
        Wanted::From { first, last } => first..last.map_or(u64::MAX, |it| it.saturating_add(1)),
        Wanted::Last(count) => total.unwrap_or(sent.end).saturating_sub(count)..u64::MAX,
    };
    // A server may send less than it was asked for.
    let safe_end = if total == Some(sent.end) { sent.end } else { sent.end.saturating_sub(margin) };
    let (start, end) = (wanted.start, wanted.end.min(safe_end));
    let (stated, kept) = match total {
        Some(total) if start >= total => {
            head.status = StatusCode::RANGE_NOT_SATISFIABLE;
            (format!("bytes */{total}"), 0..0)
        }
        _ if start >= end || sent.start > start.saturating_sub(margin) => return Err(unsafe_part()),
        _ => {
            let total = total.map_or("*".into(), |total| total.to_string());
            (format!("bytes {start}-{}/{total}", end - 1), start - sent.start..end - sent.start)
        }
    };
    head.headers.insert(CONTENT_RANGE, stated.try_into().map_err(|_| unsafe_part())?);
    head.headers.insert(CONTENT_LENGTH, (kept.end - kept.start).into());
    for digest_of_the_wider_part in ["content-digest", "content-md5"] {
        head.headers.remove(digest_of_the_wider_part);
    }
    Ok(Some(kept))
}

fn parse_sent(content_range: &str) -> Option<(Range<u64>, Option<u64>)> {
    let (span, total) = content_range.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, total.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(asked: &'static str, sent: &str) -> Option<Range<u64>> {
        let mut headers = HeaderMap::from_iter([(RANGE, HeaderValue::from_static(asked))]);
        let widened = widen(&mut headers, 10).ok().flatten();
        let reply = hyper::Response::builder().status(206).header(CONTENT_RANGE, sent);
        narrow(&mut reply.body(()).unwrap().into_parts().0, widened).ok().flatten()
    }

    #[test]
    fn no_byte_is_kept_without_its_margins() {
        assert_eq!(kept("bytes=20-29", "bytes 10-39/100"), Some(10..20));
        assert_eq!(kept("bytes=20-29", "bytes 10-34/100"), Some(10..15));
        assert_eq!(kept("bytes=20-29", "bytes 10-34/35"), Some(10..20));
        assert_eq!(kept("bytes=20-29", "bytes 11-39/100"), None);
        assert_eq!(kept("bytes=20-29", "bytes 10-29/*"), None);
        assert_eq!(kept("items=20-29", "bytes 20-29/100"), None);
    }
}
