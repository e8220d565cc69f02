"""What a bad neighbour costs a bystander on each door, and the bridge in memory."""

import argparse
import asyncio
import json
import logging
import math
import sys
import tempfile
import time
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil

from bridge import BridgeError
from bridge.embedded.datadir import DataDir
from tests.harness.bridge import COMMAND, BridgeProcess, agent
from tests.harness.nats import binary
from tests.harness.ports import free_port
from tests.harness.store import ask_record, store_of

from ..load import cpu_seconds, run
from ..rigs import reverse
from .cases import CASES
from .doors import AWAY, DOORS, GREEDY, NEWCOMER, Place, call_as_newcomer, caller, client_for
from .rows import HEAD, Row, conclude

_PAUSE_SECONDS = 0.1


class Bystander:
    """Asks, follows up, and collects an answer from before the trouble, over and over."""

    def __init__(self, call):
        self.took = []
        self.failures = 0
        self._call = call
        self._early = None

    async def begin(self):
        self._early = await self._call("ask_agent", to="bot", message="early", queue=True, wait_seconds=0)
        # The OpenAI door sends that ask in the background, so only a call that waits leaves it connected.
        await self._call("ask_agent", to="bot", message="hello")

    async def _step(self, expected, operation, **arguments):
        began = time.perf_counter()
        try:
            outcome = await asyncio.wait_for(self._call(operation, **arguments), 30)
        except TimeoutError:
            outcome = {"status": "no response"}
        self.took.append(time.perf_counter() - began)
        if outcome.get("answer") != expected:
            self.failures += 1
            print(f"A bystander's {operation} got {outcome}", file=sys.stderr)
        return outcome

    async def go_on(self, is_over):
        while not is_over():
            first = await self._step("eno", "ask_agent", to="bot", message="one")
            talk = first.get("conversation_id")
            await self._step("owt", "ask_agent", to="bot", message="two", conversation_id=talk)
            await self._step("ylrae", "wait_for_answer", request_id=self._early["request_id"])
            await asyncio.sleep(_PAUSE_SECONDS)

    @property
    def p99(self):
        return sorted(self.took)[math.ceil(len(self.took) * 0.99) - 1]


@contextmanager
def bridge_for(case, server):
    """A new bridge with its own nats-server, and every limit at its default unless the case sets it."""
    tcp_port, env = free_port(), {"HERMES_BRIDGE_NATS_SERVER": str(binary(server))}
    agents = [agent(name) for name in (GREEDY, AWAY, NEWCOMER, "bot", *DOORS)]
    with tempfile.TemporaryDirectory() as directory:
        acp = {"tcp": f"127.0.0.1:{tcp_port}"}
        bridge = BridgeProcess(Path(directory), env=env, agents=agents, acp=acp, **case.settings)
        if case.descriptors:
            bridge.command = ["sh", "-c", f'ulimit -n {case.descriptors} && exec "$@"', "sh", *COMMAND]
        with bridge:
            nats_port = bridge.settings["nats"]["port"]
            observer = DataDir(bridge.data_dir).logins().observer.url(f"127.0.0.1:{nats_port}")
            yield bridge, Place(bridge.port, tcp_port, nats_port, observer)
            if "Traceback" in bridge.log:
                raise SystemExit(bridge.log[bridge.log.index("Traceback") :][:3000])


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


async def can_upload(place):
    """A new session, and room for a file."""
    try:
        async with client_for(place, "ACP", "ACP", capacity=0) as client:
            return bool(await client.upload(b"x" * 1_000_000))
    except BridgeError as error:
        print(f"A bystander's upload got {error}", file=sys.stderr)
        return False


async def measure(name, door, options):
    """Run one case on one door, and return its row."""
    case = CASES[name]
    with bridge_for(case, options.server) as (bridge, place):
        count, text = case.stored
        async with store_of(bridge) as store:
            step = 1 + 100_000 // (1 + len(text))
            for start in range(0, count, step):
                await store.answered(
                    [ask_record(text, GREEDY, AWAY) for _ in range(min(step, count - start))]
                )
        async with AsyncExitStack() as stack:
            bot = await stack.enter_async_context(client_for(place, "ACP", "bot"))
            bot.on_ask(reverse)
            bystanders = [Bystander(await stack.enter_async_context(caller(place, d, d))) for d in DOORS]
            newcomer = Bystander(partial(call_as_newcomer, place))
            everyone = [*bystanders, newcomer]
            for one in everyone:
                await one.begin()
            before = psutil.Process(bridge.pid).memory_info().rss / 1e6
            command = ["-m", f"{__package__}.cases", name, door, json.dumps(place), str(options.seconds)]
            neighbour = await asyncio.create_subprocess_exec(
                sys.executable, *command, stdout=asyncio.subprocess.PIPE
            )
            await neighbour.stdout.readline()
            cpu_before = cpu_seconds(bridge.pid)

            async def report():
                told = await neighbour.stdout.readline()
                await asyncio.sleep(1)  # for retention to act
                return told

            reporting = asyncio.create_task(report())
            await asyncio.gather(*(one.go_on(reporting.done) for one in everyone))
            if await neighbour.wait():
                raise SystemExit(f"The case {name} failed.")
            failures = sum(one.failures for one in everyone) + (not await can_upload(place))
            growth, cpu = peak_mb(bridge.pid) - before, cpu_seconds(bridge.pid) - cpu_before
    return Row(
        title=case.title,
        door=door,
        told=json.loads(reporting.result()),
        proof=case.proof,
        cpu_seconds=cpu,
        calls=sum(len(one.took) for one in everyone) + 1,
        failures=failures,
        p99_seconds=[one.p99 for one in bystanders],
        newcomer_seconds=max(newcomer.took),
        growth_mb=growth,
    )


async def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark neighbours", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Any of {', '.join(CASES)}; by default all")
    parser.add_argument("--door", help=f"Only this door of the neighbour: {', '.join(DOORS)}, HTTP or TCP")
    parser.add_argument("--server", choices=["oldest", "newest"], default="newest")
    parser.add_argument("--seconds", type=float, default=40, help="The longest that one case goes on")
    options = parser.parse_args()
    logging.getLogger("bridge").setLevel(logging.ERROR)
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no case {', '.join(sorted(unknown))}")
    runs = [(name, door) for name in options.cases or CASES for door in CASES[name].doors]
    if not (runs := [(name, door) for name, door in runs if options.door in (None, door)]):
        parser.error(f"none of these cases has the door {options.door}")
    print(HEAD)
    rows = []
    for name, door in runs:
        rows.append(await measure(name, door, options))
        print(rows[-1], flush=True)
    conclude(rows)


if __name__ == "__main__":
    run(main())
