"""The handlers of the operations in `protocol.operations`, each named as its operation."""

import asyncio
import base64
from typing import TYPE_CHECKING

from ..bus.errors import Unavailable
from ..bus.records import EndRecord, Heading
from ..protocol import arguments
from ..protocol.addresses import Address, fold
from ..protocol.errors import BridgeError
from ..protocol.ids import digest
from ..protocol.results import Ending
from ..protocol.sizes import CHUNK_BYTES, MAX_FRAME_BYTES, encode
from .agents.sessions import Seat
from .asks import listing, outcomes
from .asks.guards import check_size
from .asks.ledger import OpenAsk
from .asks.outcomes import Fields, Refused
from .callers import Caller

if TYPE_CHECKING:
    from .relay import Relay


async def ask_agent(relay: "Relay", caller: Caller, args: arguments.AskAgent) -> Fields:
    deadline = relay.waits.deadline(caller, args.wait_seconds)
    try:
        ask = await relay.intake.accept(caller, args)
    except Refused as refusal:
        return refusal.outcome
    return await relay.waits.wait(caller, ask, deadline)


async def ask_agents(relay: "Relay", caller: Caller, args: arguments.AskAgents) -> Fields:
    group = Caller(name=caller.name, joins=caller.joins, gone=caller.gone)
    targets: dict[Address, str] = {}
    for to in args.to:
        name, instance = Address.parse(to)
        targets.setdefault(Address(fold(name), instance), to)

    async def ask(target: Address, to: str) -> Fields:
        key = args.idempotency_key and digest(args.idempotency_key, str(target))
        one = arguments.AskAgent.model_validate(args.__dict__ | {"to": to, "idempotency_key": key})
        outcome = await ask_agent(relay, group, one)
        if outcome["status"] == "question":
            group.leave()  # the question would time out while the others were waited for
        return outcome

    caller.on_leave.add(group.leave)
    try:
        results = await asyncio.gather(*(ask(target, to) for target, to in targets.items()))
    finally:
        caller.on_leave.discard(group.leave)
    named = dict(zip((to[:300] for to in targets.values()), results, strict=True))
    return {"ok": all(result["ok"] for result in results), "results": _fitted(named)}


def _fitted(results: dict[str, Fields]) -> dict[str, Fields]:
    """Cut the longest texts until the results fit one frame."""
    fitted, share = results, MAX_FRAME_BYTES
    while len(encode(fitted)) > MAX_FRAME_BYTES - 2048 and share > 100:
        share //= 2
        fitted = {name: outcomes.shortened(outcome, share) for name, outcome in results.items()}
    return fitted


async def _asked_by(relay: "Relay", caller: Caller, request_id: str) -> OpenAsk | EndRecord:
    found = await relay.tracker.find(request_id)
    if found is None or not (caller.is_admin or _heading(found).sender == caller.name):
        raise outcomes.unknown_request(request_id)
    return found


def _heading(found: OpenAsk | EndRecord) -> Heading:
    return found.entry if isinstance(found, OpenAsk) else found


def _unavailable(error: Unavailable) -> Fields:
    return Refused("unavailable", f"{error}. Repeat this call.").outcome


async def wait_for_answer(relay: "Relay", caller: Caller, args: arguments.WaitForAnswer) -> Fields:
    deadline = relay.waits.deadline(caller, args.wait_seconds)
    try:
        return await relay.waits.wait(caller, await _asked_by(relay, caller, args.request_id), deadline)
    except Refused as refusal:
        return refusal.outcome
    except Unavailable as error:
        return _unavailable(error)


async def cancel_ask(relay: "Relay", caller: Caller, args: arguments.CancelAsk) -> Fields:
    try:
        found = await _asked_by(relay, caller, args.request_id)
        if isinstance(found, OpenAsk):
            who = "The admin" if caller.is_admin else caller.name
            found = await relay.tracker.end(found, "cancelled", reason=f"{who} cancelled the ask.")
        return outcomes.ended(found)
    except Refused as refusal:
        return refusal.outcome
    except Unavailable as error:
        return _unavailable(error)


async def reply(relay: "Relay", caller: Caller, args: arguments.Reply) -> Fields:
    try:
        return await _reply(relay, caller, args)
    except Refused as refusal:
        refused = refusal.outcome
    except Unavailable as error:
        refused = _unavailable(error)
    return {"ok": False, "error": refused["error"], "detail": refused["detail"]}


async def _reply(relay: "Relay", caller: Caller, args: arguments.Reply) -> Fields:
    status: Ending = "ok" if args.error is None else "failed"
    answer = args.answer if args.error is None else None
    check_size("answer", args.error or answer or "", relay.config.limits)
    found = await relay.tracker.find(args.request_id)
    if found is None or _heading(found).to != caller.name:
        raise outcomes.unknown_request(args.request_id)
    if isinstance(found, OpenAsk):
        found.heard_at = relay.bus.clock.now()  # a reply that is slow to store is not silence
        files = None
        if args.files:
            files = await relay.files.attach(caller.name, args.files, found.entry.sender, found.id)
        found = await relay.tracker.end(found, status, answer=answer, reason=args.error, files=files)
    same_files = {file.id for file in found.files or ()} == set(args.files or ())
    if same_files and (found.status, found.answer, found.reason) == (status, answer, args.error):
        return {"ok": True}
    detail = f"That ask has already ended as {found.status}. Nothing more is needed from you."
    return {"ok": False, "error": "unknown_request", "status": found.status, "detail": detail}


async def list_agents(relay: "Relay", caller: Caller, args: arguments.ListAgents) -> list[Fields]:
    return relay.agents()


async def list_asks(relay: "Relay", caller: Caller, args: arguments.ListAsks) -> list[Fields]:
    return await listing.list_asks(caller, args, relay.ledger, relay.bus.history)


async def history(relay: "Relay", caller: Caller, args: arguments.History) -> Fields:
    return await relay.replay.page(caller, args)


async def upload_start(relay: "Relay", caller: Caller, args: arguments.UploadStart) -> Fields:
    return {
        "id": await relay.uploads.start(caller, args.name or "file", args.size),
        "chunk_bytes": CHUNK_BYTES,
    }


async def upload_chunk(relay: "Relay", caller: Caller, args: arguments.UploadChunk) -> Fields:
    await relay.uploads.write(caller, args.id, args.offset, args.data)
    return {"ok": True}


async def upload_finish(relay: "Relay", caller: Caller, args: arguments.UploadFinish) -> Fields:
    return (await relay.uploads.finish(caller, args.id, args.sha256)).model_dump()


async def download_chunk(relay: "Relay", caller: Caller, args: arguments.DownloadChunk) -> Fields:
    file = await relay.files.find(caller.name, args.id)
    chunk = await relay.files.chunk(file, args.position)
    more = chunk.seq + 1 if chunk and len(chunk.data) == CHUNK_BYTES else None
    data = base64.b64encode(chunk.data if chunk else b"").decode()
    return {"file": file.model_dump(), "data": data, "next": more}


def _seat(caller: Caller) -> Seat:
    if caller.seat is None:
        raise BridgeError("METHOD_NOT_FOUND", "This operation needs an ACP session.")
    return caller.seat


async def subscribe(relay: "Relay", caller: Caller, args: arguments.Subscription) -> Fields:
    relay.events.subscribe(_seat(caller), args.pattern)
    return {"ok": True}


async def unsubscribe(relay: "Relay", caller: Caller, args: arguments.Subscription) -> Fields:
    relay.events.unsubscribe(_seat(caller), args.pattern)
    return {"ok": True}
