"""A long ledger: issuance beside an empty one, and the memory that export and verify take."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .broker import Broker, Skill, start_broker
from .measure import Absolute, Relative, Row, Size, at_least, at_most, megabytes, peak_megabytes
from .system import Command
from .throughput import rates
from .vault import start_vault

EVENTS_PER_REPORT = 500


def fill(broker: Broker, entries: int, skill: Skill | None = None) -> None:
    """Reports refused hosts as a supervisor would, which leaves Vault as empty as the other one."""
    request = {"command": ["curl"], "workspace": "/work", "options": []}
    skill = skill or broker.add_reader()
    run = broker.call("POST", "runs", {**skill.identity, **request}).once()
    block = {"event": "blocked", "access": "host", "reason": "not in network.allow", "count": 1}
    reports = entries // EVENTS_PER_REPORT
    for number in range(1, reports + 1):
        events = [
            {**block, "target": f"host-{number}-{index}.example:443"}
            for index in range(EVENTS_PER_REPORT)
        ]
        end = {"outcome": "exited", "status": 0} if number == reports else None
        report = {"number": number, "events": events, "end": end}
        broker.call("POST", f"runs/{run['run_id']}/reports", report).once()
    if broker.call("GET", "ledger/head").once()["size"] < entries:
        raise RuntimeError("the ledger did not keep every event")


def cost(broker: Broker, arguments: Command, output: Path) -> tuple[float, float]:
    """The seconds that a command takes, and its peak memory."""
    # A child of ours would report this process's peak if that were higher than its own.
    peak = broker.folder / "peak"
    began = time.monotonic()
    with output.open("wb") as out:
        command: Command = ["time", "--format=%M", "--output", peak, "skillkey", *arguments]
        subprocess.run(command, env=broker.env, stdout=out, check=True)
    return time.monotonic() - began, megabytes(int(peak.read_text()))


def rows(size: Size) -> Iterator[Row]:
    entries = size.of(1_000_000, 20_000)
    with start_vault() as vault, start_broker(vault) as full:
        fill(full, entries)
        export, key = full.folder / "export.jsonl", full.call("GET", "ledger/head").once()["key"]
        seconds, memory = cost(full, ["ledger", "export"], export)
        work = f"Export {entries:,} entries ({seconds:.1f} s): peak memory of client or broker"
        yield Absolute(work, max(memory, peak_megabytes(full.pid)), "MB", at_most(64))
        seconds, memory = cost(full, ["ledger", "verify", export, "--key", key], Path("/dev/null"))
        work = f"Verify {entries:,} entries ({seconds:.1f} s): peak memory"
        yield Absolute(work, memory, "MB", at_most(64))
        # Deleted before the kernel writes it out, which would slow the durable writes below.
        export.unlink()

        with start_vault() as other_vault, start_broker(other_vault) as empty:
            brokers = {"full": full, "an empty ledger": empty}
            calls = {name: b.issue(b.add_reader()) for name, b in brokers.items()}
            # The target allows a tenth, which is less than a machine can drift in a few seconds.
            others = rates(size, 11, calls, *brokers.values())
    work, ours = f"Tokens a second on a ledger of {entries:,} entries", others.pop("full")
    yield Relative(work, ours, "/s", at_least(0.9), "an empty ledger", others)
