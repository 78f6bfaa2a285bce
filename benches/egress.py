"""What the way out of the sandbox adds to curl's HTTPS, and the supervisor's memory meanwhile."""

import shutil
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .broker import Broker, start_broker
from .measure import (
    Absolute,
    Relative,
    Row,
    Size,
    at_least,
    at_most,
    interleave,
    memory,
    peak_megabytes,
)
from .sandboxes import ALLOW_HOST, HOST, Sandbox, peers, skillkey, stand_in
from .system import free_port, server
from .upstream import start_nginx
from .vault import start_vault

# Every swap spends one of a credential's 500 uses.
REQUESTS = 450
CURL = "curl --fail --silent --show-error --http1.1 --output /dev/null"
PLAIN = f"{CURL} --cacert ca.pem"
# Here curl trusts the run's own CA, as its environment tells it to.
WITH_KEY = f'{CURL} --header "Authorization: Bearer $API_KEY"'


def transfers(sandbox: Sandbox, curl: str, path: str, figure: str) -> list[float]:
    """curl's own figure for each transfer, which leaves the sandbox's start-up out."""
    script = f"exec {curl} --fail-early --write-out '%{{{figure}}}\\n' \"$@\""
    output = sandbox.run("sh", "-c", script, "sh", *sandbox.curl_options, sandbox.origin + path)
    return [float(line) for line in output.split()]


def request_microseconds(sandbox: Sandbox, curl: str, path: str) -> float:
    return statistics.median(transfers(sandbox, curl, f"{path}?[1-{REQUESTS}]", "time_total")) * 1e6


def megabytes_a_second(sandbox: Sandbox) -> float:
    return transfers(sandbox, PLAIN, "/bulk", "speed_download")[0] / 1e6


def supervisor_megabytes(sandbox: Sandbox) -> tuple[float, float]:
    """Its peak, and how much of what it now holds is not pages of files that all runs share."""
    requests = f"{WITH_KEY} --fail-early https://{HOST}/private?[1-{REQUESTS}]"
    script = f"{requests} && {WITH_KEY} https://{HOST}/bulk && echo done && cat"
    with subprocess.Popen(
        [*sandbox.prefix, "sh", "-c", script],
        env=sandbox.env,
        cwd=sandbox.workspace,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as supervisor:
        if not supervisor.stdout or supervisor.stdout.readline() != b"done\n":
            raise RuntimeError("the skill's requests failed")
        return peak_megabytes(supervisor.pid), memory(supervisor.pid, "RssAnon")


def unconfined(broker: Broker, port: int) -> Sandbox:
    return Sandbox([], broker.env, broker.workspace, f"https://localhost:{port}")


@contextmanager
def bare_relay(broker: Broker, to: int) -> Iterator[Sandbox]:
    """What any process between client and server costs, even one that decides nothing."""
    port = free_port()
    ends = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay", f"TCP:127.0.0.1:{to},nodelay"
    with server(["socat", *ends], broker.env, port):
        yield unconfined(broker, port)


def rows(size: Size) -> Iterator[Row]:
    with (
        start_nginx(bulk_bytes=size.of(500, 50) * 10**6) as upstream,
        start_vault() as vault,
        start_broker(vault) as broker,
        bare_relay(broker, upstream.port) as relay,
    ):
        shutil.copy(upstream.ca, broker.workspace)
        manifest = {**ALLOW_HOST, "shell": True, "files": {"read": ["${WORKSPACE}"]}}
        with_key = {**manifest, "credentials": {"secrets": stand_in(broker, "injected")}}
        injected = skillkey(broker, broker.add("injected", with_key), *upstream.run_options)
        sandboxes = {
            "tunnelled": skillkey(broker, broker.add("tunnelled", manifest), *upstream.run_options),
            **peers(broker, upstream.port),
            "direct": unconfined(broker, upstream.port),
        }

        small = {n: partial(request_microseconds, s, PLAIN, "/small") for n, s in sandboxes.items()}
        small["injected"] = partial(request_microseconds, injected, WITH_KEY, "/private")
        small["a bare relay"] = partial(request_microseconds, relay, PLAIN, "/small")
        times = interleave(size.of(15, 3), small)
        bulk = {name: partial(megabytes_a_second, sandbox) for name, sandbox in sandboxes.items()}
        speeds = interleave(size.of(21, 3), bulk)
        peak, private = supervisor_megabytes(injected)

    direct = times.pop("direct")
    added = {name: time - direct for name, time in times.items()}
    ours = {"tunnelled": added.pop("tunnelled"), "with a secret injected": added.pop("injected")}
    for (how, time), share in zip(ours.items(), (0.5, 1), strict=True):
        work = f"Time added to a keep-alive HTTPS request of {direct:.0f} µs, {how}"
        yield Relative(work, time, "µs", at_most(share), "nono", added)
    speed = speeds.pop("tunnelled")
    yield Relative("Bulk HTTPS download, tunnelled", speed, "MB/s", at_least(0.9), "direct", speeds)
    work = f"Supervisor's peak memory ({private:.1f} MB of it its own)"
    yield Absolute(work, peak, "MB", at_most(16))
