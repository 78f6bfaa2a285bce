//! A WebSocket on an opened connection (RFC 6455). The server's messages are scrubbed.

use std::io;

use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy, copy_bidirectional, split,
};

use crate::runtime::secrets::Scrubber;

const FINAL: u8 = 0x80;
const EXTENSIONS: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
/// Longer frames are passed on as several.
const PIECE_BYTES: u64 = 256 << 10;

pub(super) async fn carry(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let Some(scrubber) = scrubber else {
        return copy_bidirectional(&mut client, &mut server).await.map(drop);
    };
    let (mut from_client, mut to_client) = split(client);
    let (from_server, mut to_server) = split(server);
    tokio::select! {
        _ = copy(&mut from_client, &mut to_server) => {}
        _ = scrub_frames(BufReader::new(from_server), &mut to_client, scrubber) => {}
    }
    to_client.shutdown().await
}

/// Knowing where a message ends lets us find a secret split over frames, yet hold no message back.
async fn scrub_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mut scrubber: Scrubber,
) -> io::Result<()> {
    loop {
        let first = from.read_u8().await?;
        let mut left = match (first & (EXTENSIONS | CONTROL), from.read_u8().await?) {
            (0 | CONTROL, length @ ..126) => length.into(),
            (0, 126) => from.read_u16().await?.into(),
            (0, 127) => from.read_u64().await?,
            _ => return Err(io::Error::other("a compressed or masked frame could hide a secret")),
        };
        let mut opcode = first & OPCODE;
        loop {
            let length = left.min(PIECE_BYTES);
            left -= length;
            let mut piece = vec![0; length as usize];
            from.read_exact(&mut piece).await?;
            let end = if left == 0 { first & FINAL } else { 0 };
            let clean = match opcode & CONTROL {
                0 => scrubber.pass(&piece, end == FINAL),
                _ => scrubber.clean(&piece).unwrap_or(piece),
            };
            to.write_all(&frame(end | std::mem::take(&mut opcode), &clean)).await?;
            to.flush().await?;
            if left == 0 {
                break;
            }
        }
    }
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        length @ ..126 => [&[first, length as u8], payload].concat(),
        length @ ..0x1_0000 => [&[first, 126], &(length as u16).to_be_bytes(), payload].concat(),
        length => [&[first, 127][..], &(length as u64).to_be_bytes(), payload].concat(),
    }
}
