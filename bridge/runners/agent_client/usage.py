"""What an ask cost, from the running totals that an agent reports for its session."""

from dataclasses import dataclass

from acp import schema

from ...client import Usage

# The protocol has token counts run on through a session. These agents start again with each turn.
_COUNT_EACH_TURN = {"OpenCode"}


@dataclass(kw_only=True)
class Meter:
    """A session's totals, and what has been added to them for the present ask."""

    agent: str = ""
    model: str | None = None
    cost_usd: float = 0
    _tokens: tuple[int, int] = (0, 0)
    _new_tokens: tuple[int, int] | None = None
    _new_cost: float | None = None

    def read_tokens(self, usage: schema.Usage) -> None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return
        cached = (usage.cached_read_tokens or 0) + (usage.cached_write_tokens or 0)
        # Some agents count cached tokens as part of the input, and some beside it. The total shows which.
        is_beside = usage.total_tokens >= usage.input_tokens + usage.output_tokens + cached
        given = usage.input_tokens + (cached if is_beside else 0), usage.output_tokens
        has_fallen = given[0] < self._tokens[0] or given[1] < self._tokens[1]
        before = (0, 0) if has_fallen or self.agent in _COUNT_EACH_TURN else self._tokens
        new = self._new_tokens or (0, 0)
        self._new_tokens = new[0] + given[0] - before[0], new[1] + given[1] - before[1]
        self._tokens = given

    def read_cost(self, cost: schema.Cost) -> None:
        if cost.currency == "USD" and cost.amount > 0:
            added = cost.amount - self.cost_usd if cost.amount >= self.cost_usd else cost.amount
            self._new_cost, self.cost_usd = (self._new_cost or 0) + added, cost.amount

    def begin_ask(self) -> None:
        self._new_tokens = self._new_cost = None

    @property
    def usage(self) -> Usage | None:
        """What the present ask has cost, if the agent has reported anything."""
        tokens, cost = self._new_tokens or (None, None), self._new_cost
        if tokens[0] is None and cost is None:
            return None
        return Usage(
            input_tokens=tokens[0],
            output_tokens=tokens[1],
            cost_usd=cost and round(cost, 9),
            model=self.model,
        )
