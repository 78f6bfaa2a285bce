//! Trying each layer of the sandbox.

use std::{fs, thread};

use libc::{BPF_RET, SECCOMP_RET_ALLOW, sock_filter};
use rustix::io::Errno;
use rustix::thread::set_no_new_privs;

use super::{During, Empty, Error, boot, bwrap};
use crate::sys;

pub struct Check {
    pub name: &'static str,
    pub outcome: Result<String, Error>,
}

/// Tries each layer of the sandbox on this machine. Blocks for a few milliseconds.
pub fn diagnose() -> Vec<Check> {
    let bubblewrap = bwrap::locate().map(|path| path.display().to_string());
    let namespaces = boot().and_then(Empty::check);
    let outcomes = [
        ("bubblewrap", bubblewrap),
        ("user namespaces", namespaces.map(|()| "a sandbox starts".to_owned())),
        ("Landlock", landlock()),
        ("seccomp", seccomp()),
    ];
    outcomes.into_iter().map(|(name, outcome)| Check { name, outcome }).collect()
}

fn landlock() -> Result<String, Error> {
    match sys::landlock_version() {
        0 => Err(no_landlock("every manifest with `shell: false`")),
        version => Ok(format!("ABI {version}")),
    }
}

pub fn no_landlock(needed_for: &str) -> Error {
    Error::new(
        format!("Landlock is not available, and it is needed for {needed_for}"),
        "add `landlock` to the kernel's `lsm=` boot option, or allow its system calls in the \
         container's seccomp profile",
    )
}

pub fn no_seccomp(error: Errno) -> Error {
    let (why, fix) = match error {
        Errno::BUSY => (
            "another program already answers this process's system calls".to_owned(),
            "start skillkey outside that program; under WSL, set `networkingMode=nat`",
        ),
        _ => (error.to_string(), "use Linux 5.15 or later, built with CONFIG_SECCOMP_FILTER"),
    };
    Error::new(format!("cannot install a seccomp filter: {why}"), fix)
}

fn seccomp() -> Result<String, Error> {
    // A filter ends with its thread.
    let trial = thread::spawn(|| {
        let allow_all = sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: SECCOMP_RET_ALLOW };
        set_no_new_privs(true).and_then(|()| sys::install_filter(&[allow_all]))
    });
    trial.join().or(Err("it panicked")).during("try seccomp")?.map_err(no_seccomp)?;
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .is_ok_and(|scope| scope.trim() == "3")
    {
        return Err(Error::new(
            "kernel.yama.ptrace_scope is 3, so the sandbox cannot read the calls that it checks",
            "set it to 2, which still keeps ordinary users from tracing, and restart the machine",
        ));
    }
    Ok("filters with user notification".to_owned())
}
