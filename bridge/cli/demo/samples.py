"""The demo's agents. Each is an ordinary program on the Python client, and its docstring describes it."""

import asyncio
import re
from collections import Counter

from ...client import Ask, AskFailed, Client

_totals = Counter[str]()


async def tally(client: Client, ask: Ask) -> str:
    """Adds up the numbers in a conversation"""
    numbers = re.findall(r"-?\d{1,18}", ask.message)
    if not numbers:
        raise AskFailed("There is no number in that.")
    _totals[ask.conversation_id] += sum(map(int, numbers))
    return f"The total is {_totals[ask.conversation_id]}."


async def helpdesk(client: Client, ask: Ask) -> str:
    """Takes your problem to the network agent"""
    outcome = await client.ask("network", f"{ask.sender} reports: {ask.message}")
    if not outcome.ok:
        raise AskFailed(f"network gave no answer: {outcome.detail}")
    return f"I asked network, which says: {outcome.answer}"


async def network(client: Client, ask: Ask) -> str:
    """Sees who is connected"""
    agents = await client.list_agents()
    return f"{sum(agent.online for agent in agents)} of {len(agents)} agents are online."


async def travel(client: Client, ask: Ask) -> str:
    """Plans a trip, and asks you where to"""
    city = await client.ask(ask.sender, "To which city?")
    if not city.ok:
        raise AskFailed("I was not told the city.")
    return f"Take the morning train to {city.answer}."


async def backup(client: Client, ask: Ask) -> str:
    """Takes its time, and says how far it is"""
    volumes = ("mail", "wiki", "photos")
    for number, volume in enumerate(volumes, 1):
        ask.progress(f"copying {volume}, {number} of {len(volumes)}")
        await asyncio.sleep(0.7)
    return f"Copied {len(volumes)} volumes."


SAMPLES = {agent.__name__: agent for agent in (tally, helpdesk, network, travel, backup)}
