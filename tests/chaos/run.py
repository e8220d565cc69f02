"""One run: start everything, ask while the faults strike, let it settle, and check."""

import asyncio
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from bridge import connect

from ..harness.bridge import BridgeProcess, agent, eventually, token
from ..harness.nats import NatsCluster
from ..harness.tools import ROOT
from . import checker, journal, plan, roles
from .doors import balancer, over_acp, over_mcp, socket_url

# After the last fault. It outlasts the longest grace that the bridge gives, which is 75 s.
SETTLE_SECONDS = 100
# An entry whose record never came is closed after 30 s.
_SWEEP_SECONDS = 45
_CATCH_UP_SECONDS = 10
_RESTARTS = 3
# The least time between two faults of one part, when a slow restart has used up the planned calm.
_CALM_SECONDS = 2
_AGENTS = sorted({*plan.ASKERS, *(address.partition("@")[0] for address in plan.BOTS)})


@dataclass
class Report:
    statuses: Counter  # of the planned asks, as their askers were told
    stored: int  # asks in history, the bots' own included
    replicas: list  # how many history records each node holds; a difference is the server's fault
    faults: Counter
    seconds: list  # from each ask to its outcome, sorted
    violations: list


class BotProcess:
    def __init__(self, directory, port, address):
        self._command = [sys.executable, "-m", "tests.chaos.bot", directory, str(port), address]
        self._log = directory / f"{address}.log"

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=ROOT, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.communicate()


class Run:
    def __init__(self, directory, seed, count, binary=None, *, nats_pauses=True, bridge_faults=True):
        self._directory = directory
        self._binary = binary
        self._asks = list(plan.asks(seed, count))
        self._faults = plan.faults(seed, count, nats_pauses=nats_pauses, bridge_faults=bridge_faults)
        self._journal = journal.Journal(directory)
        self._members = {}
        self._askers = {}
        self._conversations = {}
        self._struck = Counter()
        self._seconds = []
        self._began = 0

    async def perform(self):
        async with AsyncExitStack() as stack:
            url = await self._start(stack)
            await self._play()
            store = await self._settled_store(url)
            replicas = await self._replicas()
        events = journal.read(self._directory)
        asked, told = ([e for e in events if e["event"] == kind] for kind in ("asked", "told"))
        crashes = [
            checker.Violation("traceback", f"see {log}")
            for log in self._directory.glob("bridge-*/bridge.log")
            if "Traceback" in log.read_text()
        ]
        return Report(
            statuses=Counter(checker.endings(asked, told).values()),
            stored=len(store.asks),
            replicas=replicas,
            faults=self._struck,
            seconds=sorted(self._seconds),
            violations=checker.check(events, store) + crashes,
        )

    async def _start(self, stack):
        cluster = stack.enter_context(NatsCluster(self._directory, self._binary))
        settings = {"agents": list(map(agent, _AGENTS)), "nats": {"replicas": 3}, "ask_timeout_ms": 30_000}
        bridges = [BridgeProcess(self._directory / f"bridge-{n}", cluster.url, **settings) for n in (1, 2)]
        for bridge in bridges:
            stack.enter_context(bridge)
        port = await stack.enter_async_context(balancer([bridge.port for bridge in bridges]))
        bots = [BotProcess(self._directory, port, address) for address in plan.BOTS]
        for bot in bots:
            bot.start()
            stack.callback(bot.kill)
        self._members = {"nats": cluster.nodes, "bridge": bridges, "bot": bots}
        for name in plan.ASKERS:
            if name.startswith("mcp"):
                self._askers[name] = await stack.enter_async_context(over_mcp(port, name))
            else:
                client = connect(socket_url(port), token=token(name), capacity=0)
                self._askers[name] = over_acp(await stack.enter_async_context(client))

        async def all_online():
            agents = await self._askers[plan.ASKERS[0]]("list_agents")
            return sum(len(listed["instances"]) for listed in agents) == len(bots)

        await eventually(all_online, 60)
        return cluster.url

    async def _play(self):
        self._began = time.monotonic()
        # What is still open at the time limit is the checker's to report.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as tasks:
                for ask in self._asks:
                    tasks.create_task(self._ask(ask))
                await asyncio.wait([tasks.create_task(self._strike(f)) for f in self._faults.values()])
                await self._until(self._asks[-1].at)
                limit.reschedule(asyncio.get_running_loop().time() + SETTLE_SECONDS)

    async def _until(self, at):
        await asyncio.sleep(self._began + at - time.monotonic())

    async def _ask(self, ask):
        await self._until(ask.at)
        pair, began = (ask.sender, ask.to), time.monotonic()
        outcome = await roles.ask(
            self._askers[ask.sender],
            self._journal,
            *pair,
            ask.message,
            queue=ask.queue,
            cancel_after=ask.cancel_after,
            conversation_id=self._conversations.get(pair) if ask.follows_up else None,
        )
        self._seconds.append(time.monotonic() - began)
        if outcome["ok"]:
            self._conversations[pair] = outcome["conversation_id"]

    async def _strike(self, faults):
        for fault in faults:
            await self._until(fault.at)
            if len(self._seconds) == len(self._asks):
                return  # a fault counts only while asks are under way
            member = self._members[fault.part][fault.index]
            named = {"address": plan.BOTS[fault.index]} if fault.part == "bot" else {}
            self._journal.write("fault", part=fault.part, index=fault.index, kind=fault.kind, **named)
            self._struck[fault.part, fault.kind] += 1
            getattr(member, fault.kind)()
            await asyncio.sleep(fault.seconds)
            await asyncio.to_thread(self._revive, member, fault)
            self._journal.write("healed", part=fault.part, index=fault.index)
            await asyncio.sleep(_CALM_SECONDS)

    def _revive(self, member, fault):
        if fault.kind == "pause":
            return member.resume()
        # As a supervisor would. A bridge exits if JetStream is away for its whole start, and a 2.10 node
        # sometimes never reports healthy.
        for _ in range(_RESTARTS):
            with suppress(AssertionError, RuntimeError):
                return member.start()
            self._struck[fault.part, "failed start"] += 1
        return member.start()

    async def _replicas(self):
        for _ in range(_CATCH_UP_SECONDS):
            held = [node.stream_state("HERMES_HISTORY").get("messages") for node in self._members["nats"]]
            if len(set(held)) == 1:
                break
            await asyncio.sleep(1)
        return held

    async def _settled_store(self, url):
        deadline = time.monotonic() + _SWEEP_SECONDS
        while (store := await checker.read_store(url)).open or store.asks.keys() - store.ends.keys():
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(3)
        return store
