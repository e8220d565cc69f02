"""What stands between `run` and a stock A2A server, to publish it as people do."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

from tests.harness.bridge import PLAIN_HTTP

from .peers import TOKEN

CARD = "/.well-known/agent-card.json"


class Call(NamedTuple):
    verb: str
    path: str
    url: httpx.URL
    headers: httpx.Headers
    body: bytes

    @property
    def method(self):
        """Of JSON-RPC."""
        return json.loads(self.body or "{}").get("method")

    @property
    def has_message(self):
        return b'"messageId"' in self.body


class Front:
    """It serves `card` at `card_path`, and the peer under `prefix`, unless `rule` returns a response."""

    def __init__(self, peer):
        self.peer = peer
        self.calls = []
        self.rule = lambda call: None
        self.prefix = ""
        self.card_path = CARD
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.front = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.card = card_at(self.url)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def respond(self, call):
        self.calls.append(call)
        if call.path == self.card_path:
            return httpx.Response(200, json=self.card)
        return self.rule(call) or self.forward(call)

    def forward(self, call):
        if not call.path.startswith(self.prefix):
            return httpx.Response(404)
        kept = {name: value for name, value in call.headers.items() if name not in ("host", "content-length")}
        return httpx.request(
            call.verb,
            self.peer.url + call.path.removeprefix(self.prefix),
            headers=kept | {"authorization": f"Bearer {TOKEN}"},
            content=call.body,
            timeout=60,
            **PLAIN_HTTP,
        )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url = httpx.URL(self.path)
        call = Call(self.command, url.path, url, httpx.Headers(self.headers.items()), body)
        response = self.server.front.respond(call)
        with suppress(ConnectionError):
            self.send_response(response.status_code)
            for name in {"content-type", "location", "set-cookie"} & set(response.headers):
                self.send_header(name, response.headers[name])
            self.end_headers()
            self.wfile.write(response.content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


def card_at(url, binding="JSONRPC", version="1.0", **more):
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
    return {"name": "Front", "supportedInterfaces": [interface], **more}


def rpc_error(code, message="No"):
    return httpx.Response(200, json={"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})


def redirect(status, location):
    return httpx.Response(status, headers={"Location": location})
