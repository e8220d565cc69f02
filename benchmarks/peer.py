"""The peer: a2a-sdk's default server, echoing in one hop and in memory. It runs in its own environment."""

import gc
import logging
import sys

import uvicorn
from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard
from starlette.applications import Starlette


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_text_message(context.get_user_input()[::-1]))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


logging.getLogger("a2a").setLevel(logging.ERROR)  # it warns of the bare agent card
handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), AgentCard(name="echo"))
app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
if sys.argv[2] == "tuned":  # as `hermes-bridge serve` does
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=600)
