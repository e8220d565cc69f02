"""A small coding agent on the real SDK. The last line of a prompt that is a JSON list is its script.

Its arguments are quirks. It keeps its sessions in the working directory, and notes its calls in calls.jsonl.
"""

import asyncio
import json
import os
import sys
import uuid
from pathlib import Path
from urllib.parse import unquote

from acp import PROTOCOL_VERSION, RequestError, run_agent, schema

QUIRKS = sys.argv[1:]
KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


def note(call, session_id):
    with open("calls.jsonl", "a") as file:
        print(json.dumps([call, session_id]), file=file)


class Coder:
    def __init__(self):
        self.servers = {}
        self.cancelled = {}
        self.turns = {}

    def on_connect(self, connection):
        self.connection = connection

    async def initialize(self, **_):
        return schema.InitializeResponse(
            protocol_version=99 if "future" in QUIRKS else PROTOCOL_VERSION,
            auth_methods=[schema.AuthMethodAgent(id="a", name="Run `coder login`")]
            if "login" in QUIRKS
            else [],
            agent_capabilities=schema.AgentCapabilities(
                load_session="forgetful" not in QUIRKS,
                prompt_capabilities=schema.PromptCapabilities(image=True),
                session_capabilities=schema.SessionCapabilities(close=schema.SessionCloseCapabilities()),
            ),
        )

    async def new_session(self, mcp_servers, **_):
        if "login" in QUIRKS:
            raise RequestError.auth_required()
        session_id = f"session-{uuid.uuid4()}"
        Path(session_id).write_text("[]")
        self.servers[session_id] = mcp_servers
        model = schema.SessionConfigOptionSelect(
            id="m", name="Model", category="model", current_value="small", options=[]
        )
        return schema.NewSessionResponse(session_id=session_id, config_options=[model])

    async def load_session(self, session_id, mcp_servers, **_):
        note("load", session_id)
        if Path(session_id).exists():
            self.servers[session_id] = mcp_servers
            await self.say(session_id, "This is replayed history.")
        elif "pretending" not in QUIRKS:
            raise RequestError.resource_not_found(session_id)
        return schema.LoadSessionResponse()

    async def close_session(self, session_id, **_):
        note("close", session_id)
        del self.servers[session_id]

    async def cancel(self, session_id, **_):
        note("cancel", session_id)
        self.cancelled[session_id].set()

    async def say(self, session_id, content, message_id=None):
        block = schema.TextContentBlock(text=content) if isinstance(content, str) else content
        await self.connection.session_update(
            session_id, schema.AgentMessageChunk(content=block, message_id=message_id)
        )

    async def prompt(self, session_id, prompt, **_):
        if session_id not in self.servers:
            return schema.PromptResponse(stop_reason="refusal")
        self.cancelled[session_id] = asyncio.Event()
        prompts = [*json.loads(Path(session_id).read_text()), prompt[0].text]
        Path(session_id).write_text(json.dumps(prompts))
        scripts = [line for text in prompts for line in text.splitlines() if line.startswith("[[")]
        script = json.loads(scripts[-1]) if scripts else [["report"]]
        if prompt[0].text.startswith("[From hermes-bridge"):
            script = next((step[1] for step in script if step[0] == "if_prompted_again"), [])
        for step, *args in script:
            if reason := await self.take(session_id, prompt, prompts, step, args):
                return schema.PromptResponse(stop_reason=reason)
        turns = self.turns[session_id] = self.turns.get(session_id, 0) + 1
        cost = schema.Cost(amount=0.25 * len(prompts), currency="USD")
        await self.connection.session_update(session_id, schema.UsageUpdate(used=1, size=9, cost=cost))
        usage = {"inputTokens": 100 * turns, "outputTokens": 7 * turns, "totalTokens": 107 * turns}
        return {"stopReason": "end_turn", "usage": usage}

    async def take(self, session_id, prompt, prompts, step, args):
        match step:
            case "say":
                await self.say(session_id, *args)
            case "tool":
                call = {"title": args[0], "kind": "execute", "raw_input": {"command": args[0]}}
                start = schema.ToolCallStart(tool_call_id="t", **call | dict(*args[1:]))
                await self.connection.session_update(session_id, start)
            case "permission":
                options = [schema.PermissionOption(option_id=k, name=k, kind=k) for k in args or KINDS]
                reply = await self.connection.request_permission(
                    session_id=session_id, tool_call=schema.ToolCallUpdate(tool_call_id="t"), options=options
                )
                self.chosen = getattr(reply.outcome, "option_id", "cancelled")
            case "say_choice":
                await self.say(session_id, self.chosen)
            case "await_file":
                while not Path(args[0]).exists():
                    if self.cancelled[session_id].is_set():
                        return "cancelled"
                    await asyncio.sleep(0.02)
            case "hang":
                await asyncio.Event().wait()
            case "stop":
                return args[0]
            case "raise":
                raise RequestError(-32603, args[0])
            case "die":
                print(args[0], file=sys.stderr, flush=True)
                os._exit(3)
            case "report":
                await self.say(session_id, json.dumps(self.report(session_id, prompt, prompts)))

    def report(self, session_id, prompt, prompts):
        (server,) = self.servers[session_id]
        env = {each.name: each.value for each in server.env}
        paths = [Path(unquote(block.uri.removeprefix("file://"))) for block in prompt[1:]]
        return {
            "pid": os.getpid(),
            "session": session_id,
            "prompts": prompts,
            "files": [
                [block.type, str(path), path.read_text()]
                for block, path in zip(prompt[1:], paths, strict=True)
            ],
            "parent": Path(env["HERMES_BRIDGE_PARENT_FILE"]).read_text(),
            "server_env": env,
            "server_command": [server.command, *server.args],
            "has_token": "HERMES_BRIDGE_TOKEN" in os.environ,
        }


asyncio.run(run_agent(Coder(), use_unstable_protocol=True))
