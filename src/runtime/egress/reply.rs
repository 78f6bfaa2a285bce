//! Takes secrets out of a reply as it streams past.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::stream::try_unfold;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue};

use super::range::{self, Widened};
use crate::policy::Denied;
use crate::runtime::secrets::Scrubber;

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Body = UnsyncBoxBody<Bytes, Error>;

/// Inflates to about a megabyte at most.
const GZIP_STEP_BYTES: usize = 1024;

pub(super) fn untouched(body: Incoming) -> Body {
    body.map_err(Error::from).boxed_unsync()
}

pub(super) fn scrubbed(
    response: Response<Incoming>,
    mut scrubber: Scrubber,
    widened: Option<Widened>,
) -> Result<Response<Body>, Denied> {
    let (mut head, body) = response.into_parts();
    head.extensions.remove::<ReasonPhrase>();
    let kept = range::narrow(&mut head, widened)?;
    scrub_headers(&mut head.headers, &mut scrubber);
    if body.is_end_stream() {
        return Ok(Response::from_parts(head, untouched(body)));
    }
    let gzip = is_gzip(&head.headers)?.then(|| {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
        MultiGzDecoder::new(Vec::new())
    });
    if gzip.is_some() && kept.is_some() {
        return Err(Denied::new(
            "the reply is a part of something compressed, which could hide a secret",
        ));
    }
    let kept = kept.unwrap_or(0..u64::MAX);
    let flow =
        Flow { body, scrubber, gzip, kept, unread: Bytes::new(), trailers: None, ended: false };
    let frames = try_unfold(flow, |mut flow| async {
        Ok::<_, Error>(flow.next().await?.map(|frame| (frame, flow)))
    });
    Ok(Response::from_parts(head, StreamBody::new(frames).boxed_unsync()))
}

/// Some servers compress although we ask them not to. That is nearly always with gzip.
fn is_gzip(headers: &HeaderMap) -> Result<bool, Denied> {
    let codings = |name| {
        let values = headers.get_all(name).into_iter().map(|it| it.to_str().unwrap_or("unknown"));
        let codings = values.flat_map(|it| it.split(',')).map(|it| it.trim().to_ascii_lowercase());
        codings.filter(|coding| !matches!(coding.as_str(), "" | "identity" | "chunked"))
    };
    let content: Vec<_> = codings("content-encoding").collect();
    let others = codings("transfer-encoding").chain(codings("grpc-encoding")).count();
    match (content.as_slice(), others) {
        ([], 0) => Ok(false),
        ([coding], 0) if coding == "gzip" => Ok(true),
        _ => Err(Denied::new("the reply is compressed unasked, in a way that could hide a secret")),
    }
}

fn scrub_headers(headers: &mut HeaderMap, scrubber: &mut Scrubber) {
    let telling = headers.keys().filter(|name| scrubber.is_in_name(name.as_str()));
    for name in telling.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    for (name, value) in headers.iter_mut() {
        let clean = match name.as_str() {
            "link" | "location" | "content-location" => scrubber.clean_link(value.as_bytes()),
            _ => scrubber.clean(value.as_bytes()),
        };
        if let Some(clean) = clean {
            *value = HeaderValue::from_bytes(&clean).unwrap_or(HeaderValue::from_static(""));
        }
    }
}

struct Flow {
    body: Incoming,
    scrubber: Scrubber,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// What the client is to get, counted from the next byte that the scrubber gives.
    kept: Range<u64>,
    unread: Bytes,
    trailers: Option<HeaderMap>,
    ended: bool,
}

impl Flow {
    /// On an error, what the scrubber holds back is lost with the rest.
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Error> {
        while !self.ended {
            if self.unread.is_empty() {
                self.read().await?;
            }
            let plain = match &mut self.gzip {
                Some(gzip) => {
                    gzip.write_all(&self.unread.split_to(self.unread.len().min(GZIP_STEP_BYTES)))?;
                    if self.ended { gzip.try_finish() } else { gzip.flush() }?;
                    std::mem::take(gzip.get_mut()).into()
                }
                None => std::mem::take(&mut self.unread),
            };
            let clean = self.scrubber.pass(&plain, self.ended);
            let clean = self.trim(clean.into());
            if !clean.is_empty() {
                return Ok(Some(Frame::data(clean)));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }

    fn trim(&mut self, piece: Bytes) -> Bytes {
        let (Range { start, end }, length) = (self.kept.clone(), piece.len() as u64);
        self.kept = start.saturating_sub(length)..end.saturating_sub(length);
        piece.slice(start.min(length) as usize..end.min(length) as usize)
    }

    async fn read(&mut self) -> Result<(), Error> {
        match self.body.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.unread = data;
                // Known early, this saves the client a second packet.
                self.ended = self.gzip.is_none() && self.body.is_end_stream();
            }
            last => {
                self.trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                self.trailers.iter_mut().for_each(|it| scrub_headers(it, &mut self.scrubber));
                self.ended = true;
            }
        }
        Ok(())
    }
}
