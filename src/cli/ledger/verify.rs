//! `skillkey ledger verify`, and reading exports for other commands.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde_json::{Value, json};

use crate::cli::output::progress;
use crate::cli::{Failure, Output};
use crate::ledger::{Checkpoint, Entry, Proof, PublicKey, Tampering, Verified, Verifier};
use crate::policy::Object;
use crate::secret::read_secret;
use crate::text::{Invalid, without_bom};

/// No entry comes near it: the largest holds one request body.
const MAX_LINE_BYTES: u64 = 16 << 20;
/// Room for some hundred thousand items.
const MAX_RECEIPT_BYTES: u64 = 64 << 20;
const MAX_RECEIPT_VALUES: usize = 2_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// An export, or a receipt as `revoke --json` prints it; - for standard input
    file: PathBuf,
    /// What `ledger key` printed, or a file that holds it
    #[arg(long)]
    key: KeyArg,
    /// An earlier checkpoint or export, of which this export must be a continuation
    #[arg(long, visible_alias = "checkpoint", value_name = "FILE")]
    since: Option<PathBuf>,
}

#[derive(Clone)]
pub struct KeyArg(PublicKey);

impl FromStr for KeyArg {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let file = Path::new(text);
        let in_file = |refusal| {
            if file.exists() { read_secret(file)?.expose().parse() } else { Err(refusal) }
        };
        text.parse().or_else(in_file).map(Self)
    }
}

impl From<PublicKey> for KeyArg {
    fn from(key: PublicKey) -> Self {
        Self(key)
    }
}

impl From<Tampering> for Failure {
    fn from(tampering: Tampering) -> Self {
        Self::refused((&tampering).into(), &tampering)
    }
}

pub fn run(Args { file, key: KeyArg(key), since }: &Args, output: Output) -> Result<(), Failure> {
    let earlier = since.as_deref().map(|file| earlier_checkpoint(file, key)).transpose()?;
    let mut lines = Lines::open(file)?;
    if lines.holds_a_receipt()? {
        if since.is_some() {
            return Err(Failure::usage(
                "--since takes an export: a receipt does not hold the history before it",
            ));
        }
        return receipt(lines, key, output);
    }
    let Verified { entries, checkpoint } = check(lines, Verifier::new(key, earlier), |_| Ok(()))?;
    let Checkpoint { size, root, signed_at, excerpt } = checkpoint;
    let filter = excerpt.map(|excerpt| excerpt.filter);
    let report = json!({"valid": true, "entries": entries, "ledger_size": size, "root": root.to_string(), "signed_at": signed_at, "filter": filter});
    output.report(&report, |page| {
        page.line(format_args!(
            "Verified {entries} entries: none was changed, removed or reordered"
        ));
        page.field("signed at", signed_at);
        page.field("root", root);
        filter.iter().for_each(|filter| {
            page.field(
                "excerpt",
                format_args!("the broker's choice from {size} entries, by {filter}"),
            )
        });
        since.iter().for_each(|file| page.field("continues", file.display()));
    })
}

/// `apply` sees each entry before the whole is verified, so act only once this has returned.
pub fn read_whole_export(
    file: &Path,
    KeyArg(key): &KeyArg,
    mut apply: impl FnMut(Entry),
) -> Result<Checkpoint, Failure> {
    let verified = check(Lines::open(file)?, Verifier::new(key, None), |entry| {
        let unknown = |error| {
            Failure::refused(
                "ledger_too_new",
                format_args!("this skillkey cannot read an entry: {error}"),
            )
        };
        serde_json::from_str(entry).map(&mut apply).map_err(unknown)
    })?;
    match verified.checkpoint.excerpt {
        None => Ok(verified.checkpoint),
        Some(_) => Err(Failure::usage("that export is filtered; this needs a whole one")),
    }
}

fn check(
    mut lines: Lines,
    mut verifier: Verifier,
    mut each: impl FnMut(&str) -> Result<(), Failure>,
) -> Result<Verified, Failure> {
    let progress = progress("verifying entries");
    while let Some(line) = lines.next()? {
        verifier.feed(&line)?.as_deref().map_or(Ok(()), &mut each)?;
        progress.inc(1);
    }
    Ok(verifier.finish()?)
}

fn receipt(mut lines: Lines, key: &PublicKey, output: Output) -> Result<(), Failure> {
    let mut text = Vec::new();
    let read = (&mut lines.reader).take(MAX_RECEIPT_BYTES + 1).read_to_end(&mut text);
    if read.map_err(cannot_read(&lines.name))? as u64 > MAX_RECEIPT_BYTES {
        return Err(over_limit("the receipt", MAX_RECEIPT_BYTES));
    }
    // Of a key that comes twice, a reader could believe the value that was not verified.
    let Object(mut receipt) = Object::from_json(&text, MAX_RECEIPT_VALUES).map_err(|error| {
        Failure::refused(
            "ledger_unreadable",
            format_args!("that is neither an export nor a receipt: {error}"),
        )
    })?;
    let (proof, receipt) = (receipt.remove("proof"), Value::from(receipt));
    let proof: Proof =
        proof.and_then(|proof| serde_json::from_value(proof).ok()).ok_or_else(|| {
            Failure::refused(
                "ledger_unreadable",
                "that has no `proof`; get the receipt with `skillkey revocations ID --json`",
            )
        })?;
    let signed_at = proof.verify(&receipt, key)?.signed_at;
    let [id, state] =
        ["revocation_id", "state"].map(|name| receipt.get(name).map_or_default(super::text));
    output.report(
        &json!({"valid": true, "revocation_id": id, "state": state, "signed_at": signed_at}),
        |page| {
            page.line(format_args!(
                "Verified the receipt of {id}, which is {state}: the ledger of {signed_at} holds it"
            ));
        },
    )
}

/// From a bare checkpoint, from `ledger checkpoint --json`, or from the end of an export.
fn earlier_checkpoint(file: &Path, key: &PublicKey) -> Result<Checkpoint, Failure> {
    let (mut lines, mut whole, mut closing) = (Lines::open(file)?, String::new(), None);
    while let Some(line) = lines.next()? {
        closing = Verifier::closing_note(&line).or(closing);
        if whole.len() < 4096 {
            whole += &format!("{}\n", line.trim_end());
        }
    }
    let in_json = || {
        Some(serde_json::from_str::<Value>(&whole).ok()?.get("checkpoint")?.as_str()?.to_owned())
    };
    let note = closing.or_else(in_json).unwrap_or_else(|| format!("{}\n", whole.trim()));
    key.open(&note).map_err(|_| {
        Failure::refused(
            "ledger_signature",
            format_args!("{} holds no checkpoint that this key signed", file.display()),
        )
    })
}

struct Lines {
    reader: Box<dyn BufRead>,
    name: PathBuf,
}

impl Lines {
    fn open(file: &Path) -> Result<Self, Failure> {
        let mut lines = Self { reader: Box::new(io::stdin().lock()), name: file.into() };
        if file != Path::new("-") {
            lines.reader = Box::new(BufReader::with_capacity(
                1 << 18,
                File::open(file).map_err(cannot_read(file))?,
            ));
        }
        let start = lines.reader.fill_buf().map_err(cannot_read(file))?;
        if start.starts_with(b"\xff\xfe") {
            return Err(Failure::usage(format_args!(
                "{} is in UTF-16; save it as UTF-8",
                file.display()
            )));
        }
        let mark = start.len() - without_bom(start).len();
        lines.reader.consume(mark);
        Ok(lines)
    }

    /// Every line of an export has a hash or a checkpoint and no `proof`, and fits on that line.
    fn holds_a_receipt(&mut self) -> Result<bool, Failure> {
        let start =
            String::from_utf8_lossy(self.reader.fill_buf().map_err(cannot_read(&self.name))?);
        let first = start.trim_start().lines().next().unwrap_or_default().trim();
        Ok(first == "{"
            || (!first.contains(r#","hash":""#) && first.contains(r#""revocation_id""#)))
    }

    fn next(&mut self) -> Result<Option<String>, Failure> {
        let mut line = Vec::new();
        self.reader
            .by_ref()
            .take(MAX_LINE_BYTES + 1)
            .read_until(b'\n', &mut line)
            .map_err(cannot_read(&self.name))?;
        if line.len() as u64 > MAX_LINE_BYTES {
            return Err(over_limit(&format!("a line of {}", self.name.display()), MAX_LINE_BYTES));
        }
        Ok((!line.is_empty()).then(|| String::from_utf8_lossy_owned(line)))
    }
}

fn over_limit(what: &str, bytes: u64) -> Failure {
    let limit = bytes >> 20;
    Failure::refused("ledger_unreadable", format_args!("{what} is over the limit of {limit} MB"))
}

pub fn cannot_read(file: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::usage(format_args!("cannot read {}: {error}", file.display()))
}
