"""The operations on asks."""

import asyncio

from ...bus.errors import Unavailable
from ...protocol import arguments
from ...protocol.addresses import Address, fold
from ...protocol.ids import digest
from ...protocol.sizes import MAX_FRAME_BYTES, Fields, encode
from ..answers.schemas import Schemas
from ..callers import Caller
from ..files.inline import InlineFiles
from ..refusals import Refused, unavailable
from . import outcomes, parties
from .accepting.intake import Intake
from .ask import Ask
from .ending.ender import Ender
from .listing import Listing
from .tracker import Tracker
from .uncollected import Uncollected, call_digest
from .waits import Waits


def _fitted(results: dict[str, Fields]) -> dict[str, Fields]:
    """Cut the longest texts until the results fit one frame."""
    fitted, share = results, MAX_FRAME_BYTES
    while len(encode(fitted)) > MAX_FRAME_BYTES - 2048 and share > 100:
        share //= 2
        fitted = {name: outcomes.shortened(outcome, share) for name, outcome in results.items()}
    return fitted


class AskOperations:
    """Each public method is the operation of that name in `protocol.operations`."""

    def __init__(
        self,
        intake: Intake,
        tracker: Tracker,
        waits: Waits,
        ender: Ender,
        listing: Listing,
        schemas: Schemas,
        inline_files: InlineFiles,
        uncollected: Uncollected,
    ) -> None:
        self._intake = intake
        self._tracker = tracker
        self._waits = waits
        self._ender = ender
        self._listing = listing
        self._schemas = schemas
        self._inline_files = inline_files
        self._uncollected = uncollected

    async def ask_agent(self, caller: Caller, args: arguments.AskAgent) -> Fields:
        try:
            await self._check_schema(caller, args)
            args = await self._inline_files.store(caller, args)
        except Refused as refusal:
            return refusal.outcome
        call = call_digest(caller, args)
        return self._uncollected.returning(caller, await self._ask(caller, args, call), call)

    async def ask_agents(self, caller: Caller, args: arguments.AskAgents) -> Fields:
        try:
            await self._check_schema(caller, args)
            args = await self._inline_files.store(caller, args)
        except Refused as refusal:
            return {"ok": False, "results": {to[:300]: refusal.outcome for to in args.to}}
        group = Caller(
            name=caller.name,
            joins_repeats=caller.joins_repeats,
            gone=caller.gone,
            waiting_for=caller.waiting_for,
        )
        targets: dict[Address, str] = {}
        for to in args.to:
            name, instance = Address.parse(to)
            targets.setdefault(Address(fold(name), instance), to)

        async def ask(target: Address, to: str) -> tuple[Fields, str | None]:
            key = args.idempotency_key and digest(args.idempotency_key, str(target))
            one = arguments.AskAgent.model_validate(args.__dict__ | {"to": to, "idempotency_key": key})
            call = call_digest(caller, one)
            outcome = await self._ask(group, one, call)
            if outcome["status"] == "question":
                group.leave()  # the question would time out while the others were waited for
            return outcome, call

        caller.on_leave.add(group.leave)
        try:
            asked = await asyncio.gather(*(ask(target, to) for target, to in targets.items()))
        finally:
            caller.on_leave.discard(group.leave)
        results = [self._uncollected.returning(caller, outcome, call) for outcome, call in asked]
        named = dict(zip((to[:300] for to in targets.values()), results, strict=True))
        return {"ok": all(result["ok"] for result in results), "results": _fitted(named)}

    async def wait_for_answer(self, caller: Caller, args: arguments.WaitForAnswer) -> Fields:
        deadline = self._waits.deadline(caller, args.wait_seconds)
        try:
            outcome = await self._waits.wait(
                caller, await parties.asked_by(caller, args.request_id, self._tracker), deadline
            )
            if outcome["status"] not in ("pending", "question"):
                (outcome,) = await self._inline_files.read(caller, args, [outcome])
            return self._uncollected.returning(caller, outcome)
        except Refused as refusal:
            return refusal.outcome
        except Unavailable as error:
            return unavailable(error).outcome

    async def cancel_ask(self, caller: Caller, args: arguments.CancelAsk) -> Fields:
        try:
            found = await parties.asked_by(caller, args.request_id, self._tracker)
            if isinstance(found, Ask):
                who = "The admin" if caller.is_admin else caller.name
                found = await self._ender.end(found, "cancelled", reason=f"{who} cancelled the ask.")
            return self._uncollected.returning(caller, outcomes.ended(found))
        except Refused as refusal:
            return refusal.outcome
        except Unavailable as error:
            return unavailable(error).outcome

    async def list_asks(self, caller: Caller, args: arguments.ListAsks) -> list[Fields]:
        if args.wait_seconds:
            await self._listing.wait_for_ask(caller, self._waits.deadline(caller, args.wait_seconds))
        listed = await self._listing.list_asks(caller, args)
        return await self._inline_files.read(caller, args, listed)

    async def _ask(self, caller: Caller, args: arguments.AskAgent, call: str | None) -> Fields:
        deadline = self._waits.deadline(caller, args.wait_seconds)
        try:
            ask = await self._uncollected.find(caller, call) or await self._intake.accept(caller, args)
        except Refused as refusal:
            return refusal.outcome
        except Unavailable as error:
            return unavailable(error).outcome
        return await self._waits.wait(caller, ask, deadline)

    async def _check_schema(self, caller: Caller, args: arguments.AskOptions) -> None:
        """Raises BridgeError for a schema that cannot be used, or Refused."""
        try:
            if args.answer_schema:
                await self._schemas.check_schema(caller.name, args.answer_schema)
        except Unavailable as error:
            raise unavailable(error) from None
