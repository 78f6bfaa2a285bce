//! Memory for the files that a snapshot keeps.
//!
//! To fault in a large package page by page takes as long as to hash it. So files share boards,
//! and all but the first, which holds most skills whole, are large enough for huge pages.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use memmap2::MmapMut;

use super::{PackagePath, SnapshotFile};

const FIRST_BYTES: usize = 256 << 10;
const LATER_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Shelf(Vec<Board>);

struct Board {
    memory: MmapMut,
    files: Vec<(PackagePath, Range<usize>)>,
}

impl Shelf {
    pub fn room_for(&mut self, path: &PackagePath, size: usize) -> io::Result<&mut [u8]> {
        let board = match self.0.pop_if(|last| last.used() + size <= last.memory.len()) {
            Some(last) => last,
            None if self.0.is_empty() && size <= FIRST_BYTES => Board::new(FIRST_BYTES)?,
            None => Board::new(size.max(LATER_BYTES))?,
        };
        let board = self.0.push_mut(board);
        let place = board.used()..board.used() + size;
        board.files.push((path.clone(), place.clone()));
        Ok(board.memory.get_mut(place).unwrap_or_default())
    }

    pub fn into_files(self) -> impl Iterator<Item = SnapshotFile> {
        self.0.into_iter().flat_map(|Board { memory, files }| {
            let memory = Bytes::from_owner(memory);
            let file = move |(path, place)| SnapshotFile { path, bytes: memory.slice(place) };
            files.into_iter().map(file)
        })
    }
}

impl Board {
    fn new(size: usize) -> io::Result<Self> {
        let memory = MmapMut::map_anon(size)?;
        // A kernel that has no huge pages is only slower.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self { memory, files: Vec::new() })
    }

    fn used(&self) -> usize {
        self.files.last().map_or(0, |(_, place)| place.end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_file_comes_back_as_it_was_put(sizes in prop::collection::vec(
            select(vec![0, 1, FIRST_BYTES - 1, FIRST_BYTES, LATER_BYTES / 2, LATER_BYTES + 1]),
            0..8,
        )) {
            let mut shelf = Shelf::default();
            for (mark, &size) in (1u8..).zip(&sizes) {
                shelf.room_for(&mark.to_string().parse().unwrap(), size).unwrap().fill(mark);
            }
            let files: Vec<_> = shelf.into_files().collect();
            prop_assert_eq!(files.len(), sizes.len());
            for ((mark, size), file) in (1u8..).zip(sizes).zip(files) {
                prop_assert!(file.path.as_str() == mark.to_string() && file.bytes == vec![mark; size]);
            }
        }
    }
}
