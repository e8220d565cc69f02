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
    """One step for each model call of a turn: text, a `call`, a `Failure`, or a function that gives one."""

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

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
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
    def do_GET(self):
        self.respond(404, "application/json", "{}")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" not in body:
            return self.do_GET()
        step = self.server.step(Request(body))
        if isinstance(step, Failure):
            return self.respond(
                step.status, "application/json", json.dumps({"error": {"message": step.message}})
            )
        message, finish = {"role": "assistant", "content": step}, "stop"
        if isinstance(step, dict):
            made = {"index": 0, "id": f"call_{uuid.uuid4().hex[:8]}", "type": "function", "function": step}
            message, finish = {"role": "assistant", "content": None, "tool_calls": [made]}, "tool_calls"
        if not body.get("stream"):
            return self.respond(200, "application/json", completion(message=message, finish_reason=finish))
        chunks = [completion(delta=message), completion(delta={}, finish_reason=finish), "[DONE]"]
        return self.respond(200, "text/event-stream", "".join(f"data: {chunk}\n\n" for chunk in chunks))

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


def completion(**choice):
    return json.dumps({"id": "c", "created": 0, "model": "scripted", "choices": [{"index": 0, **choice}]})
