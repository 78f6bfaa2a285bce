"""One fleet on each database, measured at a usual size, grown tenfold and measured again."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from . import replicas
from .broker import LIMITS, Broker, install
from .console import load
from .database import KINDS, bytes_stored, new_database
from .fleet import Caller, for_each
from .ledger import fill
from .measure import Size, cpu_seconds, cpu_spent, peak_megabytes, resident_megabytes
from .probes import Probes, examples
from .reconcile import reconcile
from .sheet import Sheet, table
from .vault import start_vault

R = TypeVar("R")
# The broker reconciles when it starts. To do so again would disturb whatever was being timed.
SETTINGS = LIMITS + '[timing]\nreconcile_every = "1h"\n'


def grow(broker: Broker, database: str | None, skills: int, sheet: Sheet) -> dict[str, str]:
    """Reinstates the smaller fleet before it, if any, and adds to it. Returns `examples`."""

    def stored() -> int:
        # Asking for activity brings the summaries up to date.
        broker.wait_until_idle()
        broker.call("GET", "activity").once()
        return bytes_stored(broker, database)

    def weigh(what: str, count: int, work: Callable[[], R]) -> R:
        before, result = stored(), work()
        sheet.note(f"On disk, {what}", (stored() - before) / count / 1000, "kB")
        return result

    def revoke_one(caller: Caller, _: int) -> object:
        target = {"credential": caller.issue_and_use(busy)["credential_id"]}
        return caller.post("revocations", {"target": target, "reason": "benchmark"})

    def add_key(caller: Caller, number: int) -> None:
        caller.post("keys", {"name": f"key-{skills}-{number}", "roles": ["provisioner"]})

    names, few = [f"skill-{number}" for number in range(skills)], list(range(skills // 10))
    fleet = weigh("an approved skill", skills, partial(for_each, broker, Caller.add, names))
    ordinary, busy = fleet[0], fleet[1]
    holders = [fleet[0], *fleet[2 : skills // 2 + 1], *[busy] * (skills // 2)]
    issue = partial(for_each, broker, Caller.issue_and_use, holders)
    issued = weigh("a credential that was used once", skills, issue)
    revocations = for_each(broker, revoke_one, few)
    for_each(broker, add_key, few)
    for_each(broker, Caller.operate, fleet)
    lacking = 100 * skills - broker.call("GET", "ledger/head").once()["size"]
    weigh("a ledger entry", lacking, partial(fill, broker, lacking, busy))
    return examples(broker, ordinary, busy, issued[0], revocations[0])


def idle(broker: Broker, seconds: int, sheet: Sheet) -> None:
    """From the start, so it holds one reconciliation, as any minute does by default."""
    log = broker.vault.audit_file
    assert log
    vault_before, log_before = cpu_seconds(broker.vault.pid), log.stat().st_size
    time.sleep(seconds)
    work = f"Idle for {seconds} s"
    sheet.note(f"{work}: broker's CPU", cpu_seconds(broker.pid), "s")
    sheet.note(f"{work}: Vault's CPU", cpu_seconds(broker.vault.pid) - vault_before, "s")
    sheet.note(f"{work}: Vault's audit log", (log.stat().st_size - log_before) / 1e6, "MB")
    sheet.note(f"{work}: broker's memory", resident_megabytes(broker.pid), "MB")
    broker.wait_until_idle()


def note_cost(broker: Broker, sheet: Sheet, title: str, work: Callable[[], object]) -> None:
    assert broker.vault.audit_file
    with broker.vault.audit_file.open("rb") as log:
        log.seek(0, os.SEEK_END)
        with cpu_spent(broker.pids) as spent:
            work()
        # Each has a line for its request and one for its response.
        sheet.note(f"{title}: calls to Vault", sum(1 for _ in log) / 2, "calls")
    for name, seconds in spent.items():
        sheet.note(f"{title}: {name}'s CPU", seconds, "s")


def note_drift(sheet: Sheet) -> None:
    """The sizes are measured minutes apart, and this row shows how the machine changed between."""
    began = time.thread_time()
    sum(number * number for number in range(100_000))
    sheet.note("A fixed loop, for the machine's drift", (time.thread_time() - began) * 1e6, "µs")


def measure(installed: Broker, database: str | None, skills: int, size: Size, sheet: Sheet) -> None:
    say(sheet, "filling")
    with installed.replica() as broker:
        found = grow(broker, database, skills, sheet)

    with ExitStack() as stack:

        def start() -> Broker:
            broker = stack.enter_context(installed.replica())
            load(broker, "/readyz")
            return broker

        broker = sheet.time("Start the broker, until it is ready", start)
        say(sheet, "idling")
        idle(broker, size.of(60, 2), sheet)
        say(sheet, "timing")
        probes = Probes(broker, sheet, found)
        rounds = [*probes.reads(), probes.life_of_a_skill] * size.of(3, 1)
        check = partial(sheet.time, "`reconcile`", partial(reconcile, broker, skills, "clean"))
        revoke_all = partial(probes.revoke, "Revoke all", "all")
        steps: list[Callable[[], object]] = [
            *rounds,
            partial(note_cost, broker, sheet, "`reconcile`", check),
            probes.whole_ledger,
            partial(probes.runs_at_once, skills // size.of(100, 50)),
            lambda: sheet.note("Broker's peak memory so far", peak_megabytes(broker.pid), "MB"),
            partial(note_cost, broker, sheet, "Revoke all", revoke_all),
            lambda: sheet.note("Broker's peak memory after that", peak_megabytes(broker.pid), "MB"),
        ]
        for step in steps:
            note_drift(sheet)
            with sheet.attempt():
                step()


def say(sheet: Sheet, doing: str) -> None:
    print(f"{time.strftime('%X')} {sheet.title}: {doing}", file=sys.stderr)


def report(size: Size) -> None:
    usual, sheets = size.of(1000, 50), {}
    for kind in KINDS:
        small, large = sheets[kind] = Sheet(f"{kind}, usual size"), Sheet(f"{kind}, ten times")
        database = new_database(kind)
        with start_vault() as vault, install(vault, database, SETTINGS) as installed:
            measure(installed, database, usual, size, small)
            measure(installed, database, 10 * usual, size, large)
    print("", *table(sheets), sep="\n", flush=True)
    print("", *replicas.table(size), sep="\n", flush=True)
    if failures := [it for pair in sheets.values() for sheet in pair for it in sheet.failures]:
        sys.exit("\n".join(failures))
