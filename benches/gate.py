"""What the tool gate costs: on an allowed MCP call, and as a hook."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .broker import Broker, start_broker
from .measure import Absolute, Relative, Row, Size, at_most, interleave, milliseconds
from .system import Command, run
from .vault import start_vault

PYTHON = "python3 -c pass"
HOOKED = ("Read", "Write")
SERVER = """
import json, sys
for line in sys.stdin:
    result = {"content": [{"type": "text", "text": "done"}]}
    reply = {"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}
    print(json.dumps(reply), flush=True)
"""
CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "look", "arguments": {"path": "docs/page.md", "query": "x" * 200}},
}


@contextmanager
def mcp_server(command: Command, broker: Broker) -> Iterator[Callable[[], float]]:
    """Yields what times one call."""
    request, pipe = json.dumps(CALL).encode() + b"\n", subprocess.PIPE
    with subprocess.Popen(
        command, env=broker.env, cwd=broker.workspace, stdin=pipe, stdout=pipe
    ) as server:

        def call() -> None:
            assert server.stdin and server.stdout
            server.stdin.write(request)
            server.stdin.flush()
            if b'"done"' not in (reply := server.stdout.readline()):
                raise RuntimeError(f"{command} answered {reply!r}")

        call()
        yield partial(milliseconds, call)


def rows(size: Size) -> Iterator[Row]:
    with start_vault() as vault, start_broker(vault) as broker:
        skill = broker.add("gated", {"tools": ["look"], "files": {"write": ["${WORKSPACE}/docs"]}})
        run(["git", "init", "--quiet", broker.workspace])
        page = broker.workspace / "docs/page.md"
        page.parent.mkdir()
        page.touch()

        server = ["python3", "-c", SERVER]
        with (
            mcp_server(server, broker) as direct,
            mcp_server(["skillkey", "mcp", skill.folder, "--", *server], broker) as gated,
        ):
            calls = interleave(size.of(2001, 101), {"direct": direct, "gated": gated})

        def start(tool: str, *command: str) -> float:
            event = {"cwd": str(broker.workspace), "tool_name": tool}
            given = json.dumps({**event, "tool_input": {"file_path": str(page)}}).encode()
            return milliseconds(
                partial(subprocess.run, command, input=given, env=broker.env, check=True)
            )

        hook = ("skillkey", "hook", "--skill", skill.id)
        contenders = {tool: partial(start, tool, *hook) for tool in HOOKED}
        contenders[PYTHON] = partial(start, "", sys.executable, "-c", "pass")
        starts = interleave(size.of(201, 11), contenders)

    added = calls["gated"] - calls["direct"]
    yield Absolute("Time added to an allowed MCP call", added, "ms", at_most(1))
    python = {PYTHON: starts[PYTHON]}
    for tool in HOOKED:
        title = f"A whole hook call for `{tool}`"
        yield Relative(title, starts[tool], "ms", at_most(0.5), PYTHON, python)
