//! Ending a run that passes a limit. An ordinary user has no cgroup to do it, so init measures.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{mem, thread};

use rustix::process::{Pid, Signal};

use super::processes::{self, Status};
use super::report;
use crate::runtime::sandbox::wire::Report;
use crate::runtime::sandbox::{Denial, DenialKind, During, Error, Limits};
use crate::sys;

const INTERVAL: Duration = Duration::from_millis(20);

/// Init's own two threads count against the kernel's limit on processes.
pub const OWN_THREADS: u64 = 2;

/// On a thread of its own, so that no held call can delay it.
pub fn watch(limits: Limits, in_memory: Vec<PathBuf>) -> Result<(), Error> {
    let Limits { timeout, max_memory, max_processes } = limits;
    let pause =
        if max_memory.is_some() || max_processes.is_some() { Some(INTERVAL) } else { timeout };
    let Some(pause) = pause else { return Ok(()) };
    let started = Instant::now();
    let watcher = move || {
        let mut passed_before = None;
        let (option, reason) = loop {
            thread::sleep(pause);
            if let Some(most) = timeout.filter(|&most| started.elapsed() >= most) {
                break ("--timeout", format!("the run took {}", humantime::format_duration(most)));
            }
            let all: Vec<_> = processes::all().map(|id| (id, Status::of(id))).collect();
            let threads: u64 = all.iter().filter_map(|(_, status)| status.number("Threads")).sum();
            if let Some(most) = max_processes.filter(|most| threads > most.get().into()) {
                break (
                    "--max-processes",
                    format!("the run had over {most} processes and threads"),
                );
            }
            // Processes are read one by one, so one reading can count shared pages twice.
            let passed = max_memory.filter(|&most| uses_more(most, &all, &in_memory));
            if let Some(most) = mem::replace(&mut passed_before, passed).and(passed) {
                break ("--max-memory", format!("the run used over {} KiB of memory", most >> 10));
            }
        };
        let target = option.to_owned();
        // Stopped first, so that the report comes before the exit and the run cannot delay it.
        sys::signal_all(Signal::STOP);
        report(&Report::Denied(Denial {
            kind: DenialKind::Limit,
            target,
            reason,
            allow_with: None,
        }));
        sys::signal_all(Signal::KILL);
    };
    thread::Builder::new().spawn(watcher).map(drop).during("watch the run's limits")
}

fn uses_more(most: u64, all: &[(Pid, Status)], in_memory: &[PathBuf]) -> bool {
    let folders = in_memory.iter().flat_map(rustix::fs::statvfs);
    let files: u64 = folders.map(|usage| (usage.f_blocks - usage.f_bfree) * usage.f_frsize).sum();
    let bytes = |status: &Status, fields: [&str; 3]| {
        fields.iter().map(|field| Some(status.number(field)? << 10)).sum::<Option<u64>>()
    };
    let whole = |status: &Status| bytes(status, ["RssAnon", "RssShmem", "VmSwap"]).unwrap_or(0);
    // Slower to read, but it counts a page that forked processes share only once.
    let share = |(id, _): &(Pid, Status)| {
        let shares = Status::read(*id, "smaps_rollup");
        bytes(&shares, ["Pss_Anon", "Pss_Shmem", "SwapPss"])
            .unwrap_or_else(|| whole(&Status::of(*id)))
    };
    files + all.iter().map(|(_, status)| whole(status)).sum::<u64>() > most
        && files + all.iter().map(share).sum::<u64>() > most
}
