"""Any order of events gives each ask exactly one outcome, for a true reason, and leaves nothing open."""

import asyncio
import sys
import time

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from bridge.bus.deadlines import Deadlines
from bridge.bus.nats import jetstream
from bridge.relay.agents.sessions import Seat
from bridge.relay.asks import rules
from bridge.relay.asks.heartbeats import Heartbeats
from bridge.relay.asks.tracker import ORPHAN_SECONDS

from .timewarp import Timewarp
from .world import CAPACITIES, GRACE, MAX_ASK, QUEUE_TTL, SILENCE, World

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    stateful_step_count=40,
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)
# For messages on their way, and for a bridge that has just started to catch up.
SLACK = 0.3
CATCHING_UP = 3

bridges = st.integers(0, 1)
bots = st.sampled_from(list(CAPACITIES))
picks = st.integers(0, 5)
targets = st.sampled_from(["bob", "carol", "bob@1", "dave"])
# How long until the next event. A short lag puts it in the middle of this one.
lags = st.sampled_from([0.2, 0, 0.003, 0.01, 0.03, 1.5])


def pick(items, number):
    return items[-1 - number % len(items)] if items else None


class AskRules(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.warp = Timewarp()
        self.world = World(self.warp.dice)
        self.crashes = []

    def play(self, event, lag):
        async def played():
            await event
            await asyncio.sleep(lag)

        self.warp.run(played())

    @initialize(seed=st.integers(0, 1000))
    def start(self, seed):
        self.warp.dice.seed(seed)
        self.play(self.world.open(), 0)

    @rule(bridge=bridges, to=targets, queue=st.booleans(), key=st.sampled_from([None, None, "k"]), lag=lags)
    def ask(self, bridge, to, queue, key, lag):
        arguments = {"to": to, "message": "?", "queue": queue, "idempotency_key": key and f"{to} {queue}"}
        self.play(self.world.call(self.world.relays[bridge], "alice", "ask_agent", **arguments), lag)

    @rule(bot=bots, which=picks, to=st.sampled_from(["bob", "carol", "alice"]), lag=lags)
    def ask_on(self, bot, which, to, lag):
        bot = self.world.bots[bot]
        if bot.relay and bot.hand:
            arguments = {"to": to, "message": "?", "queue": True, "parent_id": pick(bot.hand, which)}
            self.play(self.world.call(bot.relay, bot.address.agent, "ask_agent", **arguments), lag)

    @rule(beats=st.integers(1, 6))
    def heartbeat(self, beats):
        async def beat():
            for bot in self.world.bots.values():
                for request_id in bot.hand if bot.relay else ():
                    bot.relay.heartbeats.beat(bot.address.agent, request_id, None)
                    self.world.signs_of_life[request_id].append(time.time())

        for _ in range(beats):
            self.play(beat(), 1.5)

    @rule(which=picks, bridge=bridges, how=st.sampled_from(["answer", "error"]), lag=lags)
    def reply(self, which, bridge, how, lag):
        if ask := pick(self.world.records("ask"), which):
            arguments = {"request_id": ask["request_id"], how: f"at {self.warp.now}"}
            self.world.answered.add(ask["request_id"])
            for bot in self.world.bots.values():
                bot.hand = [held for held in bot.hand if held != ask["request_id"]]
            self.play(self.world.call(self.world.relays[bridge], ask["to"], "reply", **arguments), lag)

    @rule(which=picks, bridge=bridges, operation=st.sampled_from(["cancel_ask", "wait_for_answer"]), lag=lags)
    def cancel_or_wait(self, which, bridge, operation, lag):
        if ask := pick(self.world.records("ask"), which):
            relay = self.world.relays[bridge]
            self.play(self.world.call(relay, ask["from"], operation, request_id=ask["request_id"]), lag)

    @rule(which=picks, bridge=bridges, lag=st.sampled_from([0, 0.003]))
    def reply_and_cancel(self, which, bridge, lag):
        self.reply(which, bridge, "answer", lag)
        self.cancel_or_wait(which, 1 - bridge, "cancel_ask", lag)

    @rule(bot=bots, bridge=bridges, forgets=st.booleans(), lag=lags)
    def disconnect_or_reconnect(self, bot, bridge, forgets, lag):
        async def toggle(bot):
            if bot.relay:
                return bot.disconnect()
            if forgets:
                bot.hand.clear()
            await bot.connect(self.world.relays[bridge])

        self.play(toggle(self.world.bots[bot]), lag)

    @rule(bridge=bridges, lag=lags)
    def crash(self, bridge, lag):
        self.crashes.append(self.warp.now)
        self.play(self.world.crash(bridge), lag)

    @rule(seconds=st.sampled_from([GRACE, SILENCE, QUEUE_TTL]), off_by=st.sampled_from([-0.2, 0, 0.2]))
    def time_passes(self, seconds, off_by):
        self.warp.run(asyncio.sleep(seconds + off_by))

    @invariant()
    def each_ask_has_at_most_one_outcome_and_everybody_is_told_that_one(self):
        assert not self.world.alarms.raised, self.world.alarms.raised[0]
        records = self.world.records("end")
        ends = {end["request_id"]: end for end in records}
        assert len(ends) == len(records), "a second outcome"
        for operation, arguments, result in self.world.results:
            if operation == "reply":
                end = ends[arguments["request_id"]]
                said = arguments.get("answer") or arguments["error"]
                assert result["ok"] == (said in (end.get("answer"), end.get("reason"))), "a false receipt"
            elif "request_id" in result and result["status"] not in ("pending", "question"):
                end = ends[result["request_id"]]
                assert (result["status"], result.get("answer")) == (end["status"], end.get("answer"))

    @invariant()
    def deliveries_keep_to_one_instance_and_its_capacity(self):
        for takers in self.world.deliveries.values():
            assert len(set(takers)) == 1 and len(takers) <= 3, "delivered too often"
        for bot in self.world.bots.values():
            assert len(bot.hand) <= bot.capacity, "over capacity"

    @invariant()
    def no_ask_is_ended_before_its_time(self):
        asks = {ask["request_id"]: ask for ask in self.world.records("ask")}
        for end in self.world.records("end"):
            request_id, began, at = end["request_id"], end["started_at"] / 1000, end["ended_at"] / 1000
            takers = self.world.deliveries.get(request_id)
            if end["status"] == "expired":
                assert not takers and at - began >= QUEUE_TTL - SLACK, "expired early"
            elif end["status"] == "timeout" and at - began < MAX_ASK - SLACK:
                signs = [sign for sign in self.world.signs_of_life[request_id] if sign < at - SLACK]
                assert at - max([began, *signs]) >= SILENCE - SLACK, "timed out early"
                assert takers or asks[request_id].get("question") or self.crashes, "timed out in the queue"
            elif end["status"] == "agent_disconnected":
                bots = takers or [bot for bot in self.world.bots.values() if bot.address.agent == end["to"]]
                gaps = (gap for bot in bots for gap in bot.absences)
                assert any(a <= at - GRACE + SLACK and b >= at - SLACK for a, b in gaps), "given up on early"

    def settle(self):
        """With every bot silent, time alone must end every ask."""
        world, limit = self.world, self.warp.now + max(QUEUE_TTL + MAX_ASK, ORPHAN_SECONDS) + CATCHING_UP

        def left_open():
            ended = {end["request_id"] for end in world.records("end")}
            return {
                "asks": [ask for ask in world.records("ask") if ask["request_id"] not in ended],
                "entries": world.open_entries(),
                "calls": world.calls,
                "ledgers": [ask for relay in world.relays for ask in relay.ledger.asks],
                "work": [ask for bot in world.bots.values() if bot.relay for ask in bot.hand],
            }

        while any(left_open().values()):
            assert self.warp.now < limit, f"left open: {left_open()}"
            self.warp.run(asyncio.sleep(1))
        self.each_ask_has_at_most_one_outcome_and_everybody_is_told_that_one()
        self.deliveries_keep_to_one_instance_and_its_capacity()
        self.no_ask_is_ended_before_its_time()
        self.children_ended_with_their_parents()

    def children_ended_with_their_parents(self):
        ends = {end["request_id"]: end for end in self.world.records("end")}
        for ask in self.world.records("ask"):
            if (parent := ends.get(ask.get("parent_id"))) and parent["status"] != "ok":
                outlived = (ends[ask["request_id"]]["ended_at"] - parent["ended_at"]) / 1000
                assert outlived < CATCHING_UP * (1 + len(self.crashes)), "an orphan went on"

    def teardown(self):
        try:
            if self.world.relays and sys.exception() is None:
                self.settle()
        finally:
            self.warp.run(self.world.close())
            self.warp.loop.close()


def test_any_order_of_events_gives_exactly_one_outcome_and_leaves_nothing_open():
    run_state_machine_as_test(AskRules, settings=SEEDED)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (jetstream, "_FIRST", {}, "a second outcome|delivered too often"),
        (Heartbeats, "_extend", lambda *_: None, "timed out early"),
        (Deadlines, "remove", lambda *_: None, "left open"),
        (Seat, "room", 100, "over capacity"),
        (rules, "expires_at", lambda ask, _: ask.entry.started_at + 1000, "expired early"),
        (rules, "next_deadline", lambda *_: rules.NEVER, "left open"),
    ],
    ids=["last write wins", "deaf to heartbeats", "entry kept", "no capacity", "short queue", "no deadline"],
)
def test_rule_that_is_broken_on_purpose_is_caught(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        run_state_machine_as_test(
            AskRules, settings=settings(SEEDED, max_examples=500, phases=[Phase.generate])
        )
