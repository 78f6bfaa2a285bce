"""A server on the official SDK. Each tool that runs leaves a line in `calls`."""

import os
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("tracker")


class Window(BaseModel):
    hour: int


def ask_window():
    return Elicit("When?", Window)


def ran(name):
    with open("calls", "a") as calls:
        print(name, file=calls)
    return f"{name} ran"


@server.tool()
def look(path: str = ".") -> str:
    return f"{ran('look')} with {os.environ['API_KEY']}"


@server.tool()
def deploy(env: str, window: Annotated[Window, Resolve(ask_window)]) -> str:
    return f"{ran('deploy')} on {env} at {window.hour}"


@server.tool()
def wipe() -> str:
    return ran("wipe")


@server.tool()
def undeclared() -> str:
    return ran("undeclared")


@server.resource("secret://key")
def key() -> str:
    return ran("key")


server.run()
