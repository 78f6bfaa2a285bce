//! A connection that is passed on unread, once its TLS handshake has named the right server.

use std::io;
use std::os::fd::AsFd;

use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};

use super::dial::Dialer;
use super::{Failure, HTTPS, begins_tls};
use crate::policy::{Denied, Route};

const BUFFER_BYTES: usize = 8 << 10;
const PIPE_BYTES: usize = 1 << 20;

pub(super) async fn carry(
    dialer: &Dialer,
    mut client: TcpStream,
    route: &Route,
) -> Result<(), Failure> {
    // On other ports the server may speak first, as those of MySQL and SMTP do.
    let early = if route.port() == HTTPS {
        Some(opening(&mut client.split().0, route).await?)
    } else {
        None
    };
    let mut server = dialer.dial(route).await?;
    let (mut from_client, to_client) = client.split();
    let (from_server, mut to_server) = server.split();
    let outward = async {
        let opening = match early {
            Some(opening) => opening,
            None => opening(&mut from_client, route).await?,
        };
        to_server.write_all(&opening).await?;
        drop(opening);
        pump(from_client, to_server).await
    };
    tokio::try_join!(outward, pump(from_server, to_client)).map(drop)
}

/// Returns the bytes that it had to read in order to judge them.
async fn opening(client: &mut ReadHalf<'_>, route: &Route) -> Result<Vec<u8>, Failure> {
    let mut read = Vec::new();
    match (begins_tls(client.as_ref()).await, route.port()) {
        (Ok(true), _) => {}
        (Ok(false), HTTPS) => return Err(Denied::new("only TLS may go to port 443").into()),
        (Err(closed), HTTPS) => return Err(closed),
        _ => return Ok(read),
    }
    let malformed = || Denied::new("its TLS handshake is malformed, or older than TLS 1.2");
    let mut acceptor = Acceptor::default();
    loop {
        let before = read.len();
        read.reserve(2048);
        if client.read_buf(&mut read).await? == 0 {
            return Err(Failure::Closed);
        }
        let mut new = read.get(before..).unwrap_or_default();
        while !new.is_empty() {
            // This also refuses a handshake message of over 64 KB.
            acceptor.read_tls(&mut new).map_err(|_| malformed())?;
            if let Some(hello) = acceptor.accept().map_err(|_| malformed())? {
                route.judge_server_name(hello.client_hello().server_name())?;
                return Ok(read);
            }
        }
    }
}

/// Copies one direction to its end. Small messages are quickest through a buffer, and need no pipe.
async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> Result<(), Failure> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        if buffer.len() == buffer.capacity() {
            pump_in_kernel(from.as_ref(), to.as_ref()).await?;
            break;
        }
        buffer.clear();
    }
    // The other direction may still have data to deliver, even if this peer has gone.
    let _ = shutdown(to.as_ref(), Shutdown::Write);
    Ok(())
}

async fn pump_in_kernel(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (drain, fill) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // Refused once the user's pipes are large in sum. A small one is only slower.
    let _ = fcntl_setpipe_size(&fill, PIPE_BYTES);
    loop {
        let mut held = from.async_io(Interest::READABLE, || shift(from, &fill, PIPE_BYTES)).await?;
        if held == 0 {
            return Ok(());
        }
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || shift(&drain, to, held)).await?;
        }
    }
}

fn shift(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
}
