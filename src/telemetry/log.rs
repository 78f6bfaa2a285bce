//! Log lines go to standard error from a thread of their own, so that a collector which stops
//! reading cannot stop a revocation. The ledger is the record, and a log line may be dropped.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::METRICS;

const MAX_WAITING_LINES: usize = 8192;
/// Under load, one write takes the lines of this long.
const BATCH: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    /// Unless given, text on a terminal and JSON elsewhere.
    format: Option<Format>,
    level: Threshold,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Text,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Threshold {
    Debug,
    #[default]
    Info,
    Warn,
}

enum Message {
    Line(Vec<u8>),
    /// Its sender is dropped once all earlier lines are written.
    Flush(mpsc::Sender<()>),
}

/// Dropping it writes the lines that are still waiting.
#[must_use]
pub struct Log(Queue);

#[derive(Clone)]
struct Queue(SyncSender<Message>);

impl Log {
    pub fn start(LogSettings { format, level }: LogSettings) -> Self {
        let (sender, messages) = mpsc::sync_channel(MAX_WAITING_LINES);
        thread::spawn(move || write_out(&messages));
        let (queue, on_terminal) = (Queue(sender), io::stderr().is_terminal());
        let writer = queue.clone();
        let lines =
            tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).with_target(false);
        let lines = match format.unwrap_or(if on_terminal { Format::Text } else { Format::Json }) {
            Format::Text => lines.with_ansi(on_terminal).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let level = match level {
            Threshold::Debug => Level::DEBUG,
            Threshold::Info => Level::INFO,
            Threshold::Warn => Level::WARN,
        };
        // Only our own events: the libraries' can quote a reply from Vault.
        let ours = Targets::new().with_target("skillkey", level);
        tracing_subscriber::registry().with(lines).with(ours).init();
        Self(queue)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (sender, written) = mpsc::channel();
        let _ = self.0.0.try_send(Message::Flush(sender));
        let _ = written.recv_timeout(Duration::from_secs(1));
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Message::Line(line.into())).is_err() {
            METRICS.log_lines_dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_out(messages: &Receiver<Message>) {
    while let Ok(first) = messages.recv() {
        let (mut text, mut flushes) = (Vec::new(), Vec::new());
        for message in std::iter::once(first).chain(messages.try_iter().take(MAX_WAITING_LINES)) {
            match message {
                Message::Line(line) => text.extend(line),
                Message::Flush(sender) => flushes.push(sender),
            }
        }
        let _ = io::stderr().write_all(&text);
        drop(flushes);
        thread::sleep(BATCH);
    }
}
