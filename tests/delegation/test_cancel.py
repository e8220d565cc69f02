import asyncio
from itertools import pairwise

from ..harness.bridge import eventually
from .stage import echo


async def test_ask_cancelled_in_the_mailbox_is_never_delivered(stage, door):
    asker, name = await stage.caller(door), stage.name()
    request_id = await asker.begin(name, "never mind", queue=True)
    outcome = await asker.cancel(request_id)
    assert outcome["status"] == outcome["error"] == "cancelled"
    bot = await stage.bot(echo, name)
    assert (await asker.ask(name, "next"))["ok"]
    assert bot.messages == ["next"]
    assert await asker.wait(request_id) == await asker.cancel(request_id) == outcome


async def test_cancel_stops_the_handler_wakes_the_waiter_and_frees_the_slot(stage, door):
    asker, bot = await stage.caller(door), await stage.bot(capacity=1)
    running, dropped, _ = [await asker.begin(bot.name, text) for text in ("running", "dropped", "next")]
    job = await bot.job()
    waiting = asyncio.create_task((await stage.caller(door, asker.name, on=1)).wait(running))
    assert (await asker.cancel(dropped))["status"] == "cancelled"
    assert await asker.cancel(running) == await waiting
    await job.stopped()
    assert (await bot.job()).ask.message == "next"
    receipt = await bot.client.reply(running, "too late")
    assert (receipt.ok, receipt.error, receipt.status) == (False, "unknown_request", "cancelled")


async def test_only_the_asker_may_cancel(stage, door):
    asker, bot = await stage.caller(), await stage.bot()
    request_id = await asker.begin(bot.name, "mine")
    for other in (await stage.caller(door), await stage.caller(door, bot.name)):
        assert (await other.cancel(request_id))["status"] == "unknown_request"
    (await bot.job()).finish()
    assert (await asker.wait(request_id))["ok"]
    assert (await asker.cancel(request_id))["answer"] == "done"


async def test_cancel_racing_the_reply_gives_one_outcome_that_all_parties_see(stage):
    asker, bot = await stage.caller(), await stage.bot()
    elsewhere = await stage.caller(name=asker.name, on=1)

    async def after(seconds, call):
        await asyncio.sleep(max(seconds, 0))
        return await call

    for lead in range(-20, 20):
        request_id = await asker.begin(bot.name, "race")
        job = await bot.job()
        cancelled, receipt, waited = await asyncio.gather(
            after(lead / 10_000, asker.cancel(request_id)),
            after(-lead / 10_000, bot.client.reply(request_id, "made it")),
            elsewhere.wait(request_id),
        )
        assert cancelled == waited
        assert waited["status"] == ("ok" if receipt.ok else "cancelled")
        if not receipt.ok:
            await job.stopped()


async def test_cancel_runs_down_the_chain_to_running_and_queued_asks_and_questions(stage, door):
    asker, offline = await stage.caller(door), stage.name()
    bots = [await stage.bot(on=on) for on in (1, 0, 1)]
    root = await asker.begin(bots[0].name, "root")
    jobs, below = [await bots[0].job()], []
    for bot, to in pairwise(bots):
        below.append((bot, await bot.delegate(jobs[-1], to.name)))
        jobs.append(await to.job())
    below.append((bots[2], await bots[2].delegate(jobs[2], offline, queue=True)))
    below.append((bots[2], await bots[2].delegate(jobs[2], bots[1].name, "a question")))

    await asker.cancel(root)
    for job in jobs:
        await job.stopped()
    for bot, asked in below:
        assert (await bot.outcome(asked)).status == "cancelled"


async def test_child_that_a_handler_asks_is_cancelled_with_no_parent_id_given(stage):
    asker, inner = await stage.caller(), await stage.bot(on=0)

    async def pass_on(client, ask):
        return (await client.ask(inner.name, ask.message)).answer

    root = await asker.begin((await stage.bot(pass_on)).name, "work")
    job = await inner.job()
    await asker.cancel(root)
    await job.stopped()


async def test_children_are_cancelled_when_the_parent_fails_but_not_when_it_answers(stage):
    asker, outer, inner = await stage.caller(), await stage.bot(), await stage.bot(on=0)
    children = []
    for ending in ({"answer": "Started it."}, {"error": "I give up."}):
        await asker.begin(outer.name, "work")
        job = await outer.job()
        children.append((await outer.delegate(job, inner.name), await inner.job()))
        await outer.client.reply(job.id, **ending)
    (kept, kept_job), (dropped, dropped_job) = children
    await dropped_job.stopped()
    assert "ended as failed" in (await outer.outcome(dropped)).detail
    kept_job.finish()
    assert (await outer.outcome(kept)).ok


async def test_bot_whose_bridge_was_down_during_the_cancel_stops_when_it_is_back(stage):
    asker, bot = await stage.caller(), await stage.bot()
    request_id = await asker.begin(bot.name, "work")
    job = await bot.job()
    stage.bridges[1].kill()
    assert (await asker.cancel(request_id))["status"] == "cancelled"
    await asyncio.to_thread(stage.bridges[1].start)
    await eventually(lambda: bot.client.is_connected)
    await job.stopped()
