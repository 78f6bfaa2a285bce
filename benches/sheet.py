"""Figures at a usual size and at ten times that, and the table of their growth."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from .measure import header, line, quantity

R = TypeVar("R")
# A time is flat if it does not double, or gains less than this many milliseconds.
NOISE = 10


@dataclass
class Sheet:
    """The samples of one database at one size, by work and unit."""

    title: str
    samples: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def note(self, work: str, value: float, unit: str) -> None:
        self.samples.setdefault((work, unit), []).append(value)

    def time(self, work: str, call: Callable[[], R]) -> R:
        began = time.perf_counter()
        result = call()
        self.note(work, (time.perf_counter() - began) * 1000, "ms")
        return result

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """What fails at this size is a result too, and the rest is still wanted."""
        try:
            yield
        except (RuntimeError, OSError) as error:
            self.failures.append(f"{self.title}: {error}")
            print(self.failures[-1], file=sys.stderr)

    def median(self, row: tuple[str, str]) -> float | None:
        return statistics.median(self.samples[row]) if row in self.samples else None


def cells(usual: float | None, large: float | None, unit: str) -> list[str]:
    figures = ["**failed**" if it is None else quantity(it, unit) for it in (usual, large)]
    return [*figures, f"×{large / usual:.1f}" if usual and large else ""]


def is_flat(usual: float | None, large: float | None) -> bool:
    return usual is not None and large is not None and large < max(2 * usual, usual + NOISE)


def table(sheets: Mapping[str, tuple[Sheet, Sheet]]) -> Iterator[str]:
    yield header("Work", *(title for kind in sheets for title in (kind, "Ten times", "Growth")))
    rows = dict.fromkeys(row for pair in sheets.values() for it in pair for row in it.samples)
    figures = {row: [(a.median(row), b.median(row)) for a, b in sheets.values()] for row in rows}
    flat = [row for row in rows if row[1] == "ms" and all(is_flat(*it) for it in figures[row])]
    for (work, unit), pairs in figures.items():
        if (work, unit) not in flat:
            yield line(work, *(cell for pair in pairs for cell in cells(*pair, unit)))
    if flat:
        slowest = max((figures[row] for row in flat), key=lambda it: max(b or 0 for _, b in it))
        yield line("The slowest flat work", *(c for pair in slowest for c in cells(*pair, "ms")))
        yield f"\nFlat: {'; '.join(work for work, _ in flat)}."
