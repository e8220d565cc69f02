"""Takes URL, TOKEN and a binding. Runs tasks with a2a-sdk 0.3, and prints each as the client last saw it."""

import asyncio
import json
import sys

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, TaskIdParams, TaskQueryParams

PARTS = [
    {"kind": "text", "text": "Hello\u2028🙂"},
    {"kind": "data", "data": {"pr": 7}},
    {"kind": "file", "file": {"bytes": "AP8=", "name": "a.bin", "mimeType": "application/x-odd"}},
]


async def send(client, parts, **fields):
    parts = [{"kind": "text", "text": parts}] if isinstance(parts, str) else parts
    message = Message(message_id="m-1", role="user", parts=parts, **fields)
    return [task async for task, _ in client.send_message(message)][-1]


async def main(url, token, binding):
    async with httpx.AsyncClient(
        headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
    ) as web:

        def connect(**options):
            config = ClientConfig(httpx_client=web, supported_transports=[binding], **options)
            return ClientFactory.connect(url, config)

        blocking, streaming = await connect(streaming=False), await connect()
        tasks = {"sent": await send(blocking, PARTS), "streamed": await send(streaming, PARTS)}
        tasks["got"] = await blocking.get_task(TaskQueryParams(id=tasks["sent"].id))
        asked = await send(streaming, "question")
        tasks["replied"] = await send(streaming, "eu-west", task_id=asked.id, context_id=asked.context_id)
        held = await send(await connect(streaming=False, polling=True), "hold")
        tasks["cancelled"] = await blocking.cancel_task(TaskIdParams(id=held.id))
    print(json.dumps({name: task.model_dump(mode="json", exclude_none=True) for name, task in tasks.items()}))


asyncio.run(main(*sys.argv[1:]))
