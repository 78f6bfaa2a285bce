//! `skillkey ledger export`.

use std::io::{self, IsTerminal, Write};

use serde_json::{Map, Value};

use super::{Filter, take_text};
use crate::cli::Failure;
use crate::cli::output::{progress, write_failure};
use crate::client::Client;
use crate::ledger::Verifier;
use crate::text::{BOM, Inert};

const COLUMNS: [&str; 11] = [
    "seq",
    "at",
    "actor",
    "kind",
    "skill_id",
    "manifest_hash",
    "run_id",
    "credential_id",
    "path",
    "operation",
    "allowed",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only JSON Lines can be verified
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Jsonl,
    Csv,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let client = Client::from_env()?;
    let mut download = client.export(&args.filter.into()).await?;
    // On a terminal, the entries themselves show the progress.
    let progress = (!io::stdout().is_terminal()).then(|| progress("exporting entries"));
    let (mut unended, mut is_closed, mut out) = (Vec::new(), false, Vec::new());
    if args.format == Format::Csv {
        // The byte-order mark tells a spreadsheet that the text is UTF-8.
        out = format!("{BOM}{},details\n", COLUMNS.join(",")).into();
    }
    while let Some(chunk) = download.chunk().await? {
        unended.extend_from_slice(&chunk);
        let whole = memchr::memrchr(b'\n', &unended).map_or(0, |end| end + 1);
        let lines = unended.drain(..whole).collect::<Vec<_>>();
        let lines = String::from_utf8_lossy(&lines);
        is_closed = lines
            .lines()
            .next_back()
            .map_or(is_closed, |last| Verifier::closing_note(last).is_some());
        match args.format {
            Format::Jsonl => out.extend_from_slice(lines.as_bytes()),
            Format::Csv => write_csv(&lines, &mut out).map_err(write_failure)?,
        }
        progress.iter().for_each(|progress| progress.inc(lines.lines().count() as u64));
        match io::stdout().write_all(&std::mem::take(&mut out)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written.map_err(write_failure)?,
        }
    }
    is_closed.ok_or_else(|| {
        Failure::unavailable("export_cut_short", "the broker stopped before the export's end")
    })
}

fn write_csv(lines: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    for line in lines.lines() {
        let mut entry: Map<String, Value> = serde_json::from_str(line)?;
        if entry.remove("hash").is_some() {
            let cells = COLUMNS.map(|name| take_text(&mut entry, name));
            writer.write_record(
                cells
                    .into_iter()
                    .chain([Value::Object(entry).to_string()])
                    .map(|cell| as_text(&cell)),
            )?;
        }
    }
    writer.flush()
}

/// A spreadsheet runs a cell that starts with one of these as a formula. Where its locale has it
/// split on semicolons, whatever follows one starts a cell too.
fn as_text(cell: &str) -> String {
    let guard =
        |part: &str| match part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            true => format!("'{part}"),
            false => part.to_owned(),
        };
    Inert(cell).to_string().split(';').map(guard).collect::<Vec<_>>().join(";")
}
