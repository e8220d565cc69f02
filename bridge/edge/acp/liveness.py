"""Noticing a bot that is frozen or asleep, though its connection is still open.

Such a bot is only shown as offline, and given no new asks. Its session and its asks are left to their own,
longer limits, because a bot that is merely busy looks the same and will be back.
"""

import asyncio
from collections.abc import Callable

# Silence is counted in ticks and not read from a clock, so that a pause of this process is not counted.
TICK_SECONDS = 2.0
_PING_TICKS = 5
_UNRESPONSIVE_TICKS = 12


class Liveness:
    """Counts how long one client has been silent, and reports when it stops or starts responding.

    `ping` asks the client for a pong. Leave it out if the transport sends pings itself.
    """

    def __init__(self, report: Callable[[bool], None], ping: Callable[[], None] | None = None) -> None:
        self._report = report
        self._ping = ping
        self._silent_ticks = 0
        self._awaits_pong = False
        self._timer = self._schedule_tick()

    def heard(self) -> None:
        was_unresponsive, self._silent_ticks = self._silent_ticks > _UNRESPONSIVE_TICKS, 0
        if was_unresponsive:
            self._report(True)

    def heard_pong(self) -> None:
        self._awaits_pong = False

    def stop(self) -> None:
        self._timer.cancel()

    def _schedule_tick(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = self._schedule_tick()
        self._silent_ticks += 1
        if self._ping and self._silent_ticks == _PING_TICKS:
            if self._awaits_pong:
                # It sent other frames after our last ping, but no pong. So its silence means nothing.
                self.stop()
            else:
                self._awaits_pong = True
                self._ping()
        elif self._silent_ticks == _UNRESPONSIVE_TICKS + 1:
            self._report(False)
