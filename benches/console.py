"""The console's pages on a long ledger."""

import urllib.request
from collections.abc import Iterator
from functools import partial

from .broker import Broker, start_broker
from .ledger import fill
from .measure import Absolute, Row, Size, at_most, interleave, milliseconds
from .vault import start_vault

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def load(broker: Broker, path: str) -> None:
    address = f"http://127.0.0.1:{broker.port}{path}"
    request = urllib.request.Request(address, headers={"Authorization": f"Bearer {broker.key}"})
    with DIRECT.open(request) as reply:
        reply.read()


def rows(size: Size) -> Iterator[Row]:
    entries = size.of(1_000_000, 20_000)
    with start_vault() as vault, start_broker(vault) as broker:
        fill(broker, entries)
        credential = broker.call("GET", "credentials").once()["credentials"][0]
        skill = f"/skills/{credential['skill_id']}"
        pages = [
            "?window=month",
            *(f"{skill}?history={part}" for part in ("decisions", "blocks", "everything")),
            "/credentials",
            f"/search?q={credential['accessor']}",
            "/search?q=secret",
        ]
        timed = {
            page: partial(milliseconds, partial(load, broker, f"/console{page}")) for page in pages
        }
        slowest = max(interleave(size.of(21, 5), timed).values())
    yield Absolute(f"Slowest console page on {entries:,} entries", slowest, "ms", at_most(100))
