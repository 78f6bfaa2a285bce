"""Taking samples, and the rows of the table."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(*titles: str) -> str:
    return line(*titles) + "\n" + line(*["---"] * len(titles))


HEADER = header("Work", "skillkey", "Beside", "Ratio", "Target", "Result")


@dataclass(frozen=True)
class Size:
    quick: bool

    def of(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Target:
    limit: float
    is_floor: bool

    def verdict(self, value: float) -> str:
        met = value >= self.limit if self.is_floor else value <= self.limit
        return "met" if met else "**missed**"

    def __str__(self) -> str:
        return f"{'≥' if self.is_floor else '≤'} {self.limit:g}"


def at_most(limit: float) -> Target:
    return Target(limit, is_floor=False)


def at_least(limit: float) -> Target:
    return Target(limit, is_floor=True)


@dataclass(frozen=True)
class Absolute:
    """A row whose target is in its own unit."""

    work: str
    value: float
    unit: str
    target: Target

    def __str__(self) -> str:
        ours, target = quantity(self.value, self.unit), f"{self.target} {self.unit}"
        return f"| {self.work} | {ours} | | | {target} | {self.target.verdict(self.value)} |"


@dataclass(frozen=True)
class Relative:
    """A row whose target is a ratio to the `peer` among `others`, if that one is installed."""

    work: str
    value: float
    unit: str
    target: Target
    peer: str
    others: Mapping[str, float]

    def __str__(self) -> str:
        others = listed(self.others, self.unit)
        ratio, verdict = "", f"no {self.peer} on PATH"
        if self.peer in self.others:
            share = self.value / self.others[self.peer]
            ratio, verdict = f"{share:.3g} of {self.peer}", self.target.verdict(share)
        ours = quantity(self.value, self.unit)
        return f"| {self.work} | {ours} | {others} | {ratio} | {self.target} | {verdict} |"


@dataclass(frozen=True)
class Breakdown:
    """A row with no target, which shows where the cost of the one above lies."""

    work: str
    unit: str
    ours: Mapping[str, float]
    others: Mapping[str, float]

    def __str__(self) -> str:
        ours, others = listed(self.ours, self.unit), listed(self.others, self.unit)
        return f"| {self.work} | {ours} | {others} | | | |"


Row = Absolute | Relative | Breakdown


def listed(values: Mapping[str, float], unit: str) -> str:
    return ", ".join(f"{name} {quantity(value, unit)}" for name, value in values.items())


def quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def interleave(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """Each contender's median. They take turns, forwards and back, so drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(rounds):
        for name in reversed(samples) if number % 2 else samples:
            samples[name].append(contenders[name]())
    return {name: statistics.median(values) for name, values in samples.items()}


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def cpu_spent(pids: Mapping[str, int]) -> Iterator[dict[str, float]]:
    """Once the block has ended, the seconds that each process took meanwhile."""
    spent = {name: -cpu_seconds(pid) for name, pid in pids.items()}
    yield spent
    for name, pid in pids.items():
        spent[name] += cpu_seconds(pid)


def descriptors(pid: int) -> int:
    # Only root may list the broker's. From Linux 6.2 on, the folder's size is their number.
    folder = Path(f"/proc/{pid}/fd")
    return folder.stat().st_size or len(list(folder.iterdir()))


def peak_megabytes(pid: int) -> float:
    return memory(pid, "VmHWM")


def resident_megabytes(pid: int) -> float:
    return memory(pid, "VmRSS")


def memory(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return megabytes(int(re.findall(rf"{field}:\s*(\d+)", status)[0]))


def megabytes(kibibytes: int) -> float:
    return kibibytes * 1024 / 1e6
