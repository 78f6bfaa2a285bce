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
    scale,
    startup,
    stop,
    stress,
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
    parser.add_argument("--seconds", type=int, help="how long the mixed load of `stress` lasts")
    names = [*TOPICS, "scale", "stress"]
    listed = f"{', '.join(names)}; the last two run only when named"
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=listed)
    arguments = parser.parse_args()
    for topic in arguments.topics:
        if topic not in names:
            parser.error(f"no topic {topic!r}: choose from {', '.join(names)}")

    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    size, topics = Size(arguments.quick), arguments.topics or TOPICS
    if compared := [TOPICS[topic] for topic in topics if topic in TOPICS]:
        print(HEADER, flush=True)
        for rows in compared:
            for row in rows(size):
                print(row, flush=True)
    if "scale" in topics:
        scale.report(size)
    if "stress" in topics:
        stress.report(size, arguments.seconds or size.of(600, 20))


main()
