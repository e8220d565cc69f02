"""Deadlines, delays, retries and people's time, case by case, in virtual time."""

import asyncio
import time
from functools import partial
from unittest import mock

import pytest

from bridge.config import Config
from bridge.config.settings import Agent
from bridge.nats.errors import StorageFull, Unavailable
from bridge.protocol.errors import BridgeError
from bridge.relay.answers.replies import Replies
from bridge.relay.asks.deliver import Sender
from bridge.relay.asks.routing import PASS_OVER_SECONDS
from bridge.relay.callers import Caller
from bridge.relay.refusals import Refused

from ..harness.bridge import NAMES, agent
from .test_idleness import count_looks
from .test_races import ask, in_a_world
from .test_replicas import follow_a_deposed_leader
from .world import GRACE, MAX_ASK, QUEUE_TTL, SILENCE

BAD = (-1, 30 * 86_400 + 1, 10**400, "soon", "inf", "nan", True, [1], {})
MAILBOX_TTL = 60
with_a_person = in_a_world(
    agents=[Agent(**agent(name, mailbox=name == "dave")) for name in NAMES],
    mailbox_ttl_ms=MAILBOX_TTL * 1000,
)


async def call(world, name, operation, on=0, **arguments):
    return await world.relays[on].perform(Caller(name=name), operation, arguments)


async def asked(world, to, sender="alice", **options):
    request_id = (await ask(world.relays[0], sender, to, **options))["request_id"]
    await asyncio.sleep(0.2)
    return request_id


async def shown(world, request_id, reader="$admin"):
    found = (await call(world, reader, "history", on=1, request_id=request_id))["exchanges"]
    return found[0] if found else None


async def status(world, request_id):
    return (await shown(world, request_id))["status"]


def holder(world, request_id):
    return next((bot for bot in world.bots.values() if request_id in bot.hand), None)


async def reply(world, request_id, **arguments):
    bot = holder(world, request_id)
    bot.hand.remove(request_id)
    caller = Caller(name=bot.address.agent, session=bot.session)
    receipt = await bot.relay.perform(caller, "reply", {"request_id": request_id, **arguments})
    await asyncio.sleep(0.2)
    return receipt


async def work(world, seconds):
    """Let time pass, with every bot that is connected sending heartbeats."""
    for _ in range(seconds):
        for bot in world.bots.values():
            for request_id in bot.hand if bot.relay else ():
                bot.relay.heartbeats.beat(bot.address.agent, request_id, None)
        await asyncio.sleep(1)


async def restart_both(world):
    for number in (0, 1):
        await world.crash(number)
    for number, bot in enumerate(world.bots.values()):
        await bot.connect(world.relays[number % 2])


@in_a_world
async def test_deadline_replaces_the_limits_of_the_queue_and_the_run(world, monkeypatch):
    seconds = 2 * MAX_ASK
    waiting, running = [await asked(world, to, deadline_seconds=seconds) for to in ("dave", "carol")]
    await work(world, seconds - 2)
    assert [await status(world, one) for one in (waiting, running)] == ["pending", "pending"]
    await work(world, 3)
    assert [await status(world, one) for one in (waiting, running)] == ["expired", "timeout"]
    assert "deadline of 24 s" in (await shown(world, running))["reason"]


@in_a_world
async def test_silence_ends_an_ask_before_its_deadline(world, monkeypatch):
    request_id = await asked(world, "carol", deadline_seconds=1000)
    await asyncio.sleep(SILENCE + 1)
    assert "no sign of life" in (await shown(world, request_id))["reason"]


@in_a_world
async def test_target_neither_gets_nor_sees_a_delayed_ask_and_its_deadline_counts_from_then(world, _):
    request_id = await asked(world, "carol", delay_seconds=30, deadline_seconds=3, queue=False)
    await restart_both(world)
    due_at = (await shown(world, request_id, "alice"))["due_at"] / 1000
    await asyncio.sleep(due_at - time.time() - 0.5)
    reader = Caller(name="carol")
    world.relays[1].directory.identify(reader)
    assert not world.deliveries and world.relays[1].overview.open_for(reader, [request_id])["open"] == []
    assert await call(world, "carol", "list_asks") == [] and not await shown(world, request_id, "carol")
    assert (await call(world, "carol", "history"))["exchanges"] == []
    assert (await call(world, "carol", "reply", request_id=request_id, answer="!"))["ok"] is False
    await asyncio.sleep(3)
    assert holder(world, request_id) and (await shown(world, request_id, "carol"))["status"] == "pending"
    await asyncio.sleep(1)
    assert await status(world, request_id) == "timeout"


@in_a_world
async def test_delayed_ask_wakes_a_poller_and_holds_up_no_later_ask(world, monkeypatch):
    first = await ask(world.relays[0], "alice", "carol", delay_seconds=100)
    assert holder(world, await asked(world, "carol", conversation_id=first["conversation_id"]))
    request_id, began = await asked(world, "dave", delay_seconds=5), time.time()
    listed = await call(world, "dave", "list_asks", on=1, wait_seconds=60)
    assert [one["request_id"] for one in listed] == [request_id] and 4.5 < time.time() - began < 5.5


@in_a_world
async def test_delayed_asks_are_not_looked_at(world, monkeypatch):
    looks = count_looks(monkeypatch)
    for _ in range(20):
        await asked(world, "carol", delay_seconds=1000)
    await asyncio.sleep(5)
    assert looks.pop("next_limit") >= 20
    looks.clear()
    await asyncio.sleep(300)
    assert looks == {}


@in_a_world
async def test_delayed_ask_is_in_no_deadlock(world, monkeypatch):
    parent = await asked(world, "carol")
    assert (await ask(world.relays[0], "carol", "carol", parent_id=parent))["status"] == "deadlock"
    child = await asked(world, "carol", "carol", parent_id=parent, delay_seconds=10)
    await work(world, 8)
    await reply(world, parent, answer="Later.")
    await asyncio.sleep(3)
    assert holder(world, child)


@in_a_world
async def test_failure_goes_to_another_instance_after_a_growing_pause_and_the_last_is_the_outcome(world, _):
    request_id = await asked(world, "bob", retries=2)
    for number in (1, 2, 3):
        usage = {"input_tokens": number}
        assert await reply(world, request_id, error=f"Broke {number}.", usage=usage) == {"ok": True}
        await asyncio.sleep(2.5)
    ended = await shown(world, request_id)
    first, second, third = ended["deliveries"]
    assert (ended["status"], ended["reason"], ended["usage"]) == ("failed", "Broke 3.", {"input_tokens": 3})
    assert [one["reason"] for one in ended["deliveries"]] == ["Broke 1.", "Broke 2.", "Broke 3."]
    assert first["instance"] == third["instance"] != second["instance"]
    assert (first["usage"], second["usage"]) == ({"input_tokens": 1}, {"input_tokens": 2})
    assert 1000 <= second["at"] - first["ended_at"] < 2000 <= third["at"] - second["ended_at"]
    assert list(world.attempts.values()) == [[1, 2, 3]]


@in_a_world
async def test_between_attempts_an_ask_holds_no_slot_and_its_children_are_cancelled(world, monkeypatch):
    request_id = await asked(world, "carol", retries=1)
    child, other = await asked(world, "bob", "carol", parent_id=request_id), await asked(world, "carol")
    await reply(world, request_id, error="Broke.")
    assert world.bots["carol@1"].hand == [other] and await status(world, child) == "cancelled"
    assert (await ask(world.relays[1], "carol", "bob", parent_id=request_id))["status"] == "unknown_request"
    await reply(world, other, answer="Done.")
    await asyncio.sleep(1)
    second_child = await asked(world, "bob", "carol", parent_id=request_id)
    await restart_both(world)
    await work(world, 2)
    assert await status(world, second_child) == "pending"


@in_a_world
async def test_failure_that_is_repeated_during_the_next_attempt_counts_once(world, monkeypatch):
    request_id = await asked(world, "bob", retries=1)
    first = holder(world, request_id)
    await reply(world, request_id, error="Broke.")
    assert await call(world, "bob", "reply", on=1, request_id=request_id, error="Broke.") == {"ok": True}
    await asyncio.sleep(1.5)
    for caller, named in ((Caller(name="bob", session=first.session), None), (Caller(name="bob"), 1)):
        again = {"request_id": request_id, "error": "Broke.", "attempt": named}
        assert await first.relay.perform(caller, "reply", again) == {"ok": True}
    excuse = await call(world, "bob", "reply", request_id=request_id, answer="Sorry, it broke.", attempt=1)
    assert not excuse["ok"]
    await reply(world, request_id, answer="Done.")
    assert (await shown(world, request_id))["answer"] == "Done."


@in_a_world
async def test_bot_that_comes_back_to_repeat_a_failure_is_given_the_attempt_that_it_missed(world, _):
    request_id, bot = await asked(world, "carol", retries=2), world.bots["carol@1"]
    await reply(world, request_id, error="Broke.")
    await asyncio.sleep(1.5)
    bot.disconnect()
    await bot.connect(world.relays[1])
    await reply(world, request_id, error="Broke.", attempt=1)
    await asyncio.sleep(0.5)
    assert bot.hand == [request_id] and list(world.attempts.values()) == [[1, 2, 3]]


@in_a_world
async def test_late_answer_of_a_silent_attempt_wins_and_stops_the_next(world, monkeypatch):
    request_id = await asked(world, "bob", retries=1)
    silent = holder(world, request_id)
    await asyncio.sleep(SILENCE + 1.5)
    assert holder(world, request_id) not in (None, silent)
    child = await asked(world, "carol", "bob", parent_id=request_id)
    assert (await call(world, "bob", "reply", request_id=request_id, answer="Slow.", attempt=1))["ok"]
    await asyncio.sleep(0.5)
    ended = await shown(world, request_id)
    assert (ended["answer"], holder(world, request_id)) == ("Slow.", None)
    assert ["reason" in one for one in ended["deliveries"]] == [False, True]
    assert await status(world, child) == "cancelled"


@in_a_world
async def test_ask_of_an_instance_that_stays_away_moves_only_with_retries(world, monkeypatch):
    moving, staying = [await asked(world, "carol", retries=1), await asked(world, "bob@1")]
    for name in ("carol@1", "bob@1"):
        world.bots[name].disconnect()
    await asyncio.sleep(3 * GRACE)
    assert [await status(world, one) for one in (moving, staying)] == ["pending", "agent_disconnected"]
    await world.bots["carol@1"].connect(world.relays[1])
    await asyncio.sleep(0.5)
    assert world.bots["carol@1"].hand == [moving] and world.attempts[world.latest(moving)] == [1, 2]


@in_a_world
async def test_retry_that_nobody_takes_does_not_expire(world, monkeypatch):
    request_id = await asked(world, "carol", retries=1)
    await reply(world, request_id, error="Broke.")
    world.bots["carol@1"].disconnect()
    await asyncio.sleep(QUEUE_TTL + 2)
    assert await status(world, request_id) == "timeout"


@in_a_world
async def test_poller_is_shown_a_failed_ask_again_after_the_pause(world, monkeypatch):
    request_id = await asked(world, "dave", retries=1)
    for attempt in (1, 2):
        (listed,) = await call(world, "dave", "list_asks", open_only=True, wait_seconds=10)
        assert listed["attempt"] == attempt
        assert (await call(world, "dave", "reply", request_id=request_id, error="Broke."))["ok"]
        assert await call(world, "dave", "list_asks", open_only=True) == []
    assert await status(world, request_id) == "failed"


@in_a_world
async def test_instance_that_keeps_failing_is_passed_over_for_a_while(world, monkeypatch):
    async def takers(count):
        found = []
        for _ in range(count):
            found.append(instance := holder(world, request_id := await asked(world, "bob")).address.instance)
            await reply(
                world, request_id, **({"error": "Broke."} if instance == "1" else {"answer": "Done."})
            )
        return found

    assert (await takers(20)).count("1") == 3
    await asyncio.sleep(PASS_OVER_SECONDS)
    assert (await takers(10)).count("1") == 1
    assert holder(world, await asked(world, "bob@1"))


@in_a_world
async def test_no_instance_is_passed_over_if_all_keep_failing(world, monkeypatch):
    for _ in range(12):
        await reply(world, await asked(world, "bob"), error="Broke.")
    assert len(world.deliveries) == 12


@in_a_world
async def test_first_read_is_a_delivery_so_the_ask_never_expires(world, monkeypatch):
    listed, in_history, unread = [await asked(world, "dave") for _ in range(3)]
    for _ in range(2):
        await call(world, "dave", "list_asks", request_id=listed)
        await shown(world, in_history, "dave")
        await shown(world, unread, "alice")
    await restart_both(world)
    await asyncio.sleep(QUEUE_TTL + 1)
    ended = [await shown(world, one) for one in (listed, in_history, unread)]
    assert [one["status"] for one in ended] == ["timeout", "timeout", "expired"]
    assert [len(one.get("deliveries", ())) for one in ended] == [1, 1, 0]


@with_a_person
async def test_ask_and_question_to_a_mailbox_wait_for_its_own_limit(world, monkeypatch):
    parent = await asked(world, "carol", "dave")
    waiting = [await asked(world, "dave"), await asked(world, "dave", "carol", parent_id=parent)]
    await work(world, MAILBOX_TTL - 2)
    assert [await status(world, one) for one in (parent, *waiting)] == ["pending"] * 3
    await work(world, 3)
    assert [await status(world, one) for one in (parent, *waiting)] == ["pending", "expired", "timeout"]


@with_a_person
async def test_clocks_of_a_chain_stop_while_it_waits_for_a_person_even_across_restarts(world, _):
    root = await asked(world, "carol")
    job = await asked(world, "bob", "carol", parent_id=root)
    await work(world, 4)
    approvals = [await asked(world, "dave", "bob", parent_id=job) for _ in range(2)]
    for approval in approvals:
        await work(world, MAX_ASK)
        assert (await call(world, "dave", "reply", request_id=approval, answer="Yes."))["ok"]
    await restart_both(world)
    await work(world, MAX_ASK - 4 - 3)
    assert [await status(world, one) for one in (root, job)] == ["pending", "pending"]
    await work(world, 4)
    assert "the most that one ask may take" in (await shown(world, root))["reason"]


@with_a_person
async def test_limit_that_is_shown_is_the_earliest_of_the_chain(world, monkeypatch):
    root = await asked(world, "carol", deadline_seconds=20)
    approval = await asked(world, "dave", "carol", parent_id=root)
    described = world.relays[1].progress.describe(world.relays[1].asks.get(approval))
    assert described["ends_as"] == "cancelled" and 19_000 < described["left_ms"] < 20_000
    await work(world, 21)
    assert await status(world, approval) == "cancelled"


@pytest.mark.parametrize(
    ("given", "wait_ms"),
    [({}, 14 * 86_400_000), ({"queue_ttl_ms": 5}, 5), ({"queue_ttl_ms": 5, "mailbox_ttl_ms": 7}, 7)],
)
def test_mailbox_waits_two_weeks_unless_the_config_says_otherwise(given, wait_ms):
    assert Config(**given).mailbox_wait_ms == wait_ms


@in_a_world
async def test_timing_counts_in_a_keys_fingerprint_only_when_given(world, monkeypatch):
    first = await ask(world.relays[0], "alice", "dave", idempotency_key="k")
    again = await ask(world.relays[1], "alice", "dave", idempotency_key="k", retries=0, delay_seconds=0)
    assert "repeated" not in first and again == first | {"repeated": True}
    for option in ("retries", "delay_seconds", "deadline_seconds"):
        other = await ask(world.relays[1], "alice", "dave", idempotency_key="k", **{option: 1})
        assert other["status"] == "idempotency_conflict"


@in_a_world
async def test_bad_times_and_retries_are_refused_by_name(world, monkeypatch):
    parent = await asked(world, "carol")
    bad = [(name, value) for name in ("delay_seconds", "deadline_seconds", "retries") for value in BAD]
    for name, value in [*bad, ("deadline_seconds", 0), ("retries", 11), ("retries", 1.5)]:
        with pytest.raises(BridgeError, match=name):
            await ask(world.relays[0], "alice", "dave", **{name: value})
    for name in ("retries", "delay_seconds"):
        with pytest.raises(BridgeError, match=f"a question takes no {name}"):
            await ask(world.relays[0], "carol", "alice", parent_id=parent, **{name: 1})
    assert len(world.records("ask")) == 1


@in_a_world
async def test_claim_in_a_record_is_released_if_its_session_closes_first(world, monkeypatch):
    bot, history = world.bots["carol@1"], world.relays[0].bus.history

    async def as_the_bot_leaves(record, entry, after, begin=history.begin):
        assert record.session_id == bot.session.id
        bot.disconnect()
        return await begin(record, entry, after=after)

    monkeypatch.setattr(history, "begin", as_the_bot_leaves)
    request_id = await asked(world, "carol")
    await asyncio.sleep(2 * GRACE)
    await bot.connect(world.relays[1])
    await asyncio.sleep(0.5)
    assert world.attempts == {world.latest(request_id): [1]}


def time_out_first_record(world, monkeypatch):
    """Return a function that stores the record whose write has seemed to fail."""
    history, held = world.relays[0].bus.history, []

    async def begin(record, entry, after, begin=history.begin):
        if not held:
            assert record.session_id
            held.append(partial(begin, record, entry, after=after))
            raise Unavailable("NATS did not confirm")
        await held[0]()
        return await begin(record, entry, after=after)

    monkeypatch.setattr(history, "begin", begin)
    return lambda: held[0]()


@in_a_world
async def test_record_that_lands_during_a_retry_for_another_instance_is_delivered(world, monkeypatch):
    world.bots["bob@2"].disconnect()
    await world.bots["bob@2"].connect(world.relays[0])
    await asyncio.sleep(1)
    time_out_first_record(world, monkeypatch)
    assert (await ask(world.relays[0], "alice", "bob", idempotency_key="k"))["status"] == "unavailable"
    assert holder(world, await asked(world, "bob", idempotency_key="k"))
    assert list(world.attempts.values()) == [[1]]


@in_a_world
async def test_record_that_lands_after_its_session_has_closed_is_no_delivery(world, monkeypatch):
    land = time_out_first_record(world, monkeypatch)
    assert (await ask(world.relays[0], "alice", "carol"))["status"] == "unavailable"
    world.bots["carol@1"].disconnect()
    await land()
    await asyncio.sleep(QUEUE_TTL + 2)
    assert [(end["status"], end["deliveries"]) for end in world.records("end")] == [("expired", [])]


@in_a_world
async def test_ask_that_was_read_while_its_claim_was_unused_does_not_expire(world, monkeypatch):
    bot = world.bots["carol@1"]
    bot.disconnect()
    await bot.connect(world.relays[0], reads=False)
    request_id = await asked(world, "carol")
    assert await call(world, "carol", "list_asks")
    assert len((await shown(world, request_id))["deliveries"]) == 1
    bot.disconnect()
    await asyncio.sleep(QUEUE_TTL + 2)
    assert await status(world, request_id) == "timeout"


@in_a_world(max_ask_ms=60_000, queue_ttl_ms=60_000)
async def test_bridge_that_finds_a_moved_asks_claims_erased_does_not_deliver_it_again(world, monkeypatch):
    await reply(world, await asked(world, "carol"), answer="An older ask.")
    for bot in world.bots.values():
        bot.disconnect()
    request_id = await asked(world, "bob", retries=1)
    await asyncio.sleep(6)
    here, behind = world.relays
    world.hold_log(behind, 2, after=world.history.log[-1].seq)
    await world.bots["bob@1"].connect(here)
    await asyncio.sleep(0.5)
    await here.bus.retention._mover.move(range(1, 1000), young_too=False)
    await world.bots["bob@2"].connect(behind)
    await work(world, 5)
    assert list(world.attempts[world.latest(request_id)]) == [1]
    assert here.asks.get(request_id).claims == behind.asks.get(request_id).claims


@in_a_world
async def test_sender_rests_when_a_claimed_ask_turns_out_to_be_in_hand(world, monkeypatch):
    bot, history, picks = world.bots["carol@1"], world.relays[0].bus.history, []
    bot.disconnect()
    bot.capacity, bot.hand = 2, [await asked(world, "carol")]

    def counted(sender, pick=Sender._pick):
        picks.append(sender)
        return pick(sender) if len(picks) < 100 else []

    monkeypatch.setattr(history, "stored_ask", mock.AsyncMock(side_effect=Unavailable("NATS is away")))
    monkeypatch.setattr(Sender, "_pick", counted)
    await bot.connect(world.relays[0])
    await asyncio.sleep(2)
    assert history.stored_ask.called and len(picks) < 100


@in_a_world
async def test_failure_of_an_attempt_that_was_dropped_does_not_fail_the_next(world, monkeypatch):
    request_id, bot = await asked(world, "carol", retries=1), world.bots["carol@1"]
    bot.disconnect()
    bot.hand.clear()
    await bot.connect(world.relays[1])
    await asyncio.sleep(1)
    assert (await call(world, "carol", "reply", request_id=request_id, error="Held up.", attempt=1))["ok"]
    assert await reply(world, request_id, answer="Done.", attempt=2) == {"ok": True}


@in_a_world(queue_ttl_ms=600_000, max_ask_ms=600_000)
async def test_retry_avoids_an_instance_that_is_passed_over_and_it_gets_work_again_on_time(world, _):
    for _ in range(3):
        await reply(world, await asked(world, "bob@2"), error="Broke.")
    request_id = await asked(world, "bob", retries=1)
    await reply(world, request_id, error="A blip.")
    await asyncio.sleep(1.5)
    assert holder(world, request_id) is world.bots["bob@1"]
    waiting = await asked(world, "bob")
    await work(world, PASS_OVER_SECONDS - 4)
    assert not holder(world, waiting)
    await work(world, 3)
    assert holder(world, waiting) is world.bots["bob@2"]


@in_a_world
async def test_an_askers_short_deadlines_do_not_have_an_instance_passed_over(world, monkeypatch):
    for _ in range(3):
        await asked(world, "bob@2", deadline_seconds=0.3)
        await asyncio.sleep(0.5)
    assert all([holder(world, await asked(world, "bob")) for _ in range(3)])


@in_a_world
async def test_ask_that_is_cancelled_during_its_delay_is_never_shown_to_its_target(world, monkeypatch):
    request_id = await asked(world, "carol", delay_seconds=10)
    await call(world, "alice", "cancel_ask", request_id=request_id)
    for _ in range(2):
        assert "status" not in await call(world, "carol", "reply", request_id=request_id, answer="!")
        assert await call(world, "carol", "list_asks") == [] and not await shown(world, request_id, "carol")
        await asyncio.sleep(11)


@in_a_world
async def test_stats_do_not_count_a_delay_as_time_to_answer(world, monkeypatch):
    request_id = await asked(world, "carol", delay_seconds=100)
    await asyncio.sleep(101)
    await reply(world, request_id, answer="Done.")
    (carol,) = (one for one in (await call(world, "$admin", "stats"))["agents"] if one["name"] == "carol")
    assert 1000 < carol["median_ms"] < 1500


@in_a_world
async def test_record_that_lands_after_its_slot_was_taken_goes_to_another_instance(world, monkeypatch):
    world.bots["bob@2"].disconnect()
    await asyncio.sleep(1)
    land = time_out_first_record(world, monkeypatch)
    await ask(world.relays[0], "alice", "bob")
    await ask(world.relays[1], "alice", "bob")
    await asyncio.sleep(0.5)
    await land()
    await world.bots["bob@2"].connect(world.relays[1])
    await asyncio.sleep(1)
    assert list(world.attempts.values()) == [[1], [1]] and world.bots["bob@2"].hand


@in_a_world
async def test_one_error_is_one_failure_though_a_release_comes_in_between(world, monkeypatch):
    bot, relay = world.bots["carol@1"], world.relays[0]
    request_id = await asked(world, "carol", retries=5)
    bot.disconnect()
    bot.hand.clear()
    await bot.connect(relay, reads=False)
    await asyncio.sleep(1)

    async def after_the_release(entry, claim, store=relay.bus.history.claim):
        if bot.session:
            bot.disconnect()
            await asyncio.sleep(0.05)
        return await store(entry, claim)

    monkeypatch.setattr(relay.bus.history, "claim", after_the_release)
    assert (await call(world, "carol", "reply", request_id=request_id, error="Broke."))["ok"]
    assert len(relay.asks.get(request_id).attempts.failures) == 1


@in_a_world
async def test_attempts_keep_their_numbers_when_a_session_closes_on_one_that_has_failed(world, _):
    deaf, sound = world.bots["bob@1"], world.bots["bob@2"]
    deaf.disconnect()
    sound.disconnect()
    await deaf.connect(world.relays[0], reads=False)
    request_id = await asked(world, "bob", retries=3)
    await sound.connect(world.relays[1])
    await asyncio.sleep(SILENCE + 1.5)
    deaf.disconnect()
    await asyncio.sleep(0.3)
    await reply(world, request_id, error="Broke.", attempt=2)
    await asyncio.sleep(2.5)
    assert list(world.attempts.values()) == [[2, 3]]


@in_a_world
async def test_bot_can_list_what_it_has_in_hand_while_the_store_is_full(world, monkeypatch):
    request_id = await asked(world, "carol")
    monkeypatch.setattr(world.relays[0].bus.history, "claim", mock.AsyncMock(side_effect=StorageFull("Full")))
    assert [one["request_id"] for one in await call(world, "carol", "list_asks")] == [request_id]


@in_a_world
async def test_answer_through_a_bridge_that_is_behind_lists_its_delivery(world, monkeypatch):
    request_id = await asked(world, "carol", delay_seconds=1)
    await asyncio.sleep(0.5)
    world.hold_log(world.relays[1], 1, after=world.history.log[-1].seq)
    await asyncio.sleep(0.6)
    assert holder(world, request_id) and not world.relays[1].asks.get(request_id).claims
    assert (await call(world, "carol", "reply", on=1, request_id=request_id, answer="Done."))["ok"]
    assert [one["instance"] for one in (await shown(world, request_id))["deliveries"]] == ["1"]


@in_a_world(replicas=3)
async def test_answer_through_a_deposed_leader_lists_its_delivery(world, monkeypatch):
    request_id = await asked(world, "carol", delay_seconds=1)
    follow_a_deposed_leader(world, monkeypatch, world.relays[1], 2)
    await asyncio.sleep(1)
    assert holder(world, request_id) and not world.relays[1].asks.get(request_id).claims
    assert (await call(world, "carol", "reply", on=1, request_id=request_id, answer="Done."))["ok"]
    assert [one["instance"] for one in world.records("end")[0]["deliveries"]] == ["1"]


@in_a_world(replicas=3)
async def test_second_attempts_answer_through_a_deposed_leader_is_not_taken_for_the_firsts(
    world, monkeypatch
):
    request_id = await asked(world, "carol", retries=1)
    await reply(world, request_id, error="Broken.")
    follow_a_deposed_leader(world, monkeypatch, world.relays[1], 2)
    await asyncio.sleep(1.5)
    assert holder(world, request_id)
    assert (await call(world, "carol", "reply", on=1, request_id=request_id, answer="Done.", attempt=2))["ok"]
    assert [one.get("reason") for one in world.records("end")[0]["deliveries"]] == ["Broken.", None]


@in_a_world(replicas=3)
async def test_failure_of_a_moved_ask_through_a_deposed_leader_undoes_no_other(world, monkeypatch):
    request_id = await asked(world, "carol", retries=1)
    follow_a_deposed_leader(world, monkeypatch, world.relays[1], 3)
    await reply(world, request_id, error="Broken.")
    await asyncio.sleep(1.3)
    await world.relays[0].bus.retention._mover.move(range(10**6), young_too=True)
    assert (await call(world, "carol", "reply", on=1, request_id=request_id, error="Again.", attempt=2))["ok"]
    assert [[one["reason"] for one in end["deliveries"]] for end in world.records("end")] == [
        ["Broken.", "Again."]
    ]


@in_a_world(replicas=3)
async def test_refused_answers_to_an_undelivered_ask_store_no_claim_and_no_delivery(world, monkeypatch):
    request_id = await asked(world, "dave")
    with monkeypatch.context() as patch:
        patch.setattr(Replies, "_checked_data", mock.AsyncMock(side_effect=Refused("invalid_answer", "No.")))
        for _ in range(3):
            assert not (await call(world, "dave", "reply", request_id=request_id, answer="?"))["ok"]
    assert (await call(world, "dave", "reply", request_id=request_id, answer="Done."))["ok"]
    assert sum(".claim." in message.subject for message in world.history.log) == 0
    assert world.records("end")[0]["deliveries"] == []


async def reasons_after_a_dead_sessions_reply(world, **arguments):
    request_id = await asked(world, "carol")
    bot = holder(world, request_id)
    caller = Caller(name="carol", session=bot.session)
    bot.hand.clear()
    bot.disconnect()
    await bot.connect(world.relays[0])
    await asyncio.sleep(1)
    assert request_id in bot.hand
    assert (await world.relays[0].perform(caller, "reply", {"request_id": request_id, **arguments}))["ok"]
    return [one.get("reason") for one in (await shown(world, request_id))["deliveries"]]


@in_a_world
async def test_reply_that_outlives_its_session_is_listed_as_that_sessions(world, monkeypatch):
    superseded = "An earlier attempt's answer came first."
    assert await reasons_after_a_dead_sessions_reply(world, answer="Done.") == [None, superseded]
    assert await reasons_after_a_dead_sessions_reply(world, error="Broken.") == ["Broken.", superseded]
