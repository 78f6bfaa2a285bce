"""One replica on PostgreSQL beside three, under the same load."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from .broker import LIMITS, install
from .database import new_database
from .fleet import connect
from .measure import Size, header, line, quantity
from .probes import wait_until_complete
from .sheet import Sheet
from .stop import stop_milliseconds
from .system import in_parallel, scratch
from .throughput import per_second
from .upstream import certify
from .vault import start_vault


def measure(size: Size, count: int) -> Sheet:
    sheet, tokens = Sheet(f"{count} replicas"), size.of(1000, 50)
    with ExitStack() as stack:
        vault, ca = stack.enter_context(start_vault()), certify(stack.enter_context(scratch()))
        installed = stack.enter_context(install(vault, new_database("PostgreSQL"), LIMITS))
        replicas = [stack.enter_context(installed.replica()) for _ in range(count)]
        # Three callers either way, each with a replica of its own if there are enough.
        brokers = (replicas * 3)[:3]
        first, last = brokers[0], brokers[-1]

        skill = first.add_reader()
        calls = [broker.issue(skill) for broker in brokers]
        kept = [partial(call.over, stack.enter_context(call.connect())) for call in calls]
        for issue in kept * size.of(100, 10):
            sheet.time("One token", issue)

        for _ in range(size.of(3, 1)):
            doomed = first.add_reader()
            first.issue(doomed).repeat(tokens)
            first.wait_until_idle()
            receipt = sheet.time(f"Cut off {tokens:,} tokens", last.revoke(doomed).once)
            with connect(last) as caller:
                sheet.time("The sweep after that", partial(wait_until_complete, caller, receipt))
            sheet.note("Revoke to dead processes", stop_milliseconds(first, last, ca), "ms")

        for _ in range(size.of(3, 1)):
            for broker in replicas:
                broker.wait_until_idle()
            rates = in_parallel(partial(per_second, seconds=4), calls)
            sheet.note("Tokens a second, 96 connections", sum(rates), "/s")
    return sheet


def table(size: Size) -> Iterator[str]:
    sheets = [measure(size, 1), measure(size, 3)]
    yield header("On PostgreSQL", "One replica", "Three replicas")
    for row in sheets[0].samples:
        yield line(row[0], *(quantity(sheet.median(row) or 0, row[1]) for sheet in sheets))
