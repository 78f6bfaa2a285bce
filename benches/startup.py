"""From the command line to the exit of /bin/true: hash, token, ledger, sandbox and release."""

import random
from collections.abc import Iterator
from functools import partial

from .broker import own_path, start_broker
from .measure import Relative, Row, Size, at_most, interleave, milliseconds
from .sandboxes import ALLOW_HOST, peers, skillkey, stand_in
from .vault import start_vault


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
        sandboxes = {name: skillkey(broker, skill) for name, skill in skills.items()}
        sandboxes |= peers(broker, 443)
        starts = {
            name: partial(milliseconds, partial(sandbox.run, "/bin/true"))
            for name, sandbox in sandboxes.items()
        }
        times = interleave(size.of(41, 5), starts)

    others = {name: time for name, time in times.items() if name not in skills}
    for name in skills:
        yield Relative(
            f"Start `/bin/true`, {name}", times[name], "ms", at_most(0.5), "nono", others
        )
