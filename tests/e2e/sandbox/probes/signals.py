"""Prints each signal as it comes, and ends at TERM."""

import os
import signal

names = ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "TERM"]
wanted = {signal.Signals[f"SIG{name}"] for name in names}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    size = os.get_terminal_size(0) if os.isatty(0) else ()
    print(signal.Signals(number).name, *size, flush=True)
raise SystemExit(7)
