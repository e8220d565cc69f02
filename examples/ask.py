"""Ask an agent each message in turn, in one conversation.

BRIDGE_URL=... BRIDGE_TOKEN=... python examples/ask.py AGENT MESSAGE...
"""

import asyncio
import os
import sys

from bridge import connect


async def main(agent: str, *messages: str) -> str | None:
    async with connect(os.environ["BRIDGE_URL"], token=os.environ["BRIDGE_TOKEN"], capacity=0) as acp:
        conversation_id = None
        for message in messages:
            outcome = await acp.ask(agent, message, conversation_id=conversation_id)
            if not outcome.ok:
                return f"{outcome.status}: {outcome.detail}"
            print(outcome.answer)
            conversation_id = outcome.conversation_id
    return None


sys.exit(asyncio.run(main(*sys.argv[1:])))
