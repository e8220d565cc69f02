"""A small coding agent on the real SDK. The last line of a prompt that is a JSON list is its script.

Its arguments are quirks. It keeps its sessions in the working directory, and notes its calls in calls.jsonl.
"""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import unquote

import pydantic

# Building all the SDK's models at its import would be half of this program's start.
pydantic.BaseModel.model_config["defer_build"] = True

from acp import PROTOCOL_VERSION, RequestError, run_agent, schema  # noqa: E402

QUIRKS = sys.argv[1:]
MODES = {
    "yolo": "Never asks",
    "edits": "Edits without asking",
    "careful": "Asks for permission before it changes anything",
}
KINDS = ("allow_always", "allow_once", "reject_always", "reject_once")


def note(call, session_id):
    with open("calls.jsonl", "a") as file:
        print(json.dumps([call, session_id]), file=file)


def print_raw(text):
    """Write past the SDK. Lone surrogates stand for bytes that are not UTF-8."""
    os.set_blocking(1, True)  # or only as much is written as the pipe holds
    os.write(1, text.encode(errors="surrogateescape") + b"\n")
    os.set_blocking(1, False)


def update_frame(session_id, update):
    params = {"sessionId": session_id, "update": update}
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})


def chunk(text, kind="agent_message_chunk"):
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def soon(line):
    asyncio.get_running_loop().call_later(0.05, print_raw, line)


class Coder:
    def __init__(self):
        self.is_authenticated = False
        self.settings = {"mode": "yolo", "model": "small"}
        self.directories = {}
        self.servers = {}
        self.cancelled = {}
        self.turns = {}

    def on_connect(self, connection):
        self.connection = connection

    async def initialize(self, **_):
        return schema.InitializeResponse(
            protocol_version=99 if "future" in QUIRKS else PROTOCOL_VERSION,
            auth_methods=[schema.AuthMethodAgent(id="a", name="Run `coder login`")]
            if {"login", "authenticate"} & set(QUIRKS)
            else [],
            agent_capabilities=schema.AgentCapabilities(
                load_session="forgetful" not in QUIRKS,
                prompt_capabilities=schema.PromptCapabilities(image=True),
                session_capabilities=schema.SessionCapabilities(
                    close=schema.SessionCloseCapabilities(),
                    delete=schema.SessionDeleteCapabilities() if "deleting" in QUIRKS else None,
                ),
            ),
        )

    async def authenticate(self, method_id, **_):
        self.is_authenticated = method_id == "a"

    async def set_session_mode(self, mode_id, **_):
        self.settings["mode"] = mode_id

    async def set_config_option(self, config_id, value, **_):
        self.settings[{"m": "model"}[config_id]] = value
        return {"configOptions": []}

    def admit(self, mcp_servers):
        if "login" in QUIRKS or ("authenticate" in QUIRKS and not self.is_authenticated):
            raise RequestError.auth_required()
        if "no_mcp" in QUIRKS and mcp_servers:
            raise RequestError.invalid_params({"mcpServers": "not supported"})

    async def new_session(self, mcp_servers, cwd, **_):
        self.admit(mcp_servers)
        session_id = f"session-{uuid.uuid4()}"
        self.directories[session_id] = cwd
        Path(session_id).write_text("[]")
        self.servers[session_id] = mcp_servers
        sizes = [{"value": "small", "name": "Small"}, {"value": "xl", "name": "Large"}]
        model = {"id": "m", "category": "model", "currentValue": "small", "options": sizes}
        modes = [{"id": name, "name": name, "description": text} for name, text in MODES.items()]
        opened = {"sessionId": session_id, "configOptions": [model]}
        return opened | (
            {} if "no_modes" in QUIRKS else {"modes": {"currentModeId": "yolo", "availableModes": modes}}
        )

    async def load_session(self, session_id, mcp_servers, cwd, **_):
        note("load", session_id)
        self.admit(mcp_servers)
        if Path(session_id).exists():
            self.servers[session_id], self.directories[session_id] = mcp_servers, cwd
            await self.say(session_id, "This is replayed history.")
            soon(update_frame(session_id, chunk("So is this.")))
        elif "pretending" not in QUIRKS:
            raise RequestError.resource_not_found(session_id)
        return schema.LoadSessionResponse()

    async def close_session(self, session_id, **_):
        note("close", session_id)
        del self.servers[session_id]

    async def delete_session(self, session_id, **_):
        self.servers.pop(session_id, None)
        Path(session_id).unlink(missing_ok=True)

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
                return {"stopReason": reason}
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
            case "offer":
                call = {"toolCallId": "o", "title": "Deploy"} | dict(*args[1:])
                request = {"sessionId": session_id, "toolCall": call, "options": args[0]}
                reply = await self.connection._conn.send_request("session/request_permission", request)
                self.chosen = reply["outcome"].get("optionId", "cancelled")
            case "update":
                print_raw(update_frame(session_id, args[0]))
            case "print":
                print_raw(args[0].replace("FRAME", update_frame(session_id, chunk("Do not "))))
            case "say_after_cancel":
                await self.cancelled[session_id].wait()
                soon(update_frame(session_id, chunk(args[0])))
                return "cancelled"
            case "say_late":
                soon(update_frame(session_id, chunk(args[0])))
            case "replay":
                print_raw(update_frame(session_id, chunk(prompts[args[0]], "user_message_chunk")))
            case "switch_mode":
                self.settings["mode"] = args[0]
                update = {"sessionUpdate": "current_mode_update", "currentModeId": args[0]}
                print_raw(update_frame(session_id, update))
            case "await_mode":
                while self.settings["mode"] != args[0]:
                    await asyncio.sleep(0.02)
            case "shell":
                subprocess.run(args[0], shell=True, cwd=self.directories[session_id], check=True)
            case "shell_if_allowed":
                if self.chosen == "allow_once":
                    await self.take(session_id, prompt, prompts, "shell", args)
            case "detach":
                orphan = ["sh", "-c", "sleep 300 >/dev/null & echo $!"]
                await self.say(session_id, subprocess.check_output(orphan, start_new_session=True, text=True))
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
        known = {"pid": os.getpid(), "session": session_id, "prompts": prompts, **self.settings}
        if not self.servers[session_id]:
            return known
        (server,) = self.servers[session_id]
        env = {each.name: each.value for each in server.env}
        paths = [Path(unquote(block.uri.removeprefix("file://"))) for block in prompt[1:]]
        return known | {
            "files": [
                [block.type, str(path), path.read_text()]
                for block, path in zip(prompt[1:], paths, strict=True)
            ],
            "parent": Path(env["HERMES_BRIDGE_PARENT_FILE"]).read_text().partition(" ")[0],
            "server_env": env,
            "server_command": [server.command, *server.args],
            "has_token": "HERMES_BRIDGE_TOKEN" in os.environ,
        }


asyncio.run(run_agent(Coder(), use_unstable_protocol=True))
