"""The wait for one token, with nothing else going on."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import hvac

from .broker import start_broker
from .measure import Relative, Row, Size, at_most, interleave, milliseconds
from .vault import Vault, start_vault


def hvac_recipe(vault: Vault) -> None:
    """What people write today, for each token."""
    client = hvac.Client(url=vault.address, token=vault.root_token)
    if not client.is_authenticated():
        raise RuntimeError("Vault refused its root token")
    client.auth.token.create(policies=["bare"], ttl="30m", num_uses=500, renewable=False)


def two_synced_writes(file: BinaryIO) -> None:
    """The least that a durable intent and a durable outcome can cost on this disk."""
    for _ in range(2):
        os.pwrite(file.fileno(), bytes(4096), 0)
        os.fsync(file.fileno())


def rows(size: Size) -> Iterator[Row]:
    with start_vault() as bare, start_vault() as vault, start_broker(vault) as broker:
        mint, issue = bare.bare_mint(), broker.issue(broker.add_reader())
        with (
            mint.connect() as to_vault,
            issue.connect() as to_broker,
            (broker.folder / "synced").open("wb") as file,
        ):
            ways: dict[str, Callable[[], object]] = {
                "skillkey": partial(issue.over, to_broker),
                "hvac recipe": partial(hvac_recipe, bare),
                "bare Vault": partial(mint.over, to_vault),
                "two synced writes": partial(two_synced_writes, file),
            }
            timed = {name: partial(milliseconds, way) for name, way in ways.items()}
            times = interleave(size.of(1000, 100), timed)
    yield Relative("One token", times.pop("skillkey"), "ms", at_most(0.5), "hvac recipe", times)
