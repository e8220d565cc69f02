import asyncio
import contextvars
import gc
import weakref

from bridge.timers import Timers

from .harness.bridge import eventually

owner = contextvars.ContextVar("owner")


class Owner:
    """Stands for a call, which its task's context holds."""


async def test_stopped_timers_are_let_go_of_long_before_their_time_and_the_others_still_fire():
    fired, owners = [], weakref.WeakSet()
    timers, now = Timers(fired.append), asyncio.get_running_loop().time()
    timers.start("second", now + 0.2)
    timers.start("first", now + 0.1)
    for number in range(1000):
        owner.set(Owner())
        owners.add(owner.get())
        del timers.start(number, now + 3600 + number)[number]
    await eventually(lambda: len(fired) == 2)
    gc.collect()
    assert fired == ["first", "second"]
    assert len(owners) < 100
