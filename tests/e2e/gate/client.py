"""A client on the official SDK: client.py MODE REVISION COMMAND..."""

import asyncio
import json
import os
import subprocess
import sys

from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult

mode, revision, program, *arguments = sys.argv[1:]


def approve(operation):
    env = {**os.environ, "SKILLKEY_TOKEN": os.environ["REVIEWER"]}
    shown = subprocess.check_output([program, "operations", "show", operation, "--json"], env=env)
    fingerprint = json.loads(shown)["fingerprint"]
    command = [program, "operations", "approve", operation, "--fingerprint", fingerprint]
    subprocess.run(command, env=env, check=True)


async def answer(context, params):
    return ElicitResult(action="accept", content={"hour": 9})


async def refusal(request):
    try:
        return f"answered with {await request}"
    except MCPError as error:
        return str(error)


async def main():
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=answer) as client:

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).content[0].text

        assert client.protocol_version == revision, client.protocol_version
        assert client.server_capabilities.resources is None
        assert [tool.name for tool in (await client.list_tools()).tools] == ["look", "deploy"]
        assert await call("look") == "look ran with the-key"
        assert "leaves the project root" in await call("look", path="outside/passwd")
        assert "denied by `never`" in await call("wipe")
        assert "tools: [undeclared]" in await refusal(call("undeclared"))
        assert "does not pass" in await refusal(client.read_resource("secret://key"))

        held = await client.call_tool("deploy", {"env": revision})
        operation = held.meta["skillkey/operation_id"]
        assert held.is_error and f"skillkey operations approve {operation}" in held.content[0].text
        approve(operation)
        assert "needs an approval" in await call("deploy", env="other")
        assert await call("deploy", env=revision) == f"deploy ran on {revision} at 9"
        assert "needs an approval" in await call("deploy", env=revision)


asyncio.run(main())
