"""A full reconciliation, and the broker's memory with all those tokens live."""

from collections.abc import Iterator
from functools import partial

from .broker import Broker, start_broker
from .measure import (
    Absolute,
    Relative,
    Row,
    Size,
    at_most,
    interleave,
    milliseconds,
    peak_megabytes,
)
from .system import one_by_one
from .vault import Vault, start_vault

SKILLS = 20


def accessor_walk(vault: Vault) -> None:
    accessors = vault.call("LIST", "auth/token/accessors").once()["data"]["keys"]
    one_by_one(vault.for_each("lookup-accessor", accessors))


def reconcile(broker: Broker, tokens: int, status: str) -> None:
    report = broker.call("POST", "reconciliations").once()
    if report["status"] != status or report["live_tokens"] != tokens:
        raise RuntimeError(f"expected {tokens} live tokens and a {status} report: {report}")


def compare(size: Size, tokens: int, audit: bool) -> tuple[dict[str, float], float]:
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
        ways = {
            "skillkey": partial(milliseconds, ours),
            "an accessor walk": partial(milliseconds, partial(accessor_walk, bare)),
        }
        return interleave(size.of(3, 1), ways), peak_megabytes(broker.pid)


def rows(size: Size) -> Iterator[Row]:
    tokens, peaks = size.of(10_000, 1000), []
    for audit, how in (True, "and their use counters"), (False, "with no audit log"):
        times, peak = compare(size, tokens, audit)
        peaks.append(peak)
        work, ours = f"Reconcile {tokens:,} live tokens {how}", times.pop("skillkey")
        yield Relative(work, ours, "ms", at_most(0.5), "an accessor walk", times)
    work = f"Broker's peak memory with {tokens:,} live tokens"
    yield Absolute(work, max(peaks), "MB", at_most(64))
