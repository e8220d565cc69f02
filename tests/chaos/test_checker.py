"""The checker is given a real bridge's history with one fault planted, in the store or in the journal."""

import asyncio
import json

import nats
import pytest

from ..harness.bridge import BridgeProcess, eventually
from . import checker, journal, plan, roles
from .doors import over_acp

ASKS = 20


async def honest_run(bridge, notes):
    async def answer(ask):
        notes.write("given", request_id=ask.request_id, message=ask.message, address=bob.address)
        return await roles.reply(over_acp(bob), notes, ask.request_id, ask.message)

    async with bridge.connect("bob") as bob, bridge.connect("alice", capacity=0) as alice:
        bob.on_ask(answer)
        for number in range(ASKS):
            await roles.ask(over_acp(alice), notes, "alice", "bob", f"ask {number}")
        await bob.list_agents()  # after the last receipt


class Evidence:
    """A copy of the run's journal and streams, under a prefix of its own."""

    def __init__(self, js, url, prefix, events):
        self.js, self.url, self.prefix, self.events = js, url, prefix, events

    def first(self, kind, message="ask 0"):
        request_id = next(
            e["request_id"] for e in self.events if e["event"] == "given" and e["message"] == message
        )
        return next(e for e in self.events if e["event"] == kind and e.get("request_id") == request_id)

    def subject(self, kind, message="ask 0"):
        return f"{self.prefix}.log.{kind}.{self.first('given', message)['request_id']}"

    async def erase(self, kind, message="ask 0"):
        await self.js.purge_stream(f"{self.prefix.upper()}_HISTORY", subject=self.subject(kind, message))

    async def write(self, kind, message="ask 0", *, replace=False, subject=None, **changes):
        stored = await self.js.get_last_msg(f"{self.prefix.upper()}_HISTORY", self.subject(kind, message))
        if replace:
            await self.erase(kind, message)
        record = json.dumps(json.loads(stored.data) | changes).encode()
        await self.js.publish(subject or stored.subject, record)

    async def end_unseen(self, status):
        """Make "ask 0" one that was open from second 100 to 200, and of which bob@one saw nothing."""
        times = {"started_at": 100_000, "ended_at": 200_000}
        await self.write("end", replace=True, status=status, answer=None, instance="one", **times)
        for kind in ("replied", "replying", "given"):
            self.events.remove(self.first(kind))
        for event in self.events:
            if event["event"] == "told" and event["message"] == "ask 0":
                event.update(status=status, answer=None)

    async def violations(self):
        return {
            found.kind
            for found in checker.check(self.events, await checker.read_store(self.url, self.prefix))
        }


@pytest.fixture(scope="module")
def run(tmp_path_factory, nats_server):
    async def settled():
        return not (await checker.read_store(nats_server.url)).open

    directory = tmp_path_factory.mktemp("run")
    with BridgeProcess(directory, nats_server.url) as bridge:
        asyncio.run(honest_run(bridge, journal.Journal(directory)))
        asyncio.run(eventually(settled))
    return directory


@pytest.fixture
async def evidence(run, nats_server, request):
    prefix = f"copy{abs(hash(request.node.name))}"
    async with await nats.connect(nats_server.url) as connection:
        js = connection.jetstream(timeout=20)
        await js.add_stream(name=f"{prefix.upper()}_HISTORY", subjects=[f"{prefix}.log.>"])
        await js.create_key_value(bucket=f"{prefix.upper()}_DEADLINES")
        for seq in range(1, 2 * ASKS + 1):
            stored = await js.get_msg("HERMES_HISTORY", seq)
            await js.publish(stored.subject.replace("hermes", prefix, 1), stored.data)
        yield Evidence(js, nats_server.url, prefix, journal.read(run))


async def test_honest_run_passes(evidence):
    assert await evidence.violations() == set()


async def test_second_outcome_is_caught(evidence):
    await evidence.write("end", status="timeout")
    assert await evidence.violations() == {"not one outcome"}


async def test_missing_outcome_is_caught(evidence):
    await evidence.erase("end")
    assert await evidence.violations() == {"not one outcome", "lost reply", "told otherwise"}


async def test_accepted_ask_that_is_not_in_history_is_caught(evidence):
    await evidence.erase("ask")
    assert "lost ask" in await evidence.violations()


async def test_retry_that_made_a_second_ask_is_caught(evidence):
    await evidence.write("ask", subject=f"{evidence.prefix}.log.ask.r-second", request_id="r-second")
    assert "asked twice" in await evidence.violations()


async def test_ok_for_a_reply_that_was_not_stored_is_caught(evidence):
    evidence.events.append(evidence.first("replied") | {"answer": "another answer"})
    assert await evidence.violations() == {"lost reply"}


async def test_refusal_of_the_reply_that_was_stored_is_caught(evidence):
    evidence.first("replied")["ok"] = False
    assert await evidence.violations() == {"told otherwise"}


async def test_asker_told_another_outcome_than_history_is_caught(evidence):
    evidence.first("told").update(status="timeout", answer=None)
    assert await evidence.violations() == {"told otherwise"}


async def test_accepted_ask_that_is_later_unknown_is_caught(evidence):
    evidence.events.append({"event": "told", "message": "ask 0", "status": "unknown_request"})
    assert await evidence.violations() == {"told otherwise"}


async def test_answer_to_another_ask_is_caught_though_history_and_the_asker_agree(evidence):
    stray = evidence.first("replying", "ask 1")["answer"]
    await evidence.write("end", replace=True, answer=stray)
    for event in evidence.events:
        if event["event"] == "told" and event["message"] == "ask 0":
            event["answer"] = stray
    evidence.events.remove(evidence.first("replied"))
    assert await evidence.violations() == {"wrong ask"}


@pytest.mark.parametrize("again", [[{"address": "bob@other"}], [{}] * 3], ids=["moved", "four times"])
async def test_forbidden_delivery_is_caught(evidence, again):
    evidence.events += [evidence.first("given") | changes for changes in again]
    assert await evidence.violations() == {"bad delivery"}


async def test_second_wake_for_a_bot_of_the_original_protocol_is_caught(evidence):
    evidence.first("given")["once"] = True
    evidence.events.append(evidence.first("given"))
    assert await evidence.violations() == {"bad delivery"}


async def test_entry_left_in_the_deadlines_bucket_is_caught(evidence):
    await evidence.js.publish(f"$KV.{evidence.prefix.upper()}_DEADLINES.r-left", b"{}")
    assert await evidence.violations() == {"left open"}


async def test_asker_left_waiting_is_caught(evidence):
    evidence.events.append(evidence.first("told") | {"status": "pending", "unsure": True})
    assert await evidence.violations() == {"left open"}


async def test_ended_ask_that_is_said_to_go_on_is_caught(evidence):
    evidence.events += [evidence.first("told") | {"status": "pending"}, evidence.first("told")]
    assert await evidence.violations() == {"told otherwise"}


async def test_timing_out_is_no_way_to_pass(evidence):
    for message, expected in (("ask 0", set()), ("ask 1", {"too few ok"})):
        await evidence.write("end", message, replace=True, status="timeout", answer=None)
        evidence.first("replied", message)["ok"] = False
        for event in evidence.events:
            if event["event"] == "told" and event["message"] == message:
                event.update(status="timeout", answer=None)
        assert await evidence.violations() == expected


def outage(part, kind, at, healed_at, address="bob@one"):
    return [
        {"event": "fault", "part": part, "kind": kind, "at": at, "address": address},
        {"event": "healed", "part": part, "at": healed_at},
    ]


@pytest.mark.parametrize("status", ["timeout", "failed"])
async def test_ask_that_ended_without_reaching_its_bot_is_caught(evidence, status):
    await evidence.end_unseen(status)
    assert await evidence.violations() == {"never reached"}


@pytest.mark.parametrize(
    ("fault", "excuses"),
    [
        pytest.param(outage("bridge", "kill", 150, 160), True, id="bridge killed"),
        pytest.param(outage("bridge", "pause", 90, 110), True, id="bridge still paused"),
        pytest.param(outage("bot", "kill", 150, 160), True, id="bot killed"),
        pytest.param(outage("bot", "kill", 99, 105), True, id="bot killed, and not yet missed"),
        pytest.param(outage("bridge", "kill", 90, 110), False, id="bridge already dead"),
        pytest.param(outage("bridge", "pause", 80, 90), False, id="bridge paused earlier"),
        pytest.param(outage("bridge", "kill", 201, 210), False, id="bridge killed later"),
        pytest.param(outage("bot", "pause", 150, 160), False, id="bot paused"),
        pytest.param(outage("bot", "kill", 150, 160, "bob@two"), False, id="another instance killed"),
        pytest.param(outage("bot", "kill", 150, 160, "carol@one"), False, id="another agent killed"),
        pytest.param(outage("nats", "kill", 150, 160), False, id="node killed"),
    ],
)
async def test_lost_wake_is_excused_only_by_a_fault_that_can_have_taken_it(evidence, fault, excuses):
    evidence.first("given", "ask 1")["once"] = True
    await evidence.end_unseen("timeout")
    evidence.events += fault
    assert await evidence.violations() == (set() if excuses else {"never reached"})


async def test_ask_to_an_acp_bot_is_excused_only_by_a_fault_for_each_delivery(evidence):
    await evidence.end_unseen("failed")
    for at, expected in ((110, {"never reached"}), (130, {"never reached"}), (150, set())):
        evidence.events += outage("bridge", "kill", at, at + 5)
        assert await evidence.violations() == expected


async def test_question_has_reached_a_target_that_began_to_reply(evidence):
    replying = evidence.first("replying")
    await evidence.write("ask", replace=True, question=True)
    await evidence.end_unseen("timeout")
    assert await evidence.violations() == {"never reached"}
    evidence.events.append(replying)
    assert await evidence.violations() == set()


def test_seed_fixes_the_asks_and_the_faults():
    def planned(seed):
        return list(plan.asks(seed, 2000)), plan.faults(seed, 2000)

    assert planned(1) == planned(1) != planned(2)
    struck = {(fault.part, fault.kind) for faults in planned(1)[1].values() for fault in faults}
    assert struck == {(part, kind) for part in ("nats", "bridge", "bot") for kind in ("kill", "pause")}
    assert plan.faults(1, 2000, bridge_faults=False).keys() == {"nats", "bot"}
