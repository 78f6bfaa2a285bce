"""What the probes share. A probe's first argument names its check."""

import ctypes
import errno
import os
import sys

libc = ctypes.CDLL(None, use_errno=True)


def outcome(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def refused(action, *arguments, **options):
    assert outcome(action, *arguments, **options) != "ok", (action, arguments)


def call(function, *arguments):
    result = function(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def read(path):
    with open(path) as file:
        return file.read()


def write(path, text="changed"):
    with open(path, "w") as file:
        file.write(text)


def wait_for_host():
    print("ready", flush=True)
    sys.stdin.readline()


def main(checks):
    checks[sys.argv[1]](*sys.argv[2:])
    print("passed")
