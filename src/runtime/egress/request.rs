//! Judges a request's head, and rewrites it so that the server can read only what was judged.

use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, EXPECT, HOST, HeaderMap, HeaderValue,
    SEC_WEBSOCKET_EXTENSIONS, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Uri, Version};

use crate::policy::{Denied, Route};

/// Returns whether the request opens a WebSocket.
pub fn admit(route: &Route, head: &mut Parts, has_body: bool) -> Result<bool, Denied> {
    let names = head.headers.keys().map(|name| name.as_str());
    route.judge_request(head.method.as_str(), head.uri.path(), names, has_body)?;
    route.judge_query(head.uri.query().unwrap_or_default())?;
    address(route, head)?;

    let headers = &mut head.headers;
    // After any other upgrade, such as to HTTP/2, requests would pass unjudged.
    let upgrade =
        headers.remove(UPGRADE).filter(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    // A proxy further on would drop the headers that `Connection` names. We answer `Expect`.
    for name in [CONNECTION, EXPECT] {
        headers.remove(name);
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
        if !headers
            .get_all(TRANSFER_ENCODING)
            .iter()
            .all(|it| it.as_bytes().eq_ignore_ascii_case(b"chunked"))
        {
            return Err(Denied::new("its body has a transfer coding other than `chunked`"));
        }
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let Some(websocket) = upgrade else { return Ok(false) };
    headers.insert(UPGRADE, websocket);
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    Ok(true)
}

/// Every place that names a host must name ours, and then just one place does.
fn address(route: &Route, head: &mut Parts) -> Result<(), Denied> {
    let in_headers =
        head.headers.get_all(HOST).into_iter().map(|it| it.to_str().unwrap_or_default());
    let mut named = head.uri.authority().map(|it| it.as_str()).into_iter().chain(in_headers);
    let authority = named
        .try_fold(None, |_, authority| route.judge_authority(authority).map(Some))?
        .ok_or_else(|| Denied::new("the request names no host"))?;

    let malformed = || Denied::new("its target is malformed");
    let target = head.uri.path_and_query().cloned().ok_or_else(malformed)?;
    let uri = Uri::builder().path_and_query(target);
    let uri = if head.version == Version::HTTP_2 {
        head.headers.remove(HOST);
        uri.scheme("https").authority(authority)
    } else {
        head.headers.insert(HOST, authority.try_into().map_err(|_| malformed())?);
        uri
    };
    head.uri = uri.build().map_err(|_| malformed())?;
    Ok(())
}

/// No secret can be found in a reply that is compressed.
pub(super) fn ask_for_readable_reply(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    headers.remove("grpc-accept-encoding");
    if headers.get_all(TE).iter().any(|coding| coding != "trailers") {
        headers.remove(TE);
    }
}
