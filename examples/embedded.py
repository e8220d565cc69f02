"""A bridge and two agents in one process. It needs only nats-server, and no config file.

python examples/embedded.py
"""

import asyncio
import secrets
import tempfile
from pathlib import Path

from bridge import Ask, connect
from bridge.config import Agent, Config
from bridge.server import Bridge


async def reverse(ask: Ask) -> str:
    return ask.message[::-1]


async def main(data_dir: Path) -> None:
    agents = [Agent(name=name, token=secrets.token_hex(24)) for name in ("asker", "mirror")]
    config = Config.model_validate({"agents": agents, "nats": {"port": 0}})
    async with (
        Bridge(config, data_dir=data_dir) as bridge,
        connect(bridge.urls["memory"], token=agents[0].token, capacity=0) as asker,
        connect(bridge.urls["memory"], token=agents[1].token) as mirror,
    ):
        mirror.on_ask(reverse)
        print((await asker.ask("mirror", "stressed")).answer)


with tempfile.TemporaryDirectory() as directory:
    asyncio.run(main(Path(directory)))
