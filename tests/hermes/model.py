"""A scripted model behind an OpenAI-style streaming endpoint on loopback."""

import base64
import json
import re
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Failure:
    status: int
    message: str


@dataclass
class Streamed:
    """A response in parts: texts, then perhaps a `call`. A `Gate` among them holds up the rest."""

    parts: list
    finish: str = "stop"


USAGE = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 40}}
PRICES = {"prompt": "0.00001", "completion": "0.0001", "cache_read": "0.000001"}
COST = 0.00134  # of one call


def call(name, /, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def reply(**fields):
    """A step that replies to the ask of its turn."""
    return lambda request: call("reply", request_id=request.request_id, **fields)


def text_of(message):
    content = message["content"] or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class Request:
    """What Hermes showed the model."""

    def __init__(self, body):
        self.messages = body["messages"]
        self.tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools", [])}
        start = max(at for at, message in enumerate(self.messages) if message["role"] == "user")
        self.prompt = text_of(self.messages[start])
        self.tool_texts = [text_of(message) for message in self.messages[start:] if message["role"] == "tool"]
        self.text = "\n".join(map(text_of, self.messages))
        self.images = [
            base64.b64decode(part["image_url"]["url"].partition(",")[2])
            for message in self.messages[start:]
            if isinstance(message["content"], list)
            for part in message["content"]
            if part["type"] == "image_url"
        ]

    def offers(self, name):
        """Say whether the tool is in the model's list, or in that of Hermes' tool search."""
        return name in self.tools or name in self.tools.get("tool_search", {}).get("description", "")

    @property
    def results(self):
        """This turn's tool results, parsed."""
        return [
            json.JSONDecoder().raw_decode(text, re.search(r"(?m)^[\[{]", text).start())[0]
            for text in self.tool_texts
        ]

    @property
    def request_id(self):
        return re.findall(r"request_id\W+(r-[0-9a-f]+)", self.prompt)[-1]


@dataclass
class Script:
    """A step for each model call of a turn: text, `call`, `Failure`, `Streamed`, or a function giving one."""

    cue: str
    steps: tuple
    requests: list = field(default_factory=list)

    @property
    def turns(self):
        return [request for request in self.requests if not request.tool_texts]

    @property
    def results(self):
        return self.requests[-1].results


class Gate:
    """A step that holds the model's response until it is opened."""

    def __init__(self, step):
        self.step = step
        self.reached = []
        self.opened = threading.Event()

    def __call__(self, request):
        self.reached.append(request)
        if not self.opened.wait(120):
            return Failure(400, "The test never opened the gate.")
        return self.step(request) if callable(self.step) else self.step

    def open(self):
        self.opened.set()


class Model(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.scripts = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def script(self, *steps, cue=None):
        """Play `steps` in each turn whose prompt holds the script's cue. The newest script that fits wins."""
        self.scripts.append(Script(cue or f"cue-{uuid.uuid4().hex[:8]}", steps))
        return self.scripts[-1]

    def step(self, request):
        script = next((script for script in reversed(self.scripts) if script.cue in request.prompt), None)
        if script is None:
            return Failure(400, f"No script for {request.prompt!r}")
        script.requests.append(request)
        step = script.steps[min(len(request.tool_texts), len(script.steps) - 1)]
        return step(request) if callable(step) else step

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    usage = USAGE

    def do_GET(self):
        if self.path == "/v1/models":
            models = {"data": [{"id": "scripted", "pricing": PRICES}]}
            return self.respond(200, "application/json", json.dumps(models))
        return self.not_found()

    def not_found(self):
        self.respond(404, "application/json", "{}")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" not in body:
            return self.not_found()
        request = Request(body)
        step = self.server.step(request)
        if isinstance(step, Failure):
            return self.respond(
                step.status, "application/json", json.dumps({"error": {"message": step.message}})
            )
        step = step if isinstance(step, Streamed) else Streamed([step])
        finish = "tool_calls" if isinstance(step.parts[-1], dict) else step.finish
        if not body.get("stream"):
            whole = completion(self.usage, message=message_of(step.parts[-1]), finish_reason=finish)
            return self.respond(200, "application/json", whole)
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for part in step.parts:
                self.event(completion(None, delta=message_of(part(request) if callable(part) else part)))
            self.event(completion(self.usage, delta={}, finish_reason=finish))
            self.event("[DONE]")

    def event(self, data):
        self.wfile.write(f"data: {data}\n\n".encode())

    def respond(self, status, kind, text):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Retry-After", "1")  # or current Hermes takes minutes to give up on a 500
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def message_of(part):
    if not isinstance(part, dict):
        return {"role": "assistant", "content": part}
    made = {"index": 0, "id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": part}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def completion(usage, **choice):
    choices = [{"index": 0, **choice}]
    return json.dumps({"id": "c", "created": 0, "model": "scripted", "choices": choices, "usage": usage})
