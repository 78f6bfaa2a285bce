"""A full reconciliation, and the broker's memory with all those tokens live."""

from collections.abc import Generator, Iterator
from functools import partial

from .broker import Broker, start_broker
from .measure import (
    Absolute,
    Breakdown,
    Relative,
    Row,
    Size,
    at_most,
    cpu_spent,
    interleave,
    milliseconds,
    peak_megabytes,
)
from .system import one_by_one
from .vault import Vault, start_vault

SKILLS = 20
WALK = "an accessor walk"


def accessor_walk(vault: Vault) -> None:
    accessors = vault.call("LIST", "auth/token/accessors").once()["data"]["keys"]
    one_by_one(vault.for_each("lookup-accessor", accessors))


def reconcile(broker: Broker, tokens: int, status: str) -> None:
    report = broker.call("POST", "reconciliations").once()
    if report["status"] != status or report["live_tokens"] != tokens:
        raise RuntimeError(f"expected {tokens} live tokens and a {status} report: {report}")


def compare(size: Size, tokens: int, audit: bool) -> Generator[Row, None, float]:
    """Returns the broker's peak memory."""
    with (
        start_vault(audit=audit) as bare,
        start_vault(audit=audit) as vault,
        start_broker(vault) as broker,
    ):
        for _ in range(SKILLS):
            broker.issue(broker.add_reader()).repeat(tokens // SKILLS)
        bare.bare_mint().repeat(tokens)
        broker.wait_until_idle()
        ours = partial(reconcile, broker, tokens, "clean" if audit else "partial")
        walk = partial(accessor_walk, bare)
        ways = {"skillkey": partial(milliseconds, ours), WALK: partial(milliseconds, walk)}
        times = interleave(size.of(3, 1), ways)
        how = "and their use counters" if audit else "with no audit log"
        work = f"Reconcile {tokens:,} live tokens {how}"
        yield Relative(work, times.pop("skillkey"), "ms", at_most(0.5), WALK, times)
        if audit:
            with cpu_spent(broker.pids) as spent:
                ours()
            with cpu_spent({"Vault in the walk": bare.pid}) as spent_walking:
                walk()
            yield Breakdown("CPU for that", "s", spent, spent_walking)
        return peak_megabytes(broker.pid)


def rows(size: Size) -> Iterator[Row]:
    tokens, peaks = size.of(10_000, 1000), []
    for audit in True, False:
        peaks.append((yield from compare(size, tokens, audit)))
    work = f"Broker's peak memory with {tokens:,} live tokens"
    yield Absolute(work, max(peaks), "MB", at_most(64))
