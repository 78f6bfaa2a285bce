//! A real terminal, with a process on its other side.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use regex::Regex;
use rustix::io::ioctl_fionbio;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::{Process, wait_for};

pub struct Terminal {
    pub keys: File,
    /// What has not been expected yet.
    screen: String,
    pub process: Process,
}

impl Terminal {
    /// `start` can ask for the other side once for each stream.
    pub fn open(start: impl FnOnce(&dyn Fn() -> OwnedFd) -> Process) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keys = File::from(openpt(flags).unwrap());
        unlockpt(&keys).unwrap();
        ioctl_fionbio(&keys, true).unwrap();
        let process = start(&|| ioctl_tiocgptpeer(&keys, flags).unwrap());
        Self { keys, screen: String::new(), process }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn shows(&mut self, words: &str) -> &mut Self {
        self.shows_like(&regex::escape(words))
    }

    #[track_caller]
    pub fn shows_like(&mut self, pattern: &str) -> &mut Self {
        let pattern = Regex::new(pattern).unwrap();
        let end = wait_for(&format!("the terminal shows `{pattern}`"), || {
            let known = self.screen.len();
            let _ = self.keys.read_to_string(&mut self.screen);
            eprint!("{}", &self.screen[known..]);
            pattern.find(&self.screen).map(|found| found.end())
        });
        self.screen.drain(..end);
        self
    }
}
