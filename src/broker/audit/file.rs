//! Reading an audit file on from a bookmark, across rotations.
//!
//! A file is known by its first line, which renaming and copying both keep.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::str::FromStr;
use std::time::SystemTime;

use crate::manifest::Digest;
use crate::vault::audit::stand_in;

pub const MAX_LINE_BYTES: u64 = 4 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// Enough of a first line to hold its request's ID.
const HEAD_BYTES: u64 = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Bookmark {
    head: Digest,
    offset: u64,
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.head, self.offset)
    }
}

impl FromStr for Bookmark {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (head, offset) = text.split_once(':').ok_or(())?;
        Ok(Self { head: head.parse().map_err(drop)?, offset: offset.parse().map_err(drop)? })
    }
}

pub struct Chunk {
    /// Whole lines only.
    pub lines: Vec<u8>,
    pub bookmark: Bookmark,
    pub has_more: bool,
    /// The bookmark's file is gone, so lines before these may be lost.
    pub lost_its_place: bool,
}

struct Generation {
    reader: BufReader<File>,
    head: Digest,
    modified: SystemTime,
}

/// `None` if there is nothing new.
pub fn next_chunk(path: &Path, from: Option<Bookmark>) -> io::Result<Option<Chunk>> {
    let mut current = match Generation::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => opened?,
    };
    let Some(from) = from else {
        return current.map_or(Ok(None), |mut current| current.read(0, false));
    };
    if let Some(current) = current.as_mut().filter(|current| current.head == from.head) {
        return current.read(from.offset, false);
    }
    // The newer files were opened first: Vault has finished with an old one before it starts another.
    let mut generations = rotated(path)?.into_iter().chain(current);
    match generations.by_ref().find(|generation| generation.head == from.head) {
        Some(mut ours) => match ours.read(from.offset, false)? {
            Some(chunk) => Ok(Some(Chunk { has_more: true, ..chunk })),
            None => {
                generations.next().map_or(Ok(None), |mut next| next.read(0, false).map(with_more))
            }
        },
        None => match Generation::open(path) {
            Ok(Some(mut current)) => current.read(0, true),
            _ => Ok(None),
        },
    }
}

fn with_more(chunk: Option<Chunk>) -> Option<Chunk> {
    chunk.map(|chunk| Chunk { has_more: true, ..chunk })
}

/// The files beside it that are named after it, such as `audit.log.1` and `audit-0131.log`, oldest
/// first. Compressed ones are left out.
fn rotated(path: &Path) -> io::Result<Vec<Generation>> {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    let mut generations = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(Path::new(".")))? {
        let entry = entry?;
        let is_named_so = entry.file_name().as_encoded_bytes().starts_with(stem);
        if is_named_so && entry.path() != path && entry.file_type()?.is_file() {
            generations.extend(Generation::open(&entry.path()).ok().flatten());
        }
    }
    generations.sort_by_key(|generation| generation.modified);
    Ok(generations)
}

impl Generation {
    /// `None` unless it begins with a whole line that could be an audit line.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let (modified, mut reader, mut head) =
            (file.metadata()?.modified()?, BufReader::new(file), Vec::new());
        let length = reader.by_ref().take(HEAD_BYTES).read_until(b'\n', &mut head)?;
        let is_whole = head.ends_with(b"\n") || length as u64 == HEAD_BYTES;
        let is_text =
            !head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        Ok((is_whole && is_text).then(|| Self { reader, head: Digest::of(&head), modified }))
    }

    fn read(&mut self, start: u64, lost_its_place: bool) -> io::Result<Option<Chunk>> {
        if self.reader.get_ref().metadata()?.len() < start {
            return self.read(0, true);
        }
        self.reader.seek(SeekFrom::Start(start))?;
        let (mut lines, mut offset) = (Vec::new(), start);
        while lines.len() < CHUNK_BYTES {
            let kept = lines.len();
            let mut length =
                self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut lines)? as u64;
            if length == 0 || !lines.ends_with(b"\n") {
                let start = lines.split_off(kept);
                // Vault is still writing it.
                if length < MAX_LINE_BYTES {
                    break;
                }
                lines.extend(stand_in(&start));
                length += self.reader.skip_until(b'\n')? as u64;
            }
            offset += length;
        }
        let (bookmark, has_more) =
            (Bookmark { head: self.head.clone(), offset }, lines.len() >= CHUNK_BYTES);
        Ok((offset > start).then_some(Chunk { lines, bookmark, has_more, lost_its_place }))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    struct Follower {
        folder: tempfile::TempDir,
        bookmark: Option<Bookmark>,
    }

    impl Follower {
        fn new() -> Self {
            Self { folder: tempfile::tempdir().unwrap(), bookmark: None }
        }

        fn append(&self, name: &str, text: &str, age: u64) {
            let mut file = File::options()
                .create(true)
                .append(true)
                .open(self.folder.path().join(name))
                .unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file.set_modified(SystemTime::now() - std::time::Duration::from_secs(age)).unwrap();
        }

        fn rename(&self, from: &str, to: &str) {
            fs::rename(self.folder.path().join(from), self.folder.path().join(to)).unwrap();
        }

        /// All that is new, with `!` where lines may be lost.
        fn read(&mut self) -> String {
            let mut text = String::new();
            while let Some(chunk) =
                next_chunk(&self.folder.path().join("audit.log"), self.bookmark.clone()).unwrap()
            {
                text += if chunk.lost_its_place { "!" } else { "" };
                text += std::str::from_utf8(&chunk.lines).unwrap();
                self.bookmark = Some(chunk.bookmark.to_string().parse().unwrap());
            }
            text
        }
    }

    #[test]
    fn waits_for_the_end_of_a_line_and_passes_over_a_huge_one() {
        let mut log = Follower::new();
        assert_eq!(log.read(), "");
        log.append("audit.log", "a\nb", 0);
        assert_eq!(log.read(), "a\n");
        log.append("audit.log", &format!("c\n{}\nd\n", "x".repeat(MAX_LINE_BYTES as usize + 9)), 0);
        assert_eq!(log.read(), "bc\nd\n");
    }

    #[test]
    fn reads_each_line_once_across_several_rotations() {
        let mut log = Follower::new();
        log.append("audit.log.3", "older\n", 30);
        log.append("audit.log", "a\n", 20);
        assert_eq!(log.read(), "a\n");
        log.rename("audit.log", "audit.log.2");
        log.append("audit.log", "", 0);
        log.append("audit.log.2", "b\n", 20);
        assert_eq!(log.read(), "b\n");
        log.append("audit.log.2", "c\n", 20);
        log.append("audit.log.1", "d\n", 10);
        log.append("audit.log", "e\n", 0);
        assert_eq!(log.read(), "c\nd\ne\n");
    }

    #[test]
    fn says_so_when_its_file_has_gone_or_shrunk() {
        let mut log = Follower::new();
        log.append("audit.log", "a\nb\n", 0);
        assert_eq!(log.read(), "a\nb\n");
        fs::write(log.folder.path().join("audit.log"), "a\n").unwrap();
        assert_eq!(log.read(), "!a\n");
        fs::write(log.folder.path().join("audit.log"), "c\n").unwrap();
        assert_eq!(log.read(), "!c\n");
    }
}
