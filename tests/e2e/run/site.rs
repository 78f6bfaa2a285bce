//! What the test server answers.
//!
//! | Path | Reply |
//! | --- | --- |
//! | `/echo` | The query and `Authorization`, in the body and in headers |
//! | `/echo/split`, `/echo/gzip`, `/echo/br` | The same, a byte at a time, or compressed unasked |
//! | `/echo/utf16le`, `/echo/utf16be` | The same in UTF-16 |
//! | `/log` | The last `Authorization` between two thousand dots, or a `Range` of that |
//! | `/redirect?URL` | 302 |
//! | `/close` | `ok`, and the connection ends |
//! | `/digest` | The SHA-256 of the request's body |
//! | `/bytes?COUNT` | That many times `x` |
//! | `/events`, `/next` | Server-sent events: one at once, and one for each `/next` |
//! | `/socket` | A WebSocket: `Authorization` in three-byte frames, then each message echoed |
//! | `/git/NAME/…` | `git clone`, for anyone who sends a login |
//! | any other | `ok` |

use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::http::response::Builder;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::server::{Seen, Shared};

pub(super) async fn answer(
    mut request: Request<Incoming>,
    shared: Arc<Shared>,
) -> hyper::http::Result<Response<Body>> {
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let seen = Seen {
        method: head.method.to_string(),
        target: head.uri.path_and_query().map_or_default(ToString::to_string),
        version: head.version,
        headers: head.headers,
    };
    shared.seen.lock().unwrap().push(seen.clone());
    let body = body.collect().await.map_or_default(|body| body.to_bytes());

    let query = head.uri.query().unwrap_or_default();
    let login = seen.header("authorization").to_owned();
    let echo = format!("<{login}|{query}>");
    let reply = Response::builder();
    match head.uri.path() {
        "/echo" => reply.header("x-echo", &echo).body(echo.into()),
        "/echo/split" => {
            let bytes = stream::iter(echo.into_bytes()).then(|byte| async move {
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok::<_, !>(vec![byte])
            });
            reply.body(Body::from_stream(bytes))
        }
        "/echo/gzip" => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(echo.as_bytes()).unwrap();
            reply.header("content-encoding", "gzip").body(gzip.finish().unwrap().into())
        }
        "/echo/br" => reply.header("content-encoding", "br").body(echo.into()),
        path @ ("/echo/utf16le" | "/echo/utf16be") => {
            let order = if path.ends_with("le") { u16::to_le_bytes } else { u16::to_be_bytes };
            reply.body(echo.encode_utf16().flat_map(order).collect::<Vec<_>>().into())
        }
        "/log" => {
            let all = shared.seen.lock().unwrap();
            let last = all.iter().map(|it| it.header("authorization")).rfind(|it| !it.is_empty());
            ranged(format!("{0}{1}{0}", ".".repeat(1000), last.unwrap()), seen.header("range"))
        }
        "/redirect" => reply.status(302).header("location", query).body(Body::empty()),
        "/close" => reply.header("connection", "close").body("ok".into()),
        "/digest" => reply.body(hex::encode(Sha256::digest(&body)).into()),
        "/bytes" => reply.body(vec![b'x'; query.parse().unwrap()].into()),
        "/events" => {
            let events = stream::unfold((0, shared), |(count, shared)| async move {
                if count > 0 {
                    shared.next.notified().await;
                }
                Some((Ok::<_, !>(format!("data: {count}\n\n")), (count + 1, shared)))
            });
            reply.header("content-type", "text/event-stream").body(Body::from_stream(events))
        }
        "/next" => {
            shared.next.notify_one();
            reply.body("ok".into())
        }
        "/socket" => {
            tokio::spawn(websocket(upgrade, login));
            accept_websocket(reply, seen.header("sec-websocket-key")).await.body(Body::empty())
        }
        path if path.starts_with("/git/") && login.is_empty() => {
            reply.status(401).header("www-authenticate", "Basic realm=\"git\"").body(Body::empty())
        }
        path if path.starts_with("/git/") => {
            let mut git = Command::new("git");
            git.args(["upload-pack", "--stateless-rpc"]).current_dir(shared.folder.path());
            let (kind, preface, options) = match seen.method.as_str() {
                "GET" => (
                    "advertisement",
                    "001e# service=git-upload-pack\n0000",
                    &["--advertise-refs"][..],
                ),
                _ => ("result", "", &[][..]),
            };
            let output = filter(git.args(options).args(path.split('/').nth(2)), &body).await;
            let reply =
                reply.header("content-type", format!("application/x-git-upload-pack-{kind}"));
            reply.body([preface.as_bytes(), &output].concat().into())
        }
        _ => reply.body("ok".into()),
    }
}

fn ranged(text: String, range: &str) -> hyper::http::Result<Response<Body>> {
    let (reply, total) = (Response::builder(), text.len());
    let (first, last) = match range.trim_start_matches("bytes=").split_once('-') {
        None => return reply.body(text.into()),
        Some(("", count)) => (total.saturating_sub(count.parse().unwrap()), total - 1),
        Some((first, last)) => {
            (first.parse().unwrap(), last.parse().unwrap_or(total).min(total - 1))
        }
    };
    let reply = reply.status(206).header("content-range", format!("bytes {first}-{last}/{total}"));
    reply.body(text[first..=last].to_owned().into())
}

async fn filter(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    child.wait_with_output().await.unwrap().stdout
}

async fn accept_websocket(reply: Builder, key: &str) -> Builder {
    let proof = format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    let proof = filter(&mut Command::new("sha1sum"), proof.as_bytes()).await;
    (reply.status(101).header("connection", "Upgrade").header("upgrade", "websocket"))
        .header("sec-websocket-accept", STANDARD.encode(hex::decode(&proof[..40]).unwrap()))
}

async fn websocket(upgrade: OnUpgrade, login: String) -> io::Result<()> {
    const TEXT: u8 = 1;
    const CLOSE: u8 = 8;
    const FINAL: u8 = 0x80;
    let mut socket = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
    socket.write_all(&[TEXT, 0]).await?;
    for piece in login.as_bytes().chunks(3) {
        socket.write_all(&[&[0, piece.len() as u8], piece].concat()).await?;
    }
    socket.write_all(&[FINAL, 0]).await?;
    loop {
        socket.flush().await?;
        let (first, short_length) = (socket.read_u8().await?, socket.read_u8().await? & 0x7f);
        let mut long_length =
            vec![0; [2, 8].get(usize::from(short_length).wrapping_sub(126)).copied().unwrap_or(0)];
        socket.read_exact(&mut long_length).await?;
        let digits = if long_length.is_empty() { &[short_length][..] } else { &long_length };
        let mut payload = vec![0; digits.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))];
        let mask = socket.read_u32().await?.to_be_bytes();
        socket.read_exact(&mut payload).await?;
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        socket.write_all(&[&[first, short_length], &long_length[..], &payload].concat()).await?;
        if first == FINAL | CLOSE {
            return socket.shutdown().await;
        }
    }
}
