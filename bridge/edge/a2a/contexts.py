"""Which conversation a `contextId` stands for. A client may make one up, and no index is kept of them."""

from typing import NamedTuple

from ...protocol import ids
from .calls import A2aCall
from .failures import Failure

_MAX_ID = 500


class Context(NamedTuple):
    """A conversation that has begun, or that an ask with the idempotency key `key` will begin."""

    conversation_id: str
    has_begun: bool
    key: str | None = None


async def find(call: A2aCall, context_id: str) -> Context:
    """The id of a conversation that the caller is not in counts as made up."""
    if len(context_id) > _MAX_ID:
        raise Failure("invalid_args", f"A contextId is at most {_MAX_ID} characters.")
    key = ids.digest("a2a", call.target, context_id)
    derived = ids.conversation_of(ids.request_id(call.relay.directory.identity(call.caller.name), key))
    admission = call.relay.admission
    async with call.working():
        if await admission.may_continue(call.caller, context_id, call.target):
            return Context(context_id, has_begun=True)
        return Context(derived, await admission.may_continue(call.caller, derived, call.target), key)
