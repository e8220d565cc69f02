"""The MCP server, on the official SDK."""

import asyncio
import itertools
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from ...protocol.operations import TOOLS
from ...protocol.sizes import Fields
from ...protocol.tools import INSTRUCTIONS, LOOK_SECONDS, SERVER_NAME, no_such_tool
from .calls import Calls
from .waits import Wait

Context = ServerRequestContext[Any, Any]


async def serve(calls: Calls) -> None:
    """Serve on standard input and output until the host closes the input."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(types.Tool.model_validate, calls.listings())))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, no_such_tool(params.name))
        wait = Wait(is_watched=bool(params.meta and params.meta.get("progress_token") is not None))
        reporting = asyncio.create_task(_report(context, wait))
        try:
            texts, is_error = await calls.perform(TOOLS[params.name], params.arguments or {}, wait)
        finally:
            reporting.cancel()
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=t.decode()) for t in texts]
        structured: Fields | None = {} if _makes_up_structured_content(context) else None
        return types.CallToolResult(content=content, structured_content=structured, is_error=is_error)

    server: Server[Any] = Server(
        SERVER_NAME,
        version=version("hermes-bridge"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


def _makes_up_structured_content(context: Context) -> bool:
    """Where a result has none, Gemini CLI parses the text for it, and then refuses a list."""
    params = context.session.client_params
    return params is not None and params.client_info.name == "gemini-cli-mcp-client"


async def _report(context: Context, wait: Wait) -> None:
    if wait.is_watched:
        for seconds in itertools.count(LOOK_SECONDS, LOOK_SECONDS):
            await asyncio.sleep(LOOK_SECONDS)
            await context.session.report_progress(seconds, message=wait.describe())
