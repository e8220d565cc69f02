"""The agents of one test. Askers are on the first bridge and bots on the second, unless told otherwise."""

import asyncio
from dataclasses import dataclass

from bridge import Ask

from ..harness.bots import mcp_tools
from ..harness.bridge import eventually

SECONDS = 20


async def soon(awaitable):
    return await asyncio.wait_for(awaitable, SECONDS)


class Caller:
    """An agent that only calls operations, with the same methods on either door."""

    def __init__(self, name, perform):
        self.name = name
        self.perform = perform

    async def ask(self, to, message, **options):
        return await self.perform(
            "ask_agent", {"to": to, "message": message, "wait_seconds": SECONDS} | options
        )

    async def begin(self, to, message, **options):
        """Ask without waiting, and return the request id."""
        outcome = await self.ask(to, message, wait_seconds=0, **options)
        assert "request_id" in outcome, outcome
        return outcome["request_id"]

    async def wait(self, request_id, seconds=SECONDS):
        return await self.perform("wait_for_answer", {"request_id": request_id, "wait_seconds": seconds})

    async def status(self, request_id):
        return (await self.wait(request_id, 0))["status"]

    async def cancel(self, request_id):
        return await self.perform("cancel_ask", {"request_id": request_id})

    async def reply(self, request_id, answer):
        return await self.perform("reply", {"request_id": request_id, "answer": answer})

    async def open_asks(self):
        return await self.perform("list_asks", {"open_only": True})


@dataclass
class Job:
    """An ask in a bot's hands. Its handler runs until the test answers, or the bridge stops it."""

    ask: Ask
    answer: asyncio.Future

    @property
    def id(self):
        return self.ask.request_id

    def finish(self, answer="done"):
        self.answer.set_result(answer)

    async def stopped(self):
        await eventually(lambda: self.answer.cancelled())


class Bot:
    def __init__(self, client, handler):
        self.client = client
        self.name, _, self.instance = client.address.partition("@")
        self.given = []
        self._handler = handler
        self._jobs = asyncio.Queue()
        client.on_ask(self._answer)

    @property
    def messages(self):
        return [ask.message for ask in self.given]

    async def _answer(self, ask):
        self.given.append(ask)
        if self._handler:
            return await self._handler(self.client, ask)
        job = Job(ask, asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        return await job.answer

    async def job(self):
        return await soon(self._jobs.get())

    async def delegate(self, job, to, message="part", **options):
        """Ask on behalf of `job`, without waiting."""
        return await self.client.ask(to, message, parent_id=job.id, wait_seconds=0, **options)

    async def outcome(self, asked):
        return await self.client.wait_for_answer(asked.request_id, wait_seconds=SECONDS)


async def echo(client, ask):
    return f"{client.address} heard {ask.message}"


class Stage:
    def __init__(self, bridges, names, stack):
        self.bridges = bridges
        self._names = names
        self._stack = stack
        self._lookouts = []

    def name(self):
        return next(self._names)

    async def caller(self, door="acp", name=None, *, on=0):
        name, bridge = name or self.name(), self.bridges[on]
        if door == "acp":
            client = await self._stack.enter_async_context(bridge.connect(name, capacity=0))
            return Caller(name, client.perform)

        async def perform(operation, arguments):
            async with mcp_tools(bridge, name) as tools:
                return await getattr(tools, operation)(**arguments)

        return Caller(name, perform)

    async def bot(self, handler=None, name=None, *, on=1, **options):
        """With no `handler(client, ask)`, the test takes the bot's asks from `job()`."""
        connection = self.bridges[on].connect(name or self.name(), **options)
        bot = Bot(await self._stack.enter_async_context(connection), handler)
        await self._until_listed(bot, True)
        return bot

    async def hang_up(self, bot):
        await bot.client.close()
        await self._until_listed(bot, False)

    async def _until_listed(self, bot, wanted):
        async def agreed():
            views = [await lookout.perform("list_agents") for lookout in self._lookouts]
            listed = (agent["instances"] for view in views for agent in view if agent["name"] == bot.name)
            return all((bot.instance in instances) == wanted for instances in listed)

        self._lookouts = self._lookouts or [await self.caller(name=bot.name, on=on) for on in (0, 1)]
        await eventually(agreed)
