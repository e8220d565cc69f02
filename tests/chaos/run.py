"""One run: start everything, ask while the faults strike, let it settle, and check."""

import asyncio
import math
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

import httpx
import nats

from bridge import connect
from bridge.embedded.binary import VARIABLE, check, find
from bridge.nats.versions import SYNCS_BATCHES_ONCE

from ..harness.bridge import ADMIN_TOKEN, PLAIN_HTTP, BridgeProcess, agent, eventually, token
from ..harness.network import RoutedCluster
from ..harness.tools import ROOT
from . import causes, checker, greedy, journal, plan, roles
from .deleter import Deleter
from .doors import over_acp, over_mcp, socket_url
from .links import LinkProcess
from .own_server import OwnServer, url_of
from .store import read_store
from .striker import Member, Striker

# After the last fault. It outlasts the longest grace that the bridge gives, which is 75 s.
SETTLE_SECONDS = 100
# For the asks of a bot that was killed, which nobody waits for. One that is silent ends after 30 s.
_SWEEP_SECONDS = 45
_CATCH_UP_SECONDS = 10
_STUCK_SECONDS = 300  # in which no ask could begin
# The least time between two faults of one part, when a slow restart has used up the planned calm.
_CALM_SECONDS = 2
# New asks wait while this many are under way, so a rate that the machine cannot keep only lengthens the run.
_UNDER_WAY = 2000
_AGENTS = sorted(
    {greedy.NAME, plan.ABSENT, *plan.ASKERS, *(address.partition("@")[0] for address in plan.BOTS)}
)


@dataclass
class Report:
    statuses: Counter  # of the planned asks, as their askers were told
    unstruck: int  # how many of them began after the last fault was over
    stored: int  # asks in history, the bots' own included
    replicas: list  # how many history records each node holds; a difference is the server's fault
    batches: list  # the size of each group commit in history
    tried: Counter  # how often the asks' delays, deadlines and retries came into play
    overdue: float  # the longest that an ask outlived its deadline, less what faults explain
    faults: Counter
    hits: Counter  # what the faults found to strike
    failed_starts: list
    stalls: dict  # how often each part's partitions held up traffic
    seconds: list  # from each ask to its outcome, sorted
    violations: list
    causes: list  # of every ask that is not `ok`

    @property
    def unexplained(self):
        return [cause for cause in self.causes if not cause.why]


def _begun_after_the_faults(events):
    calm_from = max((event["at"] for event in events if event["event"] == "healed"), default=0)
    return sum(e["event"] == "asked" and e["sender"] in plan.ASKERS and e["at"] > calm_from for e in events)


def _tried(store):
    tried = Counter()
    for request_id, (record, *_) in store.asks.items():
        tried["delays"] += "delay_ms" in record
        tried["deadlines"] += "deadline_ms" in record
        tried["late answers that won"] += "is_late" in store.end(request_id)
        tried.update(
            f"retries after {c['status']}" for c in store.valid_claims(request_id) if c.get("failed")
        )
    return tried


async def _open_asks(bridge):
    """Return how many asks a bridge has open, by its own word."""
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}, **PLAIN_HTTP) as http:
        metrics = await http.get(f"{bridge.url}/metrics", timeout=30)
    return int(float(re.search(r"^hermes_bridge_open_asks (.*)", metrics.text, re.MULTILINE)[1]))


async def _ignore(_error):
    pass


class BotProcess:
    def __init__(self, directory, port, address, capacity):
        self._command = [
            sys.executable,
            "-m",
            "tests.chaos.bot",
            directory,
            str(port),
            address,
            str(capacity),
        ]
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
    """`without` names sorts of fault, from `plan.SORTS`. With `own_server`, one bridge runs `binary`."""

    def __init__(
        self, directory, seed, count, binary=None, *, rate=plan.ASKS_PER_SECOND, without=(), own_server=False
    ):
        self._directory = directory
        self._binary = str(binary or find())
        self._has_own_server = own_server
        self._capacity = math.ceil(1.5 * max(16, rate))  # of each ACP bot, whose silent asks hold slots
        self._asks = list(plan.asks(seed, count, rate, plan.GROUP if own_server else 1, without))
        self._faults = plan.faults(seed, count / rate, without, own_server=own_server)
        self._journal = journal.Journal(directory)
        self._askers = {}
        self._conversations = {}
        self._seconds = []
        self._began = 0
        self._room = asyncio.Semaphore(_UNDER_WAY)

    async def perform(self):
        async with AsyncExitStack() as stack:
            links = stack.enter_context(LinkProcess())
            start = self._start_with_own_server if self._has_own_server else self._start_cluster
            url, members = start(stack, links)
            bridges = [member.process for member in members["bridge"]]
            striker = await self._start_clients(stack, links, url, members)
            await self._play(striker)
            store = await self._settled_store(url, bridges)
            replicas = await self._replicas([member.process for member in members.get("nats", ())])
            stalls = striker.stalls()
        events = journal.read(self._directory)
        crashes = [
            checker.Violation("traceback", f"see {log}")
            for log in self._directory.glob("bridge-*/bridge.log")
            if "Traceback" in log.read_text()
        ]
        group_commit = self._has_own_server and check(self._binary) >= SYNCS_BATCHES_ONCE
        return Report(
            statuses=Counter(checker.planned_endings(checker.by_kind(events)).values()),
            unstruck=_begun_after_the_faults(events),
            stored=len(store.asks),
            replicas=replicas,
            batches=sorted(store.batches.values()),
            tried=_tried(store),
            overdue=max(checker.overdue(checker.by_kind(events), store).values(), default=0),
            faults=striker.struck,
            hits=striker.hits,
            failed_starts=striker.failed_starts,
            stalls=stalls,
            seconds=sorted(self._seconds),
            violations=checker.check(events, store, group_commit=group_commit) + crashes,
            causes=causes.explain(events, store),
        )

    def _start_cluster(self, stack, links):
        """Return the URL of NATS, and the members of each part."""
        cluster = stack.enter_context(RoutedCluster(self._directory, self._binary, links.link))
        bridges = []
        for number in (1, 2):
            own = [links.link(node.port) for node in cluster.nodes]
            url = ",".join(f"nats://127.0.0.1:{link.port}" for link in own)
            bridges.append(Member(self._start_bridge(stack, number, url, nats={"replicas": 3}), own))
        nodes = [Member(node, cluster.routes_of(node)) for node in cluster.nodes]
        return cluster.url, {"nats": nodes, "bridge": bridges}

    def _start_with_own_server(self, stack, _links):
        bridge = self._start_bridge(stack, 1, None, env={VARIABLE: self._binary})
        return url_of(bridge), {"bridge": [Member(bridge, [])]}

    async def _start_clients(self, stack, links, url, members):
        ports = [bridge.process.port for bridge in members["bridge"]]
        bots = [self._start_bot(stack, address, links.link(*ports)) for address in plan.BOTS]
        port = links.link(*ports).port
        for name in plan.ASKERS:
            if name.startswith("mcp"):
                self._askers[name] = stack.enter_context(over_mcp(port, name))
            else:
                client = connect(socket_url(port), token=token(name), capacity=0)
                self._askers[name] = over_acp(await stack.enter_async_context(client))

        async def all_online():
            agents = await self._askers[plan.ASKERS[0]]("list_agents")
            return sum(len(listed["instances"]) for listed in agents) == len(bots)

        await eventually(all_online, 60)
        client = await stack.enter_async_context(connect(socket_url(port), token=token(greedy.NAME)))
        patient = {"max_reconnect_attempts": -1, "reconnect_time_wait": 0.2, "error_cb": _ignore}
        connection = await stack.enter_async_context(await nats.connect(url.split(","), **patient))
        server = OwnServer(members["bridge"][0].process, connection) if self._has_own_server else None
        bursts = greedy.Greedy(client, self._journal)
        return Striker(members | {"bot": bots}, bursts, Deleter(connection), self._journal, server)

    def _start_bridge(self, stack, number, url, **settings):
        bridge = BridgeProcess(
            self._directory / f"bridge-{number}",
            url,
            agents=list(map(agent, _AGENTS)),
            ask_timeout_ms=causes.ASK_TIMEOUT_SECONDS * 1000,
            **settings,
        )
        bridge.own_session = True  # and so its own share of the CPU, as each node has
        return stack.enter_context(bridge)

    def _start_bot(self, stack, address, link):
        bot = BotProcess(self._directory, link.port, address, self._capacity)
        bot.start()
        stack.callback(bot.kill)
        return Member(bot, [link])

    async def _play(self, striker):
        self._began = time.monotonic()
        # What is still open at the time limit is the checker's to report.
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as tasks:
                strikes = [tasks.create_task(self._strike(striker, f)) for f in self._faults.values()]
                for ask in self._asks:
                    await self._until(ask.at)
                    limit.reschedule(asyncio.get_running_loop().time() + _STUCK_SECONDS)
                    await self._room.acquire()
                    tasks.create_task(self._ask(ask))
                limit.reschedule(None)
                await asyncio.wait(strikes)
                limit.reschedule(asyncio.get_running_loop().time() + SETTLE_SECONDS)

    async def _until(self, at):
        await asyncio.sleep(self._began + at - time.monotonic())

    async def _ask(self, ask):
        pair, began = (ask.sender, ask.to), time.monotonic()
        outcome = await roles.ask(
            self._askers[ask.sender],
            self._journal,
            *pair,
            ask.message,
            queue=ask.queue,
            cancel_after=ask.cancel_after,
            conversation_id=self._conversations.get(pair) if ask.follows_up else None,
            at_risk=ask.at_risk,
            **ask.terms,
        )
        self._room.release()
        self._seconds.append(time.monotonic() - began)
        if outcome["ok"]:
            self._conversations[pair] = outcome["conversation_id"]

    async def _strike(self, striker, faults):
        for fault in faults:
            await self._until(fault.at)
            if len(self._seconds) == len(self._asks):
                return  # a fault counts only while asks are under way
            if fault.part == "greedy" and time.monotonic() > self._began + self._asks[-1].at:
                return  # a burst lasts through outages, and late ones would only prolong the run
            await striker.strike(fault)
            await asyncio.sleep(_CALM_SECONDS)

    async def _replicas(self, nodes):
        for _ in range(_CATCH_UP_SECONDS):
            held = [node.stream_state("HERMES_HISTORY").get("messages") for node in nodes]
            if len(set(held)) <= 1:
                break
            await asyncio.sleep(1)
        return held

    async def _settled_store(self, url, bridges):
        async def all_ready():
            return all([await asyncio.to_thread(bridge.is_ready) for bridge in bridges])

        # The last fault may have taken a bridge's server, or the deadlines bucket.
        await eventually(all_ready, SETTLE_SECONDS)
        deadline = time.monotonic() + _SWEEP_SECONDS
        while True:
            store = await read_store(url)
            counts = await asyncio.gather(*map(_open_asks, bridges))
            if not (store.open or store.deadlines or any(counts)) or time.monotonic() > deadline:
                break
            await asyncio.sleep(3)
        for number, count in enumerate(counts, 1):
            self._journal.write("settled", bridge=number, open=count)
        return store
