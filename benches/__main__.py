"""Measures skillkey beside its peers and prints a Markdown table. Start it with scripts/bench."""

import argparse
import signal
import sys

from . import (
    console,
    cutoff,
    egress,
    gate,
    latency,
    ledger,
    onboarding,
    reconcile,
    startup,
    stop,
    throughput,
)
from .measure import HEADER, Size

TOPICS = {
    "startup": startup.rows,
    "latency": latency.rows,
    "throughput": throughput.rows,
    "cutoff": cutoff.rows,
    "stop": stop.rows,
    "egress": egress.rows,
    "gate": gate.rows,
    "reconcile": reconcile.rows,
    "ledger": ledger.rows,
    "console": console.rows,
    "onboarding": onboarding.rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, only to try it out")
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(TOPICS))
    arguments = parser.parse_args()
    for topic in arguments.topics:
        if topic not in TOPICS:
            parser.error(f"no topic {topic!r}: choose from {', '.join(TOPICS)}")

    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    print(HEADER, flush=True)
    for topic in arguments.topics or TOPICS:
        for row in TOPICS[topic](Size(arguments.quick)):
            print(row, flush=True)


main()
