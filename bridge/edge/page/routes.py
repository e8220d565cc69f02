"""The web page and its data.

The page polls instead of holding a stream open. So a buffering proxy does not stall it, a bridge can stop
without waiting for it, and each request may go to a different bridge.
"""

import heapq
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ...bus.errors import Unavailable
from ...bus.records import RefusalRecord
from ...protocol.addresses import ADMIN
from ...protocol.content import cut
from ...protocol.errors import BridgeError
from ...protocol.ids import is_request_id
from ...protocol.operations import OPERATIONS
from ...protocol.sizes import Fields, encode
from ...relay.accounts.call import Call
from ...relay.asks.ask import Ask
from ...relay.callers import Caller
from ...relay.relay import Relay
from ..http.auth import address_of, bearer, unauthorized
from ..http.streaming import Download
from . import signin, state

_STATIC = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# Another origin cannot add a header without a CORS preflight, which the bridge never grants.
_CSRF_HEADER = "x-hermes-bridge"

_OPEN_SHOWN = 50
_REFUSALS_SHOWN = 20
_REFUSALS_SEARCHED = 200
_MAX_IDS = 100
_MAX_PASS_BYTES = 8192

Endpoint = Callable[[Request], Awaitable[Response]]


def _json(value: object, status: int = 200) -> Response:
    return Response(encode(value), status, _HEADERS, "application/json")


def _failure(status: int, error: str, detail: str) -> Response:
    return _json({"error": error, "detail": detail}, status)


def _may_see(reader: Caller, exchange: Fields) -> bool:
    is_party = reader.name in (exchange["from"], exchange["to"]) and exchange["started_at"] > reader.since
    return reader.is_admin or is_party


class Page:
    """Serves the page's files, and the JSON under `/ui/api` that it polls."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay
        self._files = {file.name: file.read_bytes() for file in _STATIC.iterdir() if file.suffix in _TYPES}

    def routes(self) -> list[Route]:
        reads = self.live, self.history, self.chains
        return [
            Route("/ui", self.index),
            # Relative, like every address in the page, so that a proxy may put the bridge under any path.
            Route("/", RedirectResponse("ui")),
            Route("/ui/", RedirectResponse("../ui")),
            Route("/ui/static/{name}", self.static),
            Route("/ui/api/state", self.state),
            *(Route(f"/ui/api/{read.__name__}", self._for_readers(read)) for read in reads),
            Route("/ui/api/session", self._csrf_checked(self.session), methods=["POST", "DELETE"]),
            Route("/ui/api/asks/{request_id}/cancel", self._csrf_checked(self.cancel), methods=["POST"]),
        ]

    def _reader(self, request: Request) -> str | None:
        """Return whose view of the page the request gets. A public page gives a stranger the admin's."""
        return signin.signed_in(self._relay, request) or (ADMIN if self._relay.config.ui.public else None)

    def _for_readers(self, read: Callable[[Request, Caller], Awaitable[object]]) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            if (name := self._reader(request)) is None:
                return unauthorized()
            reader = Caller(name=name, since=self._relay.directory.since(name))
            try:
                async with Call(state.account_of(self._relay, name)).working(scans=read != self.live):
                    return _json(await read(request, reader))
            except Unavailable as error:
                return _failure(503, "unavailable", f"{error}.")
            except BridgeError as error:
                return _failure(400, "invalid", error.message)

        return endpoint

    def _csrf_checked(self, change: Endpoint) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            # A browser sends the cookie by itself, even for a page on another port of this host.
            if bearer(request) or _CSRF_HEADER in request.headers:
                return await change(request)
            if not signin.signed_in(self._relay, request):
                return unauthorized()
            return _failure(403, "forbidden", "With the cookie, send the header X-Hermes-Bridge too.")

        return endpoint

    async def index(self, request: Request) -> Response:
        """Serve the HTML, which holds no data. With status 401 it shows the sign-in form."""
        if self._reader(request):
            return Response(self._files["index.html"], 200, _HEADERS, "text/html")
        return Response(
            self._files["index.html"], 401, _HEADERS | {"WWW-Authenticate": "Bearer"}, "text/html"
        )

    async def static(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in self._files:
            return _failure(404, "not_found", "The page has no such file.")
        return Response(self._files[name], 200, _HEADERS, _TYPES[Path(name).suffix])

    async def _page(self, reader: Caller, args: Fields) -> Fields:
        parsed = OPERATIONS["history"].parse(args)
        whole = parsed.request_id is not None
        return await self._relay.replay.page(reader, parsed, whole=whole)

    async def state(self, request: Request) -> Response:
        if (reader := self._reader(request)) is None:
            return unauthorized()
        try:
            body = state.body(self._relay, reader, await state.latest_exchanges(self._relay, reader))
        except Unavailable as error:
            return _failure(503, "unavailable", f"{error}.")
        return Download(
            state.account_of(self._relay, reader), body, _HEADERS | {"Content-Type": "application/json"}
        )

    async def live(self, request: Request, reader: Caller) -> Fields:
        """Return the present state. `open` has the oldest open asks, and any that the query names."""
        relay = self._relay
        if not relay.bus.is_healthy():
            raise Unavailable("The bridge cannot reach NATS")
        head, refusals = await relay.replay.head(), await self._refusals(reader)
        asks = {
            ask.id: ask
            for ask in relay.asks.all()
            if ask.state.is_accepted and (reader.is_admin or reader.is_party_to(ask.entry))
        }
        oldest = heapq.nsmallest(_OPEN_SHOWN, asks.values(), key=lambda ask: ask.entry.order)
        named = [asks[id_] for id_ in request.query_params.getlist("ask")[:_MAX_IDS] if id_ in asks]
        return {
            "admin": signin.is_admin(relay, request),
            "you": None if reader.is_admin else reader.name,
            "now": relay.bus.clock.wall(),
            "head": head,
            "agents": relay.discovery.agents_for(reader.name, with_last_seen=False),
            "open_count": len(asks),
            "open": [self._describe(ask, reader) for ask in dict.fromkeys([*oldest, *named])],
            "refusals": [refusal.as_json() for refusal in reversed(refusals)],
        }

    def _describe(self, ask: Ask, reader: Caller) -> Fields:
        described = self._relay.progress.describe(ask)
        if described["state"] == "waiting" and not (reader.is_admin or reader.was_sent(ask.entry)):
            described["detail"] = f"{ask.entry.to} is waiting for an answer."  # and not for whose
        return described

    async def _refusals(self, reader: Caller) -> list[RefusalRecord]:
        if reader.is_admin:
            return await self._relay.bus.refusals.recent(_REFUSALS_SHOWN)
        recent = await self._relay.bus.refusals.recent(_REFUSALS_SEARCHED)
        return [one for one in recent if one.sender == reader.name and one.at > reader.since][
            -_REFUSALS_SHOWN:
        ]

    async def history(self, request: Request, reader: Caller) -> Fields:
        query = request.query_params
        return await self._page(reader, {**query, "agent": [name for name in query.getlist("agent") if name]})

    async def chains(self, request: Request, reader: Caller) -> Fields:
        """Return the chain of each `root` in the query, unless that ask led to no others."""
        chains = {}
        for root in filter(is_request_id, request.query_params.getlist("root")[:_MAX_IDS]):
            if len(members := await self._relay.bus.index.chain(root)) > 1:
                found = [cut(one, 300) async for one in self._relay.replay.named(members)]
                if shown := [one for one in found if _may_see(reader, one)]:
                    chains[root] = shown
        return chains

    async def session(self, request: Request) -> Response:
        """Sign in, with the admin token or a link's pass as the body, or sign out."""
        relay, response = self._relay, _json({"ok": True})
        if request.method == "DELETE":
            signin.clear_cookie(relay, response)
            return response
        body = b""
        try:
            async for chunk in request.stream():
                if len(body := body + chunk) > _MAX_PASS_BYTES:
                    return unauthorized()
        except ClientDisconnect:
            return unauthorized()
        credential = body.decode(errors="replace").strip()
        if (name := relay.passes.holder("link", credential)) is None:
            name = relay.authenticator.owner(credential or bearer(request), address_of(request))
            if name != ADMIN:
                return unauthorized()
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        signin.set_cookie(relay, response, name, secure=secure)
        return response

    async def cancel(self, request: Request) -> Response:
        if (name := signin.signed_in(self._relay, request)) is None:
            return unauthorized()
        outcome = await self._relay.perform(Caller(name=name), "cancel_ask", request.path_params)
        return _json(outcome, {"unknown_request": 404, "unavailable": 503}.get(outcome["status"], 200))
