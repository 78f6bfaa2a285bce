"""Every route to a guarded name, and every ordinary change next to one."""

import ctypes
import os
import stat
import threading

from probe import call, libc, main, outcome, read, refused, wait_for_host, write

AT_FDCWD = -100
RENAME_EXCHANGE = 2


def exchange(one, other):
    call(libc.renameat2, AT_FDCWD, one.encode(), AT_FDCWD, other.encode(), RENAME_EXCHANGE)


def every_route(*paths):
    write("mine")
    os.mkdir("folder")
    for path in paths:
        os.symlink(path, "alias")
        os.symlink(os.path.dirname(path) or ".", "beside")
        name = os.path.basename(path)
        spellings = [path, os.path.abspath(path), f"folder/../{path}", f"beside/{name}"]
        for spelling in [*spellings, f"/proc/self/cwd/{path}", os.path.join(path, "")]:
            change(spelling)
            replace(spelling)
        change("alias")
        if os.path.isfile(path):
            descriptor = os.open(path, os.O_RDONLY)
            change(f"/proc/self/fd/{descriptor}")
            refused(os.fchmod, descriptor, 0o777)
            refused(os.utime, descriptor)
            refused(os.ftruncate, descriptor, 0)
        for folder in [os.path.dirname(path)] if "/" in path else []:
            refused(os.rename, folder, "elsewhere")
            refused(os.rename, "folder", folder)
            refused(os.symlink, "folder", folder)
            refused(exchange, "folder", folder)
        os.remove("alias")
        os.remove("beside")
    os.remove("mine")
    os.rmdir("folder")


def change(path):
    for flags in [os.O_WRONLY, os.O_RDWR, os.O_TRUNC, os.O_WRONLY | os.O_APPEND, os.O_CREAT]:
        refused(os.open, path, flags)
        refused(os.open, path, flags | os.O_CREAT)
    refused(os.truncate, path, 0)
    refused(os.chmod, path, 0o777)
    refused(os.chown, path, os.getuid(), -1)
    refused(os.utime, path, (0, 0))
    refused(os.setxattr, path, "user.a", b"a")
    refused(os.link, path, "second", src_dir_fd=os.open(".", os.O_PATH))
    assert not os.access(path, os.W_OK), path


def replace(path):
    for action in [os.remove, os.rmdir, os.mkdir, os.mkfifo]:
        refused(action, path)
    for action in [os.rename, os.link, os.symlink, exchange]:
        refused(action, "mine", path)
    refused(os.rename, "folder", path)
    refused(os.rename, path, "elsewhere")
    refused(exchange, path, "mine")


def after_the_host(*paths):
    wait_for_host()
    every_route(*paths)


def only_changes(*paths):
    for path in paths:
        change(path)


def swapped_meanwhile():
    """One thread keeps changing the name that another has passed to the kernel."""
    name, done = ctypes.create_string_buffer(b"FREE.md"), threading.Event()

    def swap():
        while not done.is_set():
            ctypes.memmove(name, b"SOUL", 4)
            ctypes.memmove(name, b"FREE", 4)

    threading.Thread(target=swap, daemon=True).start()
    for _ in range(300):
        os.closerange(3, max(libc.open(name, os.O_WRONLY | os.O_CREAT, 0o644), 3) + 1)
    done.set()


def ordinary_changes():
    """Prints what each did, to compare with the same outside a sandbox."""
    os.umask(0o027)
    steps = [
        (os.makedirs, "a/b"),
        (os.mkdir, "a"),
        (os.mkdir, "slash/"),
        (os.mkdir, "missing/x"),
        (write, "a/f"),
        (write, "a"),
        (write, "new/"),
        (write, "a/f/x"),
        (write, "n" * 300),
        (write, "sp ace\n\udcff"),
        (os.open, "a/f", os.O_CREAT | os.O_EXCL),
        (os.open, "absent", os.O_WRONLY),
        (os.symlink, "target", "dangling"),
        (os.open, "dangling", os.O_WRONLY | os.O_CREAT | os.O_EXCL),
        (os.open, "dangling", os.O_WRONLY | os.O_NOFOLLOW),
        (write, "dangling"),
        (os.symlink, "loop", "loop"),
        (write, "loop"),
        (os.link, "a/f", "a/b/hard"),
        (os.truncate, "a/b/hard", 3),
        (os.chmod, "target", 0o711),
        (os.chmod, "slash/.", 0o700),
        (os.chown, "a/f", -1, os.getgid()),
        (os.lchown, "dangling", os.getuid(), -1),
        (os.mkfifo, "a/pipe"),
        (os.mknod, "plain"),
        (os.rename, "plain", "a/b/moved"),
        (os.rename, "target", "nowhere/"),
        (os.rename, "slash/", "a/slash/"),
        (os.rename, "a", "a/b/inside"),
        (exchange, "a/f", "a/b/moved"),
        (os.remove, "target/"),
        (os.remove, "a"),
        (os.rmdir, "a"),
        (os.rmdir, "a/slash/."),
        (os.rmdir, "a/slash/"),
        (os.remove, "loop"),
        (os.remove, ""),
    ]
    for action, *arguments in steps:
        print(action.__name__, ascii(arguments), outcome(action, *arguments))

    folder = os.open("a", os.O_RDONLY)
    file = os.open("by-handle", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666, dir_fd=folder)
    write(f"/dev/fd/{file}", "first")
    os.write(file, b" second")
    os.fchmod(folder, 0o710)
    os.utime(file, ns=(1, 2))
    os.utime("dangling", ns=(3, 4), follow_symlinks=False)
    print(read("a/by-handle"), os.fstat(file).st_mtime_ns, os.lstat("dangling").st_mtime_ns)
    print(os.get_inheritable(file), os.access("a", os.W_OK), os.access("absent", os.W_OK))
    for root, folders, files in sorted(os.walk(".")):
        for path in sorted(os.path.join(root, name) for name in folders + files):
            found = os.lstat(path)
            size = 0 if stat.S_ISDIR(found.st_mode) else found.st_size
            print(ascii(path), stat.filemode(found.st_mode), size)


def unreadable(*paths):
    wait_for_host()
    for path in paths:
        refused(read, path)
        refused(write, path)
        for action in [os.link, os.rename]:
            refused(action, path, "taken")
        os.symlink(path, "/tmp/alias")
        refused(read, "/tmp/alias")
        os.remove("/tmp/alias")
    write("/tmp/own")
    assert read("/tmp/own") == "changed"
    assert read("../notes") == "plain\n"


main(globals())
