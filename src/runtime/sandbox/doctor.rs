//! Trying each layer of the sandbox.

use std::fs;

use super::{Empty, Error, boot, bwrap, sys};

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

fn seccomp() -> Result<String, Error> {
    let actions = fs::read_to_string("/proc/sys/kernel/seccomp/actions_avail").unwrap_or_default();
    if !actions.contains("user_notif") {
        return Err(Error::new(
            "the kernel has no seccomp filters with user notification",
            "use Linux 5.15 or later, built with CONFIG_SECCOMP_FILTER",
        ));
    }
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
