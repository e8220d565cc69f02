"""The official MCP client as a host, which starts `hermes-bridge mcp` itself."""

import sys
from contextlib import asynccontextmanager
from tempfile import TemporaryFile

from mcp import Client
from mcp.client.stdio import StdioServerParameters, stdio_client

from tests.harness.bots import Tools
from tests.harness.bridge import COMMAND, token


@asynccontextmanager
async def started(command, args, env, cwd, **options):
    with TemporaryFile("w+") as log:
        server = StdioServerParameters(command=command, args=args, env=env, cwd=cwd)
        try:
            async with Client(stdio_client(server, errlog=log), **options) as client:
                yield Tools(client)
        finally:
            log.seek(0)
            print(said := log.read(), file=sys.stderr)
        assert "Traceback" not in said


def host(bridge, name, directory, *flags, env=(), **options):
    login = {"HERMES_BRIDGE_URL": bridge.url, "HERMES_BRIDGE_TOKEN": token(name)}
    env = {"XDG_CONFIG_HOME": str(directory / ".config"), **login, **dict(env)}
    return started(COMMAND[0], [*COMMAND[1:], "mcp", *flags], env, directory, **options)


async def error_of(tools, name, **arguments):
    result = await tools.client.call_tool(name, arguments)
    assert result.is_error, result.content[0].text
    return result.content[0].text
