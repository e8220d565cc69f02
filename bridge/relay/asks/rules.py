"""When an open ask ends with no answer: plain functions of its state and the time."""

import enum
import math
from typing import NamedTuple

from ...config import Config
from ...protocol.results import Ending
from .ledger import OpenAsk

# Outlasts the longest pause in the original plugin's backoff, which is 60 s.
OUTAGE_GRACE_SECONDS = 75
# A bot that reconnects gets a full window, as it could not be heard while away. But not for ever: one
# that lost an ask and keeps reconnecting would hold it open until max_ask_ms.
MAX_SILENT_RETURNS = 3


class Target(enum.Enum):
    HERE = enum.auto()  # its session is on this bridge
    ELSEWHERE = enum.auto()  # on another, which alone can tell its silence from that bridge's death
    HUNG_UP = enum.auto()
    CUT_OFF = enum.auto()  # it was a bridge or NATS that went away


class Moment(NamedTuple):
    now: float  # witnessed seconds
    recovered_at: float
    wall: int  # epoch milliseconds

    def of(self, wall: int) -> float:
        return self.now + (wall - self.wall) / 1000


class Deadline(NamedTuple):
    at: float  # witnessed seconds
    status: Ending
    reason: str  # with {to}, and {seconds} for the limit
    seconds: float

    def explain(self, to: str) -> str:
        return self.reason.format(to=to, seconds=f"{self.seconds:g} s")


NEVER = Deadline(math.inf, "timeout", "", 0)


def expires_at(ask: OpenAsk, config: Config) -> int:
    return ask.entry.started_at + config.queue_ttl_ms


def next_deadline(ask: OpenAsk, target: Target, moment: Moment, config: Config) -> Deadline:
    """Return how and when the ask ends if nothing more happens."""
    if not ask.stored:
        return NEVER
    if ask.entry.question:
        return min(_silence(ask, moment, config), _cap(ask.entry.started_at, moment, config))
    if ask.claim and ask.claim.session_id:
        return min(_attendance(ask, target, moment, config), _cap(ask.claim.at, moment, config))
    at = moment.now if ask.claim else moment.of(expires_at(ask, config))
    reason = "{to} was offline or busy for {seconds}, so the ask was never delivered."
    expiry = Deadline(at, "expired", reason, config.queue_ttl_ms / 1000)
    if ask.entry.queue or target in (Target.HERE, Target.ELSEWHERE):
        return expiry
    return min(expiry, _attendance(ask, target, moment, config))


def _attendance(ask: OpenAsk, target: Target, moment: Moment, config: Config) -> Deadline:
    if target is Target.HERE:
        return _silence(ask, moment, config)
    if target is Target.ELSEWHERE:
        return NEVER
    grace = config.reconnect_grace_ms / 1000
    if target is Target.CUT_OFF:
        grace = max(grace, OUTAGE_GRACE_SECONDS)
    since = max(moment.now if ask.away_since is None else ask.away_since, moment.recovered_at)
    return Deadline(
        since + grace, "agent_disconnected", "{to} went offline and was not back in {seconds}.", grace
    )


def _silence(ask: OpenAsk, moment: Moment, config: Config) -> Deadline:
    window = config.ask_timeout_ms / 1000
    at = max(ask.heard_at, moment.recovered_at) + window
    return Deadline(at, "timeout", "{to} gave no answer and no sign of life for {seconds}.", window)


def _cap(began: int, moment: Moment, config: Config) -> Deadline:
    reason = "{to} had not finished after {seconds}, the most that one ask may take."
    return Deadline(moment.of(began + config.max_ask_ms), "timeout", reason, config.max_ask_ms / 1000)
