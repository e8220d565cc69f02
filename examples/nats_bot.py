"""A bot in plain nats-py. It reconnects, heartbeats, obeys cancels, and repeats a reply until it is stored.

NATS_SERVER=nats://127.0.0.1:4222 BOT_NAME=bob BOT_TOKEN=... python examples/nats_bot.py
"""

import asyncio
import json
import os
import re
import secrets

import nats

NAME, TOKEN = os.environ["BOT_NAME"], os.environ["BOT_TOKEN"]
ME = re.sub(rb"[^A-Za-z0-9_-]", lambda byte: b"=%02X" % byte[0][0], NAME.encode()).decode()
INSTANCE = secrets.token_hex(4)
PATIENCE = 3  # seconds between pings, and the time allowed for a pong

working = {}  # request id -> task, until the bridge confirms the reply


async def think(message):
    return message.upper()


async def session(nc):
    link = secrets.token_hex(12)
    frames = await nc.subscribe(f"hermes.recv.{ME}.{link}")

    async def send(frame, kind="send"):
        await nc.publish(f"hermes.{kind}.{ME}.{link}", json.dumps(frame, ensure_ascii=False).encode())

    async def report(request_id, task):
        if not task.done():
            await send({"type": "heartbeat", "request_id": request_id})
        elif not task.cancelled():
            result = {"error": repr(task.exception())} if task.exception() else {"answer": task.result()}
            payload = {"method": "reply", "args": {"request_id": request_id, **result}}
            await send({"type": "call", "id": request_id, "to": "$bridge", "payload": payload})

    async def tick():
        while True:
            await send({"type": "ping"})
            for request_id, task in list(working.items()):
                await report(request_id, task)
            await asyncio.sleep(PATIENCE)

    hello = {"type": "hello", "token": TOKEN, "instance_id": INSTANCE, "client_id": INSTANCE}
    await send({**hello, "working": list(working)}, "hello")
    async with asyncio.TaskGroup() as tasks:
        try:
            while True:
                match json.loads((await frames.next_msg(timeout=2 * PATIENCE)).data):
                    case {"type": "hello_ack", "address": address}:
                        print("Online as", address, flush=True)
                        tasks.create_task(tick())
                    case {"type": "ask", "request_id": rid, "message": message} if rid not in working:
                        working[rid] = task = asyncio.create_task(think(message))
                        task.add_done_callback(lambda done, rid=rid: asyncio.create_task(report(rid, done)))
                    case {"type": "cancel", "request_id": rid} if rid in working:
                        working.pop(rid).cancel()
                    case {"type": "response", "reply_to": rid, "payload": {"result": receipt}}:
                        if receipt.get("error") != "unavailable":
                            working.pop(rid, None)
                    case {"type": "error", "from": "$bridge", "code": "UNAUTHORIZED" | "REPLACED" as code}:
                        raise SystemExit(code)
                    case {"type": "ping"}:
                        await send({"type": "pong"})
                    case {"type": "bye"}:
                        raise ConnectionError
        finally:
            await frames.unsubscribe()


async def main():
    nc = await nats.connect(os.environ["NATS_SERVER"], user=NAME, password=TOKEN, max_reconnect_attempts=-1)
    while True:
        try:
            await session(nc)
        except* (TimeoutError, ConnectionError):
            await asyncio.sleep(1)


asyncio.run(main())
