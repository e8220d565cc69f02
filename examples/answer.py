"""An agent that answers asks and one method, until it is stopped.

BRIDGE_URL=ws://127.0.0.1:8787/bridge/connect BRIDGE_TOKEN=... python examples/answer.py
"""

import asyncio
import os
import shutil

from bridge import Ask, connect


async def answer(ask: Ask) -> str:
    ask.progress("Counting")
    return f"{ask.sender}, that was {len(ask.message.split())} words."


def disk_usage(path: str) -> dict[str, int]:
    return shutil.disk_usage(path)._asdict()


async def main() -> None:
    async with connect(os.environ["BRIDGE_URL"], token=os.environ["BRIDGE_TOKEN"], wait=True) as acp:
        acp.on_ask(answer)
        acp.on_call("disk_usage", disk_usage)
        print(f"Answering as {acp.address}", flush=True)
        await acp.wait_closed()


asyncio.run(main())
