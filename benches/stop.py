"""From sending a revocation until the skill's processes are dead and its stream is closed."""

import os
import secrets
import select
import socket
import ssl
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from .broker import Broker, own_path, start_broker
from .database import new_database
from .measure import Absolute, Row, Size, at_most
from .sandboxes import ALLOW_HOST, HOST, skillkey
from .system import scratch
from .upstream import Upstream, certify
from .vault import start_vault

# A detached grandchild, and a reply that never ends.
SCRIPT = f'(setsid sleep 60 &); curl -sS --max-time 60 --cacert "$SKILL_DIR/ca.pem" https://{HOST}'


def descendants(pid: int) -> Iterator[int]:
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def stop_milliseconds(holder: Broker, revoker: Broker, ca: Path) -> float:
    name = f"stream-{secrets.token_hex(4)}"
    manifest = {**ALLOW_HOST, "shell": True, "credentials": {"vault": own_path(name)}}
    skill = holder.add(name, manifest, {"ca.pem": ca.read_bytes()})
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca.with_name("server.pem"), ca.with_name("server.key"))

    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(30)
        sandbox = skillkey(holder, skill, *Upstream(listener.getsockname()[1], ca).run_options)
        command = [*sandbox.prefix, "sh", "-c", SCRIPT]
        supervisor = stack.enter_context(
            subprocess.Popen(
                command, env=sandbox.env, cwd=sandbox.workspace, stderr=subprocess.DEVNULL
            )
        )
        stack.callback(supervisor.terminate)
        stream = stack.enter_context(tls.wrap_socket(listener.accept()[0], server_side=True))
        stream.recv(4096)
        stream.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        # Long enough for the run to settle into waiting, as most runs are when they are revoked.
        time.sleep(0.3)

        # A process descriptor becomes readable at death, and the idle stream when it is closed.
        alive = {os.pidfd_open(pid) for pid in descendants(supervisor.pid)}
        for descriptor in alive:
            stack.callback(os.close, descriptor)
        alive.add(stream.fileno())
        if len(alive) < 3 or select.select(alive, [], [], 0)[0]:
            raise RuntimeError("the skill was not running when it was to be revoked")

        revoke = revoker.revoke(skill)
        connection = stack.enter_context(revoke.connect())
        began = time.perf_counter()
        revoke.send(connection)
        while alive:
            ended = select.select(alive, [], [], 30)[0]
            if not ended:
                raise TimeoutError("the skill outlived its revocation")
            alive -= set(ended)
        elapsed = time.perf_counter() - began
        revoke.receive(connection)
        supervisor.wait()
        return elapsed * 1000


def rows(size: Size) -> Iterator[Row]:
    work = "Revoke to dead processes and a closed stream"
    with scratch() as folder:
        ca = certify(folder)

        def median(holder: Broker, revoker: Broker) -> float:
            rounds = range(size.of(15, 3))
            return statistics.median(stop_milliseconds(holder, revoker, ca) for _ in rounds)

        with start_vault() as vault, start_broker(vault) as broker:
            yield Absolute(work, median(broker, broker), "ms", at_most(100))

        with (
            start_vault() as vault,
            start_broker(vault, new_database("PostgreSQL")) as broker,
            broker.replica() as other,
        ):
            work += ", through another replica on PostgreSQL"
            yield Absolute(work, median(broker, other), "ms", at_most(250))
