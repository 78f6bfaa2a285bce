//! The lines of an export. An entry's line is its exact hashed text with one last member added,
//! its leaf hash, so that a verifier can name the entry that was changed.

use serde::{Deserialize, Serialize};
use tlog_tiles::Hash;

const HASH_MEMBER: &str = r#","hash":""#;

pub fn entry_line(entry: &str, leaf: &Hash) -> String {
    format!("{}{HASH_MEMBER}{leaf}\"}}", entry.trim_suffix('}'))
}

pub fn closing_line(checkpoint: String) -> String {
    serde_json::json!(Closing { checkpoint }).to_string()
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Closing {
    checkpoint: String,
}

pub(super) enum Line {
    Entry { seq: u64, text: String, leaf: Hash },
    Closing { checkpoint: String },
}

impl Line {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let entry = || {
            let (members, leaf) = line.strip_suffix("\"}")?.rsplit_once(HASH_MEMBER)?;
            let (seq, _) = members.strip_prefix(r#"{"seq":"#)?.split_once(',')?;
            let (seq, leaf) = (seq.parse().ok()?, Hash::parse_hash(leaf).ok()?);
            Some(Self::Entry { seq, text: format!("{members}}}"), leaf })
        };
        let closing = || {
            serde_json::from_str(line).map(|Closing { checkpoint }| Self::Closing { checkpoint })
        };
        entry().or_else(|| closing().ok())
    }
}
