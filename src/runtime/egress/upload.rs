//! A request's body, which goes out unchanged. A stand-in near its start earns a warning.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::policy::Route;
use crate::runtime::secrets::StandIns;

/// Enough for a form or a JSON call, and no burden on a large upload.
const WATCHED_BYTES: usize = 16 << 10;

pub(super) struct Upload {
    body: Incoming,
    watch: Option<(Arc<StandIns>, Arc<Route>)>,
    start: Vec<u8>,
}

impl Upload {
    pub fn new(body: Incoming, watch: Option<(Arc<StandIns>, Arc<Route>)>) -> Self {
        Self { body, watch, start: Vec::new() }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if self.watch.is_some()
            && let Some(data) = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref())
        {
            let room = WATCHED_BYTES - self.start.len();
            self.start.extend_from_slice(data.get(..room).unwrap_or(data));
        }
        if (frame.is_none() || self.body.is_end_stream() || self.start.len() == WATCHED_BYTES)
            && let Some((stand_ins, route)) = self.watch.take()
        {
            stand_ins.warn_if_in("body", &self.start, &route);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
