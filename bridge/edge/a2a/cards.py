"""An agent's card."""

import hashlib
from functools import cache
from importlib.metadata import version

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as a2a
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .calls import A2aCall
from .endpoints import Endpoint
from .failures import Failure

_PLAIN = "An agent behind hermes-bridge. With a token, this card says what it does."
_MEDIA_TYPES = ["text/plain", "application/json", "*/*"]
_FRESH_SECONDS = 60


@cache
def _version() -> str:
    return version("hermes-bridge")


def card(endpoint: Endpoint, description: str = _PLAIN) -> a2a.AgentCard:
    """The plain card has nothing but what its reader's request had, so it does not say who exists."""
    bearer = a2a.HTTPAuthSecurityScheme(scheme="bearer", description="The token of an agent of this bridge.")
    return a2a.AgentCard(
        name=endpoint.to,
        description=description,
        version=_version(),
        supported_interfaces=[
            a2a.AgentInterface(url=endpoint.url, protocol_binding=binding, protocol_version=protocol)
            for protocol in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        capabilities=a2a.AgentCapabilities(
            streaming=True, push_notifications=False, extended_agent_card=True
        ),
        security_schemes={"bearer": a2a.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
        default_input_modes=_MEDIA_TYPES,
        default_output_modes=_MEDIA_TYPES,
        skills=[a2a.AgentSkill(id="ask", name=f"Ask {endpoint.to}", description=description, tags=["ask"])],
    )


async def described(call: A2aCall) -> a2a.AgentCard:
    """Return the card with the agent's description, if the caller is shown that agent. Raises Failure."""
    directory = call.relay.directory
    if not directory.find(call.target):
        raise Failure("unknown_agent", directory.no_such_agent(call.target, call.caller.name))
    for agent in await call.perform("list_agents", {}):
        if agent["name"] == call.target:
            return card(call.endpoint, agent["description"] or "An agent behind hermes-bridge.")
    return card(call.endpoint)


def response(card: a2a.AgentCard, request: Request) -> Response:
    """The SDK adds the fields that 0.3 clients need. No shared cache may keep what a token was shown."""
    whole = JSONResponse(agent_card_to_dict(card))
    tag = f'"{hashlib.sha256(whole.body).hexdigest()[:32]}"'
    audience = "private, " if "authorization" in request.headers else ""
    headers = {"ETag": tag, "Cache-Control": f"{audience}max-age={_FRESH_SECONDS}", "Vary": "Authorization"}
    # A proxy that compresses makes the tag weak.
    held = ",".join(request.headers.getlist("if-none-match")).split(",")
    if any(each.strip().removeprefix("W/") in (tag, "*") for each in held):
        return Response(status_code=304, headers=headers)
    whole.headers.update(headers)
    return whole
