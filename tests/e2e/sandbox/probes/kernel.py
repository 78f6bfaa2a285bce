"""Privileges, other processes, sockets and programs."""

import ctypes
import fcntl
import os
import platform
import resource
import signal
import socket
import subprocess
import sys
import termios
import threading
import time

from probe import call, libc, main, outcome, read, refused, write

CLONE_NEWUSER = 0x10000000
CALLS = {
    "x86_64": {"clone": 56, "keyctl": 250, "bpf": 321, "perf_event_open": 298},
    "aarch64": {"clone": 220, "keyctl": 219, "bpf": 280, "perf_event_open": 241},
}[platform.machine()] | {"io_uring_setup": 425, "clone3": 435, "openat2": 437}


def no_privileges(host_process):
    status = dict(line.split(":") for line in read("/proc/self/status").splitlines())
    for name in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]:
        assert int(status[name], 16) == 0, name
    assert int(status["NoNewPrivs"]) == 1

    assert outcome(call, libc.unshare, CLONE_NEWUSER) == "EPERM"
    assert outcome(call, libc.syscall, CALLS.pop("clone"), CLONE_NEWUSER, 0, 0, 0, 0) == "EPERM"
    for name, number in CALLS.items():
        assert outcome(call, libc.syscall, number, 0, 0, 0, 0, 0) == "ENOSYS", name
    refused(call, libc.mount, b"none", b"/tmp", b"tmpfs", 0, None)
    refused(call, libc.umount2, b"/usr", 2)
    assert outcome(socket.socket, socket.AF_VSOCK) == "EAFNOSUPPORT"
    refused(os.open, "/proc/sys/kernel/hostname", os.O_WRONLY)
    write("/tmp/program")
    refused(os.chmod, "/tmp/program", 0o4755)
    refused(os.open, "/tmp/another", os.O_CREAT, 0o4755)
    refused(os.open, "/tmp/another", os.O_CREAT, 0o2755)
    refused(os.open, "/tmp", os.O_TMPFILE | os.O_WRONLY, 0o2755)
    # With no file to create, the mode is whatever the register held.
    openat = {"x86_64": 257, "aarch64": 56}[platform.machine()]
    call(libc.syscall, openat, -100, b"/tmp", os.O_DIRECTORY, 0o2755)
    refused(os.mknod, "/tmp/another", 0o2755)
    refused(os.fchmod, os.open("/tmp/program", os.O_RDONLY), 0o2755)
    resource.prlimit(os.getpid(), resource.RLIMIT_CORE, (0, 0))
    assert resource.prlimit(os.getpid(), resource.RLIMIT_CORE) == (0, 0)

    assert {name for name in os.listdir("/proc") if name.isdigit()} == {"1", str(os.getpid())}
    assert outcome(os.kill, int(host_process), 0) == "ESRCH"
    assert outcome(os.setpriority, os.PRIO_PGRP, 0, os.nice(0)) == "EPERM"
    for part in ["mem", "environ", "fd/0", "root/etc/passwd"]:
        refused(read, f"/proc/1/{part}")
    refused(resource.prlimit, 1, resource.RLIMIT_NOFILE, (8, 8))
    for number in range(3, 20):
        # Init must not say through its own descriptors what exists on the host.
        through_init = f"/proc/1/fd/{number}/etc/shadow"
        assert outcome(unix().connect, through_init) in ["ENOENT", "ENOTDIR"]


def unix(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)


def host_sockets(stream, datagram, abstract):
    assert os.path.exists(stream) and os.path.exists(datagram)
    os.symlink(os.path.abspath(stream), "/tmp/alias")
    handle = os.open(stream, os.O_PATH)
    for address in [stream, "/tmp/alias", f"/proc/self/fd/{handle}", f"\0{abstract}"]:
        refused(unix().connect, address)
    for kind in [socket.SOCK_DGRAM, socket.SOCK_RAW]:
        refused(lambda kind=kind: unix(kind).sendto(b"x", datagram))
        refused(lambda kind=kind: unix(kind).connect(datagram))
        one, _other = socket.socketpair(type=kind)
        # The test looks at what arrived.
        outcome(one.sendmsg, [b"x"], [], 0, datagram)


def own_sockets():
    for kind in [socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_SEQPACKET]:
        one, other = socket.socketpair(type=kind)
        one.send(b"x")
        assert other.recv(9) == b"x"
    os.chdir("/tmp")
    places = ["/tmp/s", "relative", "/dev/shm/s", os.path.expanduser("~/s"), "\0abstract"]
    for family, address in [*((socket.AF_UNIX, at) for at in places), (socket.AF_INET, ("", 0))]:
        server, client = socket.socket(family), socket.socket(family)
        server.bind(address)
        server.listen()
        thread = threading.Thread(target=client.connect, args=[server.getsockname()])
        thread.start()
        thread.join()
        client.send(b"x")
        assert server.accept()[0].recv(9) == b"x"
    assert outcome(unix().connect, "/tmp/absent") == "ENOENT"

    # A connection that has to wait holds up nothing else.
    server = unix()
    server.bind("/tmp/busy")
    server.listen(0)
    clients = [threading.Thread(target=unix().connect, args=["/tmp/busy"]) for _ in range(3)]
    for client in clients:
        client.start()
    assert outcome(unix().connect, "/tmp/absent") == "ENOENT"
    for _ in clients:
        server.accept()


def start(*command):
    return outcome(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def only_listed():
    assert start("cat", "/dev/null") == start(sys.executable, "-V") == "ok"
    with open("/usr/bin/id", "rb") as file:
        program = file.read()
    copy = os.open("/tmp/cat", os.O_WRONLY | os.O_CREAT, 0o755)
    memory = os.memfd_create("cat", 0)
    for descriptor in [copy, memory]:
        os.write(descriptor, program)
    os.close(copy)
    os.symlink("/usr/bin/id", "/tmp/python3")
    write("/tmp/script", "#!/bin/sh\n")
    os.chmod("/tmp/script", 0o755)
    loader = next(word for word in read("/proc/self/maps").split() if "/ld-" in word)
    for command in ["id", "sh", "bash", "/tmp/cat", "/tmp/python3", "/tmp/script"]:
        assert start(command) == "EACCES", command
    assert start(loader, "/usr/bin/id") == "EACCES"
    assert outcome(os.execve, memory, ["cat"], {}) == "EACCES"
    assert outcome(os.execve, os.open("/usr/bin/id", os.O_PATH), ["id"], {}) == "EACCES"
    assert start("no-such-program") == "ENOENT"
    assert os.system("true") != 0
    os.makedirs("/tmp/a/b")
    os.rename("/tmp/script", "/tmp/a/b/script")


def forks():
    for count in range(40):
        try:
            if os.fork() == 0:
                time.sleep(120)
                os._exit(0)
        except BlockingIOError:
            sys.exit(f"refused after {count}")
    time.sleep(120)


def shares_memory():
    held = b"x" * (60 << 20)
    for _ in range(4):
        if os.fork() == 0:
            time.sleep(0.5)
            os._exit(0)
    while outcome(os.wait) == "ok":
        pass
    assert held


def wakes_itself():
    if os.fork() == 0:
        event = (ctypes.c_int * 16)(0, 0, signal.SIGCONT)
        signal.signal(signal.SIGCONT, lambda *_: None)
        for step in range(1, 600):
            timer, later = (
                ctypes.c_void_p(),
                (ctypes.c_long * 4)(0, 0, *divmod(step * 10**8, 10**9)),
            )
            call(libc.timer_create, time.CLOCK_MONOTONIC, event, ctypes.byref(timer))
            call(libc.timer_settime, timer, 0, later, None)
        print("ready", flush=True)
    time.sleep(120)


def cannot_type():
    for terminal in [0, os.open("/dev/tty", os.O_RDWR)]:
        assert outcome(fcntl.ioctl, terminal, termios.TIOCSTI, b"x") == "EPERM"
        # The kernel reads only the low half of the request.
        wide = libc.ioctl, terminal, ctypes.c_ulong(1 << 32 | termios.TIOCSTI), b"x"
        assert outcome(call, *wide) == "EPERM"


def cannot_take_terminal():
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.setpgid(0, 0)
    assert outcome(os.tcsetpgrp, 0, os.getpid()) == "EPERM"


main(globals())
