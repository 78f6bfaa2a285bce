"""From the command line to the exit of /bin/true: hash, token, ledger, sandbox and release."""

import dataclasses
import os
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .broker import Broker, own_path, start_broker
from .measure import Relative, Row, Size, at_most, interleave, milliseconds
from .sandboxes import ALLOW_HOST, Sandbox, peers, skillkey, stand_in
from .system import run
from .vault import start_vault


def fill(folder: Path, count: int) -> None:
    for number in range(count):
        file = folder / f"{number % 256:02x}" / str(number)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()


def writers(broker: Broker, size: Size) -> dict[str, Sandbox]:
    """A run that can write must first find the other names of what it may not."""
    repository = broker.folder / "repository"
    run(["git", "init", "--quiet", repository])
    fill(repository / ".git/objects", size.of(50_000, 500))
    fill(repository / "src", size.of(1000, 10))
    grants = {"its workspace": "", "an empty folder": "/out", "a folder of 1,000 files": "/src"}
    (repository / "out").mkdir()
    sandboxes = {}
    for number, (name, grant) in enumerate(grants.items()):
        files = {"write": ["${WORKSPACE}" + grant]}
        sandbox = skillkey(broker, broker.add(f"writer-{number}", {**ALLOW_HOST, "files": files}))
        title = f"with a host, writing {name} beside 50,000 git objects"
        sandboxes[title] = dataclasses.replace(sandbox, workspace=repository)
    # Or the broker's first commits would wait for those files to reach the disk.
    os.sync()
    return sandboxes


def rows(size: Size) -> Iterator[Row]:
    with start_vault() as vault, start_broker(vault) as broker:
        noise = random.Random(0)
        package = {f"file-{number}": noise.randbytes(50_000) for number in range(100)}
        skills = {
            "with a host and a Vault token": broker.add(
                "token", {**ALLOW_HOST, "credentials": {"vault": own_path("token")}}
            ),
            "with a host and a secret": broker.add(
                "secret", {**ALLOW_HOST, "credentials": {"secrets": stand_in(broker, "secret")}}
            ),
            "with a host, a token and a 5 MB package of 100 files": broker.add(
                "large", {**ALLOW_HOST, "credentials": {"vault": own_path("large")}}, package
            ),
        }
        ours = {name: skillkey(broker, skill) for name, skill in skills.items()}
        ours |= writers(broker, size)
        sandboxes = ours | peers(broker, 443)
        starts = {
            name: partial(milliseconds, partial(sandbox.run, "/bin/true"))
            for name, sandbox in sandboxes.items()
        }
        times = interleave(size.of(41, 5), starts)

    others = {name: time for name, time in times.items() if name not in ours}
    for name in ours:
        yield Relative(
            f"Start `/bin/true`, {name}", times[name], "ms", at_most(0.5), "nono", others
        )
