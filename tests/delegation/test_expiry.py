import pytest

from .stage import echo

SETTINGS = {"queue_ttl_ms": 2000}


@pytest.mark.lengthy
async def test_queued_ask_past_its_time_is_expired_and_never_delivered(stage, door):
    asker, name = await stage.caller(door), stage.name()
    outcome = await asker.ask(name, "stale", queue=True)
    assert outcome["status"] == outcome["error"] == "expired"
    assert "never delivered" in outcome["detail"]

    bot = await stage.bot(echo, name)
    assert (await asker.ask(name, "fresh"))["ok"]
    assert bot.messages == ["fresh"]
    assert (await (await stage.caller(door, name)).reply(outcome["request_id"], "late"))[
        "status"
    ] == "expired"


async def test_ask_that_gets_no_slot_in_time_expires_while_the_delivered_one_goes_on(stage):
    asker, bot = await stage.caller(), await stage.bot(capacity=1)
    running = await asker.begin(bot.name, "long")
    job = await bot.job()
    assert (await asker.ask(bot.name, "behind"))["status"] == "expired"
    job.finish()
    assert (await asker.wait(running))["ok"]
    assert bot.messages == ["long"]
