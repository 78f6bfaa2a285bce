//! The sandbox's processes, as its own /proc lists them.

use std::fs;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::Pid;

use super::filter::{Rule, Test, hold};
use super::held::{Answer, Held, Outcome};

pub fn rules() -> [Rule; 1] {
    [hold(libc::SYS_prlimit64, &[Test::is_not(0, 0)])]
}

/// A process may read any limits but set only its own, so that none can lower init's.
pub fn resource_limits(held: &Held) -> Outcome {
    let [target, _, new_limits, ..] = held.arguments;
    let is_own = [held.thread, held.process()?].iter().any(|id| id.as_raw_pid() == target as i32);
    if is_own || new_limits == 0 { Ok(Answer::Proceed) } else { Err(Errno::PERM) }
}

/// All but init.
pub fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    ids.filter(|id| !id.is_init())
}

/// A file of `Name: value` lines. It is empty if the process is gone.
pub struct Status(String);

impl Status {
    pub fn of(process: Pid) -> Self {
        Self::read(process, "status")
    }

    pub fn read(process: Pid, file: &str) -> Self {
        let bytes = fs::read(format!("/proc/{}/{file}", process.as_raw_pid())).unwrap_or_default();
        Self(String::from_utf8_lossy_owned(bytes))
    }

    fn field(&self, name: &str) -> Option<&str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value?.split_whitespace().next()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    pub fn umask(&self) -> Mode {
        let mask = self.field("Umask").and_then(|mask| u32::from_str_radix(mask, 8).ok());
        Mode::from(mask.unwrap_or(0o077))
    }

    /// `None` for the process group that the run shares with its caller, which has no ID in here.
    pub fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.number("NSpgid")?.try_into().ok()?)
    }

    pub fn is_in_callers_session(&self) -> bool {
        self.number("NSsid").is_none_or(|session| session == 0)
    }
}
