//! The seccomp filter: which system calls are refused, and which are held for init.

use libc::{c_long, sock_filter};
use rustix::io::Errno;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// x32 programs share x86-64's mark, and add this to each call's number.
const X32: u32 = 0x4000_0000;

pub const SYS_FCHMODAT2: c_long = 452;
const IOPRIO_WHO_PGRP: u32 = 2;

/// Parts of the kernel that no namespace divides, that act past this filter, or that only serve
/// attacks on the kernel here. Programs take their absence in stride.
const ABSENT: [c_long; 12] = [
    libc::SYS_add_key,
    libc::SYS_bpf,
    // Its flags are in memory, where a filter cannot look.
    libc::SYS_clone3,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Compares some of the low 32 bits of an argument, which are all that the kernel reads of an int.
#[derive(Clone, Copy)]
pub struct Test {
    argument: u32,
    mask: u32,
    value: u32,
    equal: bool,
}

impl Test {
    pub fn is(argument: u32, value: u32) -> Self {
        Self { argument, mask: u32::MAX, value, equal: true }
    }

    pub fn is_not(argument: u32, value: u32) -> Self {
        Self { equal: false, ..Self::is(argument, value) }
    }

    pub fn has_any(argument: u32, bits: u32) -> Self {
        Self::is_not(argument, 0).under(bits)
    }

    pub fn under(self, mask: u32) -> Self {
        Self { mask, ..self }
    }
}

/// Applies to a call that passes all of the tests. The first rule that applies decides.
pub struct Rule {
    call: c_long,
    tests: Vec<Test>,
    action: u32,
}

pub fn hold(call: c_long, tests: &[Test]) -> Rule {
    Rule { call, tests: tests.to_vec(), action: libc::SECCOMP_RET_USER_NOTIF }
}

pub fn refuse(call: c_long, tests: &[Test], error: Errno) -> Rule {
    Rule { action: failure(error), ..hold(call, tests) }
}

fn failure(error: Errno) -> u32 {
    libc::SECCOMP_RET_ERRNO | error.raw_os_error() as u32
}

fn always_refused() -> impl Iterator<Item = Rule> {
    let new_user = Test::has_any(0, libc::CLONE_NEWUSER as u32);
    let set_uid = |mode| Test::has_any(mode, libc::S_ISUID);
    let set_id = |mode| Test::has_any(mode, libc::S_ISUID | libc::S_ISGID);
    // `O_TMPFILE` includes the bit with which any folder is opened.
    let creating = libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY);
    let creates = |flags| Test::has_any(flags, creating as u32);
    let forbidden: &[(c_long, &[Test])] = &[
        // A new user namespace would bring new capabilities.
        (libc::SYS_clone, &[new_user]),
        (libc::SYS_unshare, &[new_user]),
        // These type into the caller's terminal, or change what its keys do.
        (libc::SYS_ioctl, &[Test::is(1, libc::TIOCSTI as u32)]),
        (libc::SYS_ioctl, &[Test::is(1, libc::TIOCLINUX as u32)]),
        (libc::SYS_ioctl, &[Test::is(1, libc::TIOCSETD as u32)]),
        (libc::SYS_ioctl, &[Test::is(1, u32::from(b'K') << 8).under(!0xff)]),
        (libc::SYS_ioctl, &[Test::is(1, u32::from(b'V') << 8).under(!0xff)]),
        // These would reach the caller's process group.
        (libc::SYS_setpriority, &[Test::is(0, libc::PRIO_PGRP as _)]),
        (libc::SYS_ioprio_set, &[Test::is(0, IOPRIO_WHO_PGRP)]),
        // A set-ID file would lend the caller's rights to other users of the host. Init judges a
        // change to set-group-ID, which folders need.
        (libc::SYS_fchmod, &[set_uid(1)]),
        (libc::SYS_fchmodat, &[set_uid(2)]),
        (SYS_FCHMODAT2, &[set_uid(2)]),
        (libc::SYS_mknodat, &[set_id(2)]),
        (libc::SYS_openat, &[creates(2), set_id(3)]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_chmod, &[set_uid(1)]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, &[set_id(1)]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_mknod, &[set_id(1)]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, &[creates(1), set_id(2)]),
    ];
    let mut rules: Vec<_> =
        forbidden.iter().map(|(call, tests)| refuse(*call, tests, Errno::PERM)).collect();
    // Its flags and mode are in memory too.
    rules.push(refuse(libc::SYS_openat2, &[], Errno::NOSYS));
    // Some other families, such as vsock, pass through a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let unusual = families.map(|family| Test::is_not(0, family as u32));
    rules.extend(
        [libc::SYS_socket, libc::SYS_socketpair]
            .map(|call| refuse(call, &unusual, Errno::AFNOSUPPORT)),
    );
    rules.into_iter().chain(ABSENT.map(|call| refuse(call, &[], Errno::NOSYS)))
}

/// Classic BPF over `seccomp_data`: the call's number, the architecture, then 64-bit arguments.
pub fn compile(rules: impl IntoIterator<Item = Rule>) -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let equals = |value, yes, no| step(libc::BPF_JMP | libc::BPF_JEQ, value, yes, no);
    let decide = |action| step(libc::BPF_RET, action, 0, 0);

    let mut program = vec![
        load(4),
        equals(ARCHITECTURE, 1, 0),
        decide(libc::SECCOMP_RET_KILL_PROCESS),
        load(0),
        step(libc::BPF_JMP | libc::BPF_JGE, X32, 0, 1),
        decide(failure(Errno::NOSYS)),
    ];
    for Rule { call, tests, action } in always_refused().chain(rules) {
        let mut left = 3 * tests.len() as u8;
        // Tests overwrite the call's number, so a rule that has any ends by loading it again.
        let reload = (!tests.is_empty()).then(|| load(0));
        program.push(equals(call as u32, 0, left + 1 + u8::from(reload.is_some())));
        for Test { argument, mask, value, equal } in tests {
            left -= 3;
            let (yes, no) = if equal { (0, left + 1) } else { (left + 1, 0) };
            let and = step(libc::BPF_ALU | libc::BPF_AND, mask, 0, 0);
            program.extend([load(16 + 8 * argument), and, equals(value, yes, no)]);
        }
        program.push(decide(action));
        program.extend(reload);
    }
    program.push(decide(libc::SECCOMP_RET_ALLOW));
    program
}
