"""Tokens a second over 32 connections."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from .broker import Broker, start_broker
from .measure import Breakdown, Relative, Row, Size, at_least, cpu_spent, interleave
from .system import Call
from .vault import start_vault
from .wrk import wrk


def per_second(call: Call, seconds: int) -> float:
    report = wrk(call, 32, seconds)
    if re.search(r"Non-2xx|Socket errors|\b0 requests", report):
        raise RuntimeError(f"requests failed, or none was answered: {report}")
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def rates(size: Size, rounds: int, calls: Mapping[str, Call], *brokers: Broker) -> dict[str, float]:
    def sample(call: Call) -> float:
        for broker in brokers:
            broker.wait_until_idle()
        return per_second(call, size.of(2, 1))

    samplers = {name: partial(sample, call) for name, call in calls.items()}
    return interleave(size.of(rounds, 1), samplers)


def cpu_microseconds(size: Size, call: Call, pids: Mapping[str, int]) -> dict[str, float]:
    """What each process spends on one call."""
    seconds = size.of(2, 1)
    with cpu_spent(pids) as spent:
        calls = per_second(call, seconds) * seconds
    return {name: total / calls * 1e6 for name, total in spent.items()}


def rows(size: Size) -> Iterator[Row]:
    for where, raft, audit, share in [
        ("in memory", False, True, 0.6),
        ("in memory with no audit log", False, False, 0.6),
        ("on Raft", True, True, 0.9),
    ]:
        with (
            start_vault(raft=raft, audit=audit) as bare,
            start_vault(raft=raft, audit=audit) as vault,
            start_broker(vault) as broker,
        ):
            calls = {"skillkey": broker.issue(broker.add_reader()), "bare Vault": bare.bare_mint()}
            others = rates(size, 3, calls, broker)
            broker.wait_until_idle()
            alone = cpu_microseconds(size, calls["bare Vault"], {"bare Vault": bare.pid})
            spent = cpu_microseconds(size, calls["skillkey"], broker.pids)
        work, ours = f"Tokens a second, Vault {where}", others.pop("skillkey")
        yield Relative(work, ours, "/s", at_least(share), "bare Vault", others)
        yield Breakdown("CPU for each of those tokens", "µs", spent, alone)
