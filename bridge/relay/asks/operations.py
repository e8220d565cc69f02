"""The operations on asks."""

import asyncio

from ...bus.errors import Unavailable
from ...bus.history.stream import History
from ...bus.records import EndRecord, Heading
from ...config.settings import Limits
from ...protocol import arguments
from ...protocol.addresses import Address, fold
from ...protocol.ids import digest
from ...protocol.results import Ending
from ...protocol.sizes import MAX_FRAME_BYTES, Fields, encode
from ..callers import Caller
from ..files.access import Files
from ..files.inline import InlineFiles
from ..refusals import Refused, unavailable, unknown_request
from . import listing, outcomes
from .accepting.guards import check_size
from .accepting.intake import Intake
from .ask import Ask
from .ending.ender import Ender
from .open_asks import OpenAsks
from .tracker import Tracker
from .uncollected import Uncollected, call_digest
from .waits import Waits


def _heading(found: Ask | EndRecord) -> Heading:
    return found.entry if isinstance(found, Ask) else found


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
        limits: Limits,
        history: History,
        asks: OpenAsks,
        intake: Intake,
        tracker: Tracker,
        waits: Waits,
        ender: Ender,
        files: Files,
        inline_files: InlineFiles,
        uncollected: Uncollected,
    ) -> None:
        self._limits = limits
        self._history = history
        self._asks = asks
        self._intake = intake
        self._tracker = tracker
        self._waits = waits
        self._ender = ender
        self._files = files
        self._inline_files = inline_files
        self._uncollected = uncollected

    async def ask_agent(self, caller: Caller, args: arguments.AskAgent) -> Fields:
        try:
            args = await self._inline_files.store(caller, args)
        except Refused as refusal:
            return refusal.outcome
        call = call_digest(caller, args)
        return self._uncollected.returning(caller, await self._ask(caller, args, call), call)

    async def ask_agents(self, caller: Caller, args: arguments.AskAgents) -> Fields:
        try:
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
            outcome = await self._waits.wait(caller, await self._asked_by(caller, args.request_id), deadline)
            if outcome["status"] not in ("pending", "question"):
                (outcome,) = await self._inline_files.read(caller, args, [outcome])
            return self._uncollected.returning(caller, outcome)
        except Refused as refusal:
            return refusal.outcome
        except Unavailable as error:
            return unavailable(error).outcome

    async def cancel_ask(self, caller: Caller, args: arguments.CancelAsk) -> Fields:
        try:
            found = await self._asked_by(caller, args.request_id)
            if isinstance(found, Ask):
                who = "The admin" if caller.is_admin else caller.name
                found = await self._ender.end(found, "cancelled", reason=f"{who} cancelled the ask.")
            return self._uncollected.returning(caller, outcomes.ended(found))
        except Refused as refusal:
            return refusal.outcome
        except Unavailable as error:
            return unavailable(error).outcome

    async def reply(self, caller: Caller, args: arguments.Reply) -> Fields:
        try:
            return await self._reply(caller, args)
        except Refused as refusal:
            refused = refusal.outcome
        except Unavailable as error:
            refused = unavailable(error).outcome
        return {"ok": False, "error": refused["error"], "detail": refused["detail"]}

    async def list_asks(self, caller: Caller, args: arguments.ListAsks) -> list[Fields]:
        listed = await listing.list_asks(caller, args, self._asks, self._history)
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

    async def _asked_by(self, caller: Caller, request_id: str) -> Ask | EndRecord:
        found = await self._tracker.find(request_id)
        if found is None or not (caller.is_admin or _heading(found).sender == caller.name):
            raise unknown_request(request_id)
        return found

    async def _reply(self, caller: Caller, args: arguments.Reply) -> Fields:
        status: Ending = "ok" if args.error is None else "failed"
        answer = args.answer if args.error is None else None
        check_size("answer", args.error or answer or "", self._limits)
        found = await self._tracker.find(args.request_id)
        if found is None or _heading(found).to != caller.name:
            raise unknown_request(args.request_id)
        args = await self._inline_files.store(caller, args)
        if isinstance(found, Ask):
            self._asks.heard(found)  # a reply that is slow to store is not silence
            files = None
            if args.files:
                files = await self._files.attach(caller.name, args.files, found.entry.sender, found.id)
            found = await self._ender.end(found, status, answer=answer, reason=args.error, files=files)
        same_files = {file.id for file in found.files or ()} == set(args.files or ())
        if same_files and (found.status, found.answer, found.reason) == (status, answer, args.error):
            return {"ok": True}
        detail = f"That ask has already ended as {found.status}. Nothing more is needed from you."
        return {"ok": False, "error": "unknown_request", "status": found.status, "detail": detail}
