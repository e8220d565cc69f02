"""Requests to /mcp: a well-formed tool call, and ways to vary it. Values are JSON text, sent as written."""

import json
from dataclasses import dataclass, field, replace

from bridge.protocol.sizes import MAX_INPUT_BYTES

BOTH = "application/json, text/event-stream"
TEXTS = [
    "plain",
    "line\u2028paragraph\u2029next\x85",
    "\r\n\r\ndata: {}\n\n: ping",
    "nul \0 del \x7f \x0b\x0c\x1c",
    "🙂 é e\u0301 \ufeff \uffff \U0010ffff \u202e",
    '\\u2028 \\ " </script>',
    "x" * 100_000,
]


def ask(message, key, **more):
    """The key makes both ways end in the same ask, and so the same result."""
    arguments = {"to": "bob", "message": message, "idempotency_key": key, **more}
    return json.dumps(arguments, ensure_ascii=False)


@dataclass(frozen=True)
class Request:
    """None leaves a field out. A header with a list is sent once for each value."""

    method: str = "POST"
    headers: dict = field(default_factory=dict)
    envelope: dict = field(default_factory=dict)
    params: dict = field(default_factory=dict)
    wrap: bytes = b"%s"
    size: int = 0
    encoding: str = "utf-8"
    pieces: int = 1

    def __or__(self, change):
        merged = {k: getattr(self, k) | v if isinstance(v, dict) else v for k, v in change.items()}
        return replace(self, **merged)

    @property
    def body(self):
        params = _object({"name": '"ask_agent"', "arguments": ask("hello", "usual")} | self.params)
        usual = {"jsonrpc": '"2.0"', "id": "1", "method": '"tools/call"', "params": params}
        call = _object(usual | self.envelope).encode(self.encoding, "replace")
        return self.wrap.replace(b"%s", call).ljust(self.size)

    @property
    def header_list(self):
        usual = {"accept": BOTH, "content-type": "application/json", "mcp-protocol-version": "2025-11-25"}
        headers = usual | {"content-length": str(len(self.body))} | self.headers
        listed = {name: values if isinstance(values, list) else [values] for name, values in headers.items()}
        return [
            (name.encode(), v.encode()) for name, values in listed.items() for v in values if v is not None
        ]


def _object(fields):
    return "{" + ",".join(f'"{key}":{text}' for key, text in fields.items() if text is not None) + "}"


def _each(part, key, *values):
    return [{part: {key: value}} for value in values]


ANY = [None, "null", "true", "0", "1.5", '""', '"x"', "[]", "{}"]
MODERN = (
    '{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}'
)

CHANGES = [
    *({"method": method} for method in ("GET", "DELETE", "PUT")),
    *_each("headers", "accept", None, "", "*/*", "application/json", "text/event-stream", BOTH.upper()),
    *_each("headers", "accept", "text/event-stream,application/json", f"{BOTH};q=0.9", f"{BOTH}, text/html"),
    *_each("headers", "accept", ["text/html", BOTH], [BOTH, "text/html"], BOTH.split(", ")),
    *_each(
        "headers", "content-type", None, "text/plain", "application/json; charset=utf-8", "Application/JSON"
    ),
    *_each("headers", "content-type", ["text/plain", "application/json"], ["application/json", "text/plain"]),
    *_each(
        "headers", "mcp-protocol-version", None, "", "2024-11-05", "2025-03-26", "2025-06-18", "2026-07-28"
    ),
    *_each("headers", "mcp-protocol-version", "1999-01-01", ["never", "2025-11-25"], ["2025-11-25", "never"]),
    *_each("headers", "content-length", None),
    *_each("headers", "mcp-session-id", "stale"),
    *_each("headers", "last-event-id", "7"),
    *_each("headers", "mcp-method", "tools/list"),
    *_each("headers", "mcp-name", "reply"),
    *_each("headers", "origin", "https://elsewhere.invalid"),
    *_each("headers", "content-encoding", "gzip"),
    *_each(
        "envelope", "id", *ANY, "-1", "-0", "1.0", "1e2", '"1"', '"007"', str(2**53 + 1), str(10**30), "NaN"
    ),
    *_each("envelope", "id", '"_GET_stream"', '"\\ud800"', '1,"id":2', *(json.dumps(text) for text in TEXTS)),
    *_each("envelope", "jsonrpc", *ANY, '"1.0"', "2.0"),
    *_each("envelope", "method", *ANY, '"tools/list"', '"ping"', '"Tools/Call"', '"tools\\/call"'),
    *_each("envelope", "params", *ANY),
    *_each("envelope", "result", "{}"),
    *_each("envelope", "error", '{"code":1,"message":"no"}'),
    *_each("envelope", "extra", "1"),
    *_each("params", "name", *ANY, '"list_agents"', '"reply"', '"history"', '"ASK_AGENT"', '"a\u2028b"'),
    *_each(
        "params", "arguments", *ANY, '"{}"', '{"to":"nobody\u2028","message":"hi"}', '{"to":5,"message":[]}'
    ),
    *_each("params", "arguments", *(ask(text, f"text-{n}") for n, text in enumerate(TEXTS))),
    *_each("params", "arguments", ask("x" * 600_000, "large"), ask("hi", "extra", extra=1, wait_seconds="9")),
    *_each("params", "arguments", ask("hi", "nan", extra=float("nan")), '{"to":"bob","message":"\\udc00"}'),
    *_each("params", "arguments", *(f'{{"deep":{"[" * n}{"]" * n}}}' for n in (50, 190, 300, 5000))),
    *_each("params", "_meta", *ANY, MODERN, '{"vendor/toolUseId":"t-1"}', '{"progress_token":[]}'),
    *_each("params", "_meta", '{"traceparent":5}', '{"io.modelcontextprotocol/related-task":1}'),
    *_each("params", "_meta", *(f'{{"progressToken":{text}}}' for text in [*ANY[1:], "1.0", str(10**30)])),
    *_each("params", "meta", "{}"),
    *_each("params", "task", '{"ttl":1000}', "5"),
    *_each("params", "requestState", '"x"', "5"),
    *({"wrap": wrap} for wrap in (b"", b"[]", b"[%s]", b"[%s,%s]", b"%s%s", b"%s,", b" \n%s\r\n", b"null")),
    *({"wrap": wrap} for wrap in (b"\xef\xbb\xbf%s", b"%s\xff", b'"tools/call"', b"7")),
    *({"size": size} for size in (MAX_INPUT_BYTES, MAX_INPUT_BYTES + 1)),
    *({"encoding": encoding} for encoding in ("utf-16", "latin-1")),
    {"pieces": 7},
]


def _envelope(progress=None, more=None, **changes):
    usual = {"protocolVersion": '"2026-07-28"', "clientCapabilities": "{}", "clientInfo": _CLIENT % ""}
    named = {f"io.modelcontextprotocol/{key}": text for key, text in (usual | changes).items()}
    return {"params": {"_meta": _object(named | {"progressToken": progress} | (more or {}))}}


_CLIENT = '{"name":"host","version":"1"%s}'
_CAPABILITIES = ("roots", "sampling", "elicitation", "experimental", "extensions", "unknown")

# Makes a request one of revision 2026-07-28.
STATELESS = _envelope() | {
    "headers": {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "ask_agent"}
}
STATELESS_CHANGES = [
    *(_envelope(protocolVersion=text) for text in (*ANY, '"2025-11-25"', '"2099-01-01"')),
    *(_envelope(clientCapabilities=text) for text in ANY),
    *(_envelope(clientCapabilities=_object({name: text})) for name in _CAPABILITIES for text in ANY[1:]),
    *(_envelope(clientCapabilities=f'{{"experimental":{{"a":{{"b":{n}}}}}}}') for n in ("1e999", "1.5")),
    *(_envelope(clientInfo=text) for text in (*ANY, '{"name":"host"}', '{"name":5,"version":"1"}')),
    *(_envelope(clientInfo=_CLIENT % f',"title":{text}') for text in (*ANY[1:], "1e999", f'"{"x" * 5000}"')),
    *(_envelope(progress=text) for text in (*ANY[1:], "1.0", str(10**30))),
    *(_envelope(logLevel=text) for text in ('"debug"', '"loud"')),
    _envelope(more={"vendor/toolUseId": '"t-1"'}),
    *_each("headers", "mcp-method", None, "", "Tools/Call", ["tools/call", "tools/call"]),
    *_each("headers", "mcp-name", None, "", "=?base64?YXNrX2FnZW50?=", ["ask_agent", "ask_agent"]),
    *_each("headers", "mcp-protocol-version", ["2026-07-28", "2026-07-28"]),
    *_each("headers", "mcp-param-to", "bob", "carol", "=?base64?!?="),
    *(
        {"headers": {"mcp-name": name}, "params": {"name": f'"{name}"'}}
        for name in ("list_agents", "reply", "history", "nothing")
    ),
]
