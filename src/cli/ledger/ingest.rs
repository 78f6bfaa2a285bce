//! `skillkey ledger ingest`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::verify::cannot_read;
use crate::api::{IngestQuery, Ingested};
use crate::broker::MAX_LINE_BYTES;
use crate::cli::failure::Exit;
use crate::cli::output::{note, progress};
use crate::cli::{Failure, Output};
use crate::client::Client;
use crate::config::host_name;
use crate::ledger::Label;

const BATCH_BYTES: usize = 2 << 20;
/// From a pipe, lines are sent once no more come for this long.
const LULL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Audit files, oldest first; - for standard input, which may stay open
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// The Vault node that wrote them [default: this machine's name]
    #[arg(long, value_name = "NAME")]
    node: Option<Label>,
}

pub async fn run(args: Args, output: Output) -> Result<(), Failure> {
    let query = IngestQuery { node: args.node.map_or_else(host_name, Ok)? };
    let mut shipper = Shipper { client: Client::from_env()?, query, total: Ingested::default() };
    for file in &args.files {
        match file == Path::new("-") {
            true => shipper.ship(tokio::io::stdin(), file).await?,
            false => {
                shipper
                    .ship(tokio::fs::File::open(file).await.map_err(cannot_read(file))?, file)
                    .await?
            }
        }
    }
    let Ingested { lines, recorded, duplicates, unreadable } = shipper.total;
    if unreadable > 0 {
        let detail = format!(
            "{unreadable} of {lines} lines are not audit lines, which is now a finding; {recorded} calls were recorded"
        );
        return Err(Failure { exit: Exit::Refused, code: "unreadable_lines".into(), detail });
    }
    output.report(&shipper.total, |page| {
        page.line(format_args!(
            "Read {lines} lines: {recorded} calls by skills were new, and {duplicates} were known"
        ));
    })
}

struct Shipper {
    client: Client,
    query: IngestQuery,
    total: Ingested,
}

impl Shipper {
    async fn ship(&mut self, source: impl AsyncRead + Unpin, name: &Path) -> Result<(), Failure> {
        let (mut source, progress) =
            (BufReader::with_capacity(1 << 18, source), progress("sending lines"));
        let note = |text: String| progress.suspend(|| note(text));
        let (mut batch, mut line, mut is_too_long) = (Vec::new(), Vec::new(), false);
        loop {
            let mut limited = (&mut source).take(MAX_LINE_BYTES.saturating_sub(line.len() as u64));
            // A read that times out keeps what it had in `line`.
            let read = tokio::time::timeout(LULL, limited.read_until(b'\n', &mut line)).await.ok();
            let read = read.transpose().map_err(cannot_read(name))?;
            if line.len() as u64 >= MAX_LINE_BYTES && !line.ends_with(b"\n") {
                if !std::mem::replace(&mut is_too_long, true) {
                    note(format!("passing over a line of more than {} MB", MAX_LINE_BYTES >> 20));
                    batch.extend(crate::vault::audit::stand_in(&line));
                }
                line.clear();
                continue;
            }
            let at_end = read.is_some() && !line.ends_with(b"\n");
            // A file that Vault is writing to can end within a line.
            if at_end && !line.trim_ascii_end().ends_with(b"}") && line.starts_with(b"{") {
                note(format!("{} ends within a line, which was left out", name.display()));
                line.clear();
            }
            if read.is_some() && std::mem::take(&mut is_too_long) {
                line.clear();
            } else if read.is_some() {
                batch.append(&mut line);
                progress.inc(1);
            }
            if !batch.is_empty() && (at_end || read.is_none() || batch.len() >= BATCH_BYTES) {
                self.send(std::mem::take(&mut batch)).await?;
            }
            if at_end {
                return Ok(());
            }
        }
    }

    async fn send(&mut self, batch: Vec<u8>) -> Result<(), Failure> {
        let (sent, total) = (self.client.ingest(&self.query, batch).await?, &mut self.total);
        total.lines += sent.lines;
        total.recorded += sent.recorded;
        total.duplicates += sent.duplicates;
        total.unreadable += sent.unreadable;
        Ok(())
    }
}
