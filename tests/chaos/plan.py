"""The asks and faults of a seed. The seed fixes what is done and when, not how the processes interleave."""

import itertools
import random
from typing import NamedTuple

ASKS_PER_SECOND = 16
ASKERS = ("acp-1", "acp-2", "mcp-1")
BOTS = ("worker@1", "worker@2", "planner@1", "original@default")

# For each part: how many there are, and the ranges in seconds of a fault and of the calm before it.
# The longest pauses outlast a bridge's lease and a NATS election.
_PARTS = {"nats": (3, (2, 12), (6, 12)), "bridge": (2, (1, 13), (3, 8)), "bot": (len(BOTS), (1, 6), (2, 6))}
_WORK = {
    ("worker", "work"): 65,
    ("original", "work"): 15,
    ("planner", "delegate"): 10,
    ("planner", "question"): 10,
}


class Ask(NamedTuple):
    at: float
    sender: str
    to: str
    message: str
    queue: bool
    follows_up: bool  # it continues the sender's last conversation with this agent
    cancel_after: float | None


class Fault(NamedTuple):
    at: float
    part: str
    index: int
    kind: str
    seconds: float


def asks(seed, count):
    dice = random.Random(f"asks {seed}")
    for number in range(count):
        ((to, task),) = dice.choices(list(_WORK), list(_WORK.values()))
        seconds = round(dice.uniform(0, 0.4), 2)
        yield Ask(
            at=number / ASKS_PER_SECOND,
            sender=dice.choice(ASKERS),
            to=to,
            message=f"{number} {task} {seconds}",
            queue=dice.random() < 0.7,
            follows_up=dice.random() < 0.1,
            cancel_after=seconds if number % 100 == 50 else None,  # timed to race the reply
        )


def faults(seed, count, *, nats_pauses=True, bridge_faults=True):
    """Return each part's faults. Those of one part follow each other; those of different parts overlap."""
    planned = {part: list(_faults(seed, part, count / ASKS_PER_SECOND)) for part in _PARTS}
    if not nats_pauses:
        planned["nats"] = [fault._replace(kind="kill") for fault in planned["nats"]]
    if not bridge_faults:
        del planned["bridge"]
    return planned


def _faults(seed, part, until):
    dice = random.Random(f"{part} {seed}")
    members, length, calm = _PARTS[part]
    at = dice.uniform(1, 4)
    victims = (index for _ in itertools.count() for index in dice.sample(range(members), members))
    for kind in itertools.cycle(dice.sample(["kill", "pause"], 2)):
        if at >= until:
            return
        seconds = dice.uniform(*length)
        yield Fault(at, part, next(victims), kind, seconds)
        at += seconds + dice.uniform(*calm)
