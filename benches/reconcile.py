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


def reconcile(broker: Broker, tokens: int) -> None:
    report = broker.call("POST", "reconciliations").once()
    if report["status"] != "clean" or report["live_tokens"] != tokens:
        raise RuntimeError(f"expected {tokens} live tokens and a clean report: {report}")


def rows(size: Size) -> Iterator[Row]:
    tokens = size.of(10_000, 1000)
    with start_vault() as bare, start_vault() as vault, start_broker(vault) as broker:
        for _ in range(SKILLS):
            broker.issue(broker.add_reader()).repeat(tokens // SKILLS)
        bare.bare_mint().repeat(tokens)
        ways = {
            "skillkey": partial(milliseconds, partial(reconcile, broker, tokens)),
            "an accessor walk": partial(milliseconds, partial(accessor_walk, bare)),
        }
        times = interleave(size.of(3, 1), ways)
        memory = peak_megabytes(broker.pid)

    work, ours = f"Reconcile {tokens:,} live tokens", times.pop("skillkey")
    yield Relative(work, ours, "ms", at_most(0.5), "an accessor walk", times)
    yield Absolute(f"Broker's peak memory with {tokens:,} live tokens", memory, "MB", at_most(64))
