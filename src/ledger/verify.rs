//! Checks an export line by line, in constant memory, with nothing but the public key.

use tlog_tiles::record_hash;

use super::line::Line;
use super::{Checkpoint, Frontier, PublicKey};
use crate::text::BOM;

#[derive(Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", prefix = "ledger_")]
pub enum Tampering {
    #[error("entry {seq} (line {line}) was changed: it is neither an entry nor a checkpoint")]
    Unreadable { seq: u64, line: u64 },
    #[error("entry {seq} (line {line}) was changed: it does not match its hash")]
    Changed { seq: u64, line: u64 },
    #[error("entry {seq} was removed or reordered: line {line} holds entry {found} in its place")]
    Misplaced { seq: u64, line: u64, found: u64 },
    #[error(
        "the end was cut off: entry {seq} is missing, and the checkpoint covers {size} entries"
    )]
    Short { seq: u64, size: u64 },
    #[error("the end was cut off: no checkpoint follows the first {entries} entries")]
    Unclosed { entries: u64 },
    #[error("line {line} comes after the closing checkpoint, which does not cover it")]
    Trailing { line: u64 },
    #[error("the checkpoint was not signed with this key")]
    Signature,
    #[error(
        "entries were rewritten or added together with their hashes: they do not add up to the signed root"
    )]
    Root,
    #[error(
        "history was rewritten: the first {size} entries are not those of the earlier checkpoint"
    )]
    Rewritten { size: u64 },
    #[error(
        "history was rolled back: the earlier checkpoint covers {earlier} entries and this export only {size}"
    )]
    RolledBack { earlier: u64, size: u64 },
    #[error("this export is filtered, so it cannot be compared with an earlier checkpoint")]
    Filtered,
    #[error("the proof's entry is not in the signed ledger")]
    Proof,
    #[error("the receipt was changed: it is not the one that the ledger recorded")]
    Receipt,
}

#[derive(Debug)]
pub struct Verified {
    pub entries: u64,
    pub checkpoint: Checkpoint,
}

pub struct Verifier<'a> {
    key: &'a PublicKey,
    earlier: Option<Checkpoint>,
    tree: Frontier,
    lines: u64,
    /// Held back, because only the closing line says whether entries were filtered out on purpose.
    first_misplaced: Option<Tampering>,
    rewritten: bool,
    closing: Option<Checkpoint>,
}

impl<'a> Verifier<'a> {
    pub fn new(key: &'a PublicKey, earlier: Option<Checkpoint>) -> Self {
        Self {
            key,
            earlier,
            tree: Frontier::default(),
            lines: 0,
            first_misplaced: None,
            rewritten: false,
            closing: None,
        }
    }

    /// The signed note in an export's closing line.
    pub fn closing_note(line: &str) -> Option<String> {
        match Line::parse(trim(line))? {
            Line::Closing { checkpoint } => Some(checkpoint),
            Line::Entry { .. } => None,
        }
    }

    /// Returns the entry's text, if the line holds one. It is proven only once `finish` passes.
    pub fn feed(&mut self, line: &str) -> Result<Option<String>, Tampering> {
        self.read(trim(line)).map_err(|fault| self.first_misplaced.take().unwrap_or(fault))
    }

    fn read(&mut self, text: &str) -> Result<Option<String>, Tampering> {
        self.lines += 1;
        let (expected, line) = (self.tree.size(), self.lines);
        if text.is_empty() {
            return Ok(None);
        }
        if self.closing.is_some() {
            return Err(Tampering::Trailing { line });
        }
        match Line::parse(text).ok_or(Tampering::Unreadable { seq: expected, line })? {
            Line::Closing { checkpoint } => {
                self.closing = Some(self.key.open(&checkpoint)?);
                Ok(None)
            }
            Line::Entry { seq, text, leaf } => {
                if record_hash(text.as_bytes()) != leaf {
                    return Err(Tampering::Changed { seq: expected, line });
                }
                if seq != expected {
                    self.first_misplaced.get_or_insert(Tampering::Misplaced {
                        seq: expected,
                        line,
                        found: seq,
                    });
                }
                self.tree.push(leaf);
                if let Some(earlier) =
                    self.earlier.as_ref().filter(|earlier| earlier.size == self.tree.size())
                {
                    self.rewritten = earlier.root != self.tree.root();
                }
                Ok(Some(text))
            }
        }
    }

    pub fn finish(self) -> Result<Verified, Tampering> {
        let entries = self.tree.size();
        let Some(checkpoint) = self.closing else {
            return Err(self.first_misplaced.unwrap_or(Tampering::Unclosed { entries }));
        };
        let size = checkpoint.size;
        let fault = match (&checkpoint.excerpt, &self.earlier) {
            (Some(_), Some(_)) => Tampering::Filtered,
            (Some(excerpt), None) if excerpt.root != self.tree.root().to_string() => {
                Tampering::Root
            }
            (Some(_), None) => return Ok(Verified { entries, checkpoint }),
            _ if let Some(misplaced) = self.first_misplaced => misplaced,
            _ if entries < size => Tampering::Short { seq: entries, size },
            _ if checkpoint.root != self.tree.root() => Tampering::Root,
            (_, Some(earlier)) if earlier.size > size => {
                Tampering::RolledBack { earlier: earlier.size, size }
            }
            (_, Some(earlier)) if self.rewritten => Tampering::Rewritten { size: earlier.size },
            _ => return Ok(Verified { entries, checkpoint }),
        };
        Err(fault)
    }
}

/// Editors and Windows shells add a byte-order mark and carriage returns.
fn trim(line: &str) -> &str {
    line.trim_start_matches(BOM).trim()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ledger::{SigningKey, closing_line, entry_line};
    use crate::time::Timestamp;

    fn line(seq: u64, word: &str) -> String {
        let entry = format!(r#"{{"seq":{seq},"word":"{word}"}}"#);
        entry_line(&entry, &record_hash(entry.as_bytes()))
    }

    fn export(key: &SigningKey, size: u64, word: &str) -> (Vec<String>, Checkpoint) {
        let mut lines: Vec<_> = (0..size).map(|seq| line(seq, word)).collect();
        let mut tree = Frontier::default();
        for line in &lines {
            let Some(Line::Entry { leaf, .. }) = Line::parse(line) else { panic!("{line}") };
            tree.push(leaf);
        }
        let checkpoint =
            Checkpoint { size, root: tree.root(), signed_at: Timestamp::now(), excerpt: None };
        lines.push(closing_line(key.sign(checkpoint.clone()).unwrap()));
        (lines, checkpoint)
    }

    fn verify(
        key: &SigningKey,
        lines: &[String],
        earlier: Option<Checkpoint>,
    ) -> Result<u64, Tampering> {
        let mut verifier = Verifier::new(key.public(), earlier);
        lines.iter().try_for_each(|line| verifier.feed(line).map(drop))?;
        verifier.finish().map(|verified| verified.entries)
    }

    fn key() -> SigningKey {
        SigningKey::parse(&SigningKey::generate()).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn names_the_first_entry_that_was_touched((size, seq) in (2..40_u64).prop_flat_map(|size| (Just(size), 0..size - 1))) {
            let key = key();
            let (intact, _) = export(&key, size, "true");
            let after = |edit: &dyn Fn(&mut Vec<String>, usize)| {
                let mut lines = intact.clone();
                edit(&mut lines, seq as usize);
                verify(&key, &lines, None)
            };
            let (line_number, found) = (seq + 1, seq + 1);
            let misplaced = || Err(Tampering::Misplaced { seq, line: line_number, found });

            prop_assert_eq!(after(&|_, _| {}), Ok(size));
            prop_assert_eq!(
                after(&|lines, at| lines[at] = lines[at].replace("true", "false")),
                Err(Tampering::Changed { seq, line: line_number })
            );
            prop_assert_eq!(after(&|lines, at| drop(lines.remove(at))), misplaced());
            prop_assert_eq!(after(&|lines, at| lines.swap(at, at + 1)), misplaced());
            prop_assert_eq!(after(&|lines, at| lines.truncate(at)), Err(Tampering::Unclosed { entries: seq }));
            prop_assert_eq!(
                after(&|lines, at| drop(lines.drain(at..size as usize))),
                Err(Tampering::Short { seq, size })
            );
            prop_assert_eq!(after(&|lines, at| lines[at] = line(seq, "false")), Err(Tampering::Root));
            prop_assert_eq!(after(&|lines, _| lines.push(line(size, "true"))), Err(Tampering::Trailing { line: size + 2 }));
        }
    }

    #[test]
    fn an_earlier_checkpoint_exposes_a_history_that_the_key_holder_changed() {
        let key = key();
        let earlier = || Some(export(&key, 5, "true").1);
        assert_eq!(verify(&key, &export(&key, 9, "true").0, earlier()), Ok(9));
        assert_eq!(
            verify(&key, &export(&key, 9, "false").0, earlier()),
            Err(Tampering::Rewritten { size: 5 })
        );
        assert_eq!(
            verify(&key, &export(&key, 4, "true").0, earlier()),
            Err(Tampering::RolledBack { earlier: 5, size: 4 })
        );
    }

    #[test]
    fn another_key_does_not_verify() {
        assert_eq!(verify(&key(), &export(&key(), 3, "true").0, None), Err(Tampering::Signature));
    }
}
