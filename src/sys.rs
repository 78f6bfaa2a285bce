//! The system calls that no library of ours wraps. All of the package's `unsafe` is here.
#![expect(unsafe_code, reason = "each block is one call whose arguments are checked by type")]

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, mem, ptr};

use libc::{c_long, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

fn checked(result: impl Into<c_long>) -> Result<c_long, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

fn raw(fd: impl AsFd) -> RawFd {
    fd.as_fd().as_raw_fd()
}

/// Zero without Landlock.
pub fn landlock_version() -> u32 {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, ASK_VERSION)
    };
    version.try_into().unwrap_or(0)
}

/// Keeps every descriptor but the standard three from the programs that this process starts.
pub fn hide_inherited_descriptors() -> Result<(), Errno> {
    // SAFETY: this flag closes nothing now, so no owner loses its descriptor.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Adds restrictions to a mount, and with `recursive` to those below it. It also stops following
/// the host, whose later mounts would come without them.
pub fn restrict_mount(
    mount: impl AsFd,
    flags: MountAttrFlags,
    recursive: bool,
) -> Result<(), Errno> {
    // The kernel's `mount_attr`: flags to set, flags to clear, propagation, user namespace.
    let change = [u64::from(flags.bits()), 0, libc::MS_PRIVATE, 0];
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (path, size) = (c"".as_ptr(), size_of_val(&change));
    // SAFETY: both pointers are valid for the call, and `size` is that of `change`.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, raw(&mount), path, at, &change, size) })
        .map(drop)
}

fn signal_set(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and `sigaddset` refuses a number that is no signal.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = signal_set([]);
    // SAFETY: both sets are valid for the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut previous) };
    previous
}

/// A process that `spawn` starts keeps them blocked.
pub fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let previous = set_signal_mask(&signal_set(1..=libc::SIGRTMAX()));
    let result = spawn();
    set_signal_mask(&previous);
    result
}

/// Whether a blocked signal has come since the last call.
pub fn take_pending(signal: Signal) -> bool {
    let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the set and the time are valid for the call, which writes nothing.
    unsafe { libc::sigtimedwait(&signal_set([signal.as_raw()]), ptr::null_mut(), &at_once) > 0 }
}

pub fn is_pending(signal: Signal) -> bool {
    let mut pending = signal_set([]);
    // SAFETY: the set is valid for both calls.
    unsafe {
        libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal.as_raw()) == 1
    }
}

/// A parent that ignores `SIGCHLD` passes that on. No child's status could then be had, and
/// bubblewrap before 0.11.1 would wait for ever.
pub fn expect_children() {
    // SAFETY: the default action is always valid.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Blocks every signal. The descriptor is readable while `SIGCHLD` is pending.
pub fn watch_children() -> Result<OwnedFd, Errno> {
    set_signal_mask(&signal_set(1..=libc::SIGRTMAX()));
    // SAFETY: the set is valid for the call, and nothing else owns the new descriptor.
    unsafe {
        let fd = checked(libc::signalfd(-1, &signal_set([libc::SIGCHLD]), libc::SFD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd as RawFd))
    }
}

pub fn await_reads(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Gives up the controlling terminal, but not the process group.
pub fn leave_terminal(terminal: OwnedFd) -> Result<(), Errno> {
    // SAFETY: the request takes no argument.
    checked(unsafe { libc::ioctl(raw(&terminal), libc::TIOCNOTTY) }).map(drop)
}

/// glibc would keep it for as long as the process lives.
pub fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// glibc would give each thread a heap of its own, and so each of SQLite's readers would hold as
/// much as the largest listing takes. Call it before any thread starts.
pub fn share_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2)
    };
}

pub fn ignore(signal: Signal) {
    // SAFETY: no handler is involved.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
}

/// Stops this process as `signal` would with no handler, and returns when it is continued.
pub fn stop_by(signal: i32) {
    // SAFETY: all zeroes is a `sigaction` for the default action, and the handler that is put
    // back is the one that was there.
    unsafe {
        let (default, mut handler): (libc::sigaction, libc::sigaction) =
            (mem::zeroed(), mem::zeroed());
        libc::sigaction(signal, &default, &mut handler);
        libc::raise(signal);
        libc::sigaction(signal, &handler, ptr::null_mut());
    }
}

/// Takes any number, real-time signals and zero included.
pub fn signal(process: Pid, number: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(process.as_raw_pid(), number) };
}

/// From init, this reaches every other process of the sandbox at one stroke.
pub fn signal_all(signal: Signal) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(-1, signal.as_raw()) };
}

/// Unblocks signals and limits processes for what `command` starts, and not for this process.
pub fn before_exec(command: &mut Command, processes: Option<u64>) {
    let prepare = move || {
        set_signal_mask(&signal_set([]));
        let allowed = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let Some(most) = processes.filter(|&most| most < allowed) else { return Ok(()) };
        Ok(setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?)
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

pub struct Listener {
    pub fd: OwnedFd,
    /// Before Linux 5.19, a signal interrupts even a call that is being answered.
    pub calls_survive_signals: bool,
}

/// Filters the calling thread's system calls, and returns the listener for those that it holds.
pub fn install_filter(program: &[sock_filter]) -> Result<Listener, Errno> {
    let len = program.len().try_into().map_err(|_| Errno::INVAL)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel only reads the `len` instructions that `program` points to.
        checked(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
        })
    };
    let patient = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    let listener = patient.or_else(|_| install(0))?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let fd = unsafe { OwnedFd::from_raw_fd(listener as RawFd) };
    const WAKE_ON_THIS_CORE: libc::c_ulong = 1;
    // SAFETY: the argument is a number. Kernels before 6.6 refuse it, and are only slower.
    unsafe { libc::ioctl(raw(&fd), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, WAKE_ON_THIS_CORE) };
    Ok(Listener { fd, calls_survive_signals: patient.is_ok() })
}

pub fn receive_call(listener: impl AsFd) -> Result<seccomp_notif, Errno> {
    // SAFETY: the struct is plain numbers, and the request's number carries its size.
    unsafe {
        let mut call: seccomp_notif = mem::zeroed();
        checked(libc::ioctl(raw(&listener), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call))?;
        Ok(call)
    }
}

/// Fails once the caller has stopped waiting.
pub fn check_call(listener: impl AsFd, id: u64) -> Result<(), Errno> {
    // SAFETY: the request reads exactly this number.
    checked(unsafe { libc::ioctl(raw(&listener), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &id) })
        .map(drop)
}

pub fn answer_call(listener: impl AsFd, answer: &seccomp_notif_resp) -> Result<(), Errno> {
    // SAFETY: the request reads exactly this struct.
    checked(unsafe { libc::ioctl(raw(&listener), libc::SECCOMP_IOCTL_NOTIF_SEND, answer) })
        .map(drop)
}

/// Copies `file` into the process that waits in call `id`, and returns its number there.
pub fn give_descriptor(
    listener: impl AsFd,
    id: u64,
    file: impl AsFd,
    close_on_exec: bool,
) -> Result<c_long, Errno> {
    let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
    let gift =
        seccomp_notif_addfd { id, flags: 0, srcfd: raw(&file) as u32, newfd: 0, newfd_flags };
    // SAFETY: the request reads exactly this struct.
    checked(unsafe { libc::ioctl(raw(&listener), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift) })
}

/// Reads as much as is mapped at `address` in another process.
pub fn read_memory(thread: Pid, address: u64, buffer: &mut [u8]) -> Result<usize, Errno> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: in this process only `buffer` is written.
    let read = unsafe { libc::process_vm_readv(thread.as_raw_pid(), &local, 1, &remote, 1, 0) };
    checked(read as c_long).map(|read| read as usize)
}

pub fn write_memory(thread: Pid, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: in this process `bytes` is only read, and a held thread is never one of init's own.
    let written = unsafe { libc::process_vm_writev(thread.as_raw_pid(), &local, 1, &remote, 1, 0) };
    checked(written as c_long).map(drop)
}

/// Connects to a `sockaddr` of any family, given as its bytes.
pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<(), Errno> {
    let len = address.len() as libc::socklen_t;
    // SAFETY: the kernel copies `len` bytes, and checks them itself.
    checked(unsafe { libc::connect(raw(&socket), address.as_ptr().cast(), len) }).map(drop)
}
