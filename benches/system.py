"""Folders, processes and HTTP calls."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, TypeVar

Command = Sequence[str | Path]
Environment = Mapping[str, str]
T = TypeVar("T")
R = TypeVar("R")


def environment(home: Path, **variables: str) -> Environment:
    """Nothing of the user's own Vault, broker, proxy or settings."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), **variables}


@contextmanager
def scratch() -> Iterator[Path]:
    # /tmp is often in memory, where a durable write costs nothing.
    with tempfile.TemporaryDirectory(prefix="skillkey-bench.", dir="/var/tmp") as folder:
        yield Path(folder)


def run(command: Command, env: Environment | None = None, cwd: Path | None = None) -> str:
    """The command's output, which goes to a file so that nothing is woken to read it."""
    with tempfile.TemporaryFile("w+") as out:
        done = subprocess.run(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=subprocess.PIPE
        )
        out.seek(0)
        if done.returncode:
            said = done.stderr.decode() + out.read(2000)
            raise RuntimeError(f"{command} exited with {done.returncode}: {said}")
        return out.read()


def wait_until(
    condition: Callable[[], object], what: str, pause: float = 0.05, patience: float = 180
) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)


def in_parallel(work: Callable[[T], R], items: Iterable[T], threads: int = 16) -> list[R]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def server(command: Command, env: Environment, port: int) -> Iterator[int]:
    """Yields the server's process ID once it listens on `port`."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):

        def listens() -> bool:
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{command} ended: {log.read()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(listens, str(command), pause=0.002)
            yield process.pid
        finally:
            process.kill()


class Refused(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Call:
    """A request to Vault or the broker. Both take a bearer token."""

    port: int
    token: str
    method: str
    path: str
    body: object = None

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=300))

    def send(self, connection: HTTPConnection) -> None:
        body = None if self.body is None else json.dumps(self.body).encode()
        connection.request(self.method, self.path, body, self.headers())

    def receive(self, connection: HTTPConnection) -> Any:
        reply = connection.getresponse()
        body = reply.read()
        if reply.status >= 300:
            said = f"{self.method} {self.path}: {reply.status} {body.decode()}"
            raise Refused(reply.status, said)
        return json.loads(body or "null")

    def over(self, connection: HTTPConnection) -> Any:
        self.send(connection)
        return self.receive(connection)

    def once(self) -> Any:
        with self.connect() as connection:
            return self.over(connection)

    def repeat(self, count: int, connections: int = 16) -> list[Any]:
        """For filling, never for timing."""

        def share(first: int) -> list[Any]:
            with self.connect() as connection:
                return [self.over(connection) for _ in range(first, count, connections)]

        parts = in_parallel(share, range(connections), connections)
        return [reply for part in parts for reply in part]


def one_by_one(calls: Sequence[Call]) -> None:
    """The loop that a script would run, on one kept connection."""
    with calls[0].connect() as connection:
        for call in calls:
            call.over(connection)
